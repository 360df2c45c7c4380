//! Says which tasks a sweep wants, given those that have finished. It is pure.
//!
//! A task's identity is a digest of what decides its result, so work that was done before, by this sweep or
//! another, is found instead of being done again. A plan keeps each job's state up to date as its tasks change, so
//! no question about a sweep's progress has to look at every job.

mod changes;
mod identity;
mod jobs;
mod orders;
mod outlook;
mod progress;
mod redo;
mod search;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Context;
use sedcoord_proto::{InspectResult, JobIdentity, PlanChange, SweepRecord};
use sedcoord_sweep::Sweep;

use crate::scheduler::{TaskId, Terms};
use crate::status::State;
pub(crate) use identity::digest;
pub use jobs::{Job, JobTasks};
pub use progress::Pace;
use search::Steering;

/// What is stored of one submission.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Submission {
    /// As it was submitted.
    pub record: SweepRecord,
    /// What has been done to it since, in order.
    pub changes: Vec<PlanChange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Inspect,
    Train,
    Evaluate,
    Meter,
}

/// A task that the plan needs and that has not succeeded.
#[derive(Debug, Clone)]
struct Watch {
    role: Role,
    /// Those that need it; at least one.
    jobs: Vec<u32>,
}

#[derive(Debug, Clone)]
struct TrialTasks {
    /// Trials with the same data settings share one.
    inspection: TaskId,
    /// Known once that inspection and the sweep's have passed.
    identity: Option<JobIdentity>,
    train_terms: Arc<Terms>,
    evaluate_terms: Arc<Terms>,
}

/// What the plan's caller has yet to act on.
#[derive(Debug, Clone, Default)]
pub struct News {
    /// Tasks that the plan has begun or ceased to want.
    pub tasks: Vec<TaskId>,
    /// The data has just passed inspection, and [`Plan::follow`] is due.
    pub inspected: bool,
    /// The submission's record has changed.
    pub record: bool,
    /// How many changes have been added to the submission.
    pub changes: usize,
    /// Train tasks whose curves the search has gone by, and which must therefore be stored.
    pub curves: Vec<TaskId>,
}

/// One submission of a sweep, and how far it has come.
#[derive(Debug, Clone)]
pub struct Plan {
    submission: Submission,
    sweep: Sweep,
    trials: Vec<TrialTasks>,
    jobs: Vec<Job>,
    counts: [u64; State::ALL.len()],
    /// What the inspections that have passed found.
    found: BTreeMap<TaskId, Arc<InspectResult>>,
    /// For identities as this release computes them, those that the same work already has in this sweep.
    earlier_ids: BTreeMap<String, String>,
    /// The trials whose identities are not among the submission's changes yet.
    unstored_identities: BTreeSet<usize>,
    /// The numerics versions of its results, if any can be from another release.
    numerics_versions: BTreeSet<u32>,
    settings_warnings: BTreeSet<String>,
    /// The keys and choices in its trials' settings that not every release can read.
    added_settings: BTreeSet<String>,
    inspect_terms: Arc<Terms>,
    meter_terms: Arc<Terms>,
    watched: HashMap<TaskId, Watch>,
    /// The watched tasks that have failed. They stay watched, since they may be tried again.
    failed: BTreeSet<TaskId>,
    /// Withdrawn tasks whose attempts have yet to end.
    stopping: HashSet<TaskId>,
    /// The train tasks of pruned jobs that are still running, each with its trial.
    pruned_runs: HashMap<TaskId, usize>,
    /// A user has cancelled some of its jobs.
    cancelled: bool,
    halted: bool,
    paused: bool,
    pace: Pace,
    successes: u64,
    steering: Steering,
    news: News,
}

