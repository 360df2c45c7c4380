//! From a trial's settings to its manifest. Every fault in the data ends here, before any training.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sedcoord_sweep::{Settings, Source};
use sedcoord_tables::label_key;

use crate::layout::{self, Layout, Place};
use crate::manifest::VERSION;
use crate::overlap::{Sounds, settle_held_out};
use crate::source::{Clip, Clips, Table};
use crate::weak_split::weak_split;
use crate::{Error, Manifest, Progress, Result, Set};

/// The name of the layout's own test set.
const DEV_TEST: &str = "dev_test";

/// Checks the data that validated `settings` name, and freezes it.
///
/// Tables are read first, so that their faults show at once. Then every audio file is decoded, on rayon's
/// threads, unless `cache_dir` remembers it. `progress` gets the files done and their total.
pub fn inspect(
    settings: &Settings,
    cache_dir: &Path,
    progress: impl FnMut(u64, u64) + Send,
) -> Result<Manifest> {
    let mut warnings = Vec::new();
    let mut sources = Sources::list(settings, &mut warnings)?;
    let classes = sources.classes(settings)?;
    sources.all().try_for_each(|source| source.use_classes(&classes))?;

    let progress = Progress::new(sources.all().map(|source| source.paths().count()).sum(), progress);
    sources.all().try_for_each(|source| source.read_audio(cache_dir, &progress, &mut warnings))?;
    sources.settle_overlaps(settings.data.exclude_audioset_overlap, &mut warnings)?;

    let [weak, weak_validation] = sources.split_weak(settings.data.weak_validation_share)?;
    if let Some(source) = &mut sources.audioset {
        warnings.extend(settle_held_out(source, &weak_validation, settings.data.exclude_audioset_overlap));
    }
    let long = weak.recordings.iter().filter(|clip| clip.window_starts(&settings.features).len() > 1).count();
    if long > 0 {
        warnings.push(format!("{long} weak clips are longer than `features.clip_seconds`; each of their windows gets all their tags"));
    }
    if sources.tests.is_empty() {
        warnings.push("there is no test set, so only validation scores will be reported".into());
    }
    let mut manifest = Manifest {
        version: VERSION,
        classes,
        strong: pooled(sources.strong.iter().chain(&sources.audioset), true),
        weak,
        unlabeled: pooled(&sources.unlabeled, false),
        weak_validation,
        validation: pooled(&sources.validation, true),
        tests: sources
            .tests
            .iter()
            .map(|(name, test)| (name.clone(), pooled([test], test.source.labels.is_some())))
            .collect(),
        extractor: None,
        warnings,
    };
    manifest.warnings.extend(absent_classes(&manifest));
    Ok(manifest)
}

/// A class that training or validation lacks is most often a misspelt label.
fn absent_classes(manifest: &Manifest) -> Vec<String> {
    let lacking = |(part, sets): (&str, &[&Set])| {
        let clips = sets.iter().flat_map(|set| &set.recordings);
        let present: BTreeSet<usize> = clips
            .flat_map(|clip| clip.events.iter().map(|event| event.class).chain(clip.tags.iter().copied()))
            .collect();
        let classes = manifest.classes.iter().zip(0..);
        let absent: Vec<_> =
            classes.filter(|(_, class)| !present.contains(class)).map(|(name, _)| name).collect();
        (!absent.is_empty()).then(|| format!("the {part} set has no example of {absent:?}"))
    };
    let parts =
        [("training", &[&manifest.strong, &manifest.weak][..]), ("validation", &[&manifest.validation])];
    parts.into_iter().filter_map(lacking).collect()
}

/// Every source that a trial reads.
struct Sources {
    strong: Vec<Clips>,
    audioset: Option<Clips>,
    weak: Vec<Clips>,
    unlabeled: Vec<Clips>,
    validation: Vec<Clips>,
    tests: BTreeMap<String, Clips>,
}

impl Sources {
    fn list(settings: &Settings, warnings: &mut Vec<String>) -> Result<Self> {
        let data = &settings.data;
        let layout =
            data.root.as_ref().map(|root| Layout::find(root, settings.features.sample_rate)).transpose()?;
        let usual = |place| layout.as_ref().map(|layout| layout.source(place));
        let mut pool = |used: bool, named: &Option<Vec<Source>>, place: &'static Place, table| {
            let sources =
                if used { named.clone().unwrap_or_else(|| Vec::from_iter(usual(place))) } else { Vec::new() };
            sources
                .into_iter()
                .map(|source| Clips::list(source, table, data.missing, warnings))
                .collect::<Result<Vec<_>>>()
        };
        let [strong, weak, unlabeled] = settings.train.batch.map(|share| share > 0);
        let mut sources = Self {
            strong: pool(strong, &data.strong, &layout::STRONG, Table::Events)?,
            audioset: pool(strong && data.audioset_strong, &None, &layout::AUDIOSET_STRONG, Table::Events)?
                .pop(),
            weak: pool(weak, &data.weak, &layout::WEAK, Table::Tags)?,
            unlabeled: pool(unlabeled, &data.unlabeled, &layout::UNLABELED, Table::Names)?,
            validation: pool(true, &data.validation, &layout::VALIDATION, Table::Events)?,
            tests: BTreeMap::new(),
        };

