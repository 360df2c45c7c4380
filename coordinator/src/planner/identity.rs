//! Tasks' identities: digests of what decides their results.

use sedcoord_proto::InspectResult;
use sedcoord_sweep::{TaskKind, Trial};
use serde_json::json;

use super::{JobTasks, Plan};
use crate::scheduler::TaskId;

impl Plan {
    /// Files may change between submissions, so each submission inspects them anew.
    pub(super) fn inspection_id(&self, trial: &Trial) -> TaskId {
        digest(&["inspect", &self.record().submission.to_string(), &trial.settings.reads(TaskKind::Inspect)])
    }

    pub(super) fn meter_id(&self, trial: &Trial, data: &InspectResult) -> TaskId {
        let (numerics, reads) = (self.record().numerics_version, trial.settings.reads(TaskKind::Meter));
        let parts =
            json!(["meter", numerics, reads, data.weights_digest, data.classes.len(), self.meter_group()]);
        digest(&[&parts.to_string()])
    }

    /// The tasks of each of the trial's jobs.
    pub(super) fn job_tasks(&self, trial: &Trial, data: &InspectResult) -> Vec<JobTasks> {
        let (numerics, reads) = (self.record().numerics_version, trial.settings.reads(TaskKind::Train));
        // Digested once for the trial, which leaves little to digest for each of its jobs.
        let trains = json!(["train", numerics, reads, data.weights_digest, data.training_digest]);
        let trains = digest(&[&trains.to_string()]);
        let evaluates = digest(&["evaluate", &trial.settings.reads(TaskKind::Evaluate)]);
        let meter = self.meter_id(trial, data);
        let of_seed = |seed: &u64| {
            let train = digest(&[&trains, &seed.to_string()]);
            let evaluations =
                data.tests.values().map(|set| digest(&[&evaluates, &train, &set.digest])).collect();
            JobTasks { train, meter: meter.clone(), evaluations }
        };
        self.sweep.seeds.iter().map(of_seed).collect()
    }

    /// A ratio is comparable only with others from the same device model, so sweeps share no meter tasks.
    pub(super) fn meter_group(&self) -> String {
        format!("{} {}", self.record().name, self.record().meter_round)
    }
}

/// 128 bits, in hexadecimal. Each part ends in a byte that no text holds.
fn digest(parts: &[&str]) -> TaskId {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(&[0xff]);
    }
    hasher.finalize().to_hex()[..32].into()
}
