//! One file of the cache: the rows of a few recordings as float32, then a CRC-32 of its key and those rows.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use sedcoord_audio::MelFrontEnd;
use sedcoord_data::{Digest, Error, Progress, Recording, Result, create_private_dir};
use sedcoord_sweep::Features;
use serde_json::json;

/// Raise the version when the layout, the decoder, the windows or the front end change what is stored.
const FOLDER: &str = "mels-v1";

/// A shard ends after one recording in this many, chosen by its digest. Adding or dropping a clip then changes
/// one shard, where cutting at fixed counts would change all the later ones.
const MEAN_RECORDINGS: u8 = 16;

/// A shard also ends once it has this many windows.
const MAX_WINDOWS: usize = 128;

pub(crate) fn row_bytes(features: &Features) -> usize {
    features.frames() * features.n_mels * size_of::<f32>()
}

pub(crate) struct Shard<'a> {
    pub windows: usize,
    recordings: &'a [Recording],
    features: &'a Features,
    key: Digest,
    /// One of 256, each with one lock and at most one unfinished file.
    folder: PathBuf,
}

impl<'a> Shard<'a> {
    /// The shards that hold `recordings`, in order.
    pub fn plan(dir: &Path, recordings: &'a [Recording], features: &'a Features) -> Vec<Self> {
        let mut shards = Vec::new();
        let (mut first, mut windows) = (0, 0);
        for (last, recording) in recordings.iter().enumerate() {
            windows += recording.window_starts(features).len();
            if recording.digest.0[0].is_multiple_of(MEAN_RECORDINGS)
                || windows >= MAX_WINDOWS
                || last + 1 == recordings.len()
            {
                let recordings = &recordings[first..=last];
                let digests: Vec<Digest> = recordings.iter().map(|recording| recording.digest).collect();
                let key = Digest::of(json!([features, digests]).to_string().as_bytes());
                let folder = dir.join(FOLDER).join(format!("{:02x}", key.0[0]));
                shards.push(Self { windows, recordings, features, key, folder });
                (first, windows) = (last + 1, 0);
            }
        }
        shards
    }

    /// The shard, made now if need be, or nothing if that would mean waiting for another maker.
    pub fn get_unless_busy(&self, progress: &Progress) -> Result<Option<Mmap>> {
        if let Some(map) = self.cached(progress) {
            return Ok(Some(map));
        }
        let lock = self.lock_file()?;
        match lock.try_lock() {
            Ok(()) => self.get_locked(progress).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::writing(&self.folder)(cause)),
        }
    }

    /// The shard, made now if need be. The system frees a lock whose holder dies, so the wait ends.
    pub fn get(&self, progress: &Progress) -> Result<Mmap> {
        let lock = self.lock_file()?;
        lock.lock().map_err(Error::writing(&self.folder))?;
        self.get_locked(progress)
    }

    fn lock_file(&self) -> Result<File> {
        create_private_dir(&self.folder)?;
        create_private(&self.folder.join("lock"))
    }

    fn get_locked(&self, progress: &Progress) -> Result<Mmap> {
        if let Some(map) = self.cached(progress) {
            return Ok(map);
        }
        // There is no fsync: what a power cut spoils fails its checksum and is made again.
        let (unfinished, path) = (self.folder.join("unfinished"), self.path());
        let file = create_private(&unfinished)?;
        if let Err(error) = self.write(&file, progress) {
            // If this fails too, the next shard in this folder overwrites the file.
            fs::remove_file(&unfinished).ok();
            return Err(error);
        }
        fs::rename(&unfinished, &path).and_then(|()| map(&file)).map_err(Error::writing(&path))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(self.key.to_string())
    }

    fn cached(&self, progress: &Progress) -> Option<Mmap> {
        let map = File::open(self.path()).and_then(|file| map(&file)).ok()?;
        let (rows, stored) = map.split_at_checked(self.windows * row_bytes(self.features))?;
        let mut checksum = self.checksum();
        checksum.update(rows);
        if stored != checksum.finalize().to_le_bytes() {
            return None;
        }
        progress.advance(self.windows);
        Some(map)
    }

    fn write(&self, mut file: &File, progress: &Progress) -> Result<()> {
        let mut front_end = MelFrontEnd::new(self.features);
        let mut row = vec![0.0; front_end.output_len()];
        let mut checksum = self.checksum();
        for recording in self.recordings {
            let samples = recording.load(self.features.sample_rate)?;
            for start in recording.window_starts(self.features) {
                front_end
                    .compute(&samples[start..samples.len().min(start + self.features.samples())], &mut row);
                let bytes = bytemuck::cast_slice(&row);
                checksum.update(bytes);
                file.write_all(bytes).map_err(Error::writing(&self.folder))?;
                progress.advance(1);
            }
        }
        file.write_all(&checksum.finalize().to_le_bytes()).map_err(Error::writing(&self.folder))
    }

    fn checksum(&self) -> crc32fast::Hasher {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.key.0);
        checksum
    }
}

fn create_private(path: &Path) -> Result<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
        .map_err(Error::writing(path))
}

#[allow(unsafe_code)]
fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the bytes must not change while they are mapped. A shard is written under another name and then
    // renamed, so it is only ever replaced, never edited; and no other user can enter its folder.
    unsafe { Mmap::map(file) }
}
