//! The results, as they are stored and printed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A system's scores on one set. What cannot be computed is `None`, which is `null` in JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// PSDS and the macro F1 scores. In JSON they are the top-level keys.
    #[serde(flatten)]
    pub overall: Metrics<f64>,
    /// The F1 scores of the classes' pooled counts.
    #[serde(default)]
    pub micro: MicroF1,
    /// Each class's own scores.
    #[serde(default)]
    pub per_class: BTreeMap<String, Metrics<f64>>,
}

/// F1 scores in which every event or segment weighs the same, whatever its class.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct MicroF1 {
    /// By overlap.
    pub intersection_f1: Option<f64>,
    /// By onset and offset.
    pub collar_f1: Option<f64>,
    /// By segments of one second.
    pub segment_f1: Option<f64>,
}

/// Something for each metric that could be computed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics<T> {
    /// Threshold-independent PSDS, scenario 1.
    pub psds1: Option<T>,
    /// Threshold-independent PSDS, scenario 2.
    pub psds2: Option<T>,
    /// Operating-point PSDS, scenario 1.
    pub psds1_op: Option<T>,
    /// Operating-point PSDS, scenario 2.
    pub psds2_op: Option<T>,
    /// Threshold-independent PSDS under custom criteria, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub psds_custom: Option<T>,
    /// Operating-point PSDS under custom criteria, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub psds_custom_op: Option<T>,
    /// F1 by overlap.
    pub intersection_f1: Option<T>,
    /// F1 by onset and offset.
    pub collar_f1: Option<T>,
    /// F1 by segments of one second.
    pub segment_f1: Option<T>,
}

/// Names the field of [`Metrics`] that is spelt the same.
#[allow(missing_docs)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    Psds1,
    Psds2,
    Psds1Op,
    Psds2Op,
    PsdsCustom,
    PsdsCustomOp,
    IntersectionF1,
    CollarF1,
    SegmentF1,
}

impl Metric {
    /// Every metric, in the order of printing.
    pub const ALL: [Self; 9] = [
        Self::Psds1,
        Self::Psds2,
        Self::Psds1Op,
        Self::Psds2Op,
        Self::PsdsCustom,
        Self::PsdsCustomOp,
        Self::IntersectionF1,
        Self::CollarF1,
        Self::SegmentF1,
    ];

    /// A short heading for a table.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Psds1 => "PSDS1",
            Self::Psds2 => "PSDS2",
            Self::Psds1Op => "PSDS1 op",
            Self::Psds2Op => "PSDS2 op",
            Self::PsdsCustom => "Custom",
            Self::PsdsCustomOp => "Custom op",
            Self::IntersectionF1 => "Inters. F1",
            Self::CollarF1 => "Collar F1",
            Self::SegmentF1 => "Segment F1",
        }
    }
}

impl<T> Metrics<T> {
    /// Fills every field from `value`.
    pub fn from_fn(value: impl FnMut(Metric) -> Option<T>) -> Self {
        let [
            psds1,
            psds2,
            psds1_op,
            psds2_op,
            psds_custom,
            psds_custom_op,
            intersection_f1,
            collar_f1,
            segment_f1,
        ] = Metric::ALL.map(value);
        Self {
            psds1,
            psds2,
            psds1_op,
            psds2_op,
            psds_custom,
            psds_custom_op,
            intersection_f1,
            collar_f1,
            segment_f1,
        }
    }

    /// One field.
    pub fn get(&self, metric: Metric) -> Option<&T> {
        match metric {
            Metric::Psds1 => &self.psds1,
            Metric::Psds2 => &self.psds2,
            Metric::Psds1Op => &self.psds1_op,
            Metric::Psds2Op => &self.psds2_op,
            Metric::PsdsCustom => &self.psds_custom,
            Metric::PsdsCustomOp => &self.psds_custom_op,
            Metric::IntersectionF1 => &self.intersection_f1,
            Metric::CollarF1 => &self.collar_f1,
            Metric::SegmentF1 => &self.segment_f1,
        }
        .as_ref()
    }

    /// Converts every field that is present.
    pub fn and_then<U>(&self, mut convert: impl FnMut(&T) -> Option<U>) -> Metrics<U> {
        Metrics::from_fn(|metric| self.get(metric).and_then(&mut convert))
    }
}
