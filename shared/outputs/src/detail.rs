//! What lies behind a job's two PSDS values on one test set: too much for its record, and little enough for a report.

use anyhow::Context;
use sedcoord_metrics::{Bootstrap, Curve, Evaluation, FrameScores, Metric, Options, Output, Truth};
use serde::{Deserialize, Serialize};

use crate::tensors::Format;

const FORMAT: Format = Format { name: "detail", version: 1 };
/// A curve keeps its height at this many even steps of the false positive rate.
const CURVE_STEPS: usize = 200;

/// The student's, then the teacher's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Detail(pub [NetworkDetail; 2]);

/// Scenario 1, then 2. Neither is known of a set without events.
pub type NetworkDetail = [Option<Scenario>; 2];

/// One network under one scenario.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scenario {
    /// The overall PSD-ROC, at even steps.
    pub curve: Curve,
    /// The PSDS on each resample of the clips. Every job on a set gets the same resamples; one clip gives none.
    pub resampled: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    networks: T,
}

impl Detail {
    /// How many resamples of the clips are scored.
    pub const RESAMPLES: usize = 100;

    /// Of one network, from its post-processed scores.
    pub fn of_network(truth: &Truth, frames: &[FrameScores]) -> sedcoord_metrics::Result<NetworkDetail> {
        let bootstrap = Bootstrap::draw(truth, Self::RESAMPLES, 0).ok();
        let options = Options { custom: None, bootstrap: bootstrap.as_ref() };
        let evaluation = Evaluation::new(truth, Output::Frames { frames, threshold: 0.5 }, options)?;
        let resampled = evaluation.resampled();
        Ok([Metric::Psds1, Metric::Psds2].map(|metric| {
            let curve = at_even_steps(evaluation.curves(metric)?.overall.as_ref()?);
            Some(Scenario { curve, resampled: resampled.get(metric)?.clone() })
        }))
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&Versioned { version: FORMAT.version, networks: self }).expect("it is plain data")
    }

    /// Reads `bytes`, which messages call `name`.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let unreadable = || format!("{name} is unreadable");
        let file: Versioned<serde_json::Value> = serde_json::from_slice(bytes).with_context(unreadable)?;
        FORMAT.require(name, file.version)?;
        serde_json::from_value(file.networks).with_context(unreadable)
    }
}

fn at_even_steps(curve: &Curve) -> Curve {
    let last = curve.efpr[curve.efpr.len() - 1];
    let efpr = Vec::from_iter((0..=CURVE_STEPS).map(|step| last * step as f64 / CURVE_STEPS as f64));
    let height = |&rate: &f64| curve.tpr[curve.efpr.partition_point(|&step| step <= rate).max(1) - 1];
    Curve { tpr: efpr.iter().map(height).collect(), efpr }
}
