//! The `scores.safetensors` that a job stores for each test set.

use std::path::Path;

use sedcoord_metrics::files::StoredScores;
use sedcoord_metrics::{Error, Result};
use sedcoord_outputs::{ClipScores, SetScores, for_metrics};
use sedcoord_sweep::Network;

/// A reader of such a file.
pub(super) type ReadStored = dyn Fn(&Path) -> Result<StoredScores> + Sync;

/// Whether `--scores` names such a file, and not a table or a folder of them.
pub(super) fn is_stored(path: &Path) -> bool {
    let is_table = |ending: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    !path.is_dir() && !["tsv", "csv", "txt"].into_iter().any(is_table)
}

/// The unfiltered scores of one `network`.
pub(super) fn read(path: &Path, network: Network) -> Result<StoredScores> {
    let name = path.display().to_string();
    let bytes =
        std::fs::read(path).map_err(|cause| Error::Invalid(format!("{name}: cannot be read: {cause}")))?;
    let SetScores { classes, clips } =
        SetScores::from_bytes(&name, bytes).map_err(|error| Error::Invalid(format!("{error:#}")))?;
    let clips = clips.into_iter().map(|ClipScores { name: clip, edges, values }| {
        match for_metrics(&edges, &values[network as usize], classes.len()) {
            Ok(frames) => Ok((clip, frames)),
            Err(cause) => Err(Error::Invalid(format!("{name}: {clip:?}: {cause}"))),
        }
    });
    Ok(StoredScores { clips: clips.collect::<Result<_>>()?, classes })
}
