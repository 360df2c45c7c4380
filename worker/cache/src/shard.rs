//! One file of the cache: the rows of a few recordings, then a CRC-32 of its key and those rows.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use memmap2::Mmap;
use sedcoord_audio::Windowing;
use sedcoord_data::{Digest, Error, Progress, Recording, Result, WindowedSet, create_private_dir};
use serde_json::json;

use crate::collection::{Collection, create_private};

/// A shard ends after one recording in this many, chosen by its digest. Adding or dropping a clip then changes
/// one shard, where cutting at fixed counts would change all the later ones.
const MEAN_RECORDINGS: u8 = 16;

/// A shard also ends once it has this many windows.
pub(crate) const MAX_WINDOWS: usize = 128;

const LOCK_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Shard<'a> {
    pub windows: usize,
    pub recordings: &'a [Recording],
    pub windowing: Windowing,
    pub path: PathBuf,
    row_bytes: usize,
    key: Digest,
}

/// What to do when another process is making shards in the same folder.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfBusy {
    /// Coming back later lets the two share the work, and not queue for it.
    PassOver,
    /// The system frees a lock whose holder dies, so the wait ends.
    Wait,
}

/// Takes a new shard's rows.
pub(crate) struct Writer<'a, 'report> {
    shard: &'a Shard<'a>,
    file: File,
    checksum: crc32fast::Hasher,
    rows: usize,
    progress: &'a Progress<'report>,
}

impl<'a> Shard<'a> {
    /// The shards that hold `set`, in order.
    pub fn plan(collection: &Collection, set: WindowedSet<'a>) -> Vec<Self> {
        let WindowedSet { recordings, windowing } = set;
        let mut shards = Vec::new();
        let (mut first, mut windows) = (0, 0);
        for (last, recording) in recordings.iter().enumerate() {
            windows += windowing.starts(recording.info()).len();
            if recording.digest.0[0].is_multiple_of(MEAN_RECORDINGS)
                || windows >= MAX_WINDOWS
                || last + 1 == recordings.len()
            {
                let recordings = &recordings[first..=last];
                // A clip that fits one window has the same rows for training and for evaluation, so they share its
                // shard.
                let contents = |recording: &Recording| {
                    (recording.digest, Vec::from_iter(windowing.starts(recording.info())))
                };
                let contents = Vec::from_iter(recordings.iter().map(contents));
                let key = Digest::of(json!([collection.digest, contents]).to_string().as_bytes());
                let path = collection.folder.join(format!("{:02x}/{key}", key.0[0]));
                shards.push(Self {
                    windows,
                    recordings,
                    windowing,
                    path,
                    row_bytes: collection.row_bytes,
                    key,
                });
                (first, windows) = (last + 1, 0);
            }
        }
        shards
    }

    /// How much more of the disk it will take.
    pub fn bytes_to_come(&self) -> u64 {
        let stored = self.path.metadata().map_or(0, |file| file.len());
        ((self.windows * self.row_bytes) as u64).saturating_sub(stored)
    }

    /// The shard, if it is there and passes its checksum. Its windows then count as done.
    pub fn cached(&self, progress: &Progress) -> Option<Mmap> {
        let map = File::open(&self.path).and_then(|file| map(&file)).ok()?;
        let (rows, stored) = map.split_at_checked(self.windows * self.row_bytes)?;
        let mut checksum = self.checksum();
        checksum.update(rows);
        if stored != checksum.finalize().to_le_bytes() {
            return None;
        }
        progress.advance(self.windows);
        Some(map)
    }

    /// The shard, which `fill` writes unless another process has made it by now. `None` if it was passed over.
    pub fn make<E: From<Error>>(
        &self,
        if_busy: IfBusy,
        progress: &Progress,
        fill: impl FnOnce(&mut Writer) -> std::result::Result<(), E>,
    ) -> std::result::Result<Option<Mmap>, E> {
        let Some(_lock) = self.lock(if_busy, progress)? else { return Ok(None) };
        if let Some(map) = self.cached(progress) {
            return Ok(Some(map));
        }
        // There is no fsync: what a power cut spoils fails its checksum and is made again.
        let unfinished = self.unfinished();
        let file = create_private(&unfinished)?;
        let mut writer = Writer { shard: self, file, checksum: self.checksum(), rows: 0, progress };
        let made = fill(&mut writer).and_then(|()| Ok(writer.finish(&unfinished)?));
        if made.is_err() {
            // If this fails too, the next shard in this folder overwrites the file.
            fs::remove_file(&unfinished).ok();
        }
        made.map(Some)
    }

    /// One of 256, each with one lock and at most one unfinished file.
    fn folder(&self) -> &Path {
        self.path.parent().expect("a shard is in a folder")
    }

    fn unfinished(&self) -> PathBuf {
        self.folder().join("unfinished")
    }

    /// One long recording can keep the holder busy for hours, so its writing counts as the waiter's progress.
    fn lock(&self, if_busy: IfBusy, progress: &Progress) -> Result<Option<File>> {
        create_private_dir(self.folder())?;
        let lock = create_private(&self.folder().join("lock"))?;
        let mut written = None;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(lock)),
                Err(TryLockError::WouldBlock) if if_busy == IfBusy::PassOver => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_INTERVAL),
                Err(TryLockError::Error(cause)) => return Err(Error::writing(self.folder())(cause)),
            }
            let now = self.unfinished().metadata().ok().map(|file| file.len());
            if std::mem::replace(&mut written, now) != now {
                progress.advance(0);
            }
        }
    }

    fn checksum(&self) -> crc32fast::Hasher {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.key.0);
        checksum
    }
}

impl Writer<'_, '_> {
    /// Adds one or more whole rows.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len().is_multiple_of(self.shard.row_bytes), "rows have the collection's size");
        self.checksum.update(bytes);
        self.file.write_all(bytes).map_err(Error::writing(self.shard.folder()))?;
        self.rows += bytes.len() / self.shard.row_bytes;
        self.progress.advance(bytes.len() / self.shard.row_bytes);
        Ok(())
    }

    fn finish(mut self, unfinished: &Path) -> Result<Mmap> {
        assert_eq!(self.rows, self.shard.windows, "a shard has a row for each window");
        let written = self.file.write_all(&self.checksum.finalize().to_le_bytes());
        let named = written.and_then(|()| fs::rename(unfinished, &self.shard.path));
        named.and_then(|()| map(&self.file)).map_err(Error::writing(&self.shard.path))
    }
}

/// Each row's shard, and its offset there in bytes.
pub(crate) fn places(shards: &[Shard]) -> Vec<(usize, usize)> {
    let numbered = shards.iter().enumerate();
    numbered
        .flat_map(|(index, shard)| (0..shard.windows).map(move |row| (index, row * shard.row_bytes)))
        .collect()
}

#[allow(unsafe_code)]
fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the bytes must not change while they are mapped. A shard is written under another name and then
    // renamed, so it is only ever replaced, never edited; and no other user can enter its folder.
    unsafe { Mmap::map(file) }
}
