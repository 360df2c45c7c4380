//! Where the energy went. Each source has a table of its own, since figures from two are not comparable.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::gather::Report;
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

/// The energy by phase of a trial's succeeded or pruned jobs that were metered wholly and alone, by source.
#[derive(Default)]
pub struct PhaseTotals(BTreeMap<String, Total>);

#[derive(Default)]
struct Total {
    parts: Parts,
    jobs: usize,
    stated_powers: BTreeSet<Option<String>>,
}

impl PhaseTotals {
    pub fn add(&mut self, job: &JobResults) {
        let has_ended = matches!(job.state, State::Succeeded | State::Pruned);
        let whole = job.energy.iter().filter(|energy| has_ended && energy.total_joules.is_some());
        for energy in whole {
            let total = self.0.entry(energy.source.clone()).or_default();
            total.jobs += 1;
            total.stated_powers.insert(energy.basis().stated_power.map(String::from));
            for (phase, joules) in energy.by_source.values().flatten() {
                total.parts[PHASES.iter().position(|(known, _)| known == phase).unwrap_or(PHASES.len())] +=
                    joules;
            }
        }
    }

    /// `None` if `source` metered no job, or if its estimates assume different powers.
    fn mean(&self, source: &str) -> Option<Parts> {
        let total = self.0.get(source).filter(|total| total.stated_powers.len() == 1)?;
        Some(total.parts.map(|joules| joules / total.jobs as f64))
    }
}

pub fn by_phase(report: &Report) -> Markup {
    let names = Vec::from_iter(PHASES.iter().map(|(_, name)| *name).chain([OTHER]));
    let table = |source: &String| {
        let rows = Vec::from_iter(
            report.trials.iter().filter_map(|trial| Some((trial, trial.phases.mean(source)?))),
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
