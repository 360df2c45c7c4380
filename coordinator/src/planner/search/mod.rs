//! Steers a plan by its validation results: it stops trials that fall behind, adds those that TPE suggests, and
//! stops training at the budget.
//!
//! Every decision is stored as a change to the plan. All that is kept here follows from those and from the tasks'
//! records, so a restarted coordinator decides as an unbroken one would.

mod carry;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use sedcoord_proto::Stop;
use sedcoord_proto::stop::Reason;
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_search::{Ladder, Past};
use sedcoord_sweep::Sweep;

use super::Plan;
use crate::results::JOULES_PER_KWH;
use crate::scheduler::Scheduler;
use standing::Standing;

pub(super) const MILLIS_PER_HOUR: f64 = 3.6e6;

/// What the search knows of a plan.
#[derive(Debug, Clone, Default)]
pub(super) struct Steering {
    variants: Vec<Race>,
    /// For each of the plan's trials.
    trials: Vec<Entrant>,
    /// Trials whose standing may have changed.
    stale: BTreeSet<usize>,
    /// Those that the trials are training on.
    devices: usize,
    /// The key of the budget that stopped the sweep.
    spent_budget: Option<String>,
}

/// The trials of one variant.
#[derive(Debug, Clone)]
struct Race {
    /// In the order of their numbers.
    trials: Vec<usize>,
    /// Those that have training left.
    training: BTreeSet<usize>,
    /// How many of them have a job that waits for a device.
    waiting: usize,
    ladder: Ladder,
    /// TPE has found no point left.
    exhausted: bool,
}

#[derive(Debug, Clone)]
struct Entrant {
    variant: usize,
    standing: Standing,
    /// Its scores up to the rung at which it was pruned. They are stored, since it trains on until the stop arrives.
    pruned_with: Option<Vec<f64>>,
}

impl Steering {
    pub fn new(sweep: &Sweep) -> Self {
        let race = Race {
            trials: Vec::new(),
            training: BTreeSet::new(),
            waiting: 0,
            ladder: Ladder::new(sweep.search.reduction),
            exhausted: false,
        };
        Self { variants: vec![race; sweep.variants().len()], ..Self::default() }
    }

    /// Takes in the sweep's trial at `index`, which is the next.
    pub fn enter(&mut self, sweep: &Sweep, index: usize) {
        let variant = sweep.variant_index(&sweep.trials()[index].variant).expect("a trial is of a variant");
        self.variants[variant].trials.push(index);
        self.trials.push(Entrant { variant, standing: Standing::default(), pruned_with: None });
    }

    /// Takes back the pruning of the trial at `index`.
    pub fn unprune(&mut self, index: usize) {
        self.trials[index].pruned_with = None;
    }

    /// Takes note of a stop, new or replayed.
    pub fn mark(&mut self, stop: &Stop, seeds: usize) {
        if let Some(job) = stop.jobs.first().filter(|_| stop.reason() == Reason::Pruned) {
            self.trials[*job as usize / seeds].pruned_with = Some(stop.rung_scores.clone());
        }
        self.spent_budget = stop.budget.clone().or(self.spent_budget.take());
    }
}

impl Plan {
    /// Acts on what has happened to its tasks.
    pub fn steer(&mut self, scheduler: &Scheduler) {
        // What an earlier submission decided has yet to be taken over while the inspection is news.
        if !self.sweep.search.steers() || !self.is_inspected() || self.news.inspected || self.paused {
            return;
        }
        let may_have_room = !self.steering.stale.is_empty() || scheduler.may_start();
        while !self.steering.stale.is_empty() {
            for variant in self.update_standings(scheduler) {
                self.prune(variant, scheduler);
            }
        }
        if let Some(budget) = self.exceeded_budget(scheduler) {
            self.stop_training(budget, scheduler);
        } else if may_have_room {
            (0..self.steering.variants.len()).for_each(|variant| self.suggest(variant, scheduler));
        }
    }

