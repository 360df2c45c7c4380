//! What a trial's seeds, taken together, tell the search. Only validation scores are read.

use sedcoord_proto::Curve;
use sedcoord_proto::failure::Kind;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_search::Outcome;

use crate::planner::{Job, Plan};
use crate::scheduler::Tasks;

#[derive(Debug, Clone)]
pub(super) struct Standing {
    pub outcome: Outcome,
    /// At each rung, the mean over the seeds that have reached it. Until one has trained, that is all under way.
    pub scores: Vec<f64>,
    /// Not once a seed has had its last epoch, since a trial is pruned whole or not at all.
    pub can_be_pruned: bool,
    /// One of its jobs waits for a device.
    pub waits: bool,
    /// Those that it is training on.
    pub devices: usize,
}

impl Default for Standing {
    fn default() -> Self {
        Self { outcome: Outcome::Unknown, scores: Vec::new(), can_be_pruned: false, waits: false, devices: 0 }
    }
}

impl Standing {
    pub fn judged_on(&self) -> &[f64] {
        if self.can_be_pruned { &self.scores } else { &[] }
    }
}

impl Plan {
    pub(super) fn standing(&self, trial: usize, tasks: &Tasks) -> Standing {
        if let Some(scores @ [.., score]) = self.steering.trials[trial].pruned_with.as_deref() {
            let outcome = Outcome::Pruned { rung: scores.len() - 1, score: *score };
            return Standing { outcome, scores: scores.to_vec(), ..Standing::default() };
        }
        let jobs = self.jobs_of(trial);
        let states = Vec::from_iter(jobs.iter().map(|job| self.training_state(job, tasks)));
        let count = |state| states.iter().filter(|other| **other == Some(state)).count();
        let (waiting, running, trained) =
            (count(TaskState::Waiting), count(TaskState::Running), count(TaskState::Succeeded));
        let devices = running * self.sweep.trials()[trial].settings.train.devices as usize;
        let standing = Standing { waits: waiting > 0, devices, ..Standing::default() };
        // A trial that has lost a seed can never be ranked, so it must not keep a leader's place from another.
        if waiting + running + trained < jobs.len() {
            let is_to_blame = jobs.iter().any(|job| self.fails_by_its_settings(job, tasks));
            return Standing {
                outcome: if is_to_blame { Outcome::Failed } else { Outcome::Unknown },
                ..standing
            };
        }

        let epochs = self.rung_epochs(trial);
        let curve = |job: &Job| {
            let ids = job.tasks.as_ref().filter(|_| !epochs.is_empty())?;
            tasks.get(&ids.train)?.curve.clone()
        };
        let curves = Vec::from_iter(jobs.iter().map(curve));
        let reached = |curve: &Option<Curve>| {
            Vec::from_iter(epochs.iter().map_while(|epoch| curve.as_ref()?.best_by(*epoch)))
        };
        let seeds = Vec::from_iter(curves.iter().map(reached));
        let last_epoch = self.sweep.trials()[trial].settings.train.epochs;
        let at_rung = |rung| mean(seeds.iter().filter_map(|scores: &Vec<f64>| scores.get(rung).copied()));
        // Seeds that are still queued are not waited for, or on one device the first would always train in full.
        let under_way = seeds
            .iter()
            .zip(&states)
            .filter(|(scores, state)| !scores.is_empty() || **state == Some(TaskState::Running));
        let objective = mean(jobs.iter().filter_map(|job| job.objective)).filter(|_| trained == jobs.len());
        let reached_by_all = under_way.map(|(scores, _)| scores.len()).min().filter(|_| trained == 0);
        Standing {
            outcome: objective.map_or(Outcome::Running, Outcome::Finished),
            scores: (0..reached_by_all.unwrap_or(epochs.len())).map_while(at_rung).collect(),
            can_be_pruned: trained == 0
                && jobs.iter().all(|job| job.objective.is_none())
                && curves.iter().flatten().all(|curve| curve.epoch < last_epoch),
            ..standing
        }
    }

    /// `None` for a job that was stopped.
    pub(super) fn training_state(&self, job: &Job, tasks: &Tasks) -> Option<TaskState> {
        match &job.tasks {
            _ if job.stopped.is_some() => None,
            _ if self.failed_inspection(job).is_some() => Some(TaskState::Failed),
            Some(ids) if tasks.state(&ids.train) != TaskState::Deleting => Some(tasks.state(&ids.train)),
            _ => Some(TaskState::Waiting),
        }
    }

    pub(super) fn rung_epochs(&self, trial: usize) -> Vec<u32> {
        let rungs = &self.sweep.variants()[self.steering.trials[trial].variant].rungs;
        self.sweep.search.rung_epochs(rungs, &self.sweep.trials()[trial].settings)
    }

    /// A lost or broken machine says nothing of them.
    fn fails_by_its_settings(&self, job: &Job, tasks: &Tasks) -> bool {
        let task = job.tasks.as_ref().map_or(self.inspection(job), |ids| &ids.train);
        let kind = tasks.get(task).and_then(|record| Some(record.failure.as_ref()?.kind()));
        matches!(kind, Some(Kind::Job | Kind::OutOfMemory | Kind::Input))
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
