//! From the labels of all the files to the classes that are scored.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use sedcoord_tables::{self as tables, Merges, label_key, split_labels};

use crate::error::{Error, Result, require};

/// The values of `--classes` and `--merge` as the user typed them. Only the tables show which commas are part of a label.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClassChoice<'a> {
    /// Lists of the classes to score, such as `Owl,Frog`. Without any, every label is a class.
    pub classes: &'a [String],
    /// Each a class and the labels that become it, such as `Owl=Tawny owl,Barn owl`.
    pub merge: &'a [String],
}

/// Class names: those that were chosen, or else all in the spelling and order in which they were first met.
pub(super) struct Classes {
    pub names: Vec<String>,
    by_key: HashMap<String, usize>,
    merges: Merges,
}

impl Classes {
    /// Merges apply first. A name that no table has is a slip that would give another score.
    pub fn choose(labels: &[&str], choice: ClassChoice) -> Result<Self> {
        let merges = parse_merges(choice.merge, labels)?;
        let mut classes = Self { names: Vec::new(), by_key: HashMap::default(), merges: Merges::default() };
        let merged = Vec::from_iter(labels.iter().map(|label| merges.class_of(label)));
        if choice.classes.is_empty() {
            merged.iter().for_each(|class| classes.add(class));
        }
        for list in choice.classes {
            let chosen = split("--classes", list, &[labels, &merged].concat())?;
            for class in &chosen {
                if let Some(other) = merges.absorber_of(class) {
                    return Err(Error::Invalid(format!(
                        "--classes lists {class:?}, which --merge makes part of {other:?}"
                    )));
                }
                classes.add(class);
            }
            require_known("--classes", &chosen, &merged)?;
        }
        Ok(Self { merges, ..classes })
    }

    fn add(&mut self, class: &str) {
        self.by_key.entry(label_key(class)).or_insert_with(|| {
            self.names.push(class.to_owned());
            self.names.len() - 1
        });
    }

    fn of(&self, label: &str) -> Option<usize> {
        self.by_key.get(&label_key(self.merges.class_of(label))).copied()
    }

    /// The class of each label that has one.
    pub fn indices(&self, labels: &[String]) -> Vec<Option<usize>> {
        labels.iter().map(|label| self.of(label)).collect()
    }

    /// Fails if a table spells a class in two ways, which might be meant as two, unless `--merge` names it.
    pub fn refuse_respellings(&self, respellings: &[(String, tables::Error)]) -> Result<()> {
        for (label, error) in respellings.iter().filter(|(label, _)| !self.merges.names(label)) {
            if let Some(class) = self.of(label) {
                let merge = format!("{}={label}", self.names[class]);
                let cause = format!("{}, or give --merge {merge:?}", error.cause);
                return Err(tables::Error { cause, ..error.clone() }.into());
            }
        }
        Ok(())
    }
}

fn parse_merges(merges: &[String], labels: &[&str]) -> Result<Merges> {
    let mut by_class = BTreeMap::<String, Vec<String>>::new();
    for merge in merges {
        // A class's name may itself start with the sign.
        let sign = merge.match_indices('=').map(|(at, _)| at).find(|&at| !merge[..at].trim().is_empty());
        let sign =
            sign.ok_or_else(|| Error::Invalid(format!("--merge takes CLASS=LABEL,LABEL, not {merge:?}")))?;
        let merged = split("--merge", &merge[sign + 1..], labels)?;
        require_known("--merge", &merged, labels)?;
        by_class
            .entry(merge[..sign].trim().to_owned())
            .or_default()
            .extend(merged.into_iter().map(str::to_owned));
    }
    Merges::new(&by_class).map_err(|cause| Error::Invalid(format!("--merge {cause}")))
}

fn split<'a>(option: &str, list: &'a str, known: &[&str]) -> Result<Vec<&'a str>> {
    let labels = split_labels(list, known).map_err(|cause| Error::Invalid(format!("{option}: {cause}")))?;
    require(!labels.is_empty(), || format!("{option} must list at least one label"))?;
    Ok(labels)
}

fn require_known(option: &str, names: &[&str], labels: &[&str]) -> Result<()> {
    const SHOWN: usize = 30;
    let keys = BTreeSet::from_iter(labels.iter().map(|label| label_key(label)));
    let Some(name) = names.iter().find(|name| !keys.contains(&label_key(name))) else { return Ok(()) };
    let all = Vec::from_iter(BTreeSet::from_iter(labels));
    let more = if all.len() > SHOWN { format!(" and {} more", all.len() - SHOWN) } else { String::new() };
    let shown = &all[..all.len().min(SHOWN)];
    Err(Error::Invalid(format!("{option} names {name:?}, but the tables' labels are {shown:?}{more}")))
}
