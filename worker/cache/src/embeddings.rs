//! Embeddings, as rows of bytes that the caller computes.
//!
//! They can be many times the size of memory, so rows are read from their files and not mapped: a process then holds
//! only the batch that it is using.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use rustix::fs::{Advice, fadvise};
use sedcoord_data::{Error, Progress, Recording, Result, WindowedSet};
use sedcoord_sweep::Features;
use serde_json::Value;

use crate::collection::{Collection, EMBEDDINGS};
use crate::shard::{IfBusy, MAX_WINDOWS, Shard, Writer, places};

/// What the cache has of some sets' embeddings, and what it lacks.
pub struct Survey<'a> {
    collection: Collection,
    sets: Vec<Vec<Shard<'a>>>,
    /// Each as a set and a shard of it.
    lacking: Vec<(usize, usize)>,
}

/// The embeddings of a set: a row for each window, recording by recording.
pub struct Embeddings {
    shards: Vec<PathBuf>,
    rows: Vec<(usize, usize)>,
    collection: Arc<Collection>,
}

impl<'a> Survey<'a> {
    /// Verifies what the cache in `dir` has of `sets`, on rayon's threads, and that the disk has room for the rest.
    ///
    /// `settings` must hold everything that decides a row, but for the audio and the windows of `features`.
    /// `progress` gets the windows looked at and their total.
    pub fn take(
        dir: &Path,
        sets: &[WindowedSet<'a>],
        features: &Features,
        mut settings: Value,
        row_bytes: usize,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Self> {
        settings["clip_seconds"] = features.clip_seconds.into();
        settings["window_samples"] = features.samples().into();
        settings["window_rate"] = features.sample_rate.into();
        let collection = Collection::open(dir, EMBEDDINGS, &settings, row_bytes)?;
        let sets: Vec<_> = sets.iter().map(|&set| Shard::plan(&collection, set)).collect();
        collection.check_room(sets.iter().flatten())?;

        let progress = Progress::new(sets.iter().flatten().map(|shard| shard.windows).sum(), progress);
        let all = sets
            .iter()
            .enumerate()
            .flat_map(|(set, shards)| (0..shards.len()).map(move |shard| (set, shard)));
        let is_lacking = |&(set, shard): &(usize, usize)| {
            let shard: &Shard = &sets[set][shard];
            shard.cached(&progress).ok_or_else(|| progress.advance(shard.windows)).is_err()
        };
        let lacking = Vec::from_iter(all).into_par_iter().filter(is_lacking).collect();
        Ok(Self { collection, sets, lacking })
    }

    /// The windows that have yet to be embedded.
    pub fn lacking(&self) -> usize {
        self.lacking.iter().map(|&(set, shard)| self.sets[set][shard].windows).sum()
    }

    /// Makes what is lacking, sharing the work with any other process that wants the same.
    ///
    /// `embed` gets up to `batch_rows` waveforms at `sample_rate`, each a whole window, and returns their rows end to
    /// end. `progress` gets the windows done and their total.
    pub fn complete<E: From<Error>>(
        &mut self,
        sample_rate: u32,
        batch_rows: usize,
        mut embed: impl FnMut(&[Vec<f32>]) -> std::result::Result<Vec<u8>, E>,
        progress: impl FnMut(u64, u64) + Send,
    ) -> std::result::Result<(), E> {
        let progress = Progress::new(self.lacking(), progress);
        for if_busy in [IfBusy::PassOver, IfBusy::Wait] {
            let mut passed_over = Vec::new();
            for &(set, index) in &self.lacking {
                let shard = &self.sets[set][index];
                let fill = |writer: &mut Writer| {
                    for_each_batch(shard, sample_rate, batch_rows, |batch| {
                        Ok::<_, E>(writer.push(&embed(batch)?)?)
                    })
                };
                if shard.make(if_busy, &progress, fill)?.is_none() {
                    passed_over.push((set, index));
                }
            }
            self.lacking = passed_over;
        }
        Ok(())
    }

    /// The embeddings of each set.
    ///
    /// # Panics
    /// If any are lacking.
    pub fn into_sets(self) -> Vec<Embeddings> {
        assert!(self.lacking.is_empty(), "embeddings are completed before they are read");
        let collection = Arc::new(self.collection);
        let of_set = |shards: Vec<Shard>| Embeddings {
            rows: places(&shards),
            shards: shards.into_iter().map(|shard| shard.path).collect(),
            collection: collection.clone(),
        };
        self.sets.into_iter().map(of_set).collect()
    }
}

/// Gives `sink` the waveforms of a shard. Its clips are decoded in parallel, but a long recording as a stream, since
/// its windows need not fit in memory. Such a recording is always the last of its shard.
fn for_each_batch<E: From<Error>>(
    shard: &Shard,
    sample_rate: u32,
    batch_rows: usize,
    mut sink: impl FnMut(&[Vec<f32>]) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    let is_short = |recording: &Recording| shard.windowing.starts(recording.info()).len() < MAX_WINDOWS;
    let (short, long) = shard.recordings.split_at(shard.recordings.partition_point(is_short));
    let decoded = short.par_iter().map(|recording| recording.waveforms(shard.windowing, sample_rate));
    let mut batch = Vec::new();
    let mut push = |waveform| {
        batch.push(waveform);
        if batch.len() == batch_rows { sink(&std::mem::take(&mut batch)) } else { Ok(()) }
    };
    decoded.collect::<Result<Vec<_>>>()?.into_iter().flatten().try_for_each(&mut push)?;
    long.iter()
        .try_for_each(|recording| recording.for_each_window(shard.windowing, sample_rate, &mut push))?;
    if batch.is_empty() { Ok(()) } else { sink(&batch) }
}

impl Embeddings {
    /// The number of windows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether the set has no windows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Fills `row`, which has a row's size, with the embedding of one window.
    pub fn read(&self, window: usize, row: &mut [u8]) -> io::Result<()> {
        let (file, offset) = self.open(window)?;
        file.read_exact_at(row, offset)
    }

    /// Asks the system to start reading a window's row from the disk. A failure shows when it is read.
    pub fn announce(&self, window: usize) {
        if let Ok((file, offset)) = self.open(window) {
            fadvise(file, offset, NonZeroU64::new(self.collection.row_bytes as u64), Advice::WillNeed).ok();
        }
    }

    /// A large set has more shards than a process may keep open.
    fn open(&self, window: usize) -> io::Result<(File, u64)> {
        let (shard, offset) = self.rows[window];
        Ok((File::open(&self.shards[shard])?, offset as u64))
    }
}
