//! Asynchronous successive halving: trials are compared at a few rungs, and only the leaders train on.
//!
//! No trial waits for another. One that passes a rung while it has few rivals can still be overtaken there.

/// Trials are compared this often between one cut and the next. Scores can all be 0 at a cut, and with only one
/// rung for each, every trial would then train on to the next.
const RUNGS_PER_CUT: usize = 3;

/// The rungs as shares of a trial's length, from `first` to below 1. They are evenly spaced on a log scale, with
/// the cuts at most a factor of `reduction` apart.
pub fn rungs(first: f64, reduction: f64) -> Vec<f64> {
    // The margin keeps rounding from adding a cut when `first` is a power of the reduction.
    let count = (-first.ln() / reduction.ln() - 1e-9).ceil() as usize * RUNGS_PER_CUT;
    (0..count).map(|rung| first.powf(1.0 - rung as f64 / count as f64)).collect()
}

/// The scores of the trials that have reached each rung. A trial is known by any number of the caller's.
#[derive(Clone, Debug)]
pub struct Ladder {
    reduction: f64,
    /// For each rung, scores and their trials from first place to last.
    places: Vec<Vec<(f64, usize)>>,
}

impl Ladder {
    /// Each cut divides the number of leaders by `reduction`, starting from the trials that reached the first rung.
    pub fn new(reduction: f64) -> Self {
        Self { reduction, places: Vec::new() }
    }

    /// Enters a trial's finite scores at the rungs that it has reached, in place of those entered for it `before`.
    pub fn update(&mut self, trial: usize, before: &[f64], now: &[f64]) {
        self.places.resize(self.places.len().max(now.len()), Vec::new());
        for (rung, &score) in self.places.iter_mut().zip(before) {
            rung.remove(place(rung, score, trial));
        }
        for (rung, &score) in self.places.iter_mut().zip(now) {
            rung.insert(place(rung, score, trial), (score, trial));
        }
    }

    /// Whether a trial is behind the leaders at the last of the rungs for which its `scores` are given.
    ///
    /// A tie goes to the lower number, so that an easy task, on which many reach a perfect score, is still cut
    /// short. A tie at 0 only says that none has begun to learn, and puts no trial behind another.
    pub fn is_behind(&self, trial: usize, scores: &[f64]) -> bool {
        scores.iter().zip(&self.places).enumerate().next_back().is_some_and(|(index, (&score, rung))| {
            let ahead = place(rung, score, if score == 0.0 { 0 } else { trial });
            let cuts = (index / RUNGS_PER_CUT + 1) as i32;
            ahead >= (self.places[0].len() as f64 / self.reduction.powi(cuts)).ceil() as usize
        })
    }
}

fn place(rung: &[(f64, usize)], score: f64, trial: usize) -> usize {
    rung.partition_point(|&(other, rival)| other > score || other == score && rival < trial)
}
