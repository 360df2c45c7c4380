//! The `postprocess` and `metrics` tables.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// From frame scores to events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Postprocess {
    /// The median filter.
    pub median: Median,
    /// The threshold of the F1 scores.
    pub threshold: f64,
    /// A second post-processing, tuned on validation data and reported beside this one.
    pub tune: Tune,
}

impl Default for Postprocess {
    fn default() -> Self {
        Self { median: Median::All(Median::RECIPE_WIDTH), threshold: 0.5, tune: Tune::None }
    }
}

/// Widths of the median filter, in frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a width in frames, or a table from class to width")]
pub enum Median {
    /// The same for every class.
    All(usize),
    /// By class name. A class that is left out gets the recipe's width.
    PerClass(BTreeMap<String, usize>),
}

impl Median {
    const RECIPE_WIDTH: usize = 7;

    /// The width of each of `classes`.
    pub fn widths(&self, classes: &[String]) -> Vec<usize> {
        let width = |class| match self {
            Self::All(width) => *width,
            Self::PerClass(widths) => widths.get(class).copied().unwrap_or(Self::RECIPE_WIDTH),
        };
        classes.iter().map(width).collect()
    }

    /// The classes that are given a width of their own.
    pub fn named_classes(&self) -> Vec<&str> {
        match self {
            Self::All(_) => Vec::new(),
            Self::PerClass(widths) => widths.keys().map(String::as_str).collect(),
        }
    }
}

/// What is tuned on validation data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tune {
    /// Nothing.
    None,
    /// A median width for each class.
    Median,
    /// Change-detection sound event bounding boxes.
    Csebb,
}

/// The measurement of inference energy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Meter {
    /// How long an architecture is compared with the baseline.
    pub seconds: f64,
}

impl Default for Meter {
    fn default() -> Self {
        Self { seconds: 60.0 }
    }
}

/// Switches that bring back two of the recipe's oddities, for comparison with published scores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Ignore detections in clips without events, but still count those clips' duration. The recipe does.
    pub drop_eventless_clips: bool,
    /// End scores where the recording ends. The recipe keeps detections in a short clip's padding.
    pub cut_at_duration: bool,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { drop_eventless_clips: false, cut_at_duration: true }
    }
}
