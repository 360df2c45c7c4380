//! The keys that a sweep file may hold, and the nearest one to a key that it may not.

use std::sync::LazyLock;

use serde_json::{Map, Value as Json, json};
use toml::de::{DeTable, DeValue};

use crate::document::Key;
use crate::error::Fault;
use crate::{Embedding, Extractor, ExtractorKind, Fusion, Settings, Source, Vector};

/// Stands for a name that the user chooses.
const ANY_NAME: &str = "NAME";
/// A shorter beginning of a key is too often that of another word.
const MIN_ABBREVIATION: usize = 4;

/// The tree of settings, taken from their types so that the two cannot drift apart.
static SETTINGS: LazyLock<Json> = LazyLock::new(|| {
    let mut tree = json!(Settings::default());
    for pool in ["strong", "weak", "unlabeled", "validation"] {
        tree["data"][pool] = json!([Source::default()]);
    }
    tree["data"]["merge"] = Json::Null;
    tree["data"]["tests"] = json!({ ANY_NAME: Source::default() });
    let extractor = Extractor { kind: ExtractorKind::Ast, weights: "".into(), sample_rate: None };
    tree["extractors"] = json!({ ANY_NAME: extractor });
    tree["embedding"] = json!(Embedding {
        extractor: String::new(),
        fusion: Fusion::Global,
        layer: None,
        vector: Vector::Pooled
    });
    tree["start"] = json!(crate::Start::default());
    tree
});

/// Whether the dotted `key` names a setting whose default is a number.
pub(crate) fn is_number(key: &str) -> bool {
    // A median may also be a table of classes.
    key != "postprocess.median" && key.split('.').fold(&*SETTINGS, |branch, part| &branch[part]).is_number()
}

/// Checks a table that holds settings alone.
pub(crate) fn check_settings(table: &DeTable) -> Result<(), Fault> {
    check_settings_and(table, json!({}))
}

/// Checks a table that holds settings and the keys of `others`.
pub(crate) fn check_settings_and(table: &DeTable, mut others: Json) -> Result<(), Fault> {
    for (key, branch) in SETTINGS.as_object().into_iter().flatten() {
        others[key] = branch.clone();
    }
    Walk { root: &others }.table(table, &others, "")
}

struct Walk<'a> {
    root: &'a Json,
}

impl Walk<'_> {
    fn table(&self, table: &DeTable, known: &Json, prefix: &str) -> Result<(), Fault> {
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            let Some(branch) = known.get(key.get_ref().as_ref()).or_else(|| known.get(ANY_NAME)) else {
                return Err(self.unknown(key, known, prefix));
            };
            let (fields, items) = match (fields(branch), value.get_ref()) {
                (None, _) => continue,
                (Some(fields), DeValue::Array(items)) if branch.is_array() => (fields, &items[..]),
                (Some(fields), _) => (fields, std::slice::from_ref(value)),
            };
            for item in items {
                let table = item.get_ref().as_table().ok_or_else(|| {
                    Fault::at(item, format!("`{name}` must be a table, with keys from: {}", key_list(fields)))
                })?;
                self.table(table, fields, &format!("{name}."))?;
            }
        }
        Ok(())
    }

    fn unknown(&self, key: &Key, siblings: &Json, prefix: &str) -> Fault {
        let name = format!("{prefix}{}", key.get_ref());
        let mut known = Vec::new();
        list(siblings, prefix, &mut known);
        list(self.root, "", &mut known);
        let typed: String = key.get_ref().to_lowercase().chars().take(100).collect();
        let near =
            known.iter().filter_map(|candidate| Some((distance(&typed, prefix, candidate)?, candidate)));
        let advice = match (near.min_by_key(|(distance, _)| *distance), prefix.strip_suffix('.')) {
            (Some((_, nearest)), _) => format!("the nearest known key is `{nearest}`"),
            (None, Some(table)) => format!("the keys of `{table}` are {}", key_list(siblings)),
            (None, None) => format!("the keys here are {}", key_list(siblings)),
        };
        Fault::at(key, format!("unknown key `{name}`; {advice}"))
    }
}

/// How far a known key is from the one that was typed. Earlier fields count for more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// One is only a part of the other.
    is_partial: bool,
    in_other_table: bool,
    edits: usize,
}

/// From the key `typed` in the table `prefix` to the dotted `candidate`, if a user could have meant that one.
fn distance(typed: &str, prefix: &str, candidate: &str) -> Option<Distance> {
    let last = candidate.rsplit('.').next().filter(|last| *last != ANY_NAME)?;
    let in_other_table = candidate.strip_suffix(last) != Some(prefix);
    // Comparing last parts finds a right key in the wrong table, and comparing whole keys finds `train_epochs`.
    let edits = strsim::osa_distance(typed, last).min(strsim::osa_distance(typed, candidate));
    let allowed = if in_other_table { usize::from(last.len() > 4) } else { (last.len() / 4).clamp(1, 2) };
    let holds = |whole: &str, part: &str| {
        whole.split('_').any(|word| word == part) || part.len() >= MIN_ABBREVIATION && whole.starts_with(part)
    };
    let is_partial = edits > allowed;
    let is_near = !is_partial || !in_other_table && (holds(typed, last) || holds(last, typed));
    is_near.then_some(Distance { is_partial, in_other_table, edits })
}

fn key_list(table: &Json) -> String {
    Vec::from_iter(table.as_object().into_iter().flat_map(Map::keys).map(String::as_str)).join(", ")
}

/// The keys under a branch that is a table, or a list of tables.
fn fields(branch: &Json) -> Option<&Json> {
    Some(branch.get(0).unwrap_or(branch)).filter(|fields| fields.is_object())
}

fn list(branch: &Json, prefix: &str, names: &mut Vec<String>) {
    for (key, inner) in fields(branch).and_then(Json::as_object).into_iter().flatten() {
        names.push(format!("{prefix}{key}"));
        list(inner, &format!("{prefix}{key}."), names);
    }
}
