//! The `[data]` table: where the sets are.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use sedcoord_tables::Options;
use serde::{Deserialize, Serialize};

use crate::lists;

/// The sets of a trial. A set that is named replaces the one under `root`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    /// A folder in DESED's layout.
    pub root: Option<PathBuf>,
    /// Pool the layout's AudioSet strong clips with the strong set.
    pub audioset_strong: bool,
    /// Leave out the AudioSet strong clips that a test set or the held-out weak clips also hold. The recipe trains on them.
    pub exclude_audioset_overlap: bool,
    /// What to do when a table names audio that is not there.
    pub missing: Missing,
    /// The share of the weak clips that is held out for validation.
    pub weak_validation_share: f64,
    /// Without a validation set, the share of the strong set's recordings that is held out as one.
    pub validation_share: f64,
    /// The share of the strong set's recordings that is held out as the test set `held_out`.
    pub test_share: f64,
    /// What the held-out recordings are chosen to cover.
    pub split_by: SplitBy,
    /// The classes to detect, in the order of the network's outputs. Events with other labels are left out.
    /// By default, every label of the training and validation tables.
    pub classes: Option<Vec<String>>,
    /// For a class, the labels that are merged into it.
    pub merge: BTreeMap<String, Vec<String>>,
    /// Training clips with timed events.
    #[serde(deserialize_with = "lists::one_or_more")]
    #[schemars(schema_with = "lists::one_or_more_schema")]
    pub strong: Option<Vec<Source>>,
    /// Training clips with tags.
    #[serde(deserialize_with = "lists::one_or_more")]
    #[schemars(schema_with = "lists::one_or_more_schema")]
    pub weak: Option<Vec<Source>>,
    /// Training clips without labels.
    #[serde(deserialize_with = "lists::one_or_more")]
    #[schemars(schema_with = "lists::one_or_more_schema")]
    pub unlabeled: Option<Vec<Source>>,
    /// Clips with timed events that pick the best epoch.
    #[serde(deserialize_with = "lists::one_or_more")]
    #[schemars(schema_with = "lists::one_or_more_schema")]
    pub validation: Option<Vec<Source>>,
    /// Test sets by name, besides the layout's own `dev_test`.
    pub tests: BTreeMap<String, Source>,
}

impl Default for Data {
    fn default() -> Self {
        Self {
            root: None,
            audioset_strong: false,
            exclude_audioset_overlap: true,
            missing: Missing::Error,
            weak_validation_share: 0.1,
            validation_share: 0.2,
            test_share: 0.0,
            split_by: SplitBy::Labels,
            classes: None,
            merge: BTreeMap::new(),
            strong: None,
            weak: None,
            unlabeled: None,
            validation: None,
            tests: BTreeMap::new(),
        }
    }
}

/// What to do about audio that is not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    /// Stop before any training.
    Error,
    /// Leave those clips out, and count them.
    Skip,
}

/// What the recordings that are held out of the strong set are chosen to cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SplitBy {
    /// The tables' own labels, so that `classes` and `merge` do not move the test set.
    Labels,
    /// The classes that `classes` and `merge` leave.
    Classes,
}

/// A folder of audio and the tables about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// The folder that the tables' file names are relative to.
    pub audio: PathBuf,
    /// The table of events, tags or (for unlabeled clips) file names, or a folder of Audacity labels or Raven
    /// selection tables. Without it the set is the whole audio folder.
    pub labels: Option<PathBuf>,
    /// The durations to score with, in place of the audio's own.
    pub durations: Option<PathBuf>,
    /// The column that names the recordings, where its name does not show it.
    #[serde(default)]
    pub filename_column: Option<String>,
    /// The column that holds the events' starts in seconds, where its name does not show it.
    #[serde(default)]
    pub onset_column: Option<String>,
    /// The column that holds the events' ends in seconds, where its name does not show it.
    #[serde(default)]
    pub offset_column: Option<String>,
    /// The column that holds the labels, where its name does not show it.
    #[serde(default)]
    pub label_column: Option<String>,
    /// The column that holds the confidences, where its name does not show it, or `"none"` to use no such column.
    #[serde(default)]
    pub confidence_column: Option<String>,
    /// The label of events that have none.
    #[serde(default)]
    pub default_label: Option<String>,
}

impl Source {
    /// What it says about its table of labels.
    pub fn options(&self) -> Options {
        let Self {
            filename_column,
            onset_column,
            offset_column,
            label_column,
            confidence_column,
            default_label,
            ..
        } = self.clone();
        Options {
            filename_column,
            onset_column,
            offset_column,
            label_column,
            confidence_column,
            default_label,
        }
    }

    /// The same files, read with these `options`.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        let Options {
            filename_column,
            onset_column,
            offset_column,
            label_column,
            confidence_column,
            default_label,
        } = options;
        Self {
            filename_column,
            onset_column,
            offset_column,
            label_column,
            confidence_column,
            default_label,
            ..self
        }
    }
}

impl Data {
    /// The name of the test set that `test_share` makes.
    pub const HELD_OUT: &str = "held_out";

    /// A `test_share` for data that has no test set.
    pub const USUAL_TEST_SHARE: f64 = 0.2;

    /// Whether a pool has any clips: those that it names, or else those under `root`.
    pub fn has(&self, pool: &Option<Vec<Source>>) -> bool {
        pool.as_ref().map_or(self.root.is_some(), |sources| !sources.is_empty())
    }

    /// Every source that is named, in any set.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let pools = [&self.strong, &self.weak, &self.unlabeled, &self.validation];
        pools.into_iter().flatten().flatten().chain(self.tests.values())
    }

    /// These settings without the sets, whose paths are private and do not decide any result.
    pub fn without_paths(&self) -> Self {
        Self {
            root: None,
            strong: None,
            weak: None,
            unlabeled: None,
            validation: None,
            tests: BTreeMap::new(),
            ..self.clone()
        }
    }

    /// [`anchor`]s every path.
    pub(crate) fn anchor(&mut self, folder: &Folders) {
        let pools = [&mut self.strong, &mut self.weak, &mut self.unlabeled, &mut self.validation];
        let sources = pools.into_iter().flatten().flatten().chain(self.tests.values_mut());
        let paths = sources
            .flat_map(|source| [Some(&mut source.audio), source.labels.as_mut(), source.durations.as_mut()]);
        paths.flatten().chain(&mut self.root).for_each(|path| anchor(path, folder));
    }
}

/// Where a sweep file's paths start. They are the submitter's, wherever a trial is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Folders {
    pub file: PathBuf,
    pub home: Option<PathBuf>,
}

/// Makes `path` absolute, taking it from the file's folder, or from the home folder if it starts with `~`.
pub(crate) fn anchor(path: &mut PathBuf, folder: &Folders) {
    let anchored = match (path.strip_prefix("~"), &folder.home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.file.join(&path),
    };
    *path = anchored.components().collect();
}
