//! The leaderboard, and the scores on a test set.

use std::collections::BTreeSet;

use maud::{Markup, html};
use sedcoord_metrics::Interval;
use sedcoord_sweep::Network;

use super::charts::swatch;
use super::gather::{ClassScore, Mean, Report, Trial, short_name};
use crate::cli::results_table::{
    at_rung, decimals, energy_sources, meter_uncertainty, params, spread, states_several_powers,
    training_energy, weight, with_prefix,
};
use crate::results::{Spread, Spreads};
use crate::status::State;

const LISTED_CLASSES: usize = 100;
const UNKNOWN: &str = "–";

fn cell(text: Option<String>) -> Markup {
    html! { td { (text.as_deref().unwrap_or(UNKNOWN)) } }
}

fn mean(scores: &Spreads, key: &str) -> Option<f64> {
    Some(scores.score(key)?.mean)
}

/// The mean, followed by the meter's uncertainty if it has any.
fn metered(spread: Spread) -> String {
    let decimals = decimals(10.0 * spread.mean);
    let uncertainty = meter_uncertainty(spread).map(|half_width| format!(" ±{half_width:.decimals$}"));
    rounded(spread.mean) + &uncertainty.unwrap_or_default()
}

fn rounded(value: f64) -> String {
    format!("{value:.*}", decimals(10.0 * value))
}

/// A row's first two cells.
pub fn heading(trial: &Trial) -> Markup {
    html! {
        @let state = Some(trial.summary.state).filter(|state| *state != State::Succeeded);
        (cell(trial.summary.rank.map(|rank| rank.to_string()).or(state.map(|state| state.name().into()))))
        th.trial scope="row" { (swatch(trial)) (short_name(trial.summary)) }
    }
}

pub fn leaderboard(report: &Report, network: Network) -> Markup {
    let names_power = states_several_powers(report.results);
    let row = |trial: &Trial| {
        let (summary, inference) = (trial.summary, trial.summary.inference.as_ref());
        let validation = summary.validation.named()[network as usize].1;
        html! {
            tr {
                (heading(trial))
                td.params { (params(&summary.params)) }
                td { (summary.succeeded) "/" (summary.seeds) }
                (cell(summary.score.or(summary.objective).map(spread).or_else(|| at_rung(summary))))
                @for key in ["psds1", "psds2"] { (cell(validation.score(key).map(spread))) }
                (cell(training_energy(summary)))
                (cell(inference.and_then(|of| of.joules_per_clip).map(|joules| with_prefix(joules, "J"))))
                (cell(inference.and_then(weight)))
                (cell(inference.map(|of| with_prefix(of.macs_per_clip as f64, ""))))
                (cell(energy_sources(summary, names_power)))
            }
        }
    };
    let columns = [
        "Seeds",
        "Score",
        "PSDS 1",
        "PSDS 2",
        "Training",
        "Inference/clip",
        "Baseline/this",
        "MACs/clip",
        "Meter",
    ];
    html! {
        .scroll { table.leaderboard {
            thead { tr { th { "Rank" } th.trial { "Trial" } th.params { "Parameters" } @for column in columns { th { (column) } } } }
            tbody { @for trial in &report.trials { (row(trial)) } }
        } }
    }
}

