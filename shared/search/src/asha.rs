//! Asynchronous successive halving: trials are compared at a few rungs, and only the leaders train on.
//!
//! No trial waits for another. One that passes a rung while it has few rivals can still be overtaken there.

/// The rungs as shares of a trial's length, from `first` to below 1. They are evenly spaced on a log scale, and at
/// most a factor of `reduction` apart.
pub fn rungs(first: f64, reduction: f64) -> Vec<f64> {
    // The margin keeps rounding from adding a rung when `first` is a power of the reduction.
    let count = (-first.ln() / reduction.ln() - 1e-9).ceil();
    (0..count as u32).map(|rung| first.powf(1.0 - f64::from(rung) / count)).collect()
}

/// The scores of the trials that have reached each rung.
#[derive(Clone, Debug)]
pub struct Ladder {
    reduction: f64,
    /// For each rung, the highest first.
    scores: Vec<Vec<f64>>,
}

impl Ladder {
    /// One trial in `reduction` goes on from each rung.
    pub fn new(reduction: f64) -> Self {
        Self { reduction, scores: Vec::new() }
    }

    /// Enters a trial's scores at the rungs that it has reached, in place of those entered for it `before`.
    pub fn update(&mut self, before: &[f64], now: &[f64]) {
        self.scores.resize(self.scores.len().max(now.len()), Vec::new());
        for (rung, &score) in self.scores.iter_mut().zip(before) {
            rung.remove(better(rung, score));
        }
        for (rung, &score) in self.scores.iter_mut().zip(now) {
            rung.insert(better(rung, score), score);
        }
    }

    /// Whether the trial that was entered with `scores` is behind the leaders at the last rung that it reached. A
    /// tie with a leader is not behind.
    pub fn is_behind(&self, scores: &[f64]) -> bool {
        scores.iter().zip(&self.scores).next_back().is_some_and(|(&score, rung)| {
            better(rung, score) >= (rung.len() as f64 / self.reduction).ceil() as usize
        })
    }
}

fn better(rung: &[f64], score: f64) -> usize {
    rung.partition_point(|&other| other > score)
}
