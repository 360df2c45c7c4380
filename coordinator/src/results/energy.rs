//! A job's energy, and the scores that are weighted by it.

use std::collections::BTreeMap;

use sedcoord_proto::{Phase, TaskRecord};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::scheduler::{Joules, add_attempt};

const PSDS_KEYS: [&str; 4] = ["psds1", "psds2", "psds1_op", "psds2_op"];

/// What a job's own tasks used, failed and stopped attempts included.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobEnergy {
    /// That of the train task's latest attempt.
    pub source: String,
    /// Likewise.
    pub device: String,
    /// Training steps and validation. `null` unless all of it was measured, and by `source`.
    pub train_joules: Option<f64>,
    /// Every phase of training and testing, on the same terms.
    pub total_joules: Option<f64>,
    /// What was measured, by source and then by phase.
    pub by_source: BTreeMap<String, BTreeMap<String, f64>>,
    /// A meter failed, so `by_source` lacks an unknown amount.
    pub incomplete: bool,
    /// Another process was seen on the GPU, and its energy is in these figures.
    pub disturbed: bool,
}

impl JobEnergy {
    pub(super) fn of<'a>(
        train: &'a TaskRecord,
        evaluations: impl Iterator<Item = &'a TaskRecord>,
    ) -> Option<Self> {
        let device = train.last_rank()?.on();
        let mut used = Used::default();
        used.add(train);
        let train_joules = used.sum(|phase| matches!(phase, Phase::Train | Phase::Validate), train);
        let mut counted = Vec::new();
        for task in evaluations {
            // Two test sets with the same contents share a task.
            if !counted.contains(&&task.asked().id) {
                counted.push(&task.asked().id);
                used.add(task);
            }
        }
        let mut by_source = BTreeMap::<String, BTreeMap<_, _>>::new();
        for ((source, phase), joules) in &used.joules {
            by_source.entry(source.name().into()).or_default().insert(phase.name().into(), *joules);
        }
        Some(Self {
            source: device.source().name().into(),
            device: device.model.clone(),
            train_joules,
            total_joules: used.sum(|_| true, train),
            by_source,
            incomplete: used.incomplete,
            disturbed: used.disturbed,
        })
    }
}

#[derive(Default)]
struct Used {
    joules: Joules,
    incomplete: bool,
    disturbed: bool,
}

impl Used {
    fn add(&mut self, task: &TaskRecord) {
        for attempt in &task.attempts {
            add_attempt(&mut self.joules, attempt);
            for energy in attempt.ranks.iter().flat_map(|rank| &rank.energy) {
                self.incomplete |= energy.incomplete;
                self.disturbed |= energy.disturbed;
            }
        }
    }

    /// `None` if there is nothing to add, a part is missing, or a part has another source than `train`.
    fn sum(&self, includes: impl Fn(Phase) -> bool, train: &TaskRecord) -> Option<f64> {
        let source = train.last_rank()?.on().source();
        let parts = || self.joules.iter().filter(|((_, phase), _)| includes(*phase));
        let is_whole = !self.incomplete && parts().all(|((other, _), _)| *other == source);
        parts().map(|(_, joules)| *joules).reduce(|sum, joules| sum + joules).filter(|_| is_whole)
    }
}

/// The inference energy of an architecture and of the baseline, measured in turn by one meter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inference {
    /// The meter.
    pub source: String,
    /// Where it was measured.
    pub device: String,
    /// `null` if the meter failed.
    pub joules_per_clip: Option<f64>,
    /// Likewise.
    pub baseline_joules_per_clip: Option<f64>,
    /// Half the width of the 95% interval of baseline / system.
    pub ratio_uncertainty: Option<f64>,
    /// Another process stayed on the device.
    pub disturbed: bool,
    /// Multiply-accumulates, counted and not measured.
    pub macs_per_clip: u64,
}

impl Inference {
    pub(super) fn of(meter: &TaskRecord) -> Option<Self> {
        let (result, device) = (meter.metered()?, meter.last_rank()?.on());
        let measured = |joules: Option<f64>| joules.filter(|joules| joules.is_finite() && *joules > 0.0);
        Some(Self {
            source: device.source().name().into(),
            device: device.model.clone(),
            joules_per_clip: measured(result.joules_per_clip),
            baseline_joules_per_clip: measured(result.baseline_joules_per_clip),
            ratio_uncertainty: result.ratio_uncertainty,
            disturbed: result.disturbed,
            macs_per_clip: result.macs_per_clip,
        })
    }

    /// What PSDS is multiplied by: the baseline's energy over the system's.
    pub fn weight(&self) -> Option<f64> {
        Some(self.baseline_joules_per_clip? / self.joules_per_clip?)
    }
}

/// Gives each overall PSDS its `ew_` twin, in `scores` and in the scores objects inside it.
pub(super) fn add_weighted_psds(scores: &mut Value, weight: Option<f64>) {
    let Some(scores) = scores.as_object_mut() else { return };
    for (_, inner) in scores.iter_mut().filter(|(key, _)| *key != "per_class") {
        add_weighted_psds(inner, weight);
    }
    for key in PSDS_KEYS {
        if let Some(psds) = scores.get(key).map(Value::as_f64) {
            scores.insert(format!("ew_{key}"), json!(psds.zip(weight).map(|(psds, weight)| psds * weight)));
        }
    }
}
