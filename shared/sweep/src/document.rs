//! Editing the parsed file. Variants and points of a space are laid over it with their places kept, so an
//! error in any trial points at the line that caused it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use unicode_normalization::UnicodeNormalization;

use crate::defaults::Defaults;
use crate::error::Fault;
use crate::{ExtractorKind, Invalid, Median, Settings, data, keys};

pub(crate) type Key<'a> = Spanned<DeString<'a>>;
pub(crate) type Value<'a> = Spanned<DeValue<'a>>;

/// Reads `value`, naming `key` if it is of the wrong type.
pub(crate) fn read<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T, Fault> {
    T::deserialize(value.clone().into_deserializer()).map_err(|error| about(key, error.into()))
}

pub(crate) fn as_table<'a, 'b>(key: &str, value: &'b Value<'a>) -> Result<&'b DeTable<'a>, Fault> {
    value.get_ref().as_table().ok_or_else(|| Fault::at(value, format!("`{key}` must be a table")))
}

/// The number that `text` spells, as if it stood at `place`.
pub(crate) fn literal(text: &str, place: std::ops::Range<usize>) -> Value<'_> {
    Spanned::new(place, DeValue::parse(text).expect("a finite number is TOML").into_inner())
}

/// A table in which the dotted `key` has `value`.
pub(crate) fn nest<'a>(key: &Key, value: &Value<'a>) -> DeTable<'a> {
    let entry =
        |part: &str, value| DeTable::from_iter([(Spanned::new(key.span(), part.to_owned().into()), value)]);
    // No setting is this deep, and the rest of the key stays in one piece for the error to name.
    let mut parts: Vec<&str> = key.get_ref().splitn(4, '.').collect();
    let innermost = entry(parts.pop().unwrap_or_default(), value.clone());
    parts.iter().rfold(innermost, |inner, part| entry(part, Spanned::new(key.span(), DeValue::Table(inner))))
}

/// Tables are merged key by key; anything else is replaced.
pub(crate) fn overlay<'a>(base: &mut DeTable<'a>, top: &DeTable<'a>) {
    for (key, value) in top {
        match (base.get_mut(key).map(Spanned::get_mut), value.get_ref()) {
            (Some(DeValue::Table(below)), DeValue::Table(above)) => overlay(below, above),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

/// The value of a dotted key.
pub(crate) fn find<'a, 'b>(table: &'b DeTable<'a>, key: &str) -> Option<&'b Value<'a>> {
    table.get(key).or_else(|| {
        let (first, rest) = key.split_once('.')?;
        find(table.get(first)?.get_ref().as_table()?, rest)
    })
}

/// The checked settings that `table` describes, with paths taken from `folder`.
pub(crate) fn settings(
    table: &DeTable,
    folder: &data::Folders,
    defaults: Defaults,
) -> Result<Settings, Fault> {
    keys::check_settings(table)?;
    let document = Spanned::new(0..0, with_extractor_kinds(table.clone())?);
    let mut settings = Settings::deserialize(document.into_deserializer()).map_err(|error| {
        let fault = Fault::from(error);
        match fault.offset.and_then(|offset| key_at(table, offset)) {
            Some(key) => about(&key, fault),
            None => fault,
        }
    })?;
    settings.data.anchor(folder);
    defaults.apply(table, &mut settings);
    compose_keys(&mut settings.data.tests);
    compose_keys(&mut settings.data.merge);
    settings.data.classes.iter_mut().flatten().for_each(|class| *class = composed(class));
    if let Median::PerClass(widths) = &mut settings.postprocess.median {
        compose_keys(widths);
    }
    let on_disk = settings.extractors.values_mut().filter(|extractor| extractor.hub_reference().is_none());
    on_disk.for_each(|extractor| data::anchor(&mut extractor.weights, folder));
    settings.start.iter_mut().for_each(|start| data::anchor(&mut start.weights, folder));
    settings.validate().map_err(|invalid| place(table, &invalid))?;
    let used = settings.embedding.as_ref().map(|embedding| &embedding.extractor);
    settings.extractors.retain(|name, _| Some(name) == used);
    Ok(settings)
}

/// An extractor that does not give its kind is of the kind that it is named after.
fn with_extractor_kinds(mut table: DeTable<'_>) -> Result<DeTable<'_>, Fault> {
    let Some(DeValue::Table(extractors)) = table.get_mut("extractors").map(Spanned::get_mut) else {
        return Ok(table);
    };
    for (name, extractor) in extractors.iter_mut() {
        if let DeValue::Table(fields) = extractor.get_mut()
            && !fields.contains_key("kind")
        {
            let kind = Spanned::new(name.span(), DeValue::String(name.get_ref().to_lowercase().into()));
            let needs_kind =
                || format!("`extractors.{name}` needs a `kind`: \"panns\", \"ast\" or \"torchscript\"");
            read::<ExtractorKind>("kind", &kind).map_err(|_| Fault::at(name, needs_kind()))?;
            fields.insert(Spanned::new(name.span(), "kind".into()), kind);
        }
    }
    Ok(table)
}

/// A name with its accents composed. macOS may store them apart, which looks the same but would not match.
pub(crate) fn composed(name: &str) -> String {
    name.nfc().collect()
}

fn compose_keys<T>(map: &mut BTreeMap<String, T>) {
    *map = std::mem::take(map).into_iter().map(|(name, value)| (composed(&name), value)).collect();
}

/// Adds the key to one of serde's messages, and puts Rust's number types in plain words.
fn about(key: &str, fault: Fault) -> Fault {
    let message = match fault.message.rsplit_once("expected ") {
        Some((found, "u32" | "u64" | "usize")) => {
            format!("{found}expected a whole number, not negative or huge")
        }
        Some((found, "f64")) => format!("{found}expected a number"),
        _ => fault.message,
    };
    Fault { message: format!("`{key}`: {message}"), ..fault }
}

/// The dotted key of the innermost value that holds `offset`.
fn key_at(table: &DeTable, offset: usize) -> Option<String> {
    let inner = table.iter().find_map(|(key, value)| {
        key_at(value.get_ref().as_table()?, offset).map(|rest| format!("{}.{rest}", key.get_ref()))
    });
    inner.or_else(|| {
        table.iter().find(|(_, value)| value.span().contains(&offset)).map(|(key, _)| key.to_string())
    })
}

/// Points at the setting or, if it is a default that no longer fits, at the table that it belongs in.
fn place(table: &DeTable, invalid: &Invalid) -> Fault {
    let mut keys = std::iter::successors(Some(invalid.key.as_str()), |key| Some(key.rsplit_once('.')?.0));
    let offset = keys.find_map(|key| find(table, key)).map(|value| value.span().start);
    Fault { offset, message: invalid.to_string() }
}
