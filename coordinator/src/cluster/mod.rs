//! Joins the sweeps' plans to the scheduler: the coordinator's whole state, still without I/O.

mod control;
mod lost_files;
mod records;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{Caller, NUMERICS_VERSION, SweepRecord};
use sedcoord_sweep::Sweep;

use crate::planner::{Plan, Submission};
use crate::scheduler::{Effects, Event, Millis, Scheduler, TaskId};
use crate::status::State;
use crate::store::Write;
pub use control::Refusal;

/// Every sweep, task and worker.
#[derive(Debug, Default)]
pub struct Cluster {
    scheduler: Scheduler,
    /// The latest submission under each name.
    plans: BTreeMap<String, Plan>,
    /// The one before, which carries on until the latest has passed inspection, because only then is it known
    /// which of its tasks are still wanted. If the latest is rejected, this one stays the sweep that users see.
    outgoing: BTreeMap<String, Plan>,
    /// The revisions before those, oldest first.
    history: BTreeMap<String, Vec<Submission>>,
    submissions: u64,
    marked_at: Option<Millis>,
    writes: Vec<Write>,
    /// Sweeps that have just passed inspection and rely on earlier results, whose files may have been lost since.
    pub sweeps_to_check: Vec<String>,
    /// What the shell has yet to do.
    pub effects: Effects,
}

impl Cluster {
    /// Sets aside the unfinished tasks of the chosen sweeps until those are submitted again.
    pub fn pause(&mut self, chosen: impl Fn(&Plan) -> bool, now: Millis) {
        let plans = self.plans.values_mut().chain(self.outgoing.values_mut());
        plans.filter(|plan| chosen(plan)).for_each(Plan::pause);
        self.advance(now);
    }

    /// Sets how long a worker may be without a connection before its tasks go to others.
    pub fn set_lease(&mut self, lease: Duration) {
        self.scheduler.set_lease(lease.as_millis() as Millis);
    }

    /// Takes the place of any earlier submission under the sweep's name.
    pub fn submit(&mut self, sweep: Sweep, caller: &Caller, now: Millis) -> Result<(), Refusal> {
        let name = sweep.name.clone();
        self.plans.get(&name).map_or(Ok(()), |plan| control::check_owner(plan, caller))?;
        let inspected = self.plans_of(&name).find(|plan| plan.is_inspected());
        let sweep = sweep.succeeding(inspected.map(Plan::sweep));
        self.check_job_ids(&sweep)?;
        self.submissions += 1;
        self.writes.push(records::count_of_submissions(self.submissions));
        let earlier = self.plans.get(&name).map(Plan::record);
        let record = SweepRecord {
            name: name.clone(),
            sweep_json: serde_json::to_string(&sweep).expect("a sweep is plain data"),
            submission: self.submissions,
            numerics_version: NUMERICS_VERSION,
            meter_round: self
                .plans_of(&name)
                .last()
                .map_or(0, |plan| plan.next_meter_round(&sweep, self.scheduler.tasks())),
            owner: earlier.map_or(&caller.user, |earlier| &earlier.owner).clone(),
            revision: earlier.map_or(1, |earlier| earlier.revision + u32::from(earlier.outlook.is_some())),
            ..SweepRecord::default()
        };
        self.writes.push(records::sweep(&record));
        let mut plan = Plan::new(record, sweep);
        self.plans_of(&name)
            .filter(|earlier| earlier.is_inspected())
            .for_each(|earlier| plan.inherit_ids(earlier));
        plan.begin(&self.scheduler);
        match self.plans.insert(name.clone(), plan) {
            Some(earlier) if earlier.is_inspected() => drop(self.outgoing.insert(name, earlier)),
            // It has no results to keep.
            Some(earlier) => self.retire(earlier, false, now),
            None => {}
        }
        self.advance(now);
        Ok(())
    }

    /// Takes in an event, and starts whatever it makes possible.
    pub fn handle(&mut self, event: Event, now: Millis) {
        self.scheduler.apply(event, now, &mut self.effects);
        self.advance(now);
    }

    /// The tasks and workers.
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// The latest submission of each sweep, by name.
    pub fn plans(&self) -> &BTreeMap<String, Plan> {
        &self.plans
    }

    /// Each sweep as users see it, which is its [latest submission that was not rejected](Cluster::plan).
    pub fn current_plans(&self) -> impl Iterator<Item = &Plan> {
        self.plans.keys().filter_map(|name| self.plan(name).ok())
    }

