//! Every source that a trial reads, by the part that it plays.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use sedcoord_sweep::{Data, Settings, Source};

use crate::findings::Findings;
use crate::layout::{self, Layout, Place};
use crate::source::{Clip, Clips, Part, Table};

#[derive(Default)]
pub(crate) struct Sources {
    /// Some of their clips may be held out.
    pub strong: Vec<Clips>,
    pub audioset: Option<Clips>,
    pub weak: Vec<Clips>,
    pub unlabeled: Vec<Clips>,
    pub validation: Vec<Clips>,
    pub tests: BTreeMap<String, Clips>,
    /// Whether all of every table could be read. If not, what seems to be lacking may be in the rest.
    pub is_complete: bool,
}

/// Lists sources, going on past those that cannot be read.
struct Lister<'a> {
    data: &'a Data,
    layout: Option<Layout>,
    findings: &'a mut Findings,
    failures: usize,
}

impl Lister<'_> {
    fn usual(&self, place: &Place) -> Option<Source> {
        self.layout.as_ref().map(|layout| layout.source(place))
    }

    fn one(&mut self, source: Source, table: Table, part: Part) -> Option<Clips> {
        let listed = Clips::list(source, table, self.data, self.findings);
        self.failures += usize::from(!listed.as_ref().is_ok_and(|listed| listed.is_whole));
        let mut listed = self.findings.note(listed)?;
        listed.clips.iter_mut().for_each(|clip| clip.part = part);
        Some(listed)
    }

    /// The sources that the setting `key` names, or else the layout's.
    fn pool(
        &mut self,
        key: &str,
        named: &Option<Vec<Source>>,
        place: &Place,
        table: Table,
        part: Part,
    ) -> Vec<Clips> {
        let sources = named.clone().unwrap_or_else(|| Vec::from_iter(self.usual(place)));
        let is_absent = named.is_none() && sources.iter().any(|source| !exists(source));
        let pool = sources.into_iter().filter_map(|source| self.one(source, table, part)).collect();
        if let Some(error) = self.findings.errors.last_mut().filter(|_| is_absent) {
            error.cause += &format!("; if there is no such set, write `data.{key} = []`");
        }
        pool
    }

    /// Someone who has other test sets may have no dev-test at all. Half of one is still an error.
    fn tests(&mut self) -> BTreeMap<String, Clips> {
        let mut tests = self.data.tests.clone();
        let has_others = !tests.is_empty() || self.data.test_share > 0.0;
        if let Some(dev_test) = self.usual(&layout::DEV_TEST).filter(|source| !has_others || exists(source)) {
            tests.entry(layout::DEV_TEST_NAME.into()).or_insert(dev_test);
        }
        let list = |(name, source)| Some((name, self.one(source, Table::Events, Part::Test)?));
        tests.into_iter().filter_map(list).collect()
    }
}

/// Whether any of a set is there.
pub(crate) fn exists(source: &Source) -> bool {
    source.audio.exists() || source.labels.as_deref().is_some_and(Path::exists)
}

impl Sources {
    /// Reads the tables and finds the files, but opens no audio.
    pub fn list(settings: &Settings, findings: &mut Findings) -> Self {
        let data = &settings.data;
        let layout = data.root.as_ref().map(|root| Layout::find(root, settings.features.sample_rate));
        let Some(layout) = findings.note(layout.transpose()) else { return Self::default() };
        let mut lister = Lister { data, layout, findings, failures: 0 };
        let [strong, weak, unlabeled] = settings.train.batch.map(|share| share > 0);
        let mut sources = Self::default();
        if strong {
            sources.strong =
                lister.pool("strong", &data.strong, &layout::STRONG, Table::Events, Part::Training);
            let audioset = lister.usual(&layout::AUDIOSET_STRONG).filter(|_| data.audioset_strong);
            sources.audioset = audioset.and_then(|source| lister.one(source, Table::Events, Part::Training));
        }
        sources.validation =
            lister.pool("validation", &data.validation, &layout::VALIDATION, Table::Events, Part::Validation);
        if weak {
            let in_settings = data.classes.iter().flatten().chain(data.merge.values().flatten());
            let in_tables = sources.all().flat_map(|source| &source.labels);
            let known: Vec<&str> =
                in_tables.chain(in_settings).chain(data.merge.keys()).map(String::as_str).collect();
            sources.weak =
                lister.pool("weak", &data.weak, &layout::WEAK, Table::Tags(&known), Part::Training);
        }
        if unlabeled {
            sources.unlabeled =
                lister.pool("unlabeled", &data.unlabeled, &layout::UNLABELED, Table::Names, Part::Training);
        }
        sources.tests = lister.tests();
        sources.is_complete = lister.failures == 0;
        if sources.is_complete {
            findings.warnings.extend(sources.unused_audio());
        }
        sources
    }

    /// The sources of training clips.
    pub fn training(&self) -> impl Iterator<Item = &Clips> {
        self.strong.iter().chain(&self.audioset).chain(&self.weak).chain(&self.unlabeled)
    }

    pub fn all(&self) -> impl Iterator<Item = &Clips> {
        self.training().chain(&self.validation).chain(self.tests.values())
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Clips> {
        let others = [&mut self.weak, &mut self.unlabeled, &mut self.validation].into_iter().flatten();
        self.strong.iter_mut().chain(&mut self.audioset).chain(others).chain(self.tests.values_mut())
    }

    /// The clips with events that validate, held out or named.
    pub fn validation_clips(&self) -> impl Iterator<Item = &Clip> {
        self.strong.iter().chain(&self.validation).flat_map(|source| source.of(Part::Validation))
    }

    /// Each test set's name, whether it has labels, and its clips.
    pub fn test_sets(&self) -> impl Iterator<Item = (&str, bool, Vec<&Clip>)> {
        let held_out = Vec::from_iter(self.strong.iter().flat_map(|source| source.of(Part::Test)));
        let named = self
            .tests
            .iter()
            .map(|(name, test)| (name.as_str(), test.source.labels.is_some(), test.clips.iter().collect()));
        named.chain((!held_out.is_empty()).then_some((Data::HELD_OUT, true, held_out)))
    }

    /// Audio that no labels mention may have no events, or may never have been listened to. Only the user knows.
    fn unused_audio(&self) -> Vec<String> {
        let used: HashSet<&Path> = self.all().flat_map(Clips::paths).collect();
        let folders: BTreeMap<_, _> = self.all().map(|source| (&source.source.audio, source)).collect();
        let unused = |(folder, source): (&std::path::PathBuf, &Clips)| {
            let is_unused =
                |name: &&String| !used.contains(&*folder.join(name)) && folder.join(name).exists();
            let names: BTreeSet<&String> = source.recordings.names().iter().filter(is_unused).collect();
            let mark = if source.origin().is_dir() {
                "an empty file of annotations"
            } else {
                "a row with its name alone"
            };
            Some(format!(
                "{}: {} of its audio files, such as {:?}, are in no set, since no labels name them; a recording without \
                 events needs {mark}",
                folder.display(),
                names.len(),
                names.first()?
            ))
        };
        let left_out = Vec::from_iter(
            folders.keys().flat_map(|folder| crate::passed_over(folder, |path| used.contains(path))),
        );
        folders.into_iter().filter_map(unused).chain(left_out).collect()
    }
}
