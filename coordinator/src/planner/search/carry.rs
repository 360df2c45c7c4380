//! Takes a search over from the submission before, so that raising `trials` or a budget carries on.

use std::collections::HashMap;

use sedcoord_sweep::TaskKind;

use crate::planner::Plan;
use crate::scheduler::Scheduler;

/// The settings that a trial's training reads, and the digests of its data and weights.
type Training<'a> = (String, Option<(&'a str, &'a str)>);

impl Plan {
    /// Adds the trials that TPE chose for `earlier`, and stops those that were pruned, in each variant whose
    /// search is still the same. The others begin afresh.
    pub fn carry_on(&mut self, earlier: &Plan, scheduler: &Scheduler) {
        if !self.sweep.search.is_adaptive() {
            return;
        }
        for (number, trial) in earlier.sweep.trials().iter().enumerate() {
            let Some(variant) = self.sweep.variant_index(&trial.variant) else { continue };
            let before = earlier.steering.trials[number].variant;
            let is_next = self.steering.variants[variant].trials.len() + 1 == trial.number as usize;
            if is_next && self.to_come(variant) > 0 && self.searches_alike(variant, earlier, before) {
                // Made anew, since paths and test sets may have changed.
                let again = self.sweep.trial_at(variant, trial.point.clone(), trial.number);
                again.into_iter().for_each(|trial| self.add_trial(trial, scheduler));
            }
        }

        if self.sweep.search.reduction == earlier.sweep.search.reduction {
            self.prune_as(earlier, scheduler);
        }
    }

    fn prune_as(&mut self, earlier: &Plan, scheduler: &Scheduler) {
        let race =
            |plan: &Plan, index: usize| (plan.sweep.trials()[index].variant.clone(), plan.rung_epochs(index));
        let (mut by_training, mut by_number) = (HashMap::new(), HashMap::new());
        for (index, trial) in earlier.steering.trials.iter().enumerate() {
            if let Some(scores) = &trial.pruned_with {
                by_training.insert((race(earlier, index), earlier.training(index)), scores.clone());
                by_number
                    .insert((race(earlier, index), earlier.sweep.trials()[index].number), scores.clone());
            }
        }
        if by_number.is_empty() {
            return;
        }
        // Trials that differ only in their devices train alike, and one may have been pruned for the other.
        for (index, trial) in earlier.steering.trials.iter().enumerate() {
            if trial.pruned_with.is_none() {
                by_training.remove(&(race(earlier, index), earlier.training(index)));
            }
        }
        // A grid that has grown numbers its trials differently. Only one that was just taken over from TPE, with
        // its number, can still lack its inspection.
        let scores = |index: usize| match self.training(index) {
            (.., None) => by_number.get(&(race(self, index), self.sweep.trials()[index].number)),
            training => by_training.get(&(race(self, index), training)),
        };
        let mut stops = Vec::new();
        for trials in self.steering.variants.iter().map(|variant| &variant.trials) {
            // A seed may have finished since, for another sweep that shares it.
            let untrained =
                trials.iter().filter(|index| self.jobs_of(**index).iter().all(|job| job.objective.is_none()));
            let pruned = Vec::from_iter(untrained.filter_map(|&index| Some((index, scores(index)?.clone()))));
            // If those that they lost to have left the sweep, they compete again.
            if pruned.len() < trials.len() {
                stops.extend(pruned);
            }
        }
        stops.into_iter().for_each(|(index, scores)| self.stop_trial(index, scores, scheduler));
    }

    /// Whether a variant has the same space as one of `earlier`, and its first trials train as that one's did.
    fn searches_alike(&self, variant: usize, earlier: &Plan, before: usize) -> bool {
        let (own, theirs) = (&self.sweep.variants()[variant], &earlier.sweep.variants()[before]);
        let mut pairs = own.first_trials.clone().zip(theirs.first_trials.clone());
        own.space == theirs.space && pairs.all(|(own, theirs)| self.training(own) == earlier.training(theirs))
    }

    /// What decides how a trial trains, apart from the seeds.
    fn training(&self, trial: usize) -> Training<'_> {
        let found = self.found.get(&self.trials[trial].inspection);
        let digests = found.map(|found| (&*found.training_digest, &*found.weights_digest));
        (self.sweep.trials()[trial].settings.reads(TaskKind::Train), digests)
    }
}
