//! Where sweeps and their jobs stand.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{FailedTask, Phase, RunningTask, StatusReply, SweepStatus, TaskRecord, failure};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::planner::{Job, Plan};
use crate::scheduler::{Live, Scheduler, Tasks};

const MAX_LISTED: usize = 100;

/// The state of a job or a sweep.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Unfinished, with nothing running.
    Queued,
    /// One of its tasks is running.
    Running,
    /// All of its tasks have succeeded.
    Succeeded,
    /// One of its tasks has failed for good.
    Failed,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Queued, Self::Running, Self::Succeeded, Self::Failed];

    /// As JSON spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        }
    }
}

/// No sweep has the name that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("there is no sweep named {name:?}; the sweeps are {known:?}")]
pub struct UnknownSweep {
    name: String,
    known: Vec<String>,
}

impl Cluster {
    /// The sweep called `name`.
    pub fn sweep(&self, name: &str) -> Result<SweepView<'_>, UnknownSweep> {
        let known = || self.plans().keys().take(MAX_LISTED).cloned().collect();
        let plan =
            self.plans().get(name).ok_or_else(|| UnknownSweep { name: name.to_owned(), known: known() })?;
        Ok(SweepView::new(plan, self.scheduler()))
    }

    /// The workers, and one sweep or all.
    pub fn status(&self, name: Option<&str>) -> Result<StatusReply, UnknownSweep> {
        let sweeps = match name {
            Some(name) => vec![self.sweep(name)?.status()],
            None => {
                self.plans().values().map(|plan| SweepView::new(plan, self.scheduler()).status()).collect()
            }
        };
        Ok(StatusReply { sweeps, workers: self.scheduler().workers() })
    }
}

/// A sweep together with its tasks' records.
#[derive(Clone, Copy)]
pub struct SweepView<'a> {
    /// The sweep.
    pub plan: &'a Plan,
    /// Every task, its own among them.
    pub tasks: &'a Tasks,
    scheduler: &'a Scheduler,
    /// It fails every job, since nothing trains unless all of the data is sound.
    failed_inspection: Option<&'a TaskRecord>,
}

impl<'a> SweepView<'a> {
    /// Views `plan`, whose tasks `scheduler` has.
    pub fn new(plan: &'a Plan, scheduler: &'a Scheduler) -> Self {
        let tasks = scheduler.tasks();
        let failed_inspection =
            plan.inspections().iter().map(|id| &tasks[id]).find(|task| task.failure.is_some());
        Self { plan, tasks, scheduler, failed_inspection }
    }

