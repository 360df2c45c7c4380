//! Takes jobs from task to task, and keeps their states.

use std::collections::HashSet;
use std::sync::Arc;

use sedcoord_proto::stop::Reason;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{MeterResult, Outlook, TaskRecord};
use sedcoord_sweep::Sweep;

use super::{Job, JobTasks, Plan, Role, Watch};
use crate::scheduler::{Scheduler, TaskId, Tasks};
use crate::status::State;

/// The time on devices that a plan's finished tasks took.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    trainings: u64,
    training_millis: u64,
    evaluation_millis: u64,
}

impl Pace {
    /// For the training of one job, and for its evaluations. `None` until one has trained.
    pub fn job_millis(&self) -> Option<[f64; 2]> {
        let mean = |millis| millis as f64 / self.trainings as f64;
        (self.trainings > 0).then(|| [self.training_millis, self.evaluation_millis].map(mean))
    }
}

fn device_millis(record: &TaskRecord) -> u64 {
    let attempts = record.attempts.iter();
    attempts
        .map(|attempt| attempt.ended_at.saturating_sub(attempt.started_at) * attempt.ranks.len() as u64)
        .sum()
}

/// Such a reading is taken again by the next submission: the device may have a working meter by then, and be free
/// of other processes.
fn is_spoilt(reading: &MeterResult) -> bool {
    reading.disturbed || reading.joules_per_clip.is_none()
}

impl Plan {
    /// The round of metering for the `next` submission, whose own inspection does not see the trials that TPE added.
    pub fn next_meter_round(&self, next: &Sweep, tasks: &Tasks) -> u32 {
        let meters: HashSet<_> = self.jobs.iter().flat_map(|job| &job.tasks).map(|ids| &ids.meter).collect();
        let mut records = meters.into_iter().filter_map(|id| tasks.get(id));
        let has_spoilt = records.any(|record| record.metered().is_some_and(is_spoilt));
        self.record().meter_round + u32::from(has_spoilt || next.meter() != self.sweep.meter())
    }

    /// Asks for the first tasks that have no result yet. A restored plan thus goes straight to where it was.
    pub fn begin(&mut self, scheduler: &Scheduler) {
        self.start_order().into_iter().for_each(|trial| self.begin_trial(trial, scheduler.tasks()));
        self.pass_inspection(scheduler);
    }

    /// Takes note that the state of task `id` has changed.
    pub fn touch(&mut self, id: &TaskId, scheduler: &Scheduler) {
        if self.watched.is_empty() && self.stopping.is_empty() && self.pruned_runs.is_empty() {
            return;
        }
        let (tasks, state) = (scheduler.tasks(), scheduler.tasks().state(id));
        if state != TaskState::Running {
            self.end_stop(id, tasks);
        }
        let Some(Watch { role, jobs }) = self.watched.get(id).cloned() else { return };
        match state {
            TaskState::Failed => self.failed.insert(id.clone()),
            _ => self.failed.remove(id),
        };
        if state == TaskState::Succeeded {
            self.watched.remove(id);
            // Every snapshot of the plan would copy the unused room.
            if self.watched.len() < self.watched.capacity() / 8 {
                self.watched.shrink_to_fit();
            }
            self.successes += 1;
            if role != Role::Inspect {
                self.note_numerics(id, tasks);
            }
        }
        match (role, state) {
            (Role::Inspect, TaskState::Succeeded) => {
                let mut trials: Vec<usize> = jobs.iter().map(|job| self.jobs[*job as usize].trial).collect();
                trials.dedup();
                trials.into_iter().for_each(|trial| self.begin_trial(trial, tasks));
                self.pass_inspection(scheduler);
            }
            (Role::Inspect, _) if !self.is_inspected() => self.pass_inspection(scheduler),
            (Role::Train, TaskState::Succeeded) => {
                jobs.iter().for_each(|job| self.pursue(*job as usize, tasks))
            }
            _ => {
                if (role, state) == (Role::Evaluate, TaskState::Succeeded) {
                    self.pace.evaluation_millis += tasks.get(id).map_or(0, |record| device_millis(&record));
                }
                jobs.iter().for_each(|job| self.refresh(*job as usize, tasks));
            }
        }
    }

    /// The inspection whose failure is the job's.
    pub fn failed_inspection(&self, job: &Job) -> Option<&TaskId> {
        match job.tasks {
            Some(_) => None,
            None if self.is_inspected() => self.failed.get(self.inspection(job)),
            None => self.failed.first(),
        }
    }