impl Plan {
    /// `sweep` is what `record` holds. The plan wants nothing until [`Plan::begin`].
    pub fn new(record: SweepRecord, sweep: Sweep) -> Self {
        let mut plan = Self {
            earlier_ids: record.earlier_ids.clone(),
            unstored_identities: BTreeSet::new(),
            numerics_versions: BTreeSet::new(),
            settings_warnings: BTreeSet::new(),
            added_settings: BTreeSet::new(),
            submission: Submission { record, changes: Vec::new() },
            trials: Vec::with_capacity(sweep.trials().len()),
            jobs: Vec::with_capacity(sweep.trials().len() * sweep.seeds.len()),
            steering: Steering::new(&sweep),
            sweep,
            counts: Default::default(),
            found: BTreeMap::new(),
            inspect_terms: Arc::default(),
            meter_terms: Arc::default(),
            watched: HashMap::new(),
            failed: BTreeSet::new(),
            stopping: HashSet::new(),
            pruned_runs: HashMap::new(),
            cancelled: false,
            halted: false,
            paused: false,
            pace: Pace::default(),
            successes: 0,
            news: News::default(),
        };
        plan.set_sweep_terms();
        (0..plan.sweep.trials().len()).for_each(|trial| plan.add_jobs(trial));
        plan
    }

    /// Like [`Plan::new`], with the trials that were added and the jobs that were stopped.
    pub fn restore(Submission { record, changes }: Submission) -> anyhow::Result<Self> {
        let unreadable = format!("cannot read the stored sweep {:?}", record.name);
        let sweep = serde_json::from_str(&record.sweep_json).context(unreadable.clone())?;
        let mut plan = Self::new(record, sweep);
        changes.into_iter().try_for_each(|change| plan.replay(change)).context(unreadable)?;
        Ok(plan)
    }

    /// What is stored of it.
    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    /// The part of that which was submitted.
    pub fn record(&self) -> &SweepRecord {
        &self.submission.record
    }

    /// The sweep as submitted, with the trials that have been added.
    pub fn sweep(&self) -> &Sweep {
        &self.sweep
    }

    /// What its trials' settings warn of.
    pub fn settings_warnings(&self) -> impl Iterator<Item = &String> {
        self.settings_warnings.iter()
    }

    /// Whether the data has passed inspection. Nothing trains before.
    pub fn is_inspected(&self) -> bool {
        self.record().outlook.is_some()
    }

    /// Whether it has nothing left to run.
    pub fn is_finished(&self) -> bool {
        self.watched.len() == self.failed.len() && self.stopping.is_empty()
    }

    /// Whether every job has ended or been stopped, though some tasks may have yet to stop.
    pub fn wants_no_more_work(&self) -> bool {
        self.is_finished() || self.halted && !self.jobs.iter().any(|job| self.has_work_left(job))
    }

    /// Whether it will never train, because its data failed inspection or it was cancelled before it had passed.
    pub fn is_rejected(&self) -> bool {
        !self.is_inspected() && (self.is_finished() || !self.failed.is_empty())
    }

    /// Whether it needs no task at all, not even a failed one.
    pub fn is_dormant(&self) -> bool {
        self.paused || self.watched.is_empty()
    }

    /// Whether the task is one that it needs, or one that it has stopped and that has yet to end.
    pub fn is_waiting_for(&self, id: &str) -> bool {
        self.watched.contains_key(id) || self.stopping.contains(id)
    }

    /// Its tasks that have failed for good.
    pub fn failed_tasks(&self) -> impl Iterator<Item = &TaskId> {
        self.failed.iter()
    }

    /// Whether a user has cancelled any of its jobs.
    pub fn was_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Whether it was stopped as a whole or set aside, so that no trial may be added.
    pub fn is_halted(&self) -> bool {
        self.halted || self.paused
    }

    /// How long its finished tasks took.
    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// Grows whenever one of its tasks succeeds, so what was worked out from its results holds while it does not.
    pub fn successes(&self) -> u64 {
        self.successes
    }

    /// What has happened since the last call.
    pub fn take_news(&mut self) -> News {
        self.store_identities();
        std::mem::take(&mut self.news)
    }
}