    /// The epoch at which the trial at `index` was found to be behind, and its score there.
    pub fn pruned_at(&self, index: usize) -> Option<(u32, f64)> {
        let scores = self.steering.trials[index].pruned_with.clone()?;
        self.rung_epochs(index).into_iter().zip(scores).next_back()
    }

    /// The key of the budget that stopped the sweep, if one did.
    pub fn spent_budget(&self) -> Option<&str> {
        self.steering.spent_budget.as_deref()
    }

    /// How many trials TPE may yet add.
    pub fn trials_to_come(&self) -> usize {
        (0..self.steering.variants.len()).map(|variant| self.to_come(variant)).sum()
    }

    /// Variants that are to be stopped early, but whose trials end before any rung.
    pub fn rungless_variants(&self) -> impl Iterator<Item = &str> {
        let variants = self.sweep.variants().iter().filter(|_| self.sweep.search.stops_early());
        let is_rungless = |trial| self.rung_epochs(trial).is_empty();
        variants
            .filter(move |variant| variant.most_trials > 1 && variant.first_trials.clone().all(is_rungless))
            .map(|variant| &*variant.name)
    }

    /// The trials in the order in which they are to start.
    ///
    /// A steered sweep takes its variants in turn, so that a budget does not leave out the last. It also shuffles
    /// a grid, in whose own order each trial may beat all before it, so that none would be stopped.
    pub(super) fn start_order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.trials.len());
        if self.sweep.search.steers() {
            let mut turns = vec![0; order.len()];
            for race in &self.steering.variants {
                self.sweep
                    .search
                    .turns(race.trials.len())
                    .zip(&race.trials)
                    .for_each(|(turn, trial)| turns[*trial] = turn);
            }
            order.sort_by_key(|trial| turns[*trial]);
        }
        order
    }

    /// Has the trial at `index` looked at again.
    pub(super) fn reconsider(&mut self, index: usize) {
        self.steering.stale.extend(self.sweep.search.steers().then_some(index));
    }

    /// Returns the variants in which a trial's place may have changed.
    fn update_standings(&mut self, scheduler: &Scheduler) -> BTreeSet<usize> {
        let mut moved = BTreeSet::new();
        for trial in std::mem::take(&mut self.steering.stale) {
            let now = self.standing(trial, scheduler.tasks());
            let Entrant { variant, standing, .. } = &mut self.steering.trials[trial];
            let (race, before) =
                (&mut self.steering.variants[*variant], std::mem::replace(standing, now.clone()));
            race.waiting = race.waiting + usize::from(now.waits) - usize::from(before.waits);
            self.steering.devices = self.steering.devices + now.devices - before.devices;
            if now.waits || now.devices > 0 {
                race.training.insert(trial);
            } else {
                race.training.remove(&trial);
            }
            if (&now.scores, now.can_be_pruned) != (&before.scores, before.can_be_pruned) {
                race.ladder.update(trial, &before.scores, &now.scores);
                moved.insert(*variant);
                // The curves that a decision rests on are stored with it.
                let jobs = &self.jobs[self.job_range(trial)];
                self.news.curves.extend(jobs.iter().flat_map(|job| &job.tasks).map(|ids| ids.train.clone()));
            }
        }
        moved
    }

    fn prune(&mut self, variant: usize, scheduler: &Scheduler) {
        let race = &self.steering.variants[variant];
        let judged =
            race.training.iter().map(|&trial| (trial, self.steering.trials[trial].standing.judged_on()));
        let behind = judged.filter(|(trial, scores)| race.ladder.is_behind(*trial, scores));
        for (trial, scores) in Vec::from_iter(behind.map(|(trial, scores)| (trial, scores.to_vec()))) {
            if self.has_live_rival(trial, &scores) {
                self.stop_trial(trial, scores, scheduler);
            }
        }
    }

    /// Whether a trial that is not pruned has done as well, or got further. A leader's later seeds can put it
    /// behind those that were pruned for it, and one of them all must finish.
    fn has_live_rival(&self, trial: usize, scores: &[f64]) -> bool {
        let Steering { variants, trials, .. } = &self.steering;
        let rivals = variants[trials[trial].variant].trials.iter().filter(|rival| **rival != trial);
        rivals.map(|rival| &trials[*rival]).filter(|rival| rival.pruned_with.is_none()).any(|rival| {
            let theirs = &rival.standing.scores;
            (theirs.len(), theirs.last()) >= (scores.len(), scores.last())
        })
    }

    fn stop_trial(&mut self, trial: usize, rung_scores: Vec<f64>, scheduler: &Scheduler) {
        let jobs = self.job_range(trial).filter(|job| self.has_work_left(&self.jobs[*job]));
        let jobs = jobs.map(|job| job as u32).collect();
        self.apply_stop(
            Stop { reason: Reason::Pruned.into(), jobs, rung_scores, ..Stop::default() },
            scheduler,
        );
    }

    fn to_come(&self, variant: usize) -> usize {
        let race = &self.steering.variants[variant];
        let left = self.sweep.variants()[variant].most_trials.saturating_sub(race.trials.len());
        if race.exhausted || self.halted { 0 } else { left }
    }

    /// A trial is chosen only when it could start, so that the choice rests on as many results as can be.
    fn suggest(&mut self, variant: usize, scheduler: &Scheduler) {
        let race = &self.steering.variants[variant];
        let is_due = self.to_come(variant) > 0
            && race.waiting == 0
            && race.training.len() < self.sweep.search.most_at_once()
            && self.steering.devices < scheduler.compute_devices().max(1);
        if !is_due {
            return;
        }
        let past = |&trial: &usize| Past {
            point: self.sweep.trials()[trial].point.clone(),
            outcome: self.steering.trials[trial].standing.outcome,
        };
        match self.sweep.suggest(variant, &Vec::from_iter(race.trials.iter().map(past))) {
            Some(trial) => self.add_trial(trial, scheduler),
            None => self.steering.variants[variant].exhausted = true,
        }
    }

    /// A budget is a limit and not a measurement, so it counts the energy of every source.
    fn exceeded_budget(&self, scheduler: &Scheduler) -> Option<&'static str> {
        let (search, tally) = (&self.sweep.search, scheduler.tally(&self.record().name)?);
        let budgets = [
            ("budget_kwh", search.budget_kwh, tally.joules.values().sum::<f64>() / JOULES_PER_KWH),
            ("budget_hours", search.budget_hours, tally.at_work.millis() as f64 / MILLIS_PER_HOUR),
        ];
        budgets
            .into_iter()
            .find(|(_, limit, used)| limit.is_some_and(|limit| *used >= limit))
            .map(|(key, ..)| key)
    }

    /// Jobs that have trained are still tested and metered, or their training would be for nothing.
    fn stop_training(&mut self, budget: &str, scheduler: &Scheduler) {
        let trials = self.steering.variants.iter().flat_map(|race| &race.training);
        // One that waits for its inspection may turn out to have trained already.
        let has_training_left = |job: &usize| {
            let state = self.training_state(&self.jobs[*job], scheduler.tasks());
            self.jobs[*job].tasks.is_some() && matches!(state, Some(TaskState::Waiting | TaskState::Running))
        };
        let jobs = trials.flat_map(|trial| self.job_range(*trial)).filter(has_training_left);
        let jobs = Vec::from_iter(jobs.map(|job| job as u32));
        if !jobs.is_empty() || self.trials_to_come() > 0 {
            let (reason, budget) = (Reason::Budget.into(), Some(budget.into()));
            self.apply_stop(Stop { reason, jobs, halts_sweep: true, budget, ..Stop::default() }, scheduler);
        }
    }
}
