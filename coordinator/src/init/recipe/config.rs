//! A recipe's configuration, from which keys are taken until only those are left that have no counterpart.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value};

use crate::BadInput;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Config {
    /// By dotted key.
    values: Map<String, Value>,
    /// The folder that the recipe's scripts run in.
    folder: PathBuf,
    lost: Vec<String>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, BadInput> {
        let refuse = |cause: &dyn std::fmt::Display| BadInput(format!("{}: {cause}", path.display()));
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
            .map_err(|cause| refuse(&cause))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(refuse(&"a configuration may be at most 1 MiB"));
        }
        // The recipe's own files set `precision` twice, and Python takes the last.
        let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
        let sections: Value =
            serde_saphyr::from_str_with_options(&text, options).map_err(|cause| refuse(&cause))?;
        if !sections["training"].is_object() {
            return Err(refuse(
                &"it has no `training` section, so it is not a training configuration of DESED_task",
            ));
        }
        let mut values = Map::new();
        for (name, section) in sections.as_object().into_iter().flatten() {
            match section.as_object() {
                Some(keys) => {
                    values.extend(keys.iter().map(|(key, value)| (format!("{name}.{key}"), value.clone())))
                }
                None => drop(values.insert(name.clone(), section.clone())),
            }
        }
        let folder =
            path.ancestors().skip(1).find(|folder| !folder.ends_with("confs") && !folder.ends_with("conf"));
        Ok(Self { values, folder: folder.unwrap_or(path).to_owned(), lost: Vec::new() })
    }

    /// Null if the key is absent or has been taken.
    pub fn peek(&self, key: &str) -> &Value {
        self.values.get(key).unwrap_or(&Value::Null)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.values.shift_remove(key)
    }

    /// Takes the key if `read` can make something of its value.
    pub fn take_as<T>(&mut self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        read(self.values.get(key)?).inspect(|_| drop(self.take(key)))
    }

    /// Takes a path, and makes it absolute.
    pub fn take_path(&mut self, key: &str) -> Option<PathBuf> {
        let written = self.take_as(key, |value| value.as_str().map(PathBuf::from))?;
        let mut path = self.folder.canonicalize().unwrap_or_else(|_| self.folder.clone());
        let mut parts = written.components().skip_while(|part| *part == Component::CurDir).peekable();
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            path.pop();
        }
        path.extend(parts);
        Some(path)
    }

    /// Takes a key that has no setting. It is lost for `reason` unless its value `is_built_in`.
    pub fn expect(&mut self, key: &str, is_built_in: impl FnOnce(&Value) -> bool, reason: &str) {
        if let Some(value) = self.take(key).filter(|value| !is_built_in(value)) {
            self.lose(&format!("{key} = {value}"), reason);
        }
    }

    pub fn lose(&mut self, what: &str, reason: &str) {
        self.lost.push(format!("{what}: {reason}"));
    }

    /// Takes every key that holds `word`, and returns their names.
    pub fn take_all(&mut self, word: &str) -> Vec<String> {
        let keys = Vec::from_iter(self.values.keys().filter(|key| key.contains(word)).cloned());
        self.values.retain(|key, _| !key.contains(word));
        keys
    }

    /// What was lost, and every key that is left.
    pub fn into_lost(self) -> Vec<String> {
        let left = self.values.iter().map(|(key, value)| format!("{key} = {value}: no setting does this"));
        self.lost.into_iter().chain(left).collect()
    }
}
