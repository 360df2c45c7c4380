//! What `coord score` prints: a scores object, with whatever else was asked for.

use std::collections::BTreeMap;

use sedcoord_metrics::{
    BestF1, Counts, Curve, Difference, Evaluation, F1Kind, FrameScores, Interval, Metrics, Scores, Truth,
};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub scores: Scores,
    clips: usize,
    counts: Metrics<BTreeMap<String, Counts>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_thresholds: Option<Metrics<Best>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intervals: Option<Metrics<Interval>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    curves: Option<Metrics<Curves>>,
    notes: Vec<String>,
}

/// An F1 score with each class at its own best threshold.
#[derive(Serialize)]
pub(super) struct Best {
    #[serde(rename = "macro")]
    pub macro_f1: Option<f64>,
    #[serde(rename = "micro")]
    pub micro_f1: Option<f64>,
    pub per_class: BTreeMap<String, BestOfClass>,
}

#[derive(Serialize)]
pub(super) struct BestOfClass {
    pub f1: Option<f64>,
    #[serde(flatten)]
    pub best: BestF1,
}

#[derive(Serialize)]
pub(super) struct Comparison {
    pub against: Scores,
    pub gain: Metrics<Difference>,
}

#[derive(Serialize)]
struct Curves {
    overall: Option<Curve>,
    per_class: BTreeMap<String, Option<Curve>>,
}

fn by_name<T>(truth: &Truth, values: impl IntoIterator<Item = T>) -> BTreeMap<String, T> {
    truth.classes().iter().cloned().zip(values).collect()
}

impl Report {
    pub fn new(truth: &Truth, evaluation: &Evaluation, notes: Vec<String>) -> Self {
        Self {
            scores: evaluation.scores(),
            clips: truth.clip_names().len(),
            counts: Metrics::from_fn(|metric| {
                Some(by_name(truth, evaluation.counts(metric)?.iter().copied()))
            }),
            best_thresholds: None,
            intervals: None,
            comparison: None,
            curves: None,
            notes,
        }
    }

    pub fn add_best_thresholds(
        &mut self,
        truth: &Truth,
        frames: &[FrameScores],
    ) -> sedcoord_metrics::Result<()> {
        let best = |kind| -> sedcoord_metrics::Result<_> {
            let classes = sedcoord_metrics::best_f1(truth, frames, kind)?;
            let counts: Vec<Counts> = classes.iter().map(|best| best.counts).collect();
            let per_class =
                by_name(truth, classes.into_iter().map(|best| BestOfClass { f1: best.counts.f1(), best }));
            Ok(Some(Best {
                macro_f1: Counts::macro_f1(&counts),
                micro_f1: Counts::micro_f1(&counts),
                per_class,
            }))
        };
        self.best_thresholds = Some(Metrics {
            intersection_f1: best(F1Kind::Intersection)?,
            collar_f1: best(F1Kind::Collar)?,
            segment_f1: best(F1Kind::Segment)?,
            ..Metrics::from_fn(|_| None)
        });
        Ok(())
    }

    pub fn add_curves(&mut self, truth: &Truth, evaluation: &Evaluation) {
        self.curves = Some(Metrics::from_fn(|metric| {
            let roc = evaluation.curves(metric)?.clone();
            Some(Curves { overall: roc.overall, per_class: by_name(truth, roc.per_class) })
        }));
    }

    pub fn add_comparison(&mut self, evaluation: &Evaluation, other: &Evaluation) {
        self.comparison = Some(Comparison { against: other.scores(), gain: evaluation.gain_over(other) });
    }
}
