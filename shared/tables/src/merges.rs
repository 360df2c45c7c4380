//! Labels that the user makes one class.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::names::label_key;

/// The class of each label that is merged into one.
#[derive(Debug, Default)]
pub struct Merges {
    by_key: HashMap<String, String>,
}

impl Merges {
    /// Takes the labels of each class. A label in two classes is refused, with a cause that follows the option's name.
    pub fn new(merge: &BTreeMap<String, Vec<String>>) -> Result<Self, String> {
        let mut by_key = HashMap::default();
        for (class, labels) in merge {
            for label in labels.iter().chain([class]) {
                let other = by_key.entry(label_key(label)).or_insert_with(|| class.clone());
                if other != class {
                    return Err(format!("puts {label:?} in both {other:?} and {class:?}"));
                }
            }
        }
        Ok(Self { by_key })
    }

    /// The class that `label` is merged into, or else `label`.
    pub fn class_of<'a>(&'a self, label: &'a str) -> &'a str {
        self.by_key.get(&label_key(label)).map_or(label, String::as_str)
    }

    /// Whether `label`, in any letter case, is merged or is a class that others are merged into.
    pub fn names(&self, label: &str) -> bool {
        self.by_key.contains_key(&label_key(label))
    }

    /// The class that `label` is merged into, if it is no longer a class of its own.
    pub fn absorber_of<'a>(&'a self, label: &'a str) -> Option<&'a str> {
        Some(self.class_of(label)).filter(|class| label_key(class) != label_key(label))
    }
}
