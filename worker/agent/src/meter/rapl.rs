//! The CPU packages' energy counters, through Linux's powercap files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::MeterError;

/// How often the processor updates its counters.
pub(super) const TICK: Duration = Duration::from_millis(1);
/// A counter can wrap in four minutes, and a wrap that falls between two readings must be the only one.
const LONGEST_GAP: Duration = Duration::from_secs(60);
/// Far above any package's power. A fall that would mean more than this is a reset and not a wrap.
const IMPOSSIBLE_WATTS: f64 = 2000.0;
/// `/proc/stat` counts hundredths of a second, so a shorter window would be mostly rounding.
const LOAD_WINDOW: Duration = Duration::from_millis(300);
/// Other processes may keep this share of the machine's threads busy, or the least below if that is more.
const TOLERATED_SHARE: f64 = 0.05;
const TOLERATED_THREADS: f64 = 0.25;

/// The sum of the zones named `package-*`. `core` and `uncore` are inside those, `psys` is around them, the
/// `intel-rapl-mmio` zones repeat them, and `dram` is not the processor's.
pub(super) struct Packages {
    zones: Vec<Zone>,
    microjoules: u64,
    /// Of the last good reading.
    read_at: Instant,
    was_reset: bool,
}

struct Zone {
    counter: PathBuf,
    range: u64,
    latest: u64,
}

impl Packages {
    pub fn open(root: &Path, now: Instant) -> io::Result<Self> {
        let mut zones = Vec::new();
        for entry in fs::read_dir(root.join("sys/class/powercap"))? {
            let entry = entry?;
            let (zone, counter) = (entry.path(), entry.path().join("energy_uj"));
            if entry.file_name().to_string_lossy().starts_with("intel-rapl:")
                && fs::read_to_string(zone.join("name"))?.starts_with("package-")
            {
                zones.push(Zone {
                    range: number(&zone.join("max_energy_range_uj"))?,
                    latest: number(&counter)?,
                    counter,
                });
            }
        }
        if zones.is_empty() {
            return Err(io::Error::new(ErrorKind::NotFound, "there is no package zone"));
        }
        Ok(Self { zones, microjoules: 0, read_at: now, was_reset: false })
    }

    pub fn joules(&mut self, now: Instant) -> Result<f64, MeterError> {
        let interval = now - self.read_at;
        if interval > LONGEST_GAP {
            return Err(MeterError::Gap);
        }
        let readings: Vec<u64> =
            self.zones.iter().map(|zone| number(&zone.counter)).collect::<Result<_, _>>()?;
        self.read_at = now;
        for (zone, reading) in self.zones.iter_mut().zip(readings) {
            let before = std::mem::replace(&mut zone.latest, reading);
            let rise =
                reading.checked_sub(before).unwrap_or_else(|| zone.range.saturating_sub(before) + reading);
            self.was_reset |=
                reading < before && rise as f64 / 1e6 > IMPOSSIBLE_WATTS * (interval.as_secs_f64() + 1.0);
            self.microjoules += rise;
        }
        if self.was_reset { Err(MeterError::Reset) } else { Ok(self.microjoules as f64 / 1e6) }
    }
}

fn number(file: &Path) -> io::Result<u64> {
    fs::read_to_string(file)?.trim().parse().map_err(io::Error::other)
}

/// Watches the CPU time that the machine spends outside one process.
pub(super) struct OtherLoad {
    root: PathBuf,
    /// When the current window began, and the others' CPU seconds until then.
    window: (Instant, f64),
    heavy: bool,
}

impl OtherLoad {
    /// `own` is the process's CPU time.
    pub fn new(root: &Path, own: Duration, now: Instant) -> io::Result<Self> {
        let others = CpuTimes::read(root)?.busy_seconds - own.as_secs_f64();
        Ok(Self { root: root.to_owned(), window: (now, others), heavy: false })
    }

    /// Whether others used more than is tolerated in the latest window.
    pub fn is_heavy(&mut self, own: Duration, now: Instant) -> bool {
        let (began, before) = self.window;
        if now - began >= LOAD_WINDOW
            && let Ok(CpuTimes { busy_seconds, threads }) = CpuTimes::read(&self.root)
        {
            self.window = (now, busy_seconds - own.as_secs_f64());
            let busy_threads = (self.window.1 - before) / (now - began).as_secs_f64();
            self.heavy = busy_threads > TOLERATED_THREADS.max(TOLERATED_SHARE * threads as f64);
        }
        self.heavy
    }
}

