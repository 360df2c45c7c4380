//! The JSON Schema of the sweep file. Keys, types, defaults and descriptions come from the settings' own types.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value as Json, json};
use toml::de::{DeTable, DeValue};

use crate::range::Written;
use crate::sweep::DEFAULT_SEED;
use crate::{Scheduling, Search, Settings};

static SCHEMA: LazyLock<Json> = LazyLock::new(build);

/// The schema, in the seventh draft, which is the latest that TOML editors all read. It allows any file that is
/// valid and spelt in lower case, but it knows nothing of ranges or of which settings go together.
pub fn schema() -> &'static Json {
    &SCHEMA
}

fn build() -> Json {
    let settings = of::<Settings>();
    let name = |of: &str| json!({"type": "string", "description": format!("What commands and results call the {of}.")});
    let space = json!({"$ref": "#/definitions/space"});
    let mut variant = closed([
        ("name", name("variant")),
        (
            "search",
            json!({"type": "boolean", "default": true, "description": "With `false` it runs once, as written."}),
        ),
        ("space", space.clone()),
    ]);
    let carbon = json!({"type": "number", "description": "The grid's carbon intensity, for figures of CO2."});
    let mut energy = closed([("grams_co2_per_kwh", carbon)]);
    energy["description"] = "How energy is reported.".into();
    let mut searched = with_dotted_keys(&settings, axis);
    searched["description"] = "For each dotted setting, the values to try.".into();
    add_keys(&mut variant, &with_dotted_keys(&settings, Json::clone));
    variant["required"] = json!(["name"]);

    let seeds = json!({"type": "array", "items": of::<u64>(), "minItems": 1, "uniqueItems": true,
        "default": [DEFAULT_SEED], "description": "Every trial runs once with each."});
    let mut file = closed([
        ("name", name("sweep")),
        ("seeds", seeds),
        (
            "variants",
            json!({"type": "array", "items": variant, "description": "Each overrides any settings."}),
        ),
        ("space", space),
        ("search", of::<Search>()),
        ("scheduling", of::<Scheduling>()),
        ("energy", energy),
    ]);
    add_keys(&mut file, &settings);
    file["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    file["title"] = "sedcoord sweep file".into();
    file["required"] = json!(["name"]);
    file["definitions"] = json!({"space": searched, "range": of::<Written>()});
    file
}

fn of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let generator = settings.with_transform(RecursiveTransform(for_toml)).into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// TOML has no null. And a table's keys may be spread over the file, a variant and a space, so none is required.
fn for_toml(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    let is_null = |item: &Json| item == "null" || item["type"] == "null";
    for list in ["type", "anyOf"] {
        schema
            .get_mut(list)
            .and_then(Json::as_array_mut)
            .into_iter()
            .for_each(|items| items.retain(|item| !is_null(item)));
    }
    if let Some([only]) = schema.get("type").and_then(Json::as_array).map(Vec::as_slice) {
        schema.insert("type".into(), only.clone());
    }
    // A table's default is that of its keys, and the formats are Rust's types.
    schema.retain(|key, value| match key.as_str() {
        "default" => !value.is_null() && !value.is_object(),
        other => !matches!(other, "required" | "title" | "format"),
    });
    if let Some(Json::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

/// A table with these keys and no others.
fn closed<const N: usize>(keys: [(&str, Json); N]) -> Json {
    json!({"type": "object", "properties": Json::from_iter(keys), "additionalProperties": false})
}

fn add_keys(table: &mut Json, from: &Json) {
    for kind in ["properties", "patternProperties"] {
        entries(&from[kind]).for_each(|(key, schema)| table[kind][key] = schema.clone());
    }
}

pub(crate) fn entries(object: &Json) -> impl Iterator<Item = (&String, &Json)> {
    object.as_object().into_iter().flat_map(Map::iter)
}

/// The schema and all of its alternatives.
pub(crate) fn alternatives(schema: &Json) -> Vec<&Json> {
    let schema = schema["$ref"].as_str().and_then(|name| SCHEMA.pointer(&name[1..])).unwrap_or(schema);
    let nested = ["anyOf", "oneOf"].into_iter().flat_map(|list| schema[list].as_array()).flatten();
    [schema].into_iter().chain(nested.flat_map(alternatives)).collect()
}

/// A table that takes `wrap` of each setting in `table`, under a quoted dotted key too.
fn with_dotted_keys(table: &Json, wrap: fn(&Json) -> Json) -> Json {
    let (mut all, mut pending) = (closed([]), vec![(String::new(), table)]);
    while let Some((prefix, table)) = pending.pop() {
        for table in alternatives(table) {
            for (key, setting) in entries(&table["properties"]) {
                all["properties"][format!("{prefix}{key}")] = wrap(setting);
                pending.push((format!("{prefix}{key}."), setting));
            }
            // What follows is a name that the user chooses.
            if table["additionalProperties"].is_object() {
                all["patternProperties"][format!("^{}", prefix.replace('.', r"\."))] = json!({});
            }
        }
    }
    all
}

/// What a space takes for a setting: a list of its values, a range if it is a number, or the same for its own keys.
fn axis(setting: &Json) -> Json {
    let mut forms = vec![json!({"type": "array", "items": setting, "minItems": 1})];
    for form in alternatives(setting) {
        if form["type"] == "number" || form["type"] == "integer" {
            forms.push(json!({"$ref": "#/definitions/range"}));
        } else if form["type"] == "object" {
            let keys: Map<_, _> =
                entries(&form["properties"]).map(|(key, setting)| (key.clone(), axis(setting))).collect();
            let others = Some(&form["additionalProperties"]).filter(|others| others.is_object());
            forms.push(json!({"type": "object", "properties": keys, "additionalProperties": others.map_or(json!(false), axis)}));
        }
    }
    json!({"description": setting["description"].as_str().unwrap_or_default(), "anyOf": forms})
}

/// Puts each choice among fixed words in lower case, so that `"TPE"` and `"PANNs"` mean what they say.
pub(crate) fn lower_choices(file: &mut DeTable) {
    lower_table(file, &[&SCHEMA]);
}

fn lower_table(table: &mut DeTable, forms: &[&Json]) {
    for (key, value) in table.iter_mut() {
        let schemas = forms.iter().filter_map(|form| {
            form["properties"].get(key.get_ref().as_ref()).or(form.get("additionalProperties"))
        });
        lower(value.get_mut(), &Vec::from_iter(schemas.flat_map(alternatives)));
    }
}

fn lower(value: &mut DeValue, forms: &[&Json]) {
    match value {
        DeValue::String(text) if forms.iter().any(|form| form["const"] == text.to_lowercase()) => {
            *text = text.to_lowercase().into()
        }
        DeValue::Table(table) => lower_table(table, forms),
        DeValue::Array(items) => {
            let forms =
                Vec::from_iter(forms.iter().filter_map(|form| form.get("items")).flat_map(alternatives));
            items.iter_mut().for_each(|item| lower(item.get_mut(), &forms));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_top_level_keys_that_the_reader_has() {
        let mut known = crate::sweep::own_keys();
        entries(&json!(Settings::default())).for_each(|(key, _)| known[key] = Json::Null);
        let sorted = |object| std::collections::BTreeSet::from_iter(entries(object).map(|(key, _)| key));
        assert_eq!(sorted(&SCHEMA["properties"]), sorted(&known));
    }

    #[test]
    fn every_setting_is_described_in_plain_words() {
        for (key, setting) in entries(&with_dotted_keys(&of::<Settings>(), Json::clone)["properties"]) {
            assert!(setting["description"].as_str().is_some_and(|text| !text.contains("[`")), "{key}");
        }
    }
}
