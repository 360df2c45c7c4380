//! Adds up ranks' running totals.

use std::collections::BTreeMap;

use sedcoord_proto::{Attempt, Energy, EnergySource, Phase, Rank};

/// Energy by source and phase. Sources are kept apart because their figures cannot be compared.
pub type Joules = BTreeMap<(EnergySource, Phase), f64>;

/// Raises `rank`'s totals to the `reported` ones and adds the difference to `sum`. A report that is repeated or
/// late therefore adds nothing.
pub(super) fn update(rank: &mut Rank, reported: &Energy, sum: &mut Joules) {
    let source = rank.on().source();
    let known = rank.energy.get_or_insert_default();
    let is_no_less =
        |new: &BTreeMap<i32, f64>, old: &BTreeMap<i32, f64>| new.values().sum::<f64>() >= old.values().sum();
    if is_no_less(&reported.joules, &known.joules) && is_no_less(&reported.seconds, &known.seconds) {
        *known = Energy { joules: std::mem::take(&mut known.joules), ..reported.clone() };
    }
    for (phase, joules) in reported.by_phase().filter(|(_, joules)| joules.is_finite()) {
        let known = known.joules.entry(phase.into()).or_default();
        *sum.entry((source, phase)).or_default() += (joules - *known).max(0.0);
        *known = known.max(joules);
    }
}

/// Adds what `attempt`'s ranks have used to `sum`.
pub(super) fn add_attempt(sum: &mut Joules, attempt: &Attempt) {
    for rank in &attempt.ranks {
        for (phase, joules) in rank.energy.iter().flat_map(Energy::by_phase) {
            *sum.entry((rank.on().source(), phase)).or_default() += joules;
        }
    }
}
