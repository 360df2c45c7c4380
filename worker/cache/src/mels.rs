//! Linear mel features, as float32 in memory-mapped shards.

use std::path::Path;

use memmap2::Mmap;
use rayon::prelude::*;
use sedcoord_audio::MelFrontEnd;
use sedcoord_data::{Error, Progress, Result, WindowedSet};
use sedcoord_sweep::Features;
use serde_json::json;

use crate::collection::{Collection, MELS};
use crate::shard::{IfBusy, Shard, Writer, places};

/// The linear mel magnitudes of a set: a row for each window, recording by recording.
pub struct Mels {
    shards: Vec<Mmap>,
    rows: Vec<(usize, usize)>,
    collection: Collection,
}

impl Mels {
    /// Maps the features of `set` from the cache in `dir`. Shards that are absent or fail their checksum are
    /// made first, on `threads` threads. `progress` gets the windows done and their total.
    pub fn open(
        dir: &Path,
        set: WindowedSet,
        features: &Features,
        threads: usize,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Self> {
        let row_bytes = features.frames() * features.n_mels * size_of::<f32>();
        let collection = Collection::open(dir, MELS, &json!(features), row_bytes)?;
        let shards = Shard::plan(&collection, set);
        collection.check_room(shards.iter())?;
        let rows = places(&shards);
        let progress = Progress::new(rows.len(), progress);
        let threads = threads.min(shards.len()).max(1);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::writing(dir)(std::io::Error::other(cause)))?;

        let mut maps: Vec<_> =
            pool.install(|| shards.par_iter().map(|shard| shard.cached(&progress)).collect());
        for if_busy in [IfBusy::PassOver, IfBusy::Wait] {
            let lacking = shards.par_iter().zip(&mut maps).filter(|(_, map)| map.is_none());
            pool.install(|| {
                lacking.try_for_each(|(shard, map)| {
                    *map = shard.make(if_busy, &progress, |writer| fill(writer, shard, features))?;
                    Result::Ok(())
                })
            })?;
        }
        let shards = maps.into_iter().map(|map| map.expect("a shard that is waited for is made")).collect();
        Ok(Self { shards, rows, collection })
    }

    /// The number of windows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether the set has no windows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The `[frames][n_mels]` magnitudes of one window.
    ///
    /// # Panics
    /// If there is no such window.
    pub fn row(&self, window: usize) -> &[f32] {
        let (shard, offset) = self.rows[window];
        bytemuck::cast_slice(&self.shards[shard][offset..][..self.collection.row_bytes])
    }
}

fn fill(writer: &mut Writer, shard: &Shard, features: &Features) -> Result<()> {
    let mut front_end = MelFrontEnd::new(features);
    let mut row = vec![0.0; front_end.output_len()];
    for recording in shard.recordings {
        recording.for_each_window(shard.windowing, features.sample_rate, |waveform| {
            front_end.compute(&waveform, &mut row);
            writer.push(bytemuck::cast_slice(&row))
        })?;
    }
    Ok(())
}
