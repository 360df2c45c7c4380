//! Where DESED keeps its sets.

use std::path::{Path, PathBuf};

use sedcoord_sweep::Source;
use sedcoord_tables::{Error, Result};

/// A set's folder under `audio/`, and its tables under `metadata/`.
pub(crate) struct Place {
    pub audio: &'static str,
    pub labels: Option<&'static str>,
    pub durations: Option<&'static str>,
}

pub(crate) const STRONG: Place = Place {
    audio: "train/synthetic21_train/soundscapes",
    labels: Some("train/synthetic21_train/soundscapes.tsv"),
    durations: None,
};
pub(crate) const AUDIOSET_STRONG: Place =
    Place { audio: "train/strong_label_real", labels: Some("train/audioset_strong.tsv"), durations: None };
pub(crate) const WEAK: Place = Place { audio: "train/weak", labels: Some("train/weak.tsv"), durations: None };
/// DESED has a table of these too, but the recipe takes whatever is in the folder.
pub(crate) const UNLABELED: Place = Place { audio: "train/unlabel_in_domain", labels: None, durations: None };
pub(crate) const VALIDATION: Place = Place {
    audio: "validation/synthetic21_validation/soundscapes",
    labels: Some("validation/synthetic21_validation/soundscapes.tsv"),
    durations: Some("validation/synthetic21_validation/durations.tsv"),
};
/// DESED's folder called `validation` is its test set.
pub(crate) const DEV_TEST: Place = Place {
    audio: "validation/validation",
    labels: Some("validation/validation.tsv"),
    durations: Some("validation/validation_durations.tsv"),
};
/// What the settings and the results call that set.
pub(crate) const DEV_TEST_NAME: &str = "dev_test";
/// A download of its own, which the recipe does not use.
pub(crate) const PUBLIC_EVAL: Place =
    Place { audio: "eval/public", labels: Some("eval/public.tsv"), durations: None };

/// A folder that holds `audio/` and `metadata/`.
pub(crate) struct Layout {
    /// The root, then the folder that the synthetic archive unpacks to.
    bases: [PathBuf; 2],
    sample_rate: u32,
}

impl Layout {
    /// Finds the layout in `root`, or in the `dataset` folder that the recipe's download makes there.
    pub fn find(root: &Path, sample_rate: u32) -> Result<Self> {
        root.read_dir().map_err(|cause| Error::in_file(root, format!("cannot read `data.root`: {cause}")))?;
        let bases = |root: PathBuf| [root.clone(), root.join("dcase_synth")];
        let has_audio = |bases: &[PathBuf; 2]| bases.iter().any(|base| base.join("audio").is_dir());
        let bases = [root.to_owned(), root.join("dataset")].map(bases).into_iter().find(has_audio);
        let cause = "`data.root` is not in DESED's layout: it holds no `audio` folder; `coord init` names the sets of other folders";
        Ok(Self { bases: bases.ok_or_else(|| Error::in_file(root, cause))?, sample_rate })
    }

    /// The paths of a set. What is found nowhere gets its usual path, for the error to name.
    pub fn source(&self, place: &Place) -> Source {
        let tables = |name: &str| self.bases.each_ref().map(|base| base.join("metadata").join(name));
        let existing = |name| tables(name).into_iter().find(|table| table.exists());
        Source {
            audio: self.audio(place),
            labels: place.labels.map(|name| existing(name).unwrap_or_else(|| tables(name)[0].clone())),
            durations: place.durations.and_then(existing),
            ..Source::default()
        }
    }

    /// The recipe resamples each folder into a sibling ending in `_16k`. That copy is what it trains on and
    /// is quicker to read, so it is preferred, unless it is incomplete or the features need a higher rate.
    fn audio(&self, place: &Place) -> PathBuf {
        let suffixes = if self.sample_rate <= 16_000 { ["_16k", ""] } else { ["", "_16k"] };
        let folder = |base: &Path, suffix| base.join("audio").join(format!("{}{suffix}", place.audio));
        let folders = self.bases.iter().flat_map(|base| suffixes.map(|suffix| folder(base, suffix)));
        let clips = |folder: &PathBuf| crate::listing::audio_files(folder).map_or(0, |names| names.len());
        let fullest = folders.filter(|folder| folder.is_dir()).rev().max_by_key(clips);
        fullest.unwrap_or_else(|| folder(&self.bases[0], ""))
    }
}