    /// Asks for the trial's inspection or, once that has passed, for its jobs' tasks.
    pub(super) fn begin_trial(&mut self, trial: usize, tasks: &Tasks) {
        let inspection = self.trials[trial].inspection.clone();
        if !self.found.contains_key(&inspection) {
            match tasks.get(&inspection).and_then(|record| record.inspected().cloned()) {
                Some(found) => drop(self.found.insert(inspection.clone(), Arc::new(found))),
                None => {
                    for job in self.job_range(trial) {
                        self.ask(&inspection, Role::Inspect, job, tasks);
                        self.refresh(job, tasks);
                    }
                    return;
                }
            }
        }
        if self.is_inspected() {
            let identities = self.job_tasks(trial, &self.found[&inspection].clone());
            for (job, ids) in self.job_range(trial).zip(identities) {
                self.jobs[job].tasks = Some(ids);
                self.pursue(job, tasks);
            }
        }
    }

    pub(super) fn refresh(&mut self, index: usize, tasks: &Tasks) {
        let state = self.state_of(&self.jobs[index], tasks);
        self.counts[std::mem::replace(&mut self.jobs[index].state, state) as usize] -= 1;
        self.counts[state as usize] += 1;
        self.reconsider(self.jobs[index].trial);
    }

    /// Lets the jobs begin, if the last inspection that any of them needs has just passed.
    pub(super) fn pass_inspection(&mut self, scheduler: &Scheduler) {
        let tasks = scheduler.tasks();
        if self.is_inspected() {
            return;
        }
        if !self.watched.is_empty() || self.jobs.iter().all(|job| job.stopped.is_some()) {
            // One inspection's failure is every job's, since nothing trains unless all of the data is sound.
            return (0..self.jobs.len()).for_each(|job| self.refresh(job, tasks));
        }
        let inspected = self.sweep.trials().iter().zip(&self.trials);
        let meters =
            inspected.filter_map(|(trial, ids)| Some(self.meter_id(trial, self.found.get(&ids.inspection)?)));
        let readings: Vec<_> = meters.map(|id| tasks.get(&id)?.metered().cloned()).collect();
        if readings.iter().flatten().any(is_spoilt)
            || readings.contains(&None) && scheduler.is_stranded(&self.meter_terms.needs)
        {
            self.submission.record.meter_round += 1;
            self.set_sweep_terms();
        }
        self.submission.record.outlook = Some(Outlook::default());
        self.news.inspected = true;
        self.start_order().into_iter().for_each(|trial| self.begin_trial(trial, tasks));
    }

    /// Asks for the job's training or, once that has succeeded, for its metering and its evaluations.
    pub(super) fn pursue(&mut self, job: usize, tasks: &Tasks) {
        let JobTasks { train, meter, evaluations } =
            self.jobs[job].tasks.clone().expect("it has been inspected");
        self.ask(&train, Role::Train, job, tasks);
        self.watch_pruned_run(job, tasks);
        self.update_objective(job, tasks);
        if self.jobs[job].stopped.is_none() && tasks.state(&train) == TaskState::Succeeded {
            let record = tasks.get(&train).expect("it has succeeded");
            self.pace.trainings += 1;
            self.pace.training_millis += device_millis(&record);
            // Metering takes a device for a minute. So it comes only now, when it delays no first training step and
            // cannot be spent on a job that fails or is pruned.
            self.ask(&meter, Role::Meter, job, tasks);
            evaluations.iter().for_each(|id| self.ask(id, Role::Evaluate, job, tasks));
        }
        self.refresh(job, tasks);
    }

    fn ask(&mut self, id: &TaskId, role: Role, job: usize, tasks: &Tasks) {
        let state = tasks.state(id);
        if state == TaskState::Succeeded {
            return self.note_numerics(id, tasks);
        }
        if !self.jobs[job].needs(role) {
            return;
        }
        match self.watched.get_mut(id) {
            Some(watch) => watch.jobs.push(job as u32),
            None => {
                self.watched.insert(id.clone(), Watch { role, jobs: vec![job as u32] });
                self.failed.extend((state == TaskState::Failed).then(|| id.clone()));
                self.news.tasks.push(id.clone());
            }
        }
    }

    fn state_of(&self, job: &Job, tasks: &Tasks) -> State {
        let ids = match (job.stopped, &job.tasks) {
            (Some(Reason::Pruned), _) => return State::Pruned,
            (Some(Reason::Cancelled | Reason::Budget), _) => return State::Cancelled,
            (None, None) if self.failed_inspection(job).is_some() => return State::Failed,
            (None, None) => return State::Queued,
            (None, Some(ids)) => ids,
        };
        let has_trained = tasks.state(&ids.train) == TaskState::Succeeded;
        let (mut running, mut waiting) = (false, false);
        for state in ids.all().take(if has_trained { usize::MAX } else { 1 }).map(|id| tasks.state(id)) {
            if state == TaskState::Failed {
                return State::Failed;
            }
            running |= state == TaskState::Running;
            waiting |= state != TaskState::Succeeded;
        }
        match (running, waiting) {
            (true, _) => State::Running,
            (_, true) => State::Queued,
            _ => State::Succeeded,
        }
    }
}
