//! The page's sections, in order. `maud` escapes whatever is put into it.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use sedcoord_outputs::Detail;
use sedcoord_sweep::Network;

use super::charts::SCATTERED_TRIALS;
use super::gather::{READ_SEEDS, Report, short_name};
use super::{charts, energy, tables};
use crate::cli::results_table::{count, energy_by_source, notes};

const STYLE: &str = include_str!("style.css");
/// The browser itself then refuses any script or fetch.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const NETWORKS: [(Network, &str); 2] = [(Network::Student, "student"), (Network::Teacher, "teacher")];
const LISTED_NOTES: usize = 100;
const NOTE_CHARS: usize = 1000;

pub fn render(report: &Report) -> Markup {
    let results = report.results;
    let (trials, notes) = (results.summary.len(), notes(results));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (results.name) " · sedcoord" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (header(report))
                (navigation(report))
                main {
                    section #leaderboard {
                        h2 { "Leaderboard" }
                        p.note {
                            @if trials > report.trials.len() { "The best " (report.trials.len()) " of " (trials) " trials. " }
                            "All on validation data, ranked by " (results.ranked_by)
                            ". Scores are means over seeds ± their standard deviation."
                        }
                        (for_each_network(|network| tables::leaderboard(report, network)))
                    }
                    section #front {
                        h2 { "PSDS against energy" }
                        p.note {
                            "Ringed trials are on the front: each is cheaper, by more than the meter's uncertainty, than the better ones on it. "
                            "Bars are the meter's 95% intervals."
                            @if trials > SCATTERED_TRIALS { " Of the others, the best " (SCATTERED_TRIALS) " are drawn." }
                        }
                        (charts::legend(report))
                        (for_each_network(|network| charts::against_energy(report, network)))
                    }
                    @for (index, set) in report.sets.iter().enumerate() { (test_set(report, index, set)) }
                    @if report.other_sets > 0 { p.note { "Left out: " (count(report.other_sets, "test set")) ", which --test can name." } }
                    section #training {
                        h2 { "Training" }
                        p.note { "A line for each seed of the best trials." }
                        (charts::legend(report))
                        (charts::training(report))
                    }
                    section #energy {
                        h2 { "Energy by phase" }
                        p.note { "Means over the seeds that succeeded or were pruned, and were metered throughout. Inspection, metering and the extraction of embeddings are only in the sweep's total." }
                        (energy::by_phase(report))
                    }
                    section #notes {
                        h2 { "Notes" }
                        ul { @for note in notes.iter().take(LISTED_NOTES) { li { (String::from_iter(note.chars().take(NOTE_CHARS))) } } }
                        @if notes.len() > LISTED_NOTES { p.note { "coord results gives the other " (notes.len() - LISTED_NOTES) "." } }
                    }
                }
                footer { "sedcoord " (env!("CARGO_PKG_VERSION")) }
            }
        }
    }
}

/// Both are in the page, and the style sheet shows the one that is chosen.
fn for_each_network(part: impl Fn(Network) -> Markup) -> Markup {
    html! { @for (network, name) in NETWORKS { div class=(name) { (part(network)) } } }
}

fn header(report: &Report) -> Markup {
    let results = report.results;
    let best = results.summary.first().filter(|trial| trial.rank.is_some());
    let devices = Vec::from_iter(results.job_notes().devices.into_keys());
    let facts = [
        ("State", Some(results.state.name().to_owned())),
        (
            "Size",
            Some(format!("{}, {}", count(results.summary.len(), "trial"), count(results.job_count(), "job"))),
        ),
        ("Best on validation", best.map(short_name)),
        ("Energy in all", Some(energy_by_source(&results.total_joules))),
        ("Trained on", (!devices.is_empty()).then(|| devices.join(", "))),
    ];
    html! {
        header {
            h1 { (results.name) }
            dl { @for (name, fact) in facts { @if let Some(fact) = fact { div { dt { (name) } dd { (fact) } } } } }
        }
    }
}

fn navigation(report: &Report) -> Markup {
    let selected = report.trials.first().map(|trial| trial.summary.jobs.settings.train.select.network);
    html! {
        nav {
            div {
                a href="#leaderboard" { "Leaderboard" }
                a href="#front" { "Front" }
                @for (index, set) in report.sets.iter().enumerate() { a href={"#set-" (index)} { (set) } }
                a href="#training" { "Training" }
                a href="#energy" { "Energy" }
                a href="#notes" { "Notes" }
            }
            fieldset aria-label="Whose scores" {
                @for (network, name) in NETWORKS {
                    label { input type="radio" name="network" id=(name) checked[network == selected.unwrap_or_default()]; (name) }
                }
            }
        }
    }
}

fn test_set(report: &Report, index: usize, set: &String) -> Markup {
    let facts = report.results.summary.iter().find_map(|trial| trial.jobs.tests.get(set));
    let has_many_seeds = report.results.seeds.len() > READ_SEEDS;
    html! {
        section id={"set-" (index)} {
            h2 {
                "Test set " (set)
                @if let Some(facts) = facts {
                    small { (count(facts.clips as usize, "clip")) }
                    @if facts.missing_clips > 0 { small.caution { (facts.missing_clips) " more missing, so these are not the whole set's scores" } }
                }
            }
            p.note {
                "Means over seeds. An interval holds 90% of the scores of the seeds on " (Detail::RESAMPLES)
                " resamples of the clips. An EW-PSDS's ± is half of the meter's 95% interval. Test scores play no part in the ranking."
                @if has_many_seeds { " Intervals and curves are of the first " (READ_SEEDS) " seeds." }
            }
            (for_each_network(|network| html! {
                (tables::test_scores(report, set, network))
                (charts::legend(report))
                (charts::roc(report, set, network))
                (tables::per_class(report, set, network))
            }))
        }
    }
}
