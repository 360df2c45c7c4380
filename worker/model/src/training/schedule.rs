//! What each step does: its examples, mixup and rates. All of it follows from the seed and the step's number.

use std::f64::consts::PI;
use std::ops::Range;

use sedcoord_native::random::Key;
use sedcoord_sweep::{Augment, LrDecay, Mixup, Settings, Train};
use special::Beta;

/// One step.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// From 1.
    pub step: u64,
    /// The root of the step's dropout masks and distortions.
    pub key: Key,
    /// The example in each row of the batch: strong, then weak, then unlabeled.
    pub examples: Vec<usize>,
    /// Of the strong rows and of the weak rows, if this step is mixed.
    pub mixes: Option<[Mix; 2]>,
    /// Adam's learning rate.
    pub lr: f64,
    /// The weight of the consistency losses.
    pub consistency_weight: f64,
    /// The share of the teacher that is kept.
    pub ema_decay: f64,
}

/// Mixup within a group of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Mix {
    /// The weight of a row itself.
    pub own: f64,
    /// Each row's partner, counted within the group.
    pub partners: Vec<usize>,
}

/// The steps of a job.
pub struct Schedule {
    train: Train,
    augment: Augment,
    key: Key,
    pools: [Range<usize>; 3],
    epoch_steps: u64,
}

impl Schedule {
    /// Examples are numbered through the strong, weak and unlabeled pools, in that order. A pool with a share of the
    /// batch must not be empty.
    pub fn new(settings: &Settings, seed: u64, pool_sizes: [usize; 3]) -> Schedule {
        let [strong, weak, unlabeled] = pool_sizes;
        Schedule {
            train: settings.train.clone(),
            augment: settings.augment.clone(),
            key: Key(seed),
            pools: [0..strong, strong..strong + weak, strong + weak..strong + weak + unlabeled],
            epoch_steps: settings.train.epoch_steps(pool_sizes).into(),
        }
    }

    /// Steps in an epoch.
    pub fn epoch_steps(&self) -> u64 {
        self.epoch_steps
    }

    /// The steps of an epoch, counted from 0. Each pool is shuffled anew and read without replacement; one that runs
    /// out is shuffled and read again.
    pub fn epoch(&self, epoch: u32) -> impl Iterator<Item = Plan> {
        let mut pools = [0, 1, 2].map(|index| {
            let (key, pool) =
                (self.key.named("order").at(epoch.into()).at(index as u64), self.pools[index].clone());
            assert!(
                !pool.is_empty() || self.train.batch[index] == 0,
                "a pool with a share of the batch is empty"
            );
            (0..).flat_map(move |round| {
                key.at(round).permutation(pool.len()).into_iter().map(move |at| pool.start + at)
            })
        });
        let first = u64::from(epoch) * self.epoch_steps + 1;
        (first..first + self.epoch_steps).map(move |step| {
            let examples = pools.iter_mut().zip(self.train.batch).flat_map(|(pool, share)| pool.take(share));
            self.plan(step, examples.collect())
        })
    }

    fn plan(&self, step: u64, examples: Vec<usize>) -> Plan {
        let ramp_steps = u64::from(self.train.warmup_epochs) * self.epoch_steps;
        let ramp = if step < ramp_steps {
            (-5.0 * (1.0 - step as f64 / ramp_steps as f64).powi(2)).exp()
        } else {
            1.0
        };
        let decay = match self.train.lr_decay {
            LrDecay::Cosine if step > ramp_steps => {
                let length = (u64::from(self.train.epochs) * self.epoch_steps).max(step) - ramp_steps;
                (1.0 + (PI * (step - ramp_steps) as f64 / length as f64).cos()) / 2.0
            }
            _ => 1.0,
        };
        Plan {
            step,
            key: self.key.named("dropout").at(step),
            examples,
            mixes: self.mixes(self.key.named("mixup").at(step)),
            // The recipe's scheduler only takes over after the first step, and its published numbers include that.
            lr: self.train.lr * if step == 1 { 1.0 } else { ramp * decay },
            consistency_weight: self.train.consistency_weight * ramp,
            ema_decay: (1.0 - 1.0 / (step + 1) as f64).min(self.train.ema_decay),
        }
    }

