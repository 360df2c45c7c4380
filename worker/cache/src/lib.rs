//! Linear mel features on disk, memory-mapped and made once however many jobs want them.
//!
//! A set is cut into shards, each named by a digest of its audio and the feature settings. Errors are those of
//! [`sedcoord_data`]: audio that is no longer the manifest's is [`Error::Stale`].

mod shard;

use std::path::{Path, PathBuf};

use memmap2::Mmap;
use rayon::prelude::*;
use sedcoord_data::{Error, Progress, Result, Set};
use sedcoord_sweep::Features;

use crate::shard::Shard;

/// `sedcoord/data` in the user's cache folder, if the user has one.
pub fn default_dir() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("sedcoord/data"))
}

/// The linear mel magnitudes of a set: a row for each of [`Set::windows`], in that order.
pub struct Mels {
    shards: Vec<Mmap>,
    /// Each row's shard, and its place there.
    rows: Vec<(usize, usize)>,
    row_bytes: usize,
}

impl Mels {
    /// Maps the features of `set` from the cache in `dir`. Shards that are absent or fail their checksum are
    /// made first, on `threads` threads. `progress` gets the windows done and their total.
    pub fn open(
        dir: &Path,
        set: &Set,
        features: &Features,
        threads: usize,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Self> {
        let shards = Shard::plan(dir, &set.recordings, features);
        let rows: Vec<_> = shards
            .iter()
            .enumerate()
            .flat_map(|(index, shard)| (0..shard.windows).map(move |row| (index, row)))
            .collect();
        let progress = Progress::new(rows.len(), progress);
        let threads = threads.min(shards.len()).max(1);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|cause| Error::writing(dir)(std::io::Error::other(cause)))?;
        let shards = pool.install(|| {
            // Passing over what another process is making lets the two share the work, and not queue for it.
            let early: Vec<_> =
                shards.par_iter().map(|shard| shard.get_unless_busy(&progress)).collect::<Result<_>>()?;
            let finish =
                |(shard, early): (&Shard, Option<Mmap>)| early.map_or_else(|| shard.get(&progress), Ok);
            shards.par_iter().zip(early).map(finish).collect::<Result<_>>()
        })?;
        Ok(Self { shards, rows, row_bytes: shard::row_bytes(features) })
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
        let (shard, row) = self.rows[window];
        bytemuck::cast_slice(&self.shards[shard][row * self.row_bytes..][..self.row_bytes])
    }
}