/// The threads of all packages, whatever share of them this process may use.
pub(crate) fn machine_threads(root: &Path) -> io::Result<usize> {
    Ok(CpuTimes::read(root)?.threads)
}

struct CpuTimes {
    busy_seconds: f64,
    threads: usize,
}

impl CpuTimes {
    fn read(root: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(root.join("proc/stat"))?;
        let mut lines = text.lines().filter(|line| line.starts_with("cpu"));
        let total = lines.next().unwrap_or_default().split_whitespace();
        let hundredths: Vec<f64> = total.filter_map(|field| field.parse().ok()).collect();
        let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = hundredths[..] else {
            return Err(io::Error::other("/proc/stat has no CPU times"));
        };
        Ok(Self {
            busy_seconds: (user + nice + system + interrupts + soft_interrupts) / 100.0,
            threads: lines.count(),
        })
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const RANGE_JOULES: u64 = 262_143;
    const ZONES: [(&str, &str); 6] = [
        ("intel-rapl:0", "package-0"),
        ("intel-rapl:1", "package-1"),
        ("intel-rapl:0:0", "core"),
        ("intel-rapl:0:1", "dram"),
        ("intel-rapl:2", "psys"),
        ("intel-rapl-mmio:0", "package-0"),
    ];

    struct Machine(TempDir, Instant);

    impl Machine {
        fn with_counters(joules: u64) -> (Self, Packages) {
            let machine = Self(tempfile::tempdir().unwrap(), Instant::now());
            machine.write("sys/class/powercap/intel-rapl/enabled", 1);
            for (zone, name) in ZONES {
                machine.write(&format!("sys/class/powercap/{zone}/name"), name);
                machine.write(
                    &format!("sys/class/powercap/{zone}/max_energy_range_uj"),
                    RANGE_JOULES * 1_000_000,
                );
            }
            machine.set(joules);
            let packages = Packages::open(machine.0.path(), machine.1).unwrap();
            (machine, packages)
        }

        fn write(&self, path: &str, value: impl ToString) {
            let path = self.0.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value.to_string() + "\n").unwrap();
        }

        fn set(&self, joules: u64) {
            for (zone, _) in ZONES {
                self.write(&format!("sys/class/powercap/{zone}/energy_uj"), joules * 1_000_000);
            }
        }

        fn at(&self, seconds: u64) -> Instant {
            self.1 + Duration::from_secs(seconds)
        }
    }

    #[test]
    fn each_package_counts_once_through_wraps_and_a_failed_reading() {
        let (machine, mut packages) = Machine::with_counters(0);
        for step in 1..=40 {
            machine.set(step * 20_000 % RANGE_JOULES);
            assert_eq!(packages.joules(machine.at(step * 50)).unwrap(), 2.0 * 20_000.0 * step as f64);
        }
        machine.write("sys/class/powercap/intel-rapl:1/energy_uj", "");
        assert!(matches!(packages.joules(machine.at(2001)), Err(MeterError::Rapl(_))));
        machine.set(800_005 % RANGE_JOULES);
        assert_eq!(packages.joules(machine.at(2002)).unwrap(), 1_600_010.0);
    }

    #[test]
    fn a_reset_or_a_long_gap_never_gives_a_number_again() {
        let (machine, mut packages) = Machine::with_counters(100_000);
        for seconds in [1, 2] {
            machine.set(seconds);
            assert!(matches!(packages.joules(machine.at(seconds)), Err(MeterError::Reset)));
        }
        let (machine, mut packages) = Machine::with_counters(0);
        assert!(
            [61, 62]
                .iter()
                .all(|seconds| matches!(packages.joules(machine.at(*seconds)), Err(MeterError::Gap)))
        );
    }

    #[test]
    fn only_other_processes_load_counts_as_sharing() {
        let (machine, _) = Machine::with_counters(0);
        let set_busy = |hundredths: u64| {
            machine.write("proc/stat", format!("cpu  {hundredths} 0 0 999 9 0 0 0\ncpu0 0\ncpu1 0"))
        };
        set_busy(0);
        let mut load = OtherLoad::new(machine.0.path(), Duration::ZERO, machine.1).unwrap();
        for (second, busy, own, heavy) in [(1, 200, 2, false), (2, 400, 3, true), (3, 510, 4, false)] {
            set_busy(busy);
            assert_eq!(load.is_heavy(Duration::from_secs(own), machine.at(second)), heavy, "{second}");
        }
        assert_eq!(machine_threads(machine.0.path()).unwrap(), 2);
    }
}
