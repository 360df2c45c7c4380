//! A trial as named values: its place, its scores, its energy and every setting.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::BadInput;
use crate::results::{Spread, TrialSummary};

const MAX_LISTED: usize = 8;
/// Added to the name of a mean, for the deviation over seeds.
const DEVIATION: &str = "_sd";
/// Added to the name of an energy-weighted score, for half the width of the meter's 95% interval.
const UNCERTAINTY: &str = "_uncertainty";

/// A trial's values by dotted name. What is not known is absent.
pub(super) type Row = BTreeMap<String, Value>;

/// The columns that every trial has, in the order of a CSV file.
pub(super) const LEADING: [&str; 6] = ["rank", "variant", "trial", "state", "seeds", "succeeded"];
/// The columns that follow the parameters.
pub(super) const FIGURES: [&str; 18] = [
    "score",
    "score_sd",
    "p_against_best",
    "on_front",
    "pruned_at_epoch",
    "pruned_with_score",
    "train_joules",
    "train_joules_sd",
    "total_joules",
    "total_joules_sd",
    "energy_source",
    "inference_joules",
    "inference_source",
    "macs",
    "objective",
    "stated_power",
    "energy_ratio",
    "energy_ratio_uncertainty",
];

pub(super) fn row(trial: &TrialSummary) -> Row {
    let (mut own, mut row) = (json!(trial), Row::new());
    own.as_object_mut().expect("it is a struct").retain(|key, _| key != "params" && key != "inference");
    if let Some(inference) = &trial.inference {
        own["inference_joules"] = json!(inference.joules_per_clip);
        own["inference_source"] = json!(inference.source);
        own["energy_ratio"] = json!(inference.weight());
        own["energy_ratio_uncertainty"] = json!(inference.ratio_uncertainty);
        own["macs"] = json!(inference.macs_per_clip);
    }
    for (name, set) in &trial.jobs.tests {
        own["tests"][name]["missing_clips"] = json!(set.missing_clips);
    }
    flatten("", &json!(trial.jobs.settings), &mut row);
    flatten("", &own, &mut row);
    // A searched table or path reads best whole, and as it was written.
    row.extend(trial.params.clone());
    row
}

fn flatten(name: &str, value: &Value, row: &mut Row) {
    match value {
        Value::Null => {}
        Value::Object(fields) => match Spread::deserialize(value) {
            Ok(Spread { mean, deviation, uncertainty, .. }) => {
                row.insert(name.to_owned(), json!(mean));
                row.extend(deviation.map(|deviation| (format!("{name}{DEVIATION}"), json!(deviation))));
                row.extend(uncertainty.map(|half_width| (format!("{name}{UNCERTAINTY}"), json!(half_width))));
            }
            Err(_) => {
                let dot = if name.is_empty() { "" } else { "." };
                fields.iter().for_each(|(key, inner)| flatten(&format!("{name}{dot}{key}"), inner, row));
            }
        },
        _ => drop(row.insert(name.to_owned(), value.clone())),
    }
}

/// Whether the column holds a score of a test set or of the validation set.
pub(super) fn is_by_set(column: &str) -> bool {
    column.starts_with("validation.") || column.starts_with("tests.")
}

/// The column that `typed` names, in any letter case. Its leading parts may be left out while only one matches.
pub(super) fn find(typed: &str, rows: &[Row]) -> Result<String, BadInput> {
    let fixed = LEADING.into_iter().chain(FIGURES);
    let known: BTreeSet<&str> = rows.iter().flat_map(Row::keys).map(String::as_str).chain(fixed).collect();
    let (typed, lower) = (typed.trim(), typed.trim().to_lowercase());
    let matching =
        |test: &dyn Fn(&str) -> bool| Vec::from_iter(known.iter().copied().filter(|name| test(name)));
    let rounds = [
        matching(&|name| name == typed),
        matching(&|name| name.to_lowercase() == lower),
        matching(&|name| name.to_lowercase().ends_with(&format!(".{lower}"))),
    ];
    Err(BadInput(match rounds.iter().find(|found| !found.is_empty()).map(Vec::as_slice) {
        Some([only]) => return Ok((*only).to_owned()),
        Some(several) => {
            format!("`{typed}` could be any of: {}", several[..several.len().min(MAX_LISTED)].join(", "))
        }
        None => {
            let likeness = |name: &str| {
                let last = name.rsplit('.').next().unwrap_or_default();
                strsim::jaro_winkler(&lower, name).max(strsim::jaro_winkler(&lower, last))
            };
            let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            format!("no trial has `{typed}`; the nearest column is `{}`", nearest.expect("some are fixed"))
        }
    }))
}

/// Numbers by size, lists item by item, and the rest as text.
pub(super) fn order(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            let items = left.iter().zip(right).map(|(left, right)| order(left, right));
            items.fold(Ordering::Equal, Ordering::then).then(left.len().cmp(&right.len()))
        }
        _ => match (left.as_f64(), right.as_f64()) {
            (Some(left), Some(right)) => left.partial_cmp(&right).expect("JSON has no NaN"),
            _ => {
                let key = |value: &Value| (!value.is_number(), value.is_array(), text(value));
                key(left).cmp(&key(right))
            }
        },
    }
}

/// Text without its quotes, and anything else as JSON.
pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
