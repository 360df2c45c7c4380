//! From a trial's settings to its manifest. Every fault in the data ends here, before any training.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use sedcoord_sweep::{Settings, SplitBy};
use sedcoord_tables::Error;

use crate::audio_facts::{AudioFacts, audio_facts};
use crate::classes::{self, some_of};
use crate::findings::Findings;
use crate::hold_out::{cover_classes, hold_out};
use crate::manifest::VERSION;
use crate::source::{Clip, Clips, Part};
use crate::sources::Sources;
use crate::weak_split::split_weak;
use crate::{Manifest, Progress, Recording, Result, Set, overlap, timing};

/// Checks the data that validated `settings` name, and freezes it.
///
/// Tables are read first, so that their faults show at once. Then every audio file is decoded, on rayon's
/// threads, unless `cache_dir` remembers it. `progress` gets the files done and their total.
pub fn inspect(
    settings: &Settings,
    cache_dir: &Path,
    progress: impl FnMut(u64, u64) + Send,
) -> Result<Manifest> {
    let inspection = Inspection::begin(settings);
    inspection.findings.refuse()?;
    let sources = || inspection.sources.all();
    let progress = Progress::new(sources().map(|source| source.paths().count()).sum(), progress);
    let mut learnt = HashMap::new();
    for source in sources() {
        learnt.extend(audio_facts(
            &source.source.audio,
            &Vec::from_iter(source.paths()),
            cache_dir,
            &progress,
        )?);
    }
    let (manifest, findings) = inspection.finish(|path| learnt[path].clone());
    findings.refuse()?;
    Ok(Manifest { warnings: findings.warnings, ..manifest })
}

/// A trial's data between the reading of its tables and that of its audio.
pub(crate) struct Inspection<'a> {
    settings: &'a Settings,
    pub sources: Sources,
    classes: Vec<String>,
    findings: Findings,
}

impl<'a> Inspection<'a> {
    /// Reads the tables, and gives every label its class and every clip its part.
    pub fn begin(settings: &'a Settings) -> Self {
        let (data, mut findings) = (&settings.data, Findings::default());
        let mut sources = Sources::list(settings, &mut findings);
        let split_by = Some(data.split_by).filter(|_| sources.is_complete);
        if split_by == Some(SplitBy::Labels) {
            hold_out(&mut sources.strong, data, &mut findings);
        }
        let classes = classes::assign(&mut sources, settings, &mut findings);
        match split_by {
            Some(SplitBy::Labels) => cover_classes(&mut sources.strong, &mut findings),
            Some(SplitBy::Classes) => hold_out(&mut sources.strong, data, &mut findings),
            None => {}
        }
        sources
            .weak
            .iter_mut()
            .for_each(|source| split_weak(source, data.weak_validation_share, &mut findings));
        Self { settings, sources, classes, findings }
    }

    /// Given the `facts` of every file, the manifest of those that can be used, and all that was found.
    pub fn finish(
        self,
        facts: impl Fn(&Path) -> sedcoord_tables::Result<AudioFacts>,
    ) -> (Manifest, Findings) {
        let Self { settings: Settings { data, features, .. }, mut sources, classes, mut findings } = self;
        for source in sources.all_mut() {
            for clip in &mut source.clips {
                clip.audio = clip.path.as_ref().and_then(|path| findings.note(facts(path)));
            }
            timing::check(source, &mut findings);
        }
        overlap::settle(&mut sources, data.exclude_audioset_overlap, &mut findings);
        for pool in [&sources.strong, &sources.weak, &sources.unlabeled] {
            let present = || pool.iter().flat_map(|source| &source.clips).filter(|clip| clip.path.is_some());
            if present().next().is_some() && present().all(|clip| clip.part != Part::Training) {
                findings
                    .errors
                    .push(pool[0].error(None, "the set is empty without the clips that are held out"));
            }
        }

        let pool = |sources: &[Clips], part, labelled| {
            set(sources.iter().flat_map(|source| source.of(part)), labelled)
        };
        let weak = pool(&sources.weak, Part::Training, true);
        let long = weak.recordings.iter().filter(|clip| clip.window_starts(features).len() > 1).count();
        if long > 0 {
            findings.warnings.push(format!(
                "{long} weak clips are longer than `features.clip_seconds`; each of their windows gets all their tags"
            ));
        }
        let manifest = Manifest {
            version: VERSION,
            classes,
            strong: set(
                sources.strong.iter().chain(&sources.audioset).flat_map(|source| source.of(Part::Training)),
                true,
            ),
            weak,
            unlabeled: pool(&sources.unlabeled, Part::Training, false),
            weak_validation: pool(&sources.weak, Part::WeakValidation, true),
            validation: set(sources.validation_clips(), true),
            tests: sources
                .test_sets()
                .map(|(name, labelled, clips)| (name.to_owned(), set(clips, labelled)))
                .collect(),
            extractor: None,
            start: None,
            seen_by_start: None,
            validation_split: findings.validation_split.take(),
            warnings: Vec::new(),
        };
        if sources.is_complete {
            check_coverage(&manifest, sources.validation.first(), &mut findings);
        }
        (manifest, findings)
    }
}

/// A class that a set lacks is most often a misspelt label.
fn check_coverage(manifest: &Manifest, validation: Option<&Clips>, findings: &mut Findings) {
    let Manifest { strong, weak, tests, classes, .. } = manifest;
    if tests.is_empty() {
        let advice = "name one, or hold one out with `data.test_share`";
        findings
            .warnings
            .push(format!("there is no test set, so only validation scores will be reported; {advice}"));
    }
    let mut lacks_all = |set: &str, parts: &[&Set], is_trained_on: bool| {
        let mut clips = parts.iter().flat_map(|part| &part.recordings).peekable();
        if clips.peek().is_none() {
            return false;
        }
        let present: BTreeSet<usize> = match is_trained_on {
            true => clips.flat_map(Recording::trained_classes).collect(),
            false => clips.flat_map(Recording::scored_classes).collect(),
        };
        let absent = Vec::from_iter(
            (0..classes.len()).filter(|class| !present.contains(class)).map(|class| &classes[class]),
        );
        if !absent.is_empty() {
            findings.warnings.push(format!("the {set} has no example of {}", some_of(absent.into_iter())));
        }
        present.is_empty()
    };
    lacks_all("training set", &[strong, weak], true);
    let cannot_validate = lacks_all("validation set", &[&manifest.validation], false);
    for (name, set) in tests.iter().filter(|(_, set)| set.labelled) {
        lacks_all(&format!("test set `{name}`"), &[set], false);
    }
    if let Some(source) = validation.filter(|_| cannot_validate) {
        let cause = "the validation set has no event of any class, so it cannot pick the best epoch";
        findings.errors.push(Error::in_file(source.origin(), cause));
    }
}

fn set<'a>(clips: impl IntoIterator<Item = &'a Clip>, labelled: bool) -> Set {
    let clips = Vec::from_iter(clips);
    let missing = clips.iter().filter(|clip| clip.path.is_none()).count();
    Set { recordings: clips.into_iter().filter_map(Clip::recording).collect(), missing, labelled }
}
