//! A folder of shards that share their settings, and the lock that keeps it from being pruned.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sedcoord_data::{Digest, Error, Result, create_private_dir};
use sedcoord_proto::NUMERICS_VERSION;
use serde_json::Value;

use crate::shard::Shard;

/// Raise a version when the layout changes. Other values in the same layout call for a new [`NUMERICS_VERSION`].
pub(crate) const MELS: &str = "mels-v1";
pub(crate) const EMBEDDINGS: &str = "embeddings-v1";

/// A collection's settings, for people.
pub(crate) const ABOUT: &str = "about.json";
const ID_DIGITS: usize = 12;

/// It is in use for as long as this lives.
pub(crate) struct Collection {
    pub folder: PathBuf,
    /// Of its settings.
    pub digest: Digest,
    pub row_bytes: usize,
    _in_use: File,
}

impl Collection {
    /// `settings` must hold everything but the audio that decides a row.
    pub fn open(dir: &Path, kind: &str, settings: &Value, row_bytes: usize) -> Result<Self> {
        let mut about = settings.clone();
        about["numerics"] = NUMERICS_VERSION.into();
        let about = about.to_string();
        let digest = Digest::of(about.as_bytes());
        let folder = dir.join(kind).join(&digest.to_string()[..ID_DIGITS]);
        create_private_dir(&dir.join(kind))?;
        let in_use = create_private(&use_lock(&folder))?;
        in_use
            .lock_shared()
            .and_then(|()| in_use.set_modified(SystemTime::now()))
            .map_err(Error::writing(&folder))?;
        create_private_dir(&folder)?;
        let path = folder.join(ABOUT);
        if !fs::read_to_string(&path).is_ok_and(|written| written == about) {
            create_private(&path)?.write_all(about.as_bytes()).map_err(Error::writing(&path))?;
        }
        Ok(Self { folder, digest, row_bytes, _in_use: in_use })
    }

    /// Fails now if the disk cannot take those of `shards` that it lacks, and not after hours of work.
    pub fn check_room<'a>(&self, shards: impl Iterator<Item = &'a Shard<'a>>) -> Result<()> {
        let needed: u64 = shards.map(Shard::bytes_to_come).sum();
        let disk =
            rustix::fs::statvfs(&self.folder).map_err(|cause| Error::writing(&self.folder)(cause.into()))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some network file systems report no size at all.
        if needed <= free || disk.f_blocks == 0 {
            return Ok(());
        }
        let [needed, free] = [needed, free].map(|bytes| bytes as f64 / 1e9);
        let message = format!(
            "it needs {needed:.2} GB more and the disk has {free:.2} GB free; run `coord-worker cache prune`, \
             or give --cache a folder on a larger disk"
        );
        Err(Error::writing(&self.folder)(io::Error::new(io::ErrorKind::StorageFull, message)))
    }
}

/// Users hold it shared and pruning holds it alone; its time is that of the latest use. It lies beside the
/// folder and is never removed, since a process may be waiting for it.
pub(crate) fn use_lock(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

pub(crate) fn create_private(path: &Path) -> Result<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
        .map_err(Error::writing(path))
}
