//! What the notes under the results say of the search, and of how sure its choice is.

use super::results_table::count;
use crate::results::{Results, TrialSummary};

const SIGNIFICANCE: f64 = 0.05;

pub(super) fn of(results: &Results) -> Vec<String> {
    let trials = |test: fn(&TrialSummary) -> bool| results.summary.iter().filter(|trial| test(trial)).count();
    let mut notes = Vec::new();
    if trials(|trial| trial.on_front.is_some()) > 1 {
        notes.push(
            "* marks the front: each is cheaper, by more than the meter's uncertainty, than those on it that validate better.".into(),
        );
    }
    let others = trials(|trial| trial.rank > Some(1));
    if others > 0 {
        let beaten = trials(|trial| trial.p_against_best.is_some_and(|p| p <= SIGNIFICANCE));
        notes.push(match trials(|trial| trial.p_against_best.is_some()) {
            0 => "Without several seeds that differ, a trial's lead cannot be told from luck.".into(),
            _ => format!(
                "Rank 1 leads {beaten} of {} by more than seed noise (t-test, 5%).",
                count(others, "other trial")
            ),
        });
    }
    if let pruned @ 1.. = trials(|trial| trial.pruned_at_epoch.is_some()) {
        notes.push(format!(
            "Early stopping pruned {}. Each shows its score at the rung where it was behind.",
            count(pruned, "trial")
        ));
    }
    let budget = results.stopped_by.iter();
    notes.extend(
        budget.map(|key| format!("`search.{key}` stopped the sweep. Raise it and submit again to carry on.")),
    );
    notes
}