    /// The job's train task, once it is known.
    pub fn train(&self, job: &Job) -> Option<&'a TaskRecord> {
        self.tasks.get(&job.tasks.as_ref()?.train)
    }

    /// The task whose failure is the job's.
    pub fn failed_task(&self, job: &'a Job) -> Option<&'a TaskRecord> {
        self.failed_inspection.or_else(|| self.tasks_of(job).flatten().find(|task| task.failure.is_some()))
    }

    /// The job's state.
    pub fn job_state(&self, job: &'a Job) -> State {
        let states = || self.tasks_of(job).map(|task| task.map(TaskRecord::state));
        match self.train(job).map(TaskRecord::state) {
            _ if self.failed_task(job).is_some() => State::Failed,
            Some(TaskState::Running) => State::Running,
            Some(TaskState::Succeeded) if states().all(|state| state == Some(TaskState::Succeeded)) => {
                State::Succeeded
            }
            Some(TaskState::Succeeded) if states().any(|state| state == Some(TaskState::Running)) => {
                State::Running
            }
            _ => State::Queued,
        }
    }

    /// The sweep's state. It has failed only once every job that can run has run.
    pub fn state(&self) -> State {
        if !self.plan.open().is_empty() {
            if self.running().next().is_some() { State::Running } else { State::Queued }
        } else if self.plan.jobs().iter().all(|job| self.job_state(job) == State::Succeeded) {
            State::Succeeded
        } else {
            State::Failed
        }
    }

    /// What inspection warned of.
    pub fn warnings(&self) -> Vec<String> {
        let found = self.plan.inspections().iter().filter_map(|id| self.tasks[id].inspected());
        let distinct: BTreeSet<&String> = found.flat_map(|result| &result.warnings).collect();
        distinct.into_iter().take(MAX_LISTED).cloned().collect()
    }

    /// The energy of every attempt that was started under the sweep's name, by source.
    pub fn joules(&self) -> BTreeMap<String, f64> {
        self.joules_in(|_| true)
    }

    /// Like [`SweepView::joules`], for some of the phases.
    pub fn joules_in(&self, includes: impl Fn(Phase) -> bool) -> BTreeMap<String, f64> {
        let mut by_source = BTreeMap::new();
        let all = self.scheduler.joules(&self.plan.record().name).into_iter().flatten();
        for ((source, _), joules) in all.filter(|((_, phase), _)| includes(*phase)) {
            *by_source.entry(source.name().to_owned()).or_default() += joules;
        }
        by_source
    }

    /// What `coord status` shows.
    pub fn status(&self) -> SweepStatus {
        let mut counts = [0; State::ALL.len()];
        let mut failed = BTreeMap::new();
        for job in self.plan.jobs() {
            counts[self.job_state(job) as usize] += 1;
            if let Some(task) = self.failed_task(job).filter(|_| failed.len() < MAX_LISTED) {
                failed.insert(&task.asked().label, task.failure.as_ref().expect("it has failed"));
            }
        }
        let inspection_failure = self.failed_inspection.and_then(|task| task.failure.as_ref());
        let name = &self.plan.record().name;
        SweepStatus {
            name: name.clone(),
            state: self.state().name().into(),
            finished: self.plan.open().is_empty(),
            jobs: State::ALL.iter().zip(counts).map(|(state, count)| (state.name().into(), count)).collect(),
            running: self.running().map(|(record, live)| running_task(record, live)).collect(),
            waiting: self.scheduler.waiting(name),
            failed: failed
                .into_iter()
                .map(|(label, failure)| FailedTask { label: label.clone(), message: failure.message.clone() })
                .collect(),
            warnings: self.warnings(),
            joules: self.joules(),
            bad_input: inspection_failure.is_some_and(|failure| failure.kind() == failure::Kind::Input),
        }
    }

    fn running(&self) -> impl Iterator<Item = (&'a TaskRecord, &'a Live)> {
        self.scheduler.running().filter(|(record, _)| self.plan.open().contains(&record.asked().id))
    }

    /// `None` for an evaluation that has not been asked for yet.
    fn tasks_of(&self, job: &'a Job) -> impl Iterator<Item = Option<&'a TaskRecord>> {
        let ids = job
            .tasks
            .iter()
            .flat_map(|ids| [&ids.train, &ids.meter].into_iter().chain(ids.evaluations.values()));
        ids.map(|id| self.tasks.get(id))
    }
}

fn running_task(record: &TaskRecord, live: &Live) -> RunningTask {
    let (task, attempt) = (record.asked(), record.attempts.last().expect("it is running"));
    let mut workers: Vec<&str> = attempt.ranks.iter().map(|rank| rank.worker.as_str()).collect();
    workers.dedup();
    let devices: Vec<&str> = attempt.ranks.iter().map(|rank| rank.on().name.as_str()).collect();
    let metered = (0..devices.len()).filter(|index| !attempt.repeats_meter(*index));
    RunningTask {
        id: task.id.clone(),
        label: task.label.clone(),
        kind: task.spec.as_ref().and_then(|spec| spec.kind_name()).unwrap_or_default().into(),
        attempt: record.attempts.len() as u32,
        worker: workers.join(","),
        device: devices.join(","),
        phase: live.progress.phase().name().into(),
        done: live.progress.done,
        total: live.progress.total,
        epoch: live.progress.epoch,
        loss: live.progress.loss,
        watts: metered.map(|index| live.watts[index]).sum(),
    }
}
