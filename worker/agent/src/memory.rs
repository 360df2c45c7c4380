//! How much memory a CPU slot's tasks may use, and whether it has run out.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's, or the limit of a container or a batch job if that is less. 0 if unknown. `root` holds `proc`
/// and `sys`.
pub(crate) fn usable_bytes(root: &Path) -> u64 {
    let after = |file: &str, prefix: &str| {
        let text = read_to_string(root.join(file)).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(prefix))?.trim().to_owned())
    };
    let machine =
        after("proc/meminfo", "MemTotal:").and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    let group = after("proc/self/cgroup", "0::/").unwrap_or_default();
    // A group without a limit says "max".
    let limits = Path::new(&group).ancestors().filter_map(|group| {
        read_to_string(root.join("sys/fs/cgroup").join(group).join("memory.max")).ok()?.trim().parse().ok()
    });
    limits.chain(machine.map(|kibibytes| kibibytes << 10)).min().unwrap_or(0)
}

/// How many processes the kernel has killed since it started, because the machine or a cgroup ran out of memory.
pub(crate) fn oom_kills(root: &Path) -> u64 {
    let counters = read_to_string(root.join("proc/vmstat")).unwrap_or_default();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_of_the_machines_memory_and_its_groups_limits_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text, bytes) in [
            ("proc/self/cgroup", "0::/job/step\n", 0),
            ("proc/meminfo", "MemTotal:       8 kB\nMemFree: 1 kB\n", 8192),
            ("sys/fs/cgroup/job/step/memory.max", "max\n", 8192),
            ("sys/fs/cgroup/job/memory.max", "4096\n", 4096),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            assert_eq!(usable_bytes(root.path()), bytes);
        }
    }
}