    /// The scheduler, for changes to records that no plan has to hear of.
    pub fn scheduler_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    /// The sweep's latest submission, and the one before while that still runs.
    pub fn plans_of(&self, name: &str) -> impl Iterator<Item = &Plan> + use<'_> {
        self.plans.get(name).into_iter().chain(self.outgoing.get(name))
    }

    /// Passes news between the plans and the scheduler until there is none, and starts what can start.
    fn advance(&mut self, now: Millis) {
        loop {
            while self.pass_news(now) {}
            let Self { scheduler, plans, outgoing, effects, .. } = self;
            scheduler.dispatch(now, effects, |id, terms| {
                let mut candidates = plans.get(&terms.sweep).into_iter().chain(outgoing.get(&terms.sweep));
                let plan = candidates.find(|plan| plan.record().submission == terms.submission);
                plan.expect("a task is wanted on a plan's terms").order(id)
            });
            if self.effects.touched.is_empty() {
                return;
            }
        }
    }

    /// Returns whether there was any.
    fn pass_news(&mut self, now: Millis) -> bool {
        let touched = std::mem::take(&mut self.effects.touched);
        // First, so that no plan sees a failure that a later submission undoes at once.
        let is_stuck = |id: &&TaskId| match self.scheduler.tasks().state(id) {
            TaskState::Failed => true,
            TaskState::Waiting => !self.scheduler.is_wanted(id),
            _ => false,
        };
        self.reconcile(&touched.iter().filter(is_stuck).cloned().collect::<Vec<_>>(), now);

        let (mut any, mut asked, mut inspected) = (!touched.is_empty(), Vec::new(), Vec::new());
        for plan in self.plans.values_mut().chain(self.outgoing.values_mut()) {
            touched.iter().for_each(|id| plan.touch(id, &self.scheduler));
            plan.steer(&self.scheduler);
            let news = plan.take_news();
            // An added trial may be done already, which calls for the next.
            any |= news.changes > 0;
            news.curves.iter().for_each(|id| self.scheduler.save(id));
            self.writes.extend(records::news(plan.submission(), &news));
            inspected.extend(news.inspected.then(|| plan.record().name.clone()));
            if !news.tasks.is_empty() {
                asked.push((plan.record().name.clone(), plan.record().submission, news.tasks));
            }
        }
        any |= !asked.is_empty() || !inspected.is_empty();
        for (name, submission, ids) in asked {
            self.reconcile(&ids, now);
            let plans = self.plans.get_mut(&name).into_iter().chain(self.outgoing.get_mut(&name));
            for plan in plans.filter(|plan| plan.record().submission == submission) {
                let is_running = |id: &TaskId| self.scheduler.tasks().state(id) == TaskState::Running;
                let stopping = ids.iter().filter(|id| !self.scheduler.is_wanted(id) && is_running(id));
                stopping.for_each(|id| plan.await_stop(id));
            }
        }
        for name in inspected {
            let earlier = self.outgoing.remove(&name);
            let plan = self.plans.get_mut(&name).expect("only the latest can be uninspected");
            earlier.iter().for_each(|earlier| plan.carry_on(earlier, &self.scheduler));
            let repeats = plan.follow(earlier.as_ref(), self.scheduler.tasks());
            if plan.jobs().iter().any(|job| job.objective.is_some() || job.state == State::Succeeded) {
                self.sweeps_to_check.push(name);
            }
            earlier.into_iter().for_each(|earlier| self.retire(earlier, !repeats, now));
        }
        any
    }

    /// Tells the scheduler, for each task, on which plan's terms it is wanted, or that it is not.
    fn reconcile(&mut self, ids: &[TaskId], now: Millis) {
        if ids.is_empty() {
            return;
        }
        let all_plans = self.plans.values().chain(self.outgoing.values());
        let plans: Vec<&Plan> = all_plans.clone().filter(|plan| !plan.is_dormant()).collect();
        for id in ids {
            let wishes = || plans.iter().filter_map(|plan| plan.wants(id));
            let tasks = self.scheduler.tasks();
            if tasks.state(id) == TaskState::Failed {
                let failed_in = tasks.get(id).expect("it has failed").asked().submission;
                if let Some(submission) =
                    wishes().map(|terms| terms.submission).max().filter(|s| *s > failed_in)
                {
                    self.scheduler.apply(
                        Event::Revived { id: id.clone(), submission },
                        now,
                        &mut self.effects,
                    );
                }
            }
            // The same task may come with other paths, and those of the latest submission are the ones to trust.
            let event = match wishes().max_by_key(|terms| (terms.priority, terms.submission)) {
                Some(terms) => Event::Wanted { id: id.clone(), terms: terms.clone() },
                None if all_plans.clone().any(|plan| plan.would_take_result(id)) => {
                    Event::WithdrawnUnlessDone(id.clone())
                }
                None => Event::Withdrawn(id.clone()),
            };
            self.scheduler.apply(event, now, &mut self.effects);
        }
    }

    /// Gives up the tasks of a plan that has been replaced. Its results stay readable if it is `kept`.
    fn retire(&mut self, mut plan: Plan, kept: bool, now: Millis) {
        plan.pause();
        self.reconcile(&plan.take_news().tasks, now);
        if kept {
            self.history.entry(plan.record().name.clone()).or_default().push(plan.submission().clone());
        } else {
            self.writes.extend(records::erase(plan.submission()));
        }
    }
}
