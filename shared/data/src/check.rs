//! Everything that would spoil a run, found quickly and all at once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sedcoord_sweep::{Settings, Train};
use serde::Serialize;

use crate::audio_facts::{self, AudioFacts, Learnt};
use crate::findings::Findings;
use crate::inspect::Inspection;
use crate::source::Part;
use crate::{Manifest, Progress, Set};

/// How much of each audio file a [`Checker`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Its two ends, and all of it only if it begins as a clip of another set does.
    Skim,
    /// All of it, as [`inspect`](crate::inspect) does.
    Decode,
}

/// What one trial's data holds, and what is wrong with it.
#[derive(Debug, Serialize)]
pub struct Report {
    /// In the order of the network's outputs.
    pub classes: Vec<String>,
    /// The sets that have any clips: those that train, then those that validate, then the test sets.
    pub sets: Vec<SetReport>,
    /// Every audio file that labels name but that is not there.
    pub missing: Vec<PathBuf>,
    /// What would stop the sweep.
    #[serde(skip)]
    pub errors: Vec<sedcoord_tables::Error>,
    /// As in the [`Manifest`].
    #[serde(skip)]
    pub validation_split: Option<String>,
    /// What the user should know, although it stops nothing.
    pub warnings: Vec<String>,
}

impl Report {
    /// The steps in an epoch of `train` on this data.
    pub fn epoch_steps(&self, train: &Train) -> u32 {
        let windows =
            |pool| self.sets.iter().find(|set| !set.test && set.name == pool).map_or(0, |set| set.windows);
        train.epoch_steps(["strong", "weak", "unlabeled"].map(windows))
    }
}

/// The clips of one set that can be used.
#[derive(Debug, Serialize)]
pub struct SetReport {
    /// `strong`, `weak`, `unlabeled`, `weak_validation`, `validation`, or that of a test set.
    pub name: String,
    /// Whether it is a test set.
    pub test: bool,
    /// Recordings.
    pub clips: usize,
    /// Those left out because their audio is missing.
    pub missing_clips: usize,
    /// Windows of `features.clip_seconds`. Those of a validation or test set overlap.
    pub windows: usize,
    /// Of all its audio.
    pub hours: f64,
    /// Of its longest recording.
    pub longest_seconds: f64,
    /// Of its files, in hertz.
    pub sample_rates: BTreeSet<u32>,
    /// For each class, its events, or the weak clips tagged with it. Absent for a set without labels.
    pub events: Option<BTreeMap<String, usize>>,
}

/// Examines the data of one trial after another. It reads no audio file twice, and writes nothing.
pub struct Checker {
    depth: Depth,
    skimmed: Learnt,
    decoded: Learnt,
}

impl Checker {
    /// One that has read nothing yet.
    pub fn new(depth: Depth) -> Self {
        Self { depth, skimmed: Learnt::new(), decoded: Learnt::new() }
    }

    /// For validated `settings`. `progress` gets the files done and their total.
    pub fn check(&mut self, settings: &Settings, mut progress: impl FnMut(u64, u64) + Send) -> Report {
        let inspection = Inspection::begin(settings);
        let clips = inspection.sources.all().flat_map(|source| &source.clips);
        let mut files: Vec<(&Path, Part)> =
            clips.filter_map(|clip| Some((clip.path.as_deref()?, clip.part))).collect();
        if self.depth == Depth::Skim {
            learn(&mut self.skimmed, &files, audio_facts::skim, &mut progress);
            self.keep_possible_twins(&mut files);
        }
        learn(&mut self.decoded, &files, audio_facts::of_file, &mut progress);

        let sources = inspection.sources.all();
        let missing = sources
            .flat_map(|source| source.missing().map(|clip| source.source.audio.join(&clip.name)))
            .collect();
        let (manifest, findings) =
            inspection.finish(|path| self.decoded.get(path).unwrap_or_else(|| &self.skimmed[path]).clone());
        let Findings { errors, warnings, .. } = findings;
        Report {
            sets: sets(&manifest, settings),
            classes: manifest.classes,
            missing,
            errors,
            validation_split: manifest.validation_split,
            warnings,
        }
    }

    /// Keeps the files that open as one does that plays another part.
    fn keep_possible_twins(&self, files: &mut Vec<(&Path, Part)>) {
        let opening = |path: &Path| self.skimmed[path].as_ref().ok()?.sound;
        let heard: HashSet<_> =
            files.iter().filter_map(|&(path, part)| Some((opening(path)?, part))).collect();
        files.retain(|&(path, part)| {
            let mut others = [Part::Training, Part::WeakValidation, Part::Validation, Part::Test]
                .into_iter()
                .filter(|&other| other != part);
            opening(path).is_some_and(|opening| others.any(|other| heard.contains(&(opening, other))))
        });
    }
}

fn learn(
    learnt: &mut Learnt,
    files: &[(&Path, Part)],
    read: fn(&Path) -> sedcoord_tables::Result<AudioFacts>,
    progress: impl FnMut(u64, u64) + Send,
) {
    // A file that several paths lead to is read once. A fault must name its own path, so that is read again.
    let mut by_inode = HashMap::<_, Vec<&Path>>::new();
    for &(path, _) in files.iter().filter(|(path, _)| !learnt.contains_key(*path)) {
        by_inode
            .entry(path.metadata().map(|file| (file.dev(), file.ino())).map_err(|_| path))
            .or_default()
            .push(path);
    }
    let progress = Progress::new(by_inode.len(), progress);
    let mut links = Vec::from_iter(by_inode);
    // Files that were written together mostly lie together.
    links.sort_unstable();
    learnt.par_extend(links.into_par_iter().flat_map_iter(|(_, paths)| {
        let facts = read(paths[0]);
        progress.advance(1);
        paths.into_iter().map(move |path| (path.to_owned(), facts.clone().or_else(|_| read(path))))
    }));
}

fn sets(manifest: &Manifest, settings: &Settings) -> Vec<SetReport> {
    let report = |name: &str, set: &Set, test: bool| {
        let mut events = vec![0; manifest.classes.len()];
        for clip in &set.recordings {
            if test || name.ends_with("validation") {
                clip.scored_classes().for_each(|class| events[class] += 1);
            } else {
                clip.trained_classes().for_each(|class| events[class] += 1);
            }
        }
        let seconds = || set.recordings.iter().map(|clip| clip.seconds());
        let is_scored = test || name == "validation";
        let windowed =
            if is_scored { set.for_evaluation(settings) } else { set.for_training(&settings.features) };
        SetReport {
            name: name.to_owned(),
            test,
            clips: set.recordings.len(),
            missing_clips: set.missing,
            windows: windowed.window_count(),
            hours: seconds().fold(0.0, |sum, seconds| sum + seconds) / 3600.0,
            longest_seconds: seconds().fold(0.0, f64::max),
            sample_rates: set.recordings.iter().map(|clip| clip.sample_rate).collect(),
            events: set.labelled.then(|| manifest.classes.iter().cloned().zip(events).collect()),
        }
    };
    let names = ["strong", "weak", "unlabeled", "weak_validation", "validation"];
    let training =
        names.into_iter().zip(manifest.training_sets()).map(|(name, set)| report(name, set, false));
    let tests = manifest.tests.iter().map(|(name, set)| report(name, set, true));
    training.chain(tests).filter(|set| set.clips + set.missing_clips > 0).collect()
}
