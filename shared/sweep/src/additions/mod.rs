//! The keys and choices that later releases have added to the settings.
//!
//! An addition that a trial does not use is left out of its identities, of its model file and of what its workers
//! are sent, so that adding a setting disturbs no stored result and no older worker. Additions are found by comparing
//! the settings' types with a list of the first release's keys and choices, so a new one needs no entry anywhere.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value as Json, json};

use crate::Settings;
use crate::schema::{alternatives, entries};

/// One name on each line, as [`KeyOrChoice::name`] spells them. This list never changes.
const FIRST_RELEASE: &str = include_str!("first_release.txt");
/// Stands for the keys that the user chooses, such as the names of test sets.
const ANY_KEY: &str = "*";

/// A table comes before its own keys.
static ADDITIONS: LazyLock<Vec<KeyOrChoice>> = LazyLock::new(|| {
    let known = BTreeSet::from_iter(FIRST_RELEASE.lines());
    all_keys_and_choices().into_iter().filter(|entry| !known.contains(entry.name().as_str())).collect()
});

/// A key of the settings, or one of the choices that a key allows.
struct KeyOrChoice {
    path: Vec<String>,
    kind: Kind,
}

enum Kind {
    Key { default: Json },
    Choice(String),
}

impl KeyOrChoice {
    fn name(&self) -> String {
        match &self.kind {
            Kind::Key { .. } => self.path.join("."),
            Kind::Choice(choice) => format!("{}={choice}", self.path.join(".")),
        }
    }

    fn is_used_by(&self, value: &Json) -> bool {
        match (&self.kind, value) {
            (Kind::Key { default }, _) => value != default,
            (Kind::Choice(_), Json::Array(items)) => items.iter().any(|item| self.is_used_by(item)),
            (Kind::Choice(choice), _) => value == choice,
        }
    }
}

fn all_keys_and_choices() -> Vec<KeyOrChoice> {
    let generator =
        SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut found = Vec::new();
    collect(&generator.into_root_schema_for::<Settings>().to_value(), &[], &mut found);
    found
}

fn collect(schema: &Json, path: &[String], found: &mut Vec<KeyOrChoice>) {
    let below = |key: &str| [path, &[key.to_owned()]].concat();
    for form in alternatives(schema) {
        let choices = form["enum"].as_array().into_iter().flatten().chain([&form["const"]]);
        for choice in choices.filter_map(Json::as_str) {
            found.push(KeyOrChoice { path: path.to_vec(), kind: Kind::Choice(choice.into()) });
        }
        for (key, setting) in entries(&form["properties"]) {
            found.push(KeyOrChoice {
                path: below(key),
                kind: Kind::Key { default: setting["default"].clone() },
            });
            collect(setting, &below(key), found);
        }
        if form["additionalProperties"].is_object() {
            collect(&form["additionalProperties"], &below(ANY_KEY), found);
        }
        if form["items"].is_object() {
            collect(&form["items"], path, found);
        }
    }
}

/// Calls `visit` with each table and key that `path` leads to. A list of tables is passed through.
fn for_each_entry(value: &mut Json, path: &[String], visit: &mut impl FnMut(&mut Map<String, Json>, &str)) {
    match (value, path) {
        (Json::Array(items), _) => items.iter_mut().for_each(|item| for_each_entry(item, path, visit)),
        (Json::Object(table), [part, rest @ ..]) => {
            for key in Vec::from_iter(table.keys().filter(|key| part == ANY_KEY || *key == part).cloned()) {
                if rest.is_empty() {
                    visit(table, &key)
                } else {
                    for_each_entry(&mut table[&key], rest, visit)
                }
            }
        }
        _ => {}
    }
}

/// Removes the added keys that have their defaults from `settings`, which may be only some of the tables. Returns
/// the names of the additions that remain.
pub(crate) fn omit_unused(settings: &mut Json) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    for entry in ADDITIONS.iter() {
        for_each_entry(settings, &entry.path, &mut |table, key| {
            if entry.is_used_by(&table[key]) {
                used.insert(entry.name());
            } else if matches!(entry.kind, Kind::Key { .. }) {
                table.shift_remove(key);
            }
        });
    }
    used
}

/// The names of all the keys and choices that this release has and the first did not.
pub fn known_additions() -> BTreeSet<String> {
    ADDITIONS.iter().map(KeyOrChoice::name).collect()
}

impl Settings {
    /// The settings in a form that any release can read if it knows their [`Settings::additions`].
    pub fn to_compatible_json(&self) -> Json {
        let mut settings = json!(self);
        omit_unused(&mut settings);
        settings
    }

    /// The settings as a model file holds them. Models get passed around, and the paths of someone's data are nobody
    /// else's business. The one path that stays is the extractor's, without which the model cannot be used.
    pub fn for_model_file(&self) -> Json {
        Self { data: self.data.without_paths(), start: None, ..self.clone() }.to_compatible_json()
    }

    /// Those of the [`known_additions`] that these settings use.
    pub fn additions(&self) -> BTreeSet<String> {
        omit_unused(&mut json!(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Source, SplitBy};

    #[test]
    fn every_key_and_choice_of_the_first_release_is_still_read() {
        let known = BTreeSet::from_iter(all_keys_and_choices().iter().map(KeyOrChoice::name));
        let lost = Vec::from_iter(FIRST_RELEASE.lines().filter(|name| !known.contains(*name)));
        assert!(lost.is_empty(), "{lost:?}");
    }

    #[test]
    fn an_addition_is_written_and_needed_only_where_it_is_used() {
        let mut settings = Settings::default();
        settings.data.strong = Some(vec![Source::default()]);
        settings.data.tests.insert("coast".into(), Source::default());
        assert_eq!(settings.additions(), BTreeSet::new());
        assert!(settings.to_compatible_json()["data"].get("split_by").is_none());
        assert_eq!(serde_json::from_value::<Settings>(settings.to_compatible_json()).unwrap(), settings);

        settings.data.split_by = SplitBy::Classes;
        assert_eq!(Vec::from_iter(settings.additions()), ["data.split_by", "data.split_by=classes"]);
        assert!(settings.additions().is_subset(&known_additions()));
        assert_eq!(serde_json::from_value::<Settings>(settings.to_compatible_json()).unwrap(), settings);
    }
}
