//! Where sweeps and their jobs stand.

mod report;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{EnergySource, Phase, TaskRecord};
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, Refusal};
use crate::planner::{Job, Plan};
use crate::scheduler::{Scheduler, Tally, Tasks};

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
    /// Stopped by a user or, for a job, by the sweep's budget or a later revision.
    Cancelled,
    /// A job that was stopped because its trial was not promising.
    Pruned,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled, Self::Pruned];

    /// As JSON spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Pruned => "pruned",
        }
    }
}

impl Cluster {
    /// The sweep called `name`.
    pub fn sweep(&self, name: &str) -> Result<SweepView<'_>, Refusal> {
        Ok(SweepView::new(self.plan(name)?, self.scheduler()))
    }

    /// A warning if `plan` is still the sweep only because the data of a later submission has not passed inspection.
    pub(crate) fn rejection(&self, plan: &Plan) -> Option<String> {
        let record = plan.record();
        let [latest, earlier] = Vec::from_iter(self.plans_of(&record.name))[..] else { return None };
        if earlier.record().submission != record.submission {
            return None;
        }
        if !latest.is_rejected() {
            return Some(format!(
                "this is still revision {}, since the latest submission has yet to pass inspection",
                record.revision
            ));
        }
        let failed = latest.failed_tasks().next()?;
        let failed = self.scheduler().tasks().get(failed)?;
        Some(format!(
            "this is still revision {}, since the latest submission was rejected: {}: {}",
            record.revision,
            failed.asked().label,
            failed.failure.as_ref()?.message
        ))
    }
}

/// A copy of a sweep and its tasks' records, so that gathering its results holds up nothing else.
pub struct Snapshot {
    plan: Plan,
    scheduler: Scheduler,
    rejection: Option<String>,
}

impl Snapshot {
    pub(crate) fn new(plan: Plan, scheduler: &Scheduler, rejection: Option<String>) -> Self {
        Self { scheduler: scheduler.excerpt(&plan.record().name, plan.task_ids()), plan, rejection }
    }

    /// Good for results. It knows of no queue and no worker.
    pub fn view(&self) -> SweepView<'_> {
        SweepView { rejection: self.rejection.as_deref(), ..SweepView::new(&self.plan, &self.scheduler) }
    }
}

/// A sweep together with its tasks' records.
#[derive(Clone, Copy)]
pub struct SweepView<'a> {
    /// The sweep.
    pub plan: &'a Plan,
    /// Its own tasks, and perhaps others.
    pub tasks: &'a Tasks,
    scheduler: &'a Scheduler,
    /// Why a later submission has not taken its place.
    rejection: Option<&'a str>,
}

impl<'a> SweepView<'a> {
    /// Views `plan`, whose tasks `scheduler` has.
    pub fn new(plan: &'a Plan, scheduler: &'a Scheduler) -> Self {
        Self { plan, tasks: scheduler.tasks(), scheduler, rejection: None }
    }

    /// The job's train task, once it has started.
    pub fn train(&self, job: &Job) -> Option<Cow<'a, TaskRecord>> {
        self.tasks.get(&job.tasks.as_ref()?.train)
    }

    /// The task whose failure is the job's.
    pub fn failed_task(&self, job: &Job) -> Option<Cow<'a, TaskRecord>> {
        let mut own = job.tasks.iter().flat_map(|ids| ids.all());
        let failed = || own.find(|id| self.tasks.state(id) == TaskState::Failed);
        self.tasks
            .get(self.plan.failed_inspection(job).or_else(failed).filter(|_| job.state == State::Failed)?)
    }

    /// The sweep's state. It has failed only once every job that can run has run.
    pub fn state(&self) -> State {
        match self.plan {
            plan if !plan.is_finished() => {
                let is_running = plan.count(State::Running) > 0 || self.running().next().is_some();
                if is_running { State::Running } else { State::Queued }
            }
            plan if plan.was_cancelled() => State::Cancelled,
            plan if plan.count(State::Failed) > 0 => State::Failed,
            _ => State::Succeeded,
        }
    }

    /// What inspection and the search warn of.
    pub fn warnings(&self) -> Vec<String> {
        let mut distinct: BTreeSet<&String> =
            self.plan.findings().flat_map(|found| &found.warnings).collect();
        if self.plan.sweep().trials().iter().any(|trial| trial.has_default_validation_share) {
            distinct.extend(self.plan.findings().flat_map(|found| &found.validation_split));
        }
        let rungless = self.plan.rungless_variants().map(|variant| {
            format!(
                "no trial of {variant} can be stopped early, since training ends before the first rung; shorten \
                 `train.warmup_epochs` or `train.validate_every`, or set `search.first_rung`"
            )
        });
        let has_gap = self.tally().is_some_and(|tally| !tally.incomplete.is_empty());
        let uncounted = (has_gap && self.plan.sweep().search.budget_kwh.is_some()).then(|| {
            "a meter failed, so `budget_kwh` has not counted all of the energy; `budget_hours` needs no meter".into()
        });
        let own = self.plan.numerics_warning().into_iter().chain(self.plan.settings_warnings().cloned());
        let own = self.rejection.map(String::from).into_iter().chain(own);
        own.chain(rungless).chain(uncounted).chain(distinct.into_iter().cloned()).take(MAX_LISTED).collect()
    }

    /// Why the energy that `source` measured in `phase` is not the sweep's own and whole, if it is not.
    pub fn caveat(&self, source: &str, phase: Phase) -> Option<&'static str> {
        let tally = self.tally()?;
        let reasons =
            [(&tally.incomplete, "a meter failed"), (&tally.disturbed, "another process used the device")];
        let applies = |parts: &BTreeSet<(EnergySource, Phase)>| {
            parts.iter().any(|part| (part.0.name(), part.1) == (source, phase))
        };
        reasons.into_iter().find(|(parts, _)| applies(parts)).map(|(_, reason)| reason)
    }

    fn tally(&self) -> Option<&'a Tally> {
        self.scheduler.tally(&self.plan.record().name)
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
}
