//! What users do to sweeps and workers, and reading the revisions that a sweep has had.

use std::collections::HashSet;

use sedcoord_proto::drain_request::Mode;
use sedcoord_proto::stop::Reason;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{Caller, Changed, WorkerStatus};
use sedcoord_sweep::Sweep;

use super::{Cluster, records};
use crate::planner::{Plan, Submission};
use crate::scheduler::{Event, Millis, TaskId};
use crate::status::{Snapshot, State};

/// A message names no more sweeps or workers than this.
const MAX_NAMED: usize = 100;

/// Why a request was not carried out. Nothing has changed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("there is no sweep named {name:?}; the sweeps are {known:?}")]
    UnknownSweep { name: String, known: Vec<String> },
    #[error(
        "{name:?} is neither a sweep nor a job; the sweeps are {known:?}, and a job's id reads SWEEP-VARIANT-tTRIAL-sSEED"
    )]
    UnknownTarget { name: String, known: Vec<String> },
    #[error("{name:?} has no revision {asked}; its latest is {latest}")]
    UnknownRevision { name: String, asked: u32, latest: u32 },
    #[error("there is no worker or host named {name:?}; the workers are {known:?}")]
    UnknownWorker { name: String, known: Vec<String> },
    #[error("the sweep {name:?} belongs to {owner:?}; choose another name, or give --force to change it")]
    NotOwner { name: String, owner: String },
    #[error(
        "the ids of its jobs would begin with {prefix:?}, as those of the sweep {other:?} do; rename the sweep or that variant"
    )]
    SameJobIds { prefix: String, other: String },
    #[error("the sweep {0:?} has not finished; `coord cancel` stops it")]
    Unfinished(String),
    #[error("{0}")]
    Damaged(String),
}

pub(super) fn check_owner(plan: &Plan, caller: &Caller) -> Result<(), Refusal> {
    let record = plan.record();
    if caller.force || caller.user == record.owner {
        return Ok(());
    }
    Err(Refusal::NotOwner { name: record.name.clone(), owner: record.owner.clone() })
}

impl Cluster {
    /// The latest submission under `name`. If that was rejected it is the one before, which a mistake in a new
    /// sweep file must not hide.
    pub fn plan(&self, name: &str) -> Result<&Plan, Refusal> {
        let plan = self.plans_of(name).find(|plan| !plan.is_rejected()).or(self.plans.get(name));
        plan.ok_or_else(|| Refusal::UnknownSweep { name: name.into(), known: self.names() })
    }

    /// The submission whose results and files are read: the latest that has passed inspection, if any has. A
    /// submission may wait for its inspection for days, and has nothing to show until then.
    pub fn plan_to_read(&self, name: &str) -> Result<&Plan, Refusal> {
        self.plans_of(name).find(|plan| plan.is_inspected()).map_or_else(|| self.plan(name), Ok)
    }

    /// The plan and the index of the job whose id is `id`.
    pub fn find_job(&self, id: &str) -> Option<(&Plan, usize)> {
        self.current_plans().find_map(|plan| Some((plan, plan.find_job(id)?)))
    }

    /// A copy of one of the sweep's revisions, or else of [the one to read](Cluster::plan_to_read), with its tasks' records.
    pub fn snapshot(&self, name: &str, revision: Option<u32>) -> Result<Snapshot, Refusal> {
        let latest = self.plan(name)?.record().revision;
        let asked = revision.unwrap_or(self.plan_to_read(name)?.record().revision);
        let plan = match self.plans_of(name).find(|plan| plan.record().revision == asked) {
            Some(plan) => plan.clone(),
            None => {
                let mut history = self.history.get(name).into_iter().flatten();
                let stored = history.find(|submission| submission.record.revision == asked);
                self.replay(stored.ok_or(Refusal::UnknownRevision { name: name.into(), asked, latest })?)?
            }
        };
        let rejection = self.rejection(&plan);
        Ok(Snapshot::new(plan, &self.scheduler, rejection))
    }

    /// Stops the unfinished jobs of the sweep called `target`, or the one job whose id that is.
    pub fn cancel(&mut self, target: &str, caller: &Caller, now: Millis) -> Result<Changed, Refusal> {
        let (sweep, job) = self.resolve(target, caller)?;
        let current = self.plan(&sweep)?.record().submission;
        let mut jobs = 0;
        for plan in self.plans.get_mut(&sweep).into_iter().chain(self.outgoing.get_mut(&sweep)) {
            jobs += match job {
                Some(job) if plan.record().submission == current => {
                    plan.stop([job], Reason::Cancelled, &self.scheduler)
                }
                None if !plan.is_finished() => plan.halt(Reason::Cancelled, &self.scheduler),
                _ => 0,
            };
        }
        self.advance(now);
        Ok(Changed { sweep, jobs: jobs as u64, ..Changed::default() })
    }

