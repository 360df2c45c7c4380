//! From the tables' labels to the network's classes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use sedcoord_sweep::{Data, Settings};
use sedcoord_tables::{Error, Merges, Tag, label_key};

use crate::findings::Findings;
use crate::source::{Clip, Clips};
use crate::sources::Sources;

/// Chooses the classes, and numbers every event and tag by them.
pub(crate) fn assign(sources: &mut Sources, settings: &Settings, findings: &mut Findings) -> Vec<String> {
    let classes = Classes::choose(sources, &settings.data);
    let is_certain = sources.is_complete;
    if is_certain {
        classes.check_settings(sources, settings, findings);
    }
    findings.warnings.extend(classes.lookalikes(sources));
    sources.all_mut().for_each(|source| classes.renumber(source, is_certain, findings));
    classes.names
}

struct Classes {
    names: Vec<String>,
    by_key: HashMap<String, usize>,
    merged: Merges,
    /// Whether `data.classes` names them, so that other labels are expected.
    are_chosen: bool,
}

impl Classes {
    /// Test sets have no say, so that adding one never changes the network, unless there is nothing else. The
    /// first spelling of a label wins.
    fn choose(sources: &Sources, data: &Data) -> Self {
        let merged = Merges::new(&data.merge).expect("the settings have been validated");
        let names = data.classes.clone().unwrap_or_else(|| {
            let mut deciding: Vec<&Clips> = sources.training().chain(&sources.validation).collect();
            if deciding.is_empty() {
                deciding.extend(sources.tests.values());
            }
            let mut spellings = BTreeMap::new();
            for label in deciding.into_iter().flat_map(|source| &source.labels) {
                let class = merged.class_of(label);
                spellings.entry(label_key(class)).or_insert(class);
            }
            BTreeSet::from_iter(spellings.into_values()).into_iter().map(str::to_owned).collect()
        });
        let by_key = names.iter().map(|class| label_key(class)).zip(0..).collect();
        Self { names, by_key, merged, are_chosen: data.classes.is_some() }
    }

    fn of(&self, label: &str) -> Option<usize> {
        self.by_key.get(&label_key(self.merged.class_of(label))).copied()
    }

    /// A name in the settings that the tables lack is a slip that would run another experiment.
    fn check_settings(&self, sources: &Sources, settings: &Settings, findings: &mut Findings) {
        let labels: BTreeSet<&String> = sources.all().flat_map(|source| &source.labels).collect();
        let keys: BTreeSet<String> = labels.iter().map(|label| label_key(label)).collect();
        let used: BTreeSet<usize> = labels.iter().filter_map(|label| self.of(label)).collect();
        let table = sources.all().next().map_or(Path::new(""), Clips::origin);
        let mut refuse = |key: &str, name: &str, known: String| {
            findings.errors.push(Error::in_file(table, format!("`{key}` names {name:?}, but {known}")));
        };
        let tables_have = || format!("the tables' labels are {}", some_of(labels.iter().copied()));
        for label in settings.data.merge.values().flatten().filter(|label| !keys.contains(&label_key(label)))
        {
            refuse("data.merge", label, tables_have());
        }
        for (class, _) in
            self.names.iter().zip(0..).filter(|(_, class)| !labels.is_empty() && !used.contains(class))
        {
            refuse("data.classes", class, tables_have());
        }
        for class in settings.postprocess.median.named_classes() {
            if self.names.iter().all(|name| name != class) {
                refuse(
                    "postprocess.median",
                    class,
                    format!("the classes are {}", some_of(self.names.iter())),
                );
            }
        }
    }

    /// Labels that differ from table to table in letter case, and classes that differ only in their word breaks.
    fn lookalikes(&self, sources: &Sources) -> Vec<String> {
        let (mut labels, mut classes) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for label in sources.all().flat_map(|source| &source.labels).filter(|label| self.of(label).is_some())
        {
            labels.entry(label_key(label)).or_default().insert(label);
        }
        labels.retain(|key, spellings| spellings.len() > 1 && !self.merged.names(key));
        for class in self.names.iter().filter(|_| !self.are_chosen) {
            classes.entry(label_key(class).replace([' ', '_', '-'], "")).or_default().push(class);
        }
        let same = labels.values().map(|spellings| {
            format!(
                "the labels {} differ only in letter case, and are one class",
                some_of(spellings.iter().copied())
            )
        });
        let apart = classes.values().filter(|names| names.len() > 1).map(|names| {
            format!(
                "{} are separate classes; `data.merge` would make them one",
                some_of(names.iter().copied())
            )
        });
        same.chain(apart).collect()
    }

    /// Events and tags of no class are dropped.
    fn renumber(&self, source: &mut Clips, is_certain: bool, findings: &mut Findings) {
        for (label, error) in &source.faults.respellings {
            if self.of(label).is_some() && !self.merged.names(label) {
                let cause = format!("{}, or name it in `data.merge`", error.cause);
                findings.errors.push(Error { cause, ..error.clone() });
            }
        }
        let numbers: Vec<Option<usize>> = source.labels.iter().map(|label| self.of(label)).collect();
        for (index, label) in source.labels.iter().enumerate() {
            if numbers[index].is_none() && is_certain && !self.are_chosen {
                let has_it = |clip: &&Clip| clip.events.iter().any(|event| event.class == index);
                let cause = format!(
                    "the label {label:?} is in no training or validation table; say with `data.classes` which \
                     labels count, or with `data.merge` which class it means"
                );
                findings.errors.push(source.error(source.clips.iter().find(has_it), cause));
            }
        }
        let renumber = |label: &mut usize| numbers[*label].map(|class| *label = class).is_some();
        for clip in &mut source.clips {
            clip.tags.retain_mut(|tag| renumber(&mut tag.label));
            Tag::tidy(&mut clip.tags);
            clip.events.retain_mut(|event| renumber(&mut event.class));
            clip.events.sort_by(|a, b| {
                let by_time = a.onset.total_cmp(&b.onset).then(a.offset.total_cmp(&b.offset));
                by_time.then(a.class.cmp(&b.class)).then(a.confidence.total_cmp(&b.confidence))
            });
        }
    }
}

/// A list short enough for a message.
pub(crate) fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const SHOWN: usize = 30;
    let others = names.len().saturating_sub(SHOWN);
    let more = if others > 0 { format!(" and {others} more") } else { String::new() };
    format!("{:?}{more}", Vec::from_iter(names.take(SHOWN)))
}
