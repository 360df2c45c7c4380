//! Warnings for a sweep whose scores are all 0, which otherwise looks like any sweep that succeeded.

use std::collections::BTreeSet;

use super::energy::PSDS_KEYS;
use super::{Spread, TrialSummary};

/// One warning if no trial has scored on validation data, or else one for each test set on which none has.
pub(super) fn warnings(trials: &[TrialSummary]) -> impl Iterator<Item = String> + use<> {
    if are_all_zero(trials.iter().filter_map(|trial| trial.objective)) {
        let warning = "every trial scores 0 on the validation objective, so the ranking means \
            nothing; train for more `train.epochs` or `train.steps_per_epoch`, try another `train.lr`, and see that \
            `coord check` counts the events that you expect";
        return vec![warning.to_owned()].into_iter();
    }
    let is_unscored = |set: &&String| {
        let networks = trials.iter().filter_map(|trial| trial.tests.get(*set));
        let scores = networks.flat_map(|networks| [&networks.student, &networks.teacher]);
        are_all_zero(scores.flat_map(|scores| PSDS_KEYS.iter().filter_map(|key| scores.score(key))))
    };
    let sets = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.tests.keys()));
    let warn = |set| {
        format!(
            "every PSDS on `{set}` is 0; see that its labels and times fit its audio, and that it is like the training data"
        )
    };
    Vec::from_iter(sets.into_iter().filter(is_unscored).map(warn)).into_iter()
}

/// Whether there is a score, and none is above 0.
fn are_all_zero(scores: impl Iterator<Item = Spread>) -> bool {
    scores.map(|score| score.mean).reduce(f64::max) == Some(0.0)
}
