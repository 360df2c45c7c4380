//! A task's energy, phase by phase.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::{Attempt, Device, Phase, Rank, TaskRecord, device};
use serde::{Deserialize, Serialize};

const NO_READING: &str = "the meter gave no reading for a phase";

/// One phase of one task on one model of device, summed over ranks and attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PhaseEnergy {
    /// What was evaluated; `null` for the train task.
    pub test_set: Option<String>,
    /// Such as `train` or `infer`.
    pub phase: String,
    /// The meter.
    pub source: String,
    /// How the meter works.
    pub method: String,
    /// The model.
    pub device: String,
    /// Whether that is a GPU.
    pub gpu: bool,
    /// The most that ran it at once.
    pub devices: usize,
    /// When its latest attempt began, in milliseconds since 1970.
    pub started_at: u64,
    /// On the clock: ranks that run together count once.
    pub seconds: f64,
    /// What the meters read.
    pub joules: Option<f64>,
    /// Each device's idle power times its time.
    pub idle_joules: Option<f64>,
    /// Why `joules` lacks an unknown amount.
    pub fault: Option<String>,
    /// Another process's energy is in `joules`.
    pub disturbed: bool,
}

impl PhaseEnergy {
    /// `joules`, if that is all of the task's energy and no one else's.
    pub fn own_joules(&self) -> Option<f64> {
        self.joules.filter(|_| self.fault.is_none() && !self.disturbed)
    }

    /// Extraction is left out: it is the sweep's cost, whichever task did it.
    pub(super) fn of(task: &TaskRecord, test_set: Option<&String>) -> Vec<Self> {
        let mut parts = BTreeMap::new();
        for attempt in task.attempts_of_result() {
            let mut phases = BTreeSet::new();
            for energy in attempt.ranks.iter().flat_map(|rank| &rank.energy) {
                phases.extend(energy.seconds.keys().chain(energy.joules.keys()).copied());
                // A fault must have a part to show in, even if nothing else is known.
                phases.extend(energy.incomplete.then_some(i32::from(Phase::Start)));
            }
            phases.remove(&Phase::Extract.into());
            // An attempt's devices are all of one model.
            let device = attempt.ranks[0].on();
            for phase in phases.into_iter().filter_map(|phase| Phase::try_from(phase).ok()) {
                let key = (phase, device.source, &device.model);
                parts.entry(key).or_insert_with(|| Self::new(test_set, phase, device)).add(attempt, phase);
            }
        }
        // Training that reached its end has used energy, so a reading of 0 means that the meter missed it.
        for ((phase, ..), part) in &mut parts {
            if *phase == Phase::Train && part.joules == Some(0.0) && task.trained().is_some() {
                part.fault.get_or_insert_with(|| NO_READING.into());
            }
        }
        parts.into_values().collect()
    }

    fn new(test_set: Option<&String>, phase: Phase, device: &Device) -> Self {
        Self {
            test_set: test_set.cloned(),
            phase: phase.name().into(),
            source: device.source().name().into(),
            method: device.method().into(),
            device: device.model.clone(),
            gpu: device.kind() == device::Kind::Cuda,
            idle_joules: Some(0.0),
            ..Self::default()
        }
    }

    fn add(&mut self, attempt: &Attempt, phase: Phase) {
        let mut longest = 0f64;
        for (rank, energy) in metered_ranks(attempt).filter_map(|rank| Some((rank, rank.energy.as_ref()?))) {
            let seconds = energy.seconds.get(&phase.into()).copied().unwrap_or(0.0);
            longest = longest.max(seconds);
            match energy.joules.get(&phase.into()) {
                Some(joules) => *self.joules.get_or_insert(0.0) += joules,
                // Otherwise the readings of other ranks or attempts would pass for the whole.
                None if seconds > 0.0 => drop(self.fault.get_or_insert_with(|| NO_READING.into())),
                None => {}
            }
            self.idle_joules =
                self.idle_joules.zip(rank.on().idle_watts).map(|(sum, watts)| sum + watts * seconds);
            if energy.incomplete {
                self.fault = Some(energy.fault.clone());
            }
            self.disturbed |= energy.disturbed;
        }
        self.seconds += longest;
        self.devices = self.devices.max(metered_ranks(attempt).count());
        self.started_at = attempt.started_at;
    }
}

/// One rank for each meter.
pub(super) fn metered_ranks(attempt: &Attempt) -> impl Iterator<Item = &Rank> {
    attempt.ranks.iter().enumerate().filter(|(index, _)| !attempt.repeats_meter(*index)).map(|(_, rank)| rank)
}