pub fn test_scores(report: &Report, set: &String, network: Network) -> Markup {
    let tested = report
        .trials
        .iter()
        .filter_map(|trial| Some((trial, trial.summary.tests.get(set)?.named()[network as usize].1)));
    let rows = Vec::from_iter(tested.map(|(trial, scores)| {
        (trial, scores, [0, 1].map(|scenario| trial.interval(set, network, scenario)))
    }));
    let ends = [0, 1].map(|scenario| {
        let intervals = rows.iter().filter_map(|(_, _, intervals)| intervals[scenario]);
        intervals.fold([f64::INFINITY, 0.0], |[low, high], interval| {
            [low.min(interval.p5), interval.p95.max(high)]
        })
    });
    let is_tuned = rows.iter().any(|(_, scores, _)| scores.tuned().is_some());
    let missing = |trial: &Trial| trial.summary.missing_clips.get(set).copied().unwrap_or(0);
    let lacks_clips = rows.iter().any(|(trial, ..)| missing(trial) > 0);
    html! {
        .scroll { table.scores {
            thead { tr {
                th { "Rank" } th.trial { "Trial" }
                th { "Seeds" }
                @if lacks_clips { th.caution { "Clips missing" } }
                @for name in ["PSDS 1", "PSDS 2"] { th { (name) } th.interval { "90% interval" } }
                @if is_tuned { th { "Tuned 1" } th { "Tuned 2" } }
                @for name in ["EW-PSDS 1", "EW-PSDS 2", "Inters. F1", "Collar F1"] { th { (name) } }
            } }
            tbody { @for (trial, scores, intervals) in &rows { tr {
                (heading(trial))
                @let tested = scores.score("psds1").map_or(0, |psds| psds.count);
                td.caution[tested < trial.summary.seeds] { (tested) "/" (trial.summary.seeds) }
                @if lacks_clips { td.caution { (missing(trial)) } }
                @for (scenario, key) in ["psds1", "psds2"].into_iter().enumerate() {
                    td { b { (mean(scores, key).map_or(UNKNOWN.into(), rounded)) } }
                    (interval(trial, mean(scores, key).zip(intervals[scenario]), ends[scenario]))
                }
                @if is_tuned { @for key in ["psds1", "psds2"] { (cell(scores.tuned().and_then(|tuned| mean(tuned, key)).map(rounded))) } }
                @for key in ["ew_psds1", "ew_psds2", "intersection_f1", "collar_f1"] { (cell(scores.score(key).map(metered))) }
            } } }
        } }
    }
}

/// As numbers, and as a bar on a scale from `low` to `high` that the column shares.
fn interval(trial: &Trial, known: Option<(f64, Interval)>, [low, high]: [f64; 2]) -> Markup {
    let place = |value: f64| (4.0 + 82.0 * ((value - low) / (high - low).max(1e-9)).clamp(0.0, 1.0)).round();
    html! {
        td.interval {
            @if let Some((mean, Interval { p5, p95, .. })) = known {
                (format!("{p5:.3}–{p95:.3}"))
                svg class=(super::charts::colour(trial.place)) viewBox="0 0 90 12" aria-hidden="true" {
                    line x1=(place(p5)) x2=(place(p95)) y1="6" y2="6" {}
                    circle cx=(place(mean)) cy="6" r="3.5" {}
                }
            } @else { (UNKNOWN) }
        }
    }
}

/// A class's PSDS is the area under its own curve.
pub fn per_class(report: &Report, set: &String, network: Network) -> Markup {
    let network = network as usize;
    let scored = report.plotted().iter().flat_map(|trial| trial.class_scores.keys());
    let shown = scored.filter(|score| score.set == set && score.network == network);
    let classes = BTreeSet::from_iter(shown.map(|score| &score.class));
    let table = |key: &str, title: &str| {
        html! {
            figure {
                figcaption { (title) " by class" }
                .scroll { table.classes {
                    thead { tr { th.trial { "Rank" } @for trial in report.plotted() {
                        th title=(short_name(trial.summary)) { (swatch(trial)) (trial.summary.rank.map_or(UNKNOWN.into(), |rank| rank.to_string())) }
                    } } }
                    tbody { @for class in classes.iter().take(LISTED_CLASSES) { tr {
                        th.trial scope="row" { (class) }
                        @let score = ClassScore { set, network, class: class.to_string(), key };
                        @for trial in report.plotted() {
                            @match trial.class_scores.get(&score).and_then(Mean::value) {
                                Some(mean) => td style=(format!("--score:{mean:.2}")) { (format!("{mean:.3}")) },
                                None => (cell(None)),
                            }
                        }
                    } } }
                } }
            }
        }
    };
    html! {
        @if !classes.is_empty() { .pair { (table("psds1", "PSDS 1")) (table("psds2", "PSDS 2")) } }
        @if classes.len() > LISTED_CLASSES { p.note { "The first " (LISTED_CLASSES) " of " (classes.len()) " classes." } }
    }
}
