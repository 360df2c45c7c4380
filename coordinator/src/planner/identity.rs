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

#[cfg(test)]
mod tests {
    use sedcoord_sweep::Settings;

    use super::*;
    use crate::testing::Lab;

    /// Identities are worked out again from a stored sweep, whatever its numerics version. So a new setting must
    /// leave them alone while it has its default, or stored sweeps lose their results.
    #[test]
    fn stored_sweeps_still_find_their_tasks() {
        let kinds = [TaskKind::Inspect, TaskKind::Train, TaskKind::Evaluate, TaskKind::Meter];
        let digests = kinds.map(|kind| digest(&[&Settings::default().reads(kind)]).to_string());
        assert_eq!(
            digests,
            [
                "6e9dd4893c3d89b89525d7451e4aea31",
                "180a68af4a9addb4afa146ff8528629f",
                "cd06e87423d826e96bb0e8925a0fed82",
                "c1774475673ecb58a72afe6ec807f552"
            ]
        );
    }

    #[test]
    fn another_length_of_metering_meters_again_and_trains_nothing() {
        let mut lab = Lab::with_gpu();
        let mut kinds_run = |sweep| {
            lab.submit("a", sweep);
            Vec::from_iter(lab.run().iter().map(|label| label.split(' ').next().unwrap().to_owned()))
        };
        kinds_run("meter.seconds = 5");
        assert_eq!(kinds_run(""), ["inspect", "meter"]);
        assert_eq!(kinds_run(""), ["inspect"]);
    }
}
