//! Lists the cache's collections, and removes those that no process is using.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::Value;
use walkdir::WalkDir;

use crate::collection::{ABOUT, EMBEDDINGS, MELS, use_lock};

/// A collection as it was found.
#[derive(Debug)]
pub struct Entry {
    /// Its folder's name.
    pub id: String,
    /// What it holds, with the format's version: `mels-v1` or `embeddings-v1`.
    pub kind: &'static str,
    /// The settings that made it.
    pub settings: Value,
    /// Its size on the disk.
    pub bytes: u64,
    /// When a job last began to use it.
    pub last_used: SystemTime,
    /// Whether a job is using it.
    pub in_use: bool,
    folder: PathBuf,
}

/// The collections of the cache in `dir`, the most recently used first.
pub fn list(dir: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for kind in [MELS, EMBEDDINGS] {
        let folders = match dir.join(kind).read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            folders => folders?,
        };
        for folder in folders {
            let folder = folder?;
            if folder.file_type()?.is_dir() && use_lock(&folder.path()).exists() {
                entries.push(Entry::of(kind, folder.path())?);
            }
        }
    }
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
    Ok(entries)
}

impl Entry {
    fn of(kind: &'static str, folder: PathBuf) -> io::Result<Entry> {
        // Files come and go while a job is at work.
        let files = WalkDir::new(&folder).into_iter().filter_map(|file| file.ok()?.metadata().ok());
        let about = fs::read(folder.join(ABOUT)).unwrap_or_default();
        Ok(Entry {
            id: folder.file_name().unwrap_or_default().to_string_lossy().into(),
            kind,
            settings: serde_json::from_slice(&about).unwrap_or_default(),
            bytes: files.filter(|file| file.is_file()).map(|file| file.len()).sum(),
            last_used: use_lock(&folder).metadata()?.modified()?,
            in_use: claim(&folder)?.is_none(),
            folder,
        })
    }

    /// Removes it unless a job is using it now, and says whether it did.
    pub fn prune(&self) -> io::Result<bool> {
        let Some(_alone) = claim(&self.folder)? else { return Ok(false) };
        fs::remove_dir_all(&self.folder).map(|()| true)
    }
}

/// A lock that keeps jobs out, unless one is in.
fn claim(folder: &Path) -> io::Result<Option<File>> {
    let lock = File::options().write(true).open(use_lock(folder))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}