    /// Queues the failed tasks of the sweep called `target`, or of the one job whose id that is, again.
    pub fn retry(&mut self, target: &str, caller: &Caller, now: Millis) -> Result<Changed, Refusal> {
        let (sweep, job) = self.resolve(target, caller)?;
        let plan = self.plan(&sweep)?;
        let mut ids: Vec<TaskId> = match job.map(|job| &plan.jobs()[job]) {
            Some(job) if job.state != State::Failed => Vec::new(),
            Some(job) => job
                .tasks
                .iter()
                .flat_map(|ids| ids.all())
                .chain(plan.failed_inspection(job))
                .cloned()
                .collect(),
            None => self.plans_of(&sweep).flat_map(Plan::failed_tasks).cloned().collect(),
        };
        ids.retain(|id| self.scheduler.tasks().state(id) == TaskState::Failed);
        let failed_jobs =
            |cluster: &Self| cluster.plans_of(&sweep).map(|plan| plan.count(State::Failed)).sum::<u64>();
        let (failed, submission) = (failed_jobs(self), plan.record().submission);
        for id in ids {
            self.scheduler.apply(Event::Revived { id, submission }, now, &mut self.effects);
        }
        self.advance(now);
        let jobs = failed.saturating_sub(failed_jobs(self));
        Ok(Changed { sweep, jobs, ..Changed::default() })
    }

    /// Forgets a finished or cancelled sweep with all its revisions, and deletes the tasks that no other sweep's revisions use.
    pub fn delete(&mut self, name: &str, caller: &Caller, now: Millis) -> Result<Changed, Refusal> {
        check_owner(self.plan(name)?, caller)?;
        if !self.plans_of(name).all(Plan::wants_no_more_work) {
            return Err(Refusal::Unfinished(name.into()));
        }
        let mut used = HashSet::new();
        for other in self.plans.keys().filter(|other| *other != name) {
            used.extend(self.plans_of(other).flat_map(Plan::task_ids).cloned());
            for submission in self.history.get(other).into_iter().flatten() {
                used.extend(self.replay(submission)?.task_ids().cloned());
            }
        }
        let jobs = self.plan(name)?.jobs().len() as u64;
        for plan in [self.plans.remove(name), self.outgoing.remove(name)].into_iter().flatten() {
            self.retire(plan, false, now);
        }
        self.writes.extend(self.history.remove(name).iter().flatten().flat_map(records::erase));
        let [tasks_freed, tasks_shared] = self.scheduler.delete_tasks_of(name, &used, now, &mut self.effects);
        self.advance(now);
        Ok(Changed { sweep: name.into(), jobs, tasks_freed, tasks_shared })
    }

    /// Drains the worker called `name`, or every worker of the host called that. Returns them as they then are.
    pub fn drain(&mut self, name: &str, mode: Mode, now: Millis) -> Result<Vec<WorkerStatus>, Refusal> {
        let is_meant =
            |worker: &str| worker == name || worker.rsplit_once('-').is_some_and(|(host, _)| host == name);
        let known: Vec<String> = self.scheduler.workers().into_iter().map(|worker| worker.name).collect();
        if !known.iter().any(|worker| is_meant(worker)) {
            return Err(Refusal::UnknownWorker {
                name: name.into(),
                known: known.into_iter().take(MAX_NAMED).collect(),
            });
        }
        for worker in known.iter().filter(|worker| is_meant(worker)) {
            self.scheduler.drain(worker, mode, now, &mut self.effects);
        }
        self.advance(now);
        Ok(self.scheduler.workers().into_iter().filter(|worker| is_meant(&worker.name)).collect())
    }

    /// A job's id must lead to one job, but sweep `a` with variant `b-c` spells it as `a-b` with `c` does.
    pub(super) fn check_job_ids(&self, sweep: &Sweep) -> Result<(), Refusal> {
        let prefixes = |sweep: &Sweep| -> HashSet<String> {
            sweep.variants().iter().map(|variant| format!("{}-{}", sweep.name, variant.name)).collect()
        };
        let own = prefixes(sweep);
        for (other, plan) in
            self.plans.iter().chain(&self.outgoing).filter(|(other, _)| **other != sweep.name)
        {
            if let Some(prefix) = own.intersection(&prefixes(plan.sweep())).min().cloned() {
                return Err(Refusal::SameJobIds { prefix, other: other.clone() });
            }
        }
        Ok(())
    }

    /// The sweep that `target` is or is in, if the caller may change it, and the job that it is.
    pub fn resolve(&self, target: &str, caller: &Caller) -> Result<(String, Option<usize>), Refusal> {
        let sweep = self.plan(target).ok().map(|plan| (plan, None));
        let found = sweep.or_else(|| self.find_job(target).map(|(plan, job)| (plan, Some(job))));
        let (plan, job) =
            found.ok_or_else(|| Refusal::UnknownTarget { name: target.into(), known: self.names() })?;
        check_owner(plan, caller)?;
        Ok((plan.record().name.clone(), job))
    }

    /// An earlier revision, with what it left unfinished as cancelled.
    fn replay(&self, submission: &Submission) -> Result<Plan, Refusal> {
        let plan = Plan::restore(submission.clone());
        let mut plan = plan.map_err(|error| Refusal::Damaged(format!("{error:#}")))?;
        plan.begin(&self.scheduler);
        plan.halt(Reason::Cancelled, &self.scheduler);
        Ok(plan)
    }

    fn names(&self) -> Vec<String> {
        self.plans.keys().take(MAX_NAMED).cloned().collect()
    }
}
