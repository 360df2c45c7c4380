//! A network's scores over all classes, in the compact form that a task's record keeps.

use std::borrow::Cow;

use sedcoord_proto::{NetworkScores, OverallScores};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::Networks;

/// Stored records name a score by its place here, so new names go at the end.
const COMMON_NAMES: [&str; 24] = [
    "psds1",
    "psds2",
    "psds1_op",
    "psds2_op",
    "psds_custom",
    "psds_custom_op",
    "intersection_f1",
    "collar_f1",
    "segment_f1",
    "micro.intersection_f1",
    "micro.collar_f1",
    "micro.segment_f1",
    "tuned.psds1",
    "tuned.psds2",
    "tuned.psds1_op",
    "tuned.psds2_op",
    "tuned.psds_custom",
    "tuned.psds_custom_op",
    "tuned.intersection_f1",
    "tuned.collar_f1",
    "tuned.segment_f1",
    "tuned.micro.intersection_f1",
    "tuned.micro.collar_f1",
    "tuned.micro.segment_f1",
];

/// A scores object, read without the parts that grow with the number of classes.
#[derive(Deserialize)]
struct WithoutClasses {
    #[serde(default, rename = "per_class")]
    _per_class: IgnoredAny,
    #[serde(default, rename = "postprocess")]
    _postprocess: IgnoredAny,
    tuned: Option<Box<WithoutClasses>>,
    #[serde(flatten)]
    scores: Map<String, Value>,
}

/// The overall scores in a serialised scores object. `None` if `json` is not one.
pub fn parse(json: &str) -> Option<OverallScores> {
    let WithoutClasses { tuned, scores, .. } = serde_json::from_str(json).ok()?;
    let mut overall = OverallScores::default();
    add(&mut overall, "", &scores);
    if let Some(tuned) = tuned {
        add(&mut overall, "tuned.", &tuned.scores);
    }
    Some(overall)
}

fn add(overall: &mut OverallScores, prefix: &str, scores: &Map<String, Value>) {
    for (key, value) in scores {
        if let Value::Object(inner) = value {
            add(overall, &format!("{prefix}{key}."), inner);
            continue;
        }
        let value = value.as_f64().unwrap_or(f64::NAN);
        match COMMON_NAMES.iter().position(|name| name.strip_prefix(prefix) == Some(key)) {
            Some(place) => {
                overall.keys.push(place as u32);
                overall.values.push(value);
            }
            None => drop(overall.others.insert(format!("{prefix}{key}"), value)),
        }
    }
}

/// Both networks' overall scores, whether or not the full ones have been moved to a file.
pub(super) fn of(scores: &NetworkScores) -> Networks<Option<Cow<'_, OverallScores>>> {
    match &scores.stored {
        Some(stored) => Networks {
            student: stored.student.as_ref().map(Cow::Borrowed),
            teacher: stored.teacher.as_ref().map(Cow::Borrowed),
        },
        None => Networks {
            student: parse(&scores.student_json).map(Cow::Owned),
            teacher: parse(&scores.teacher_json).map(Cow::Owned),
        },
    }
}

/// Each score with its dotted name, such as `tuned.psds1`.
pub(super) fn entries(overall: &OverallScores) -> impl Iterator<Item = (&str, Option<f64>)> {
    let common = overall.keys.iter().zip(&overall.values);
    let common = common.filter_map(|(place, value)| Some((*COMMON_NAMES.get(*place as usize)?, value)));
    let others = overall.others.iter().map(|(name, value)| (name.as_str(), value));
    common.chain(others).map(|(name, value)| (name, (!value.is_nan()).then_some(*value)))
}

/// The scores object, with `null` for its scores by class.
pub(super) fn to_json(overall: &OverallScores) -> Value {
    let mut scores = json!({});
    for (name, value) in entries(overall) {
        *name.split('.').fold(&mut scores, |inner, key| &mut inner[key]) = json!(value);
    }
    scores["per_class"] = Value::Null;
    scores
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn every_overall_score_survives_storage_whether_or_not_its_name_is_common() {
        let mut scores = json!({
            "psds1": 0.1, "psds2": null, "new": 0.2, "micro": {"collar_f1": 0.3, "new": null},
            "per_class": {"Dog": {"psds1": 0.4}},
            "tuned": {"postprocess": {"median": 3}, "psds1": 0.5, "per_class": {}, "new": 0.6},
        });
        let stored = parse(&scores.to_string()).unwrap().encode_to_vec();
        scores["per_class"] = Value::Null;
        scores["tuned"] = json!({"psds1": 0.5, "new": 0.6});
        assert_eq!(to_json(&OverallScores::decode(&*stored).unwrap()), scores);
        assert_eq!([parse("null"), parse("{")], [None, None]);
    }
}
