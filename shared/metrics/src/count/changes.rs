//! One class's counts at every threshold, kept as what changes when the threshold falls.

use crate::frames::{NEVER, Run};

/// What is being counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Counter(u32);

impl Counter {
    pub const TRUE_POSITIVES: Self = Self(0);
    pub const FALSE_POSITIVES: Self = Self(1);

    pub fn cross_triggers_on(class: usize) -> Self {
        Self(2 + class as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy)]
struct Change {
    score: f64,
    clip: u32,
    counter: Counter,
    amount: i32,
}

/// Gathers changes in any order.
pub(crate) struct Recorder {
    changes: Vec<Change>,
    /// Each counter's latest change. Most are undone by the next, as when a false positive merely grows, and
    /// so never need to be stored or sorted.
    pending: Vec<Change>,
    /// The clip that is being counted.
    pub clip: usize,
}

impl Recorder {
    pub fn new(class_count: usize) -> Self {
        let counters = 0..Counter::cross_triggers_on(class_count).0;
        let pending =
            counters.map(|index| Change { score: NEVER, clip: 0, counter: Counter(index), amount: 0 });
        Self { changes: Vec::new(), pending: pending.collect(), clip: 0 }
    }

    /// Adds `amount` to a count for thresholds of `score` and below.
    #[inline]
    pub fn add(&mut self, counter: Counter, score: f64, amount: i32) {
        if score == NEVER {
            return;
        }
        let (pending, clip) = (&mut self.pending[counter.index()], self.clip as u32);
        if pending.score != score || pending.clip != clip {
            if pending.amount != 0 {
                self.changes.push(*pending);
            }
            *pending = Change { score, clip, counter, amount: 0 };
        }
        pending.amount += amount;
    }

    /// Adds `amount` to a count for the thresholds at which `run` exists.
    #[inline]
    pub fn add_during(&mut self, counter: Counter, run: Run, amount: i32) {
        self.add(counter, run.score, amount);
        self.add(counter, run.until, -amount);
    }

    pub fn finish(mut self) -> Changes {
        self.changes.extend(self.pending.iter().filter(|change| change.amount != 0));
        self.changes.sort_unstable_by_key(|change| std::cmp::Reverse(sort_key(change.score)));
        self.changes.shrink_to_fit();
        Changes(self.changes)
    }
}

/// An integer that sorts as the score does.
pub(crate) fn sort_key(score: f64) -> i64 {
    let bits = score.to_bits() as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

/// A class's changes, from the highest score down.
#[derive(Debug, Clone)]
pub(crate) struct Changes(Vec<Change>);

/// A class's totals when frames are active from `score` upwards.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Point {
    pub score: f64,
    /// The next lower score at which something changes.
    pub next_score: f64,
    pub true_positives: usize,
    pub false_positives: usize,
    /// The sum of the cross-triggers' costs.
    pub cross_trigger_cost: f64,
}

impl Changes {
    /// Visits the totals at each score, with every clip counted as often as its weight says. A cross-trigger
    /// costs the entry of `costs` for the class that it lies on.
    pub fn for_each_point(&self, weights: &[u32], costs: &[f64], mut visit: impl FnMut(Point)) {
        let costs = [&[0.0, 0.0], costs].concat();
        let (mut true_positives, mut false_positives, mut cost) = (0, 0, 0.0);
        for (index, change) in self.0.iter().enumerate() {
            let amount = i64::from(change.amount) * i64::from(weights[change.clip as usize]);
            true_positives += amount * i64::from(change.counter == Counter::TRUE_POSITIVES);
            false_positives += amount * i64::from(change.counter == Counter::FALSE_POSITIVES);
            cost += amount as f64 * costs[change.counter.index()];
            let next_score = self.0.get(index + 1).map_or(NEVER, |next| next.score);
            if next_score != change.score {
                visit(Point {
                    score: change.score,
                    next_score,
                    true_positives: true_positives as usize,
                    false_positives: false_positives as usize,
                    // Costs that were added and taken away again can leave a rounding error below zero.
                    cross_trigger_cost: crate::frames::higher(cost, 0.0),
                });
            }
        }
    }
}