    fn mixes(&self, key: Key) -> Option<[Mix; 2]> {
        let Augment { mixup, mixup_probability, mixup_alpha: alpha, .. } = self.augment;
        (mixup != Mixup::Off && key.named("on").uniform() < mixup_probability).then(|| {
            [0, 1].map(|group| Mix {
                own: key.named("weight").at(group as u64).uniform().inv_inc_beta(
                    alpha,
                    alpha,
                    alpha.ln_beta(alpha),
                ),
                partners: key.named("partners").at(group as u64).permutation(self.train.batch[group]),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const DESED: [usize; 3] = [10_000, 1420, 14_412];

    #[test]
    fn an_epoch_of_desed_repeats_no_clip_and_keeps_each_pool_to_its_rows() {
        let schedule = Schedule::new(&Settings::default(), 42, DESED);
        let plans: Vec<Plan> = schedule.epoch(3).collect();
        assert_eq!((plans.len(), plans[0].step), (118, 3 * 118 + 1));
        assert_eq!(plans.iter().flat_map(|plan| &plan.examples).collect::<BTreeSet<_>>().len(), 118 * 48);
        for plan in &plans {
            assert!(plan.examples[..12].iter().all(|example| (0..10_000).contains(example)));
            assert!(plan.examples[12..24].iter().all(|example| (10_000..11_420).contains(example)));
            assert!(plan.examples[24..].iter().all(|example| (11_420..25_832).contains(example)));
        }
        assert_eq!(schedule.epoch(3).collect::<Vec<_>>(), plans);
        assert_ne!(schedule.epoch(4).next().unwrap().examples, plans[0].examples);
    }

    #[test]
    fn cosine_decay_runs_from_the_end_of_the_ramp_to_the_last_step() {
        let mut settings = Settings::default();
        (settings.train.epochs, settings.train.warmup_epochs, settings.train.steps_per_epoch) =
            (3, 1, Some(10));
        settings.train.lr_decay = LrDecay::Cosine;
        let schedule = Schedule::new(&settings, 1, DESED);
        let plans: Vec<Plan> = (0..3).flat_map(|epoch| schedule.epoch(epoch)).collect();
        for (step, share) in [(5, (-1.25f64).exp()), (10, 1.0), (15, 0.853_553_390_593), (20, 0.5), (30, 0.0)]
        {
            assert!((plans[step - 1].lr - 1e-3 * share).abs() < 1e-12, "step {step}");
        }
        assert_eq!(plans[29].consistency_weight, 2.0);
    }

    #[test]
    fn a_pool_that_runs_out_is_read_again_evenly() {
        let mut settings = Settings::default();
        (settings.train.batch, settings.train.steps_per_epoch) = ([4, 0, 1], Some(15));
        let examples: Vec<usize> =
            Schedule::new(&settings, 1, [3, 0, 5]).epoch(0).flat_map(|plan| plan.examples).collect();
        let counts: Vec<usize> =
            (0..8).map(|example| examples.iter().filter(|&&e| e == example).count()).collect();
        assert_eq!(counts, [20, 20, 20, 3, 3, 3, 3, 3]);
    }

    #[test]
    fn half_the_steps_are_mixed_with_weights_from_the_beta_distribution() {
        for alpha in [0.01, 0.2, 1.0, 50.0] {
            let mut settings = Settings::default();
            (settings.train.steps_per_epoch, settings.augment.mixup_alpha) = (Some(8000), alpha);
            let schedule = Schedule::new(&settings, 7, DESED);
            let weights: Vec<f64> =
                schedule.epoch(0).filter_map(|plan| plan.mixes).flatten().map(|mix| mix.own).collect();
            let mean = |value: fn(&f64) -> f64| weights.iter().map(value).sum::<f64>() / weights.len() as f64;
            assert!((weights.len() as f64 / 16_000.0 - 0.5).abs() < 0.02);
            assert!(weights.iter().all(|weight| (0.0..=1.0).contains(weight)));
            assert!((mean(|weight| *weight) - 0.5).abs() < 0.02);
            let variance = 0.25 / (2.0 * alpha + 1.0);
            assert!((mean(|weight| (weight - 0.5).powi(2)) / variance - 1.0).abs() < 0.06, "alpha {alpha}");
        }
    }
}
