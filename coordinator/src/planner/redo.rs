//! Jobs that go on after they had ended: pruned ones that turn out to have finished, and those whose files are lost.

use std::collections::BTreeSet;

use sedcoord_proto::plan_change::Kind;
use sedcoord_proto::stop::Reason;
use sedcoord_proto::task_record::State as TaskState;

use super::Plan;
use crate::scheduler::{TaskId, Tasks};

impl Plan {
    /// Whether it has pruned the task's job, and would take that back if the task turned out to have finished.
    pub fn would_take_result(&self, id: &str) -> bool {
        self.pruned_runs.contains_key(id) && !self.is_halted()
    }

    /// The evaluations of the models that the `lost` tasks trained.
    pub fn evaluations_of<'a>(&'a self, lost: &'a BTreeSet<TaskId>) -> impl Iterator<Item = &'a TaskId> {
        let tasks = self.jobs.iter().flat_map(|job| &job.tasks);
        tasks.filter(|ids| lost.contains(&ids.train)).flat_map(|ids| &ids.evaluations)
    }

    /// Takes each job that has one of the `reopened` tasks back to the first of them.
    pub fn redo(&mut self, reopened: &BTreeSet<TaskId>, tasks: &Tasks) {
        for index in 0..self.jobs.len() {
            let job = &self.jobs[index];
            let is_affected = job.tasks.iter().flat_map(|ids| ids.all()).any(|id| reopened.contains(id));
            if !is_affected || job.stopped.is_some() {
                continue;
            }
            for id in job.tasks.iter().flat_map(|ids| &ids.evaluations) {
                let Some(watch) = self.watched.get_mut(id) else { continue };
                watch.jobs.retain(|watcher| *watcher as usize != index);
                if watch.jobs.is_empty() {
                    self.watched.remove(id);
                    self.failed.remove(id);
                    self.news.tasks.push(id.clone());
                }
            }
            self.successes += 1;
            self.pursue(index, tasks);
        }
    }

    /// A job whose model is to be made again keeps its objective, and so its rank, even if it is then stopped.
    pub(super) fn update_objective(&mut self, index: usize, tasks: &Tasks) {
        let job = &mut self.jobs[index];
        let train = job.tasks.as_ref().and_then(|ids| tasks.get(&ids.train));
        let counted = train.filter(|train| {
            job.stopped.is_none_or(|reason| reason != Reason::Pruned && train.was_reopened())
        });
        job.objective = counted.and_then(|train| train.trained()?.validated_objective());
    }

    /// Keeps track of the job's training if that still runs although the job is pruned.
    pub(super) fn watch_pruned_run(&mut self, index: usize, tasks: &Tasks) {
        let job = &self.jobs[index];
        let Some(ids) = job.tasks.as_ref().filter(|_| job.stopped == Some(Reason::Pruned)) else { return };
        if tasks.state(&ids.train) == TaskState::Running {
            self.pruned_runs.insert(ids.train.clone(), job.trial);
            self.news.tasks.push(ids.train.clone());
        }
    }

    /// Takes note that a task is no longer running.
    ///
    /// The search decides on what it has heard, and a worker may be far ahead of that, as after a failover. A trial
    /// with a finished seed is never pruned, so one whose seed had finished before the stop arrived goes on.
    pub(super) fn end_stop(&mut self, id: &TaskId, tasks: &Tasks) {
        let was_stopping = self.stopping.remove(id);
        let Some(trial) = self.pruned_runs.remove(id) else { return };
        if !was_stopping || self.is_halted() || tasks.state(id) != TaskState::Succeeded {
            return;
        }
        let resumed = self.unprune(trial);
        if !resumed.is_empty() {
            self.note(Kind::ResumedTrial(trial as u32));
            resumed.into_iter().for_each(|job| self.pursue(job, tasks));
        }
    }

    /// Returns the trial's jobs that were pruned.
    pub(super) fn unprune(&mut self, trial: usize) -> Vec<usize> {
        self.steering.unprune(trial);
        let pruned = self.job_range(trial).filter(|job| self.jobs[*job].stopped == Some(Reason::Pruned));
        let pruned = Vec::from_iter(pruned);
        pruned.iter().for_each(|job| self.jobs[*job].stopped = None);
        pruned
    }
}
