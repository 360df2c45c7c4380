//! Joins the sweeps' plans to the scheduler: the coordinator's whole state, still without I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use sedcoord_proto::{NUMERICS_VERSION, SweepRecord, Task, TaskRecord};
use sedcoord_sweep::Sweep;

use crate::planner::Plan;
use crate::scheduler::{Effects, Event, Millis, Scheduler};

/// Records, as they go to the store and come back from it.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Records {
    /// One for each name.
    pub sweeps: Vec<SweepRecord>,
    /// One for each identity.
    pub tasks: Vec<TaskRecord>,
}

/// Every sweep, task and worker.
#[derive(Debug, Default)]
pub struct Cluster {
    scheduler: Scheduler,
    plans: BTreeMap<String, Plan>,
    submissions: u64,
    /// By sweep: what its earlier submissions were waiting for. These tasks carry on until the new submission
    /// has passed inspection, because only then is it known which of them it wants too.
    inherited: BTreeMap<String, BTreeSet<String>>,
    changed_sweeps: BTreeSet<String>,
    /// What the shell has yet to do.
    pub effects: Effects,
}

impl Cluster {
    /// Carries on from what was stored.
    pub fn restore(records: Records) -> anyhow::Result<Self> {
        let mut cluster = Self { scheduler: Scheduler::restore(records.tasks), ..Self::default() };
        for record in records.sweeps {
            let sweep = serde_json::from_str(&record.sweep_json)
                .with_context(|| format!("cannot read the stored sweep {:?}", record.name))?;
            cluster.submissions = cluster.submissions.max(record.submission);
            cluster.adopt(Plan::new(record, sweep), 0);
        }
        // Today's workers would give other numbers than those that an older plan's identities stand for.
        cluster.pause(|plan| plan.record().numerics_version != NUMERICS_VERSION);
        Ok(cluster)
    }

    /// Sets aside the unfinished tasks of the chosen sweeps until those are submitted again.
    pub fn pause(&mut self, chosen: impl Fn(&Plan) -> bool) {
        for id in self.plans.values().filter(|plan| chosen(plan)).flat_map(Plan::open) {
            self.scheduler.apply(Event::Withdrawn(id.clone()), 0, &mut self.effects);
        }
    }

    /// Takes the place of any earlier submission under the sweep's name.
    pub fn submit(&mut self, sweep: Sweep, now: Millis) {
        self.submissions += 1;
        let earlier = self.plans.remove(&sweep.name);
        let record = SweepRecord {
            name: sweep.name.clone(),
            sweep_json: serde_json::to_string(&sweep).expect("a sweep is plain data"),
            submission: self.submissions,
            numerics_version: NUMERICS_VERSION,
            meter_round: earlier.as_ref().map_or(0, |plan| plan.record().meter_round),
        };
        if let Some(earlier) = earlier {
            self.inherited.entry(sweep.name.clone()).or_default().extend(earlier.open().iter().cloned());
        }
        self.changed_sweeps.insert(sweep.name.clone());
        self.adopt(Plan::new(record, sweep), now);
    }

    /// Takes in an event, and starts whatever it makes possible.
    pub fn handle(&mut self, event: Event, now: Millis) {
        self.scheduler.apply(event, now, &mut self.effects);
        self.advance(now);
    }

    /// The records that have changed since the last call.
    pub fn take_changes(&mut self) -> Records {
        let sweeps = std::mem::take(&mut self.changed_sweeps);
        let tasks = std::mem::take(&mut self.effects.changed);
        Records {
            sweeps: sweeps.iter().map(|name| self.plans[name].record().clone()).collect(),
            tasks: tasks.iter().map(|id| self.scheduler.tasks()[id].clone()).collect(),
        }
    }

    /// The tasks and workers.
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// The sweeps, by name.
    pub fn plans(&self) -> &BTreeMap<String, Plan> {
        &self.plans
    }

    fn adopt(&mut self, mut plan: Plan, now: Millis) {
        let first = plan.begin();
        self.plans.insert(plan.record().name.clone(), plan);
        self.want(first, now);
        self.advance(now);
    }

    fn want(&mut self, tasks: Vec<Task>, now: Millis) {
        for task in tasks {
            self.scheduler.apply(Event::Wanted(task), now, &mut self.effects);
        }
    }

    /// A task that had settled before it was wanted settles again at once, so this loop also replays a stored
    /// or resubmitted sweep up to the first thing that is new.
    fn advance(&mut self, now: Millis) {
        while !self.effects.settled.is_empty() {
            let mut wanted = Vec::new();
            for id in std::mem::take(&mut self.effects.settled) {
                for (name, plan) in &mut self.plans {
                    let round = plan.record().meter_round;
                    wanted.extend(
                        plan.after(&id, self.scheduler.tasks(), |group| self.scheduler.is_stranded(group)),
                    );
                    if plan.record().meter_round != round {
                        self.changed_sweeps.insert(name.clone());
                    }
                }
            }
            self.want(wanted, now);
        }
        let superseded = self.inherited.extract_if(.., |name, _| self.plans[name].is_inspected());
        for id in superseded.flat_map(|(_, ids)| ids) {
            if !self.plans.values().any(|plan| plan.open().contains(&id)) {
                self.scheduler.apply(Event::Withdrawn(id), now, &mut self.effects);
            }
        }
        self.scheduler.dispatch(now, &mut self.effects);
    }
}
