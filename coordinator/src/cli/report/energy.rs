//! Where the energy went. Each source has a table of its own, since figures from two are not comparable.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::gather::{Report, Trial};
use super::tables::heading;
use crate::cli::results_table::with_prefix;
use crate::results::JobResults;
use crate::status::State;

/// The phases that are shown apart, and their names. Any others are shown as one, after these.
const PHASES: [(&str, &str); 5] = [
    ("features", "Features"),
    ("train", "Training"),
    ("validate", "Validation"),
    ("infer", "Testing"),
    ("score", "Scoring"),
];
const OTHER: &str = "Start-up";

type Parts = [f64; PHASES.len() + 1];

/// The mean over the trial's succeeded or pruned jobs that `source` metered wholly and alone, if there are any.
fn mean_parts(trial: &Trial, source: &str) -> Option<Parts> {
    let whole = |job: &&'_ JobResults| -> Option<BTreeMap<String, f64>> {
        let energy = job.energy.as_ref().filter(|energy| energy.total_joules.is_some())?;
        energy.by_source.get(source).cloned()
    };
    let jobs = Vec::from_iter(
        trial
            .jobs
            .iter()
            .filter(|job| matches!(job.state, State::Succeeded | State::Pruned))
            .filter_map(whole),
    );
    let mut parts = Parts::default();
    for (phase, joules) in jobs.iter().flatten() {
        parts[PHASES.iter().position(|(known, _)| known == phase).unwrap_or(PHASES.len())] +=
            joules / jobs.len() as f64;
    }
    (!jobs.is_empty()).then_some(parts)
}

pub fn by_phase(report: &Report) -> Markup {
    let names = Vec::from_iter(PHASES.iter().map(|(_, name)| *name).chain([OTHER]));
    let table = |source: &String| {
        let rows = Vec::from_iter(
            report.trials.iter().filter_map(|trial| Some((trial, mean_parts(trial, source)?))),
        );
        let largest = rows.iter().map(|(_, parts)| parts.iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
        html! {
            @if !rows.is_empty() {
                .scroll { table.phases {
                    thead { tr {
                        th { "Rank" } th.trial { "Trial" } th { "A job (" (source) ")" } th.bar {}
                        @for (index, name) in names.iter().enumerate() { th { i class={"swatch p" (index)} {} (name) } }
                    } }
                    tbody { @for (trial, parts) in &rows { tr {
                        (heading(trial))
                        td { b { (with_prefix(parts.iter().sum(), "J")) } }
                        td.bar { div { @for (index, joules) in parts.iter().enumerate() {
                            span class={"p" (index)} title=(names[index]) style=(format!("width:{:.2}%", 100.0 * joules / largest)) {}
                        } } }
                        @for joules in parts { td { (with_prefix(*joules, "J")) } }
                    } } }
                } }
            }
        }
    };
    html! { @for source in report.results.total_joules.keys().rev() { (table(source)) } }
}
