//! What a submission has left to do, and how it differs from the one before.

use std::collections::{BTreeSet, HashMap, HashSet};

use sedcoord_proto::Outlook;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_sweep::Sweep;

use super::Plan;
use crate::scheduler::Tasks;
use crate::status::State;

impl Plan {
    /// Settles the outlook of a plan that has just passed inspection, in the place of `earlier`. Returns whether it
    /// only repeats that one, whose revision it then takes.
    pub fn follow(&mut self, earlier: Option<&Plan>, tasks: &Tasks) -> bool {
        let trains = || self.jobs.iter().flat_map(|job| &job.tasks).map(|ids| &ids.train);
        let trained = trains().filter(|id| tasks.state(id) == TaskState::Succeeded).count() as u64;
        let jobs_done = self.count(State::Succeeded);
        let mut outlook = Outlook {
            jobs_done,
            jobs_to_test: trained - jobs_done,
            jobs_to_train: self.jobs.len() as u64 - trained,
            ..Outlook::default()
        };
        let mut repeats = false;
        if let Some(earlier) = earlier {
            let kept: HashSet<_> = trains().collect();
            let left =
                earlier.jobs.iter().flat_map(|job| &job.tasks).filter(|ids| !kept.contains(&ids.train));
            outlook.jobs_left_behind = left.count() as u64;
            outlook.changed_data = self.changed_data(earlier);
            let defaults = self.sweep.changed_defaults(&earlier.sweep).iter();
            outlook.changed_data.extend(defaults.map(|key| format!("the default of `{key}`")));
            repeats = is_same_sweep(&earlier.record().sweep_json, &self.record().sweep_json)
                && earlier.jobs.iter().map(|job| &job.tasks).eq(self.jobs.iter().map(|job| &job.tasks));
            self.submission.record.revision = earlier.record().revision + u32::from(!repeats);
        }
        self.submission.record.outlook = Some(outlook);
        self.news.record = true;
        repeats
    }

    /// Compares trials of the same name that read their data alike, so that a changed setting is not taken for
    /// changed files.
    fn changed_data(&self, earlier: &Plan) -> Vec<String> {
        let before: HashMap<_, _> =
            earlier.jobs.iter().map(|job| (&earlier.trial(job).variant, job)).rev().collect();
        let now: HashMap<_, _> = self.jobs.iter().map(|job| (&self.trial(job).variant, job)).rev().collect();
        let mut changed = BTreeSet::new();
        for (variant, job) in now {
            let Some(old_job) = before.get(variant) else { continue };
            let is_alike = self.inspection_id(earlier.trial(old_job)) == *self.inspection(job);
            let Some((old, new)) = earlier.inspected(old_job).zip(self.inspected(job)).filter(|_| is_alike)
            else {
                continue;
            };
            changed
                .extend((old.training_digest != new.training_digest).then(|| "the training data".to_owned()));
            changed.extend(
                (old.weights_digest != new.weights_digest).then(|| format!("the weights of {variant}")),
            );
            let tests = new
                .tests
                .iter()
                .filter(|(name, set)| old.tests.get(*name).is_some_and(|old| old.digest != set.digest));
            changed.extend(tests.map(|(name, _)| format!("the test set {name}")));
        }
        changed.into_iter().collect()
    }
}

/// Two releases write the same sweep differently if one has more settings.
fn is_same_sweep(one: &str, other: &str) -> bool {
    let read = |json| serde_json::from_str::<Sweep>(json).ok();
    one == other || read(one) == read(other)
}
