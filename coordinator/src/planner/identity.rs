//! Tasks' identities: digests of what decides their results.
//!
//! A trial's identities are computed once and stored, so a later release finds its results however that release
//! would compute them. Where the two differ the plan keeps a map from one to the other, through which a further
//! trial or the next submission finds the same work.

use sedcoord_proto::plan_change::Kind;
use sedcoord_proto::{Identities, InspectResult, JobIdentity, NUMERICS_VERSION, TrialIdentity};
use sedcoord_sweep::{TaskKind, Trial};
use serde_json::json;

use super::{JobTasks, Plan};
use crate::scheduler::{TaskId, Tasks};

impl Plan {
    /// Lets a plan that has yet to pass inspection find the results that `earlier` has from other releases.
    pub fn inherit_ids(&mut self, earlier: &Plan) {
        self.earlier_ids.clone_from(&earlier.earlier_ids);
        self.submission.record.earlier_ids.clone_from(&earlier.earlier_ids);
    }

    /// A warning if its results are not what this release alone would give, unless they are only being read.
    pub fn numerics_warning(&self) -> Option<String> {
        let is_in_use = self.record().numerics_version == NUMERICS_VERSION || !self.is_finished();
        let versions = Vec::from_iter(self.numerics_versions.iter().map(u32::to_string)).join(" and ");
        let finding = match Vec::from_iter(self.numerics_versions.iter().copied())[..] {
            [] | [NUMERICS_VERSION] => return None,
            [_] if !is_in_use => return None,
            [_] => {
                format!("its results so far have numerics version {versions}, and this release's may differ")
            }
            _ => format!(
                "its results mix numerics versions {versions}, since sedcoord was upgraded after it began, and \
                 each job's `numerics` says which it had"
            ),
        };
        Some(format!("{finding}; to compute them all with this release, give the sweep another name"))
    }

    /// Takes note of the numerics versions in a task that has succeeded.
    pub(super) fn note_numerics(&mut self, id: &str, tasks: &Tasks) {
        // Any other plan has only this release's identities, and is spared the decoding of its records.
        if !self.earlier_ids.is_empty() {
            self.numerics_versions.extend(tasks.get(id).iter().flat_map(|task| task.numerics_versions()));
        }
    }

    /// Files may change between submissions, so each submission inspects them anew.
    pub(super) fn inspection_id(&self, trial: &Trial) -> TaskId {
        let submission = self.record().submission.to_string();
        self.resolve(digest(&["inspect", &submission, &trial.settings.reads(TaskKind::Inspect)])).into()
    }

    pub(super) fn meter_id(&self, trial: &Trial, data: &InspectResult) -> TaskId {
        self.resolve(self.compute_meter_id(trial, data)).into()
    }

    /// The tasks of each job of the trial at `index`.
    pub(super) fn job_tasks(&mut self, index: usize, data: &InspectResult) -> Vec<JobTasks> {
        let computed = self.compute_job_identity(&self.sweep.trials()[index], data);
        let identity = self.trials[index].identity.clone().unwrap_or_else(|| {
            self.unstored_identities.insert(index);
            JobIdentity {
                train: self.resolve(computed.train.clone()),
                evaluate: self.resolve(computed.evaluate.clone()),
                meter: self.resolve(computed.meter.clone()),
            }
        });
        self.remember(computed.train, &identity.train);
        self.remember(computed.evaluate, &identity.evaluate);
        self.remember(computed.meter, &identity.meter);
        let jobs = job_tasks(&identity, &self.sweep.seeds, data);
        self.trials[index].identity = Some(identity);
        jobs
    }

    /// Adds the identities that are new to the submission's changes.
    pub(super) fn store_identities(&mut self) {
        let identity = |index: usize| TrialIdentity {
            trial: index as u32,
            inspect: self.trials[index].inspection.to_string(),
            jobs: self.trials[index].identity.clone(),
        };
        let trials = Vec::from_iter(std::mem::take(&mut self.unstored_identities).into_iter().map(identity));
        if !trials.is_empty() {
            self.note(Kind::Identities(Identities { trials }));
        }
    }

    /// Gives a trial the identities that were stored for it.
    pub(super) fn restore_identity(&mut self, stored: &TrialIdentity) -> anyhow::Result<()> {
        let index = stored.trial as usize;
        anyhow::ensure!(index < self.trials.len(), "it lacks a trial");
        let trial = &mut self.trials[index];
        trial.identity.clone_from(&stored.jobs);
        let computed = std::mem::replace(&mut trial.inspection, stored.inspect.as_str().into());
        self.remember(computed.to_string(), &stored.inspect);
        self.unstored_identities.remove(&index);
        Ok(())
    }

    fn resolve(&self, computed: String) -> String {
        self.earlier_ids.get(&computed).cloned().unwrap_or(computed)
    }

    fn remember(&mut self, computed: String, stored: &str) {
        if computed != stored {
            self.earlier_ids.insert(computed, stored.into());
        }
    }

    fn compute_job_identity(&self, trial: &Trial, data: &InspectResult) -> JobIdentity {
        let reads = trial.settings.reads(TaskKind::Train);
        let train = json!(["train", NUMERICS_VERSION, reads, data.weights_digest, data.training_digest]);
        JobIdentity {
            train: digest(&[&train.to_string()]),
            evaluate: digest(&["evaluate", &trial.settings.reads(TaskKind::Evaluate)]),
            meter: self.compute_meter_id(trial, data),
        }
    }

    fn compute_meter_id(&self, trial: &Trial, data: &InspectResult) -> String {
        let reads = trial.settings.reads(TaskKind::Meter);
        let parts = json!([
            "meter",
            NUMERICS_VERSION,
            reads,
            data.weights_digest,
            data.classes.len(),
            self.meter_group()
        ]);
        digest(&[&parts.to_string()])
    }

    /// A ratio is comparable only with others from the same device model, so sweeps share no meter tasks.
    pub(super) fn meter_group(&self) -> String {
        format!("{} {}", self.record().name, self.record().meter_round)
    }
}

/// This step is part of the state's format, since storing its outcome would take room for every job.
fn job_tasks(identity: &JobIdentity, seeds: &[u64], data: &InspectResult) -> Vec<JobTasks> {
    let meter = TaskId::from(identity.meter.as_str());
    let of_seed = |seed: &u64| {
        let train = digest(&[&identity.train, &seed.to_string()]);
        let evaluations = data
            .tests
            .values()
            .map(|set| digest(&[&identity.evaluate, &train, &set.digest]).into())
            .collect();
        JobTasks { train: train.into(), meter: meter.clone(), evaluations }
    };
    seeds.iter().map(of_seed).collect()
}

/// 128 bits, in hexadecimal. Each part ends in a byte that no text holds.
pub(crate) fn digest(parts: &[&str]) -> String {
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

    /// These values fill the gaps in stored settings. The sweep file's defaults are changed by versions of their own.
    #[test]
    fn the_values_of_missing_settings_never_change() {
        let kinds = [TaskKind::Inspect, TaskKind::Train, TaskKind::Evaluate, TaskKind::Meter];
        let digests = kinds.map(|kind| digest(&[&Settings::default().reads(kind)]));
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
