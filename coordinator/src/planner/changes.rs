//! What can be done to a plan while it runs. Added trials and stopped jobs are stored, and replayed on a restart.

use std::collections::BTreeSet;

use anyhow::Context;
use sedcoord_proto::plan_change::Kind;
use sedcoord_proto::stop::Reason;
use sedcoord_proto::{PlanChange, Stop};
use sedcoord_sweep::Trial;

use super::{Job, Plan};
use crate::scheduler::{Scheduler, TaskId};
use crate::status::State;

impl Plan {
    /// Adds a trial after the others, and asks for its tasks. If it needs an inspection of its own and that fails
    /// after the sweep's have passed, only its own jobs fail.
    pub fn add_trial(&mut self, trial: Trial, scheduler: &Scheduler) {
        self.note(Kind::AddedTrialJson(serde_json::to_string(&trial).expect("a trial is plain data")));
        let index = self.append(trial);
        self.begin_trial(index, scheduler.tasks());
        self.pass_inspection(scheduler);
    }

    /// Stops those of `jobs` that have not finished, and returns how many that is. Their tasks carry on only if
    /// another job needs them.
    pub fn stop(
        &mut self,
        jobs: impl IntoIterator<Item = usize>,
        reason: Reason,
        scheduler: &Scheduler,
    ) -> usize {
        let jobs = jobs.into_iter().filter(|job| self.has_work_left(&self.jobs[*job]));
        let jobs = jobs.map(|job| job as u32).collect();
        self.apply_stop(Stop { reason: reason.into(), jobs, ..Stop::default() }, scheduler)
    }

    /// Stops every job that has not finished, after which no trial may be added.
    pub fn halt(&mut self, reason: Reason, scheduler: &Scheduler) -> usize {
        let jobs =
            (0..self.jobs.len() as u32).filter(|job| self.has_work_left(&self.jobs[*job as usize])).collect();
        self.apply_stop(Stop { reason: reason.into(), jobs, halts_sweep: true, ..Stop::default() }, scheduler)
    }

    /// Wants none of its tasks from now on. That is not stored.
    pub fn pause(&mut self) {
        self.paused = true;
        let wanted: BTreeSet<&TaskId> = self.watched.keys().chain(self.pruned_runs.keys()).collect();
        self.news.tasks.extend(wanted.into_iter().cloned());
    }

    /// Stays unfinished until the attempt at a task that it has given up has ended, so that its totals are whole.
    pub fn await_stop(&mut self, id: &TaskId) {
        self.stopping.insert(id.clone());
    }

    pub(super) fn replay(&mut self, change: PlanChange) -> anyhow::Result<()> {
        match change.kind.as_ref().context("a change is of no known kind")? {
            Kind::AddedTrialJson(json) => drop(self.append(serde_json::from_str(json)?)),
            Kind::Identities(stored) => {
                stored.trials.iter().try_for_each(|trial| self.restore_identity(trial))?
            }
            Kind::ResumedTrial(trial) => {
                anyhow::ensure!((*trial as usize) < self.trials.len(), "it lacks a trial");
                self.unprune(*trial as usize);
            }
            Kind::Stop(stop) => {
                anyhow::ensure!(
                    stop.jobs.iter().all(|job| (*job as usize) < self.jobs.len()),
                    "it lacks a job"
                );
                self.mark(stop);
            }
        }
        self.submission.changes.push(change);
        Ok(())
    }

    /// A job that has failed may still have tasks that run.
    pub(super) fn has_work_left(&self, job: &Job) -> bool {
        let is_open = |id: &TaskId| self.watched.contains_key(id) && !self.failed.contains(id);
        match job.state {
            State::Queued | State::Running => true,
            State::Failed => self.tasks_of(job).any(is_open),
            State::Succeeded | State::Cancelled | State::Pruned => false,
        }
    }

    fn tasks_of<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a TaskId> {
        [self.inspection(job)].into_iter().chain(job.tasks.iter().flat_map(|ids| ids.all()))
    }

    pub(super) fn apply_stop(&mut self, stop: Stop, scheduler: &Scheduler) -> usize {
        let count = stop.jobs.len();
        if count == 0 && !stop.halts_sweep {
            return 0;
        }
        self.mark(&stop);
        let theirs = stop.jobs.iter().flat_map(|job| self.tasks_of(&self.jobs[*job as usize]));
        let theirs: BTreeSet<TaskId> = theirs.filter(|id| self.watched.contains_key(*id)).cloned().collect();
        for id in theirs {
            let watch = self.watched.get_mut(&id).expect("it is watched");
            watch.jobs.retain(|job| self.jobs[*job as usize].needs(watch.role));
            if watch.jobs.is_empty() {
                self.watched.remove(&id);
                self.failed.remove(&id);
            }
            self.news.tasks.push(id);
        }
        for job in &stop.jobs {
            self.watch_pruned_run(*job as usize, scheduler.tasks());
            self.update_objective(*job as usize, scheduler.tasks());
            self.refresh(*job as usize, scheduler.tasks());
        }
        self.note(Kind::Stop(stop));
        self.pass_inspection(scheduler);
        count
    }

    fn mark(&mut self, stop: &Stop) {
        self.steering.mark(stop, self.sweep.seeds.len());
        self.halted |= stop.halts_sweep;
        self.cancelled |= stop.reason() == Reason::Cancelled && !stop.jobs.is_empty();
        for job in &stop.jobs {
            self.jobs[*job as usize].stopped = Some(stop.reason());
        }
    }

    fn append(&mut self, trial: Trial) -> usize {
        let index = self.trials.len();
        self.sweep.add_trial(trial);
        self.add_jobs(index);
        index
    }

    pub(super) fn note(&mut self, change: Kind) {
        self.submission.changes.push(PlanChange { kind: Some(change) });
        self.news.changes += 1;
    }
}
