//! The folder in which an attempt keeps its files while it runs: `attempts/HOST/RANDOM` in the cache.
//!
//! Machines may share a cache on NFS or Lustre, where a lock need not be seen beyond the machine that took it. A lock
//! therefore decides only among the folders of one host. An idle worker has no folder, so its cache may be deleted.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use crate::network::host_name;

const ATTEMPTS: &str = "attempts";
/// This is a regular file, opened for writing, since network file systems lock nothing else.
const LOCK: &str = "lock";
/// A younger folder may belong to an agent that has yet to lock it.
const OWN_HOST_PATIENCE: Duration = Duration::from_secs(60);
/// Pods and batch nodes may never come back to clear what they left. A running attempt writes far more often than this.
const OTHER_HOST_PATIENCE: Duration = Duration::from_secs(14 * 24 * 3600);

/// How often a write to a full disk is tried again.
pub const ROOM_RETRY: Duration = Duration::from_secs(2);

/// Whether the error's cause is a disk, or a quota, that is full.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// A folder that is removed on drop. It is locked meanwhile, which lets a later agent clear what a killed one left.
pub(crate) struct Scratch {
    /// It is declared first so that it is closed first: NFS cannot remove a folder that holds an open file.
    _lock: File,
    folder: TempDir,
}

impl Scratch {
    /// Makes the cache too, if it is not there.
    pub fn create(cache: &Path) -> io::Result<Self> {
        let parent = cache.join(ATTEMPTS).join(host_name());
        DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("").permissions(private).tempdir_in(parent)?;
        let lock = File::create(folder.path().join(LOCK))?;
        // Where files cannot be locked, no other agent can take the lock either.
        lock.try_lock().ok();
        Ok(Self { _lock: lock, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Checks that an attempt could make its folder and store a byte in it.
    pub fn check(cache: &Path) -> anyhow::Result<()> {
        let written = Self::create(cache).and_then(|scratch| fs::write(scratch.path().join("check"), [0]));
        anyhow::Context::with_context(written, || format!("cannot write to the cache {}", cache.display()))
    }
}

/// Removes the folders of attempts whose agents were killed.
pub(crate) fn remove_abandoned(cache: &Path) {
    let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for host in inside(&cache.join(ATTEMPTS)) {
        let is_own = host.file_name() == host_name().as_str();
        let patience = if is_own { OWN_HOST_PATIENCE } else { OTHER_HOST_PATIENCE };
        for attempt in inside(&host.path()) {
            // Replacing a checkpoint changes the time of the folder that holds it.
            let parts = inside(&attempt.path()).map(|part| part.path()).chain([attempt.path()]);
            let changed = parts.filter_map(|part| part.metadata().ok()?.modified().ok()).max();
            if changed.is_some_and(|changed| changed.elapsed().is_ok_and(|age| age > patience))
                && !is_locked(&attempt.path())
            {
                // Another agent may be clearing the same folder.
                fs::remove_dir_all(attempt.path()).ok();
            }
        }
    }
}

fn is_locked(folder: &Path) -> bool {
    match File::options().write(true).open(folder.join(LOCK)) {
        Ok(lock) => lock.try_lock().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_what_a_dead_agent_left_is_cleared_and_another_hosts_lock_is_not_trusted() {
        let cache = tempfile::tempdir().unwrap();
        let living = Scratch::create(cache.path()).unwrap();
        let folder = |host: &str, name| cache.path().join(ATTEMPTS).join(host).join(name);
        for (path, days, is_kept) in [
            (living.path().to_owned(), 100, true),
            (folder(&host_name(), "left"), 1, false),
            (folder("another-node", "running"), 1, true),
            (folder("another-node", "left"), 100, false),
        ] {
            fs::create_dir_all(&path).unwrap();
            let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
            File::create(path.join(LOCK)).unwrap().set_modified(then).unwrap();
            File::open(&path).unwrap().set_modified(then).unwrap();
            remove_abandoned(cache.path());
            assert_eq!(path.exists(), is_kept, "{path:?}");
        }
    }
}