        // Someone who names test sets may have no dev-test at all. Half of one is still an error.
        let mut tests = data.tests.clone();
        if let Some(dev_test) = usual(&layout::DEV_TEST)
            && (tests.is_empty()
                || dev_test.audio.exists()
                || dev_test.labels.as_deref().is_some_and(Path::exists))
        {
            tests.entry(DEV_TEST.into()).or_insert(dev_test);
        }
        for (name, source) in tests {
            sources.tests.insert(name, Clips::list(source, Table::Events, data.missing, warnings)?);
        }
        Ok(sources)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Clips> {
        let pools = [&mut self.strong, &mut self.weak, &mut self.unlabeled, &mut self.validation];
        pools.into_iter().flatten().chain(&mut self.audioset).chain(self.tests.values_mut())
    }

    /// Test sets have no say, so that adding one never changes the network. The first spelling of a label wins.
    fn classes(&self, settings: &Settings) -> Result<Vec<String>> {
        let labelled = || self.strong.iter().chain(&self.audioset).chain(&self.weak).chain(&self.validation);
        let mut spellings = BTreeMap::new();
        for label in labelled().flat_map(|source| &source.labels) {
            spellings.entry(label_key(label)).or_insert(label);
        }
        let mut classes: Vec<String> = spellings.into_values().cloned().collect();
        classes.sort_unstable();

        let named = settings.postprocess.median.named_classes();
        if let Some(unknown) = named.iter().find(|&name| classes.iter().all(|class| class != name)) {
            let table = labelled().next().map_or(Path::new(""), Clips::origin);
            return Err(Error::input(
                table,
                format!("`postprocess.median` names {unknown:?}, but the classes are {classes:?}"),
            ));
        }
        Ok(classes)
    }

    fn settle_overlaps(&mut self, exclude_audioset: bool, warnings: &mut Vec<String>) -> Result<()> {
        let tested = Sounds::of(self.tests.iter().map(|(name, test)| (name.as_str(), test)));
        warnings.extend(
            self.audioset.as_mut().and_then(|source| tested.settle_audioset(source, exclude_audioset)),
        );
        let training = || self.strong.iter().chain(&self.weak).chain(&self.unlabeled);
        training().chain(&self.validation).try_for_each(|source| tested.refuse_overlap(source))?;

        let validated = Sounds::of(self.validation.iter().map(|source| ("validation", source)));
        for source in training().chain(&self.audioset) {
            if let Some((_, finding)) = validated.shared_with(source) {
                warnings.push(format!(
                    "{}: {finding}; validation scores will be too high",
                    source.origin().display()
                ));
            }
        }
        Ok(())
    }

    /// Each table is split before its missing clips are left out, so that every copy of it splits alike.
    fn split_weak(&self, validation_share: f64) -> Result<[Set; 2]> {
        let (mut training, mut validation) = (Vec::new(), Vec::new());
        for source in &self.weak {
            let (trained, held_out) = weak_split(source.clips.len(), validation_share);
            training.extend(trained.into_iter().map(|row| &source.clips[row]));
            validation.extend(held_out.into_iter().map(|row| &source.clips[row]));
        }
        let sets = [training, validation].map(|clips| set(clips, true));
        match self.weak.first() {
            Some(source) if sets[0].recordings.is_empty() => {
                Err(source
                    .error(None, "the set is empty once `data.weak_validation_share` of it is held out"))
            }
            _ => Ok(sets),
        }
    }
}

fn pooled<'a>(sources: impl IntoIterator<Item = &'a Clips>, labelled: bool) -> Set {
    set(sources.into_iter().flat_map(|source| &source.clips).collect(), labelled)
}

fn set(clips: Vec<&Clip>, labelled: bool) -> Set {
    let recordings: Vec<_> = clips.iter().filter_map(|clip| clip.recording()).collect();
    Set { missing: clips.len() - recordings.len(), recordings, labelled }
}
