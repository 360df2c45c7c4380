//! The folder in which an agent's attempts keep their files while they run.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

/// A younger folder may belong to an agent that has yet to lock it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// How often a write to a full disk is tried again.
pub const ROOM_RETRY: Duration = Duration::from_secs(2);

/// Whether the error's cause is a disk, or a quota, that is full.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut kinds = error.chain().filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kinds.any(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Removed on drop. It is locked meanwhile, which lets a later agent clear what a killed one left.
pub(crate) struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn create(cache: &Path) -> io::Result<Self> {
        let parent = cache.join("attempts");
        DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        for entry in fs::read_dir(&parent)? {
            // Another agent may be clearing the same folder.
            remove_if_abandoned(&entry?.path()).ok();
        }
        let folder = private_folder_in(&parent)?;
        let lock = File::open(folder.path())?;
        // Where folders cannot be locked, no other agent can take the lock either.
        lock.try_lock().ok();
        Ok(Self { folder, _lock: lock })
    }

    pub fn attempt_folder(&self) -> io::Result<TempDir> {
        private_folder_in(self.folder.path())
    }
}

fn private_folder_in(parent: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = File::open(path)?;
    if folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
        folder.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dead_agent_left_is_cleared() {
        let cache = tempfile::tempdir().unwrap();
        let living = Scratch::create(cache.path()).unwrap();
        let left = cache.path().join("attempts/left");
        fs::create_dir(&left).unwrap();
        for path in [&left, living.folder.path()] {
            File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        Scratch::create(cache.path()).unwrap();
        assert!(living.folder.path().exists() && !left.exists());
    }
}
