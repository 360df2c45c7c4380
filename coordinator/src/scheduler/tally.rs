//! Running totals over a sweep's attempts. They are rebuilt from the records, so they survive a restart.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::attempt::End;
use sedcoord_proto::{Attempt, Energy, EnergySource, Phase, Rank};

use super::{Scheduler, Spans};

/// The upper ends of the buckets of [`Tally::waits`].
pub const WAIT_BOUNDS_SECONDS: [u64; 7] = [1, 10, 60, 600, 3600, 6 * 3600, 24 * 3600];

/// Energy by source and phase. Sources are kept apart because their figures cannot be compared.
pub type Joules = BTreeMap<(EnergySource, Phase), f64>;

/// Whole numbers add up to the same in any order, and a restart changes the order. Fractions do not.
pub(super) type Femtojoules = BTreeMap<(EnergySource, Phase), u128>;

fn femtojoules(joules: f64) -> u128 {
    // The cap, far above any true reading, keeps sums of absurd ones from overflowing.
    (joules.clamp(0.0, 1e13) * 1e15) as u128
}

/// Totals over the attempts that were started for one sweep.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    /// With what running attempts have reported so far.
    pub joules: Joules,
    /// The parts of that in which a meter failed an attempt that has ended.
    pub incomplete: BTreeSet<(EnergySource, Phase)>,
    /// Those in which such an attempt shared its device.
    pub disturbed: BTreeSet<(EnergySource, Phase)>,
    /// When any of them was running.
    pub at_work: Spans,
    femtojoules: Femtojoules,
    /// Attempts.
    pub started: u64,
    /// Those that were not their task's first.
    pub retries: u64,
    /// Those that have ended, by how.
    pub ended: BTreeMap<End, u64>,
    /// Their time in the queue, added up.
    pub waited_millis: u64,
    /// How many waited no longer than each of [`WAIT_BOUNDS_SECONDS`].
    pub waits: [u64; WAIT_BOUNDS_SECONDS.len()],
}

impl Tally {
    /// `earlier` is how many attempts the task had before this one.
    pub(super) fn add_start(&mut self, attempt: &Attempt, earlier: usize) {
        self.started += 1;
        self.retries += u64::from(earlier > 0);
        self.waited_millis += attempt.waited_millis;
        for (count, bound) in self.waits.iter_mut().zip(WAIT_BOUNDS_SECONDS) {
            *count += u64::from(attempt.waited_millis <= 1000 * bound);
        }
    }

    pub(super) fn add_end(&mut self, attempt: &Attempt) {
        *self.ended.entry(attempt.end()).or_default() += 1;
        for (rank, energy) in attempt.ranks.iter().filter_map(|rank| Some((rank, rank.energy.as_ref()?))) {
            // A meter that never worked has no phase of its own.
            let phases = energy.by_phase().map(|(phase, _)| phase).chain([Phase::Start]);
            for part in phases.map(|phase| (rank.on().source(), phase)) {
                self.incomplete.extend(energy.incomplete.then_some(part));
                self.disturbed.extend(energy.disturbed.then_some(part));
            }
        }
    }

    /// It goes by the time that the attempt has reported, since one that a power cut ends is recorded as ended
    /// only much later.
    pub(super) fn add_work(&mut self, attempt: &Attempt) {
        let energy = attempt.ranks.first().and_then(|rank| rank.energy.as_ref());
        let seconds: f64 = energy.iter().flat_map(|energy| energy.seconds.values()).sum();
        self.at_work.add(attempt.started_at, attempt.started_at.saturating_add((seconds * 1e3) as u64));
    }

    pub(super) fn add_stored(&mut self, attempt: &Attempt, earlier: usize) {
        self.add_start(attempt, earlier);
        self.add_work(attempt);
        if attempt.end() != End::UnderWay {
            self.add_end(attempt);
        }
        for rank in &attempt.ranks {
            for (phase, joules) in rank.energy.iter().flat_map(Energy::by_phase) {
                let key = (rank.on().source(), phase);
                *self.joules.entry(key).or_default() += joules;
                *self.femtojoules.entry(key).or_default() += femtojoules(joules);
            }
        }
    }

    /// Raises `rank`'s totals to the `reported` ones and adds the difference, to `unstored` too. A report that is
    /// repeated or late therefore adds nothing.
    pub(super) fn raise_energy(&mut self, rank: &mut Rank, reported: &Energy, unstored: &mut Femtojoules) {
        let source = rank.on().source();
        let known = rank.energy.get_or_insert_default();
        let is_no_less = |new: &BTreeMap<i32, f64>, old: &BTreeMap<i32, f64>| {
            new.values().sum::<f64>() >= old.values().sum()
        };
        if is_no_less(&reported.joules, &known.joules) && is_no_less(&reported.seconds, &known.seconds) {
            *known = Energy { joules: std::mem::take(&mut known.joules), ..reported.clone() };
        }
        for (phase, joules) in reported.by_phase().filter(|(_, joules)| joules.is_finite()) {
            let known = known.joules.entry(phase.into()).or_default();
            *self.joules.entry((source, phase)).or_default() += (joules - *known).max(0.0);
            let more = femtojoules(joules).saturating_sub(femtojoules(*known));
            for sum in [&mut self.femtojoules, &mut *unstored] {
                *sum.entry((source, phase)).or_default() += more;
            }
            *known = known.max(joules);
        }
    }
}

impl Scheduler {
    /// The part of the sweep's energy that is in the store, and so to the last bit what a restart would find.
    pub fn stored_joules(&self, sweep: &str) -> Joules {
        let mut stored = self.tally(sweep).map(|tally| tally.femtojoules.clone()).unwrap_or_default();
        let paid_for = self
            .running()
            .filter(|(record, _)| record.attempts.last().is_some_and(|last| last.sweep == sweep));
        for (key, unstored) in paid_for.flat_map(|(_, live)| &live.unstored) {
            stored.entry(*key).and_modify(|stored| *stored -= unstored);
        }
        stored.into_iter().filter(|(_, sum)| *sum > 0).map(|(key, sum)| (key, sum as f64 / 1e15)).collect()
    }
}
