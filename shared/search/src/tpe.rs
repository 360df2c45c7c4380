//! The tree-structured Parzen estimator: try where good trials are dense and the others are not.

use std::collections::HashSet;

use fastrand::Rng;

use crate::parzen::{Kernel, Parzen};
use crate::space::bits;
use crate::{Dimension, Point, Space};

/// The first trials are those of [`Space::spread`].
pub const STARTUP_TRIALS: usize = 10;
/// A search of the rest of the space gives up after this many points in a row that are not allowed.
const MAX_REFUSALS: usize = 1000;
const CANDIDATES: usize = 48;
const GOOD_SHARE: f64 = 0.15;
const MAX_GOOD: usize = 25;
/// The chance that a good trial's choice is drawn afresh.
const CHOICE_WIDTH: f64 = 0.3;
/// Divided by the number of trials, it keeps a few close trials from ending the exploration.
const LEAST_WIDTH_BY_TRIALS: f64 = 1.5;

/// What is known of a trial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// Its score.
    Finished(f64),
    /// It ranks below the trials that got further.
    Pruned {
        /// Counted from 0.
        rung: usize,
        /// At that rung.
        score: f64,
    },
    /// Its settings are to blame, as when the loss diverges. It ranks last.
    Failed,
    /// It counts as poor for now, so that trials that run side by side do not crowd together.
    Running,
    /// It ended for a reason that says nothing of its settings.
    Unknown,
}

/// A trial that has been suggested.
#[derive(Clone, Debug, PartialEq)]
pub struct Past {
    /// Where it is.
    pub point: Point,
    /// How it did.
    pub outcome: Outcome,
}

/// The next point: one that is not in `history`, and that `is_allowed`. `None` if there is none left.
///
/// It depends on nothing but the arguments, so a search can be carried on from its history alone.
pub fn suggest(
    space: &Space,
    seed: u64,
    history: &[Past],
    mut is_allowed: impl FnMut(&Point) -> bool,
) -> Option<Point> {
    let tried: HashSet<_> = history.iter().map(|past| bits(&past.point)).collect();
    let points = candidates(space, seed, history).into_iter().chain(space.spread(seed));
    points.filter(|point| !tried.contains(&bits(point))).take(MAX_REFUSALS).find(|point| is_allowed(point))
}

/// Draws from the density of the good trials, the most promising first.
fn candidates(space: &Space, seed: u64, history: &[Past]) -> Vec<Point> {
    let Some((good, others)) = split(history).filter(|_| history.len() >= STARTUP_TRIALS) else {
        return Vec::new();
    };
    let kernel = |past: &Past, weight| Kernel { centre: space.positions(&past.point), weight };
    // Weights follow ranks and not scores, so neither the objective's scale nor an outlier matters.
    let by_rank =
        |(past, rank): (&&Past, u32)| kernel(past, ((good.len() + 1) as f64 / f64::from(rank)).ln());
    let good: Vec<Kernel> = good.iter().zip(1..).map(by_rank).collect();
    let others = others.iter().map(|past| kernel(past, 1.0)).collect();
    let widths = widths(space, &good, history.len());
    let good = Parzen::new(space.dimensions(), &widths, good, 0.5);
    let others = Parzen::new(space.dimensions(), &widths, others, 1.0);

    let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ history.len() as u64);
    let draw = |_| {
        let point = space.point(good.sample(&mut random));
        let positions = space.positions(&point);
        (good.density(&positions) / others.density(&positions), point)
    };
    let mut drawn: Vec<(f64, Point)> = (0..CANDIDATES).map(draw).collect();
    drawn.sort_by(|a, b| b.0.total_cmp(&a.0));
    drawn.into_iter().map(|(_, point)| point).collect()
}

/// The good trials, best first, and the others that say anything. `None` while no trial stands out.
fn split(history: &[Past]) -> Option<(Vec<&Past>, Vec<&Past>)> {
    let standing = |past: &Past| match past.outcome {
        Outcome::Finished(score) if score.is_finite() => Some((usize::MAX, score)),
        Outcome::Pruned { rung, score } if score.is_finite() => Some((rung, score)),
        _ => None,
    };
    let mut ranked: Vec<&Past> = history.iter().filter(|past| past.outcome != Outcome::Unknown).collect();
    ranked.sort_by(|a, b| standing(b).partial_cmp(&standing(a)).expect("the scores are finite"));
    let ended = ranked.iter().filter(|past| past.outcome != Outcome::Running);
    let (count, worst) = (ended.clone().count(), ended.map(|past| standing(past)).next_back()?);
    // Short runs often all score 0, and being the first of those is no merit.
    let better = ranked.iter().take_while(|past| standing(past) > worst).count();
    let good = ((count as f64 * GOOD_SHARE).ceil() as usize).min(MAX_GOOD).min(better);
    let others = ranked.split_off(good);
    (good > 0).then_some((ranked, others))
}

/// Kernels are as wide as the good trials are scattered, so they close in along the dimensions that matter and
/// stay wide along the others.
fn widths(space: &Space, good: &[Kernel], trials: usize) -> Vec<f64> {
    let total: f64 = good.iter().map(|kernel| kernel.weight).sum();
    let width = |(axis, dimension): (usize, &Dimension)| {
        if let Dimension::Choice(_) = dimension {
            return CHOICE_WIDTH;
        }
        let mean = |of: &dyn Fn(f64) -> f64| {
            good.iter().map(|kernel| kernel.weight * of(kernel.centre[axis])).sum::<f64>() / total
        };
        let centre = mean(&|position| position);
        let scatter = mean(&|position| (position - centre).powi(2)).sqrt();
        // A whole number's neighbours must stay within reach.
        let half_step = dimension.size().map_or(0.0, |size| 0.5 / size as f64);
        scatter.max(LEAST_WIDTH_BY_TRIALS / trials as f64).max(half_step)
    };
    space.dimensions().iter().enumerate().map(width).collect()
}
