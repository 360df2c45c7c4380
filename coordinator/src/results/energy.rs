//! A job's energy, and the scores that are weighted by it.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::{EnergySource, Phase, TaskRecord, device};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::phases::{PhaseEnergy, metered_ranks};
use crate::planner::Job;
use crate::status::SweepView;

/// Joules in a kilowatt-hour.
pub const JOULES_PER_KWH: f64 = 3.6e6;
/// The scores that have an energy-weighted twin, whose key begins with `ew_`.
pub(super) const PSDS_KEYS: [&str; 4] = ["psds1", "psds2", "psds1_op", "psds2_op"];

/// The carbon dioxide that goes with `joules` on a grid of the given intensity.
pub fn co2_kg(joules: f64, grams_co2_per_kwh: Option<f64>) -> Option<f64> {
    Some(joules / JOULES_PER_KWH * grams_co2_per_kwh? / 1000.0)
}

/// What two energy figures must have in common to be added or averaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Basis<'a> {
    /// The meter.
    pub source: &'a str,
    /// What an estimate assumes, such as `4 W a thread`.
    pub stated_power: Option<&'a str>,
}

impl<'a> Basis<'a> {
    /// A worker gives the stated power in brackets at the end of its device's model.
    fn of(source: &'a str, device: &'a str) -> Self {
        let note = device.strip_suffix(')').and_then(|device| device.rsplit_once(" ("));
        let is_estimate = source == EnergySource::Estimated.name();
        Self { source, stated_power: note.filter(|_| is_estimate).map(|(_, note)| note) }
    }
}

/// What a job's own tasks used, over all ranks, failed and stopped attempts included.
/// Embeddings serve every job that wants them, so the one that happened to extract them is not charged for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobEnergy {
    /// That of the train task's latest attempt.
    pub source: String,
    /// Likewise: `counter`, `integrated power` or `cpu time`.
    pub method: String,
    /// Likewise.
    pub device: String,
    /// How many ranks that attempt had.
    pub devices: usize,
    /// What its devices drew together when their workers started, with nothing running.
    pub idle_watts: Option<f64>,
    /// Training steps and validation. `null` unless all of it was measured, on one [`Basis`], and undisturbed.
    pub train_joules: Option<f64>,
    /// Every phase of training and testing, on the same terms.
    pub total_joules: Option<f64>,
    /// The part of `total_joules` that the devices would have used standing idle.
    pub idle_joules: Option<f64>,
    /// `total_joules` in kilowatt-hours.
    pub total_kwh: Option<f64>,
    /// `null` unless the sweep gives a carbon intensity.
    pub total_co2_kg: Option<f64>,
    /// What the meters read, by source and then by phase.
    pub by_source: BTreeMap<String, BTreeMap<String, f64>>,
    /// A meter failed, so `by_source` lacks an unknown amount.
    pub incomplete: bool,
    /// How it failed.
    pub faults: BTreeSet<String>,
    /// Another process used a device, and its energy is in `by_source`.
    pub disturbed: bool,
    /// The parts of the totals.
    pub phases: Vec<PhaseEnergy>,
}

impl JobEnergy {
    /// The basis of its totals.
    pub fn basis(&self) -> Basis<'_> {
        Basis::of(&self.source, &self.device)
    }

    /// The bases of its parts, which differ if the job moved between unlike workers.
    pub fn bases(&self) -> impl Iterator<Item = Basis<'_>> {
        self.phases.iter().map(|part| Basis::of(&part.source, &part.device))
    }

    /// `evaluations` come with the names of their test sets.
    pub(super) fn of<'a>(
        train: &'a TaskRecord,
        evaluations: impl Iterator<Item = (&'a String, &'a TaskRecord)>,
        grams_co2_per_kwh: Option<f64>,
    ) -> Option<Self> {
        let attempt = train.attempts_of_result().last()?;
        let device = attempt.ranks.first()?.on();
        let source = device.source().name();
        let mut phases = PhaseEnergy::of(train, None);
        let training =
            |part: &&PhaseEnergy| [Phase::Train.name(), Phase::Validate.name()].contains(&&*part.phase);
        let basis = Basis::of(source, &device.model);
        let own =
            |part: &PhaseEnergy| part.own_joules().filter(|_| Basis::of(&part.source, &part.device) == basis);
        let trained_cleanly = phases.iter().all(|part| part.fault.is_none() && !part.disturbed);
        let train_joules = sum(phases.iter().filter(training).map(own)).filter(|_| trained_cleanly);
        // Two test sets with the same contents share a task.
        let mut counted = BTreeSet::new();
        for (set, task) in evaluations.filter(|(_, task)| counted.insert(&task.asked().id)) {
            phases.extend(PhaseEnergy::of(task, Some(set)));
        }
        let total_joules = sum(phases.iter().map(own));
        let mut by_source = BTreeMap::<String, BTreeMap<_, _>>::new();
        for (part, joules) in phases.iter().filter_map(|part| Some((part, part.joules?))) {
            *by_source.entry(part.source.clone()).or_default().entry(part.phase.clone()).or_default() +=
                joules;
        }
        let faults: BTreeSet<String> = phases.iter().filter_map(|part| part.fault.clone()).collect();
        Some(Self {
            source: source.into(),
            method: device.method().into(),
            device: device.model.clone(),
            devices: attempt.ranks.len(),
            idle_watts: sum(metered_ranks(attempt).map(|rank| rank.on().idle_watts)),
            train_joules,
            total_joules,
            idle_joules: total_joules.and(sum(phases.iter().map(|part| part.idle_joules))),
            total_kwh: total_joules.map(|joules| joules / JOULES_PER_KWH),
            total_co2_kg: total_joules.and_then(|joules| co2_kg(joules, grams_co2_per_kwh)),
            by_source,
            incomplete: !faults.is_empty(),
            faults,
            disturbed: phases.iter().any(|part| part.disturbed),
            phases,
        })
    }
}

/// `None` if there is nothing to add, or a part is unknown.
fn sum(parts: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    parts.reduce(|sum, part| Some(sum? + part?)).flatten()
}

/// The inference energy of an architecture and of the baseline, measured in turn by one meter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inference {
    /// The meter.
    pub source: String,
    /// How the meter works.
    pub method: String,
    /// Where it was measured.
    pub device: String,
    /// How both networks were computed, such as `tuned bf16`.
    pub path: String,
    /// `null` if the meter failed, was disturbed or could not read the GPU.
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
    pub(super) fn of_job(sweep: SweepView, job: &Job) -> Option<Self> {
        let meter = sweep.tasks.get(&job.tasks.as_ref()?.meter)?;
        let (result, device) = (meter.metered()?, meter.last_rank()?.on());
        // The host's CPU time says nothing of what a network costs on a GPU.
        let misses_the_gpu =
            device.kind() == device::Kind::Cuda && device.source() == EnergySource::Estimated;
        let is_sound = !result.disturbed && !misses_the_gpu;
        let measured =
            |joules: Option<f64>| joules.filter(|joules| joules.is_finite() && *joules > 0.0 && is_sound);
        Some(Self {
            source: device.source().name().into(),
            method: device.method().into(),
            device: device.model.clone(),
            joules_per_clip: measured(result.joules_per_clip),
            baseline_joules_per_clip: measured(result.baseline_joules_per_clip),
            ratio_uncertainty: result.ratio_uncertainty.filter(|_| is_sound),
            path: result.path.clone(),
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
