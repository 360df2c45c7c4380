//! A check's outcome as tables and lines.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use sedcoord_data::SetReport;

use super::{Outcome, Problem, Use};
use crate::cli::results_table::count;
use crate::table::{printable, table};

/// Errors shown for one table, or for the files of one folder.
const MAX_ERRORS_IN_ONE_PLACE: usize = 10;

pub(super) fn render(outcome: &Outcome) -> String {
    let mut parts = Vec::new();
    for data in outcome.data.iter().filter(|data| !data.report.sets.is_empty()) {
        if outcome.data.len() > 1 {
            parts.push(format!(
                "For {}:",
                Vec::from_iter(data.variants.iter().map(String::as_str)).join(", ")
            ));
        }
        parts.extend([sets(&data.report.sets), classes(data), epoch(data)]);
    }
    let mut seen = HashSet::new();
    let warnings =
        outcome.data.iter().flat_map(|data| &data.report.warnings).filter(|warning| seen.insert(*warning));
    let mut lines = Vec::from_iter(warnings.map(|warning| format!("Warning: {warning}")));
    let verdict = match outcome.errors.len() {
        0 => format!("No errors, {}: the sweep can run.", count(lines.len(), "warning")),
        errors => format!("{}, {}.", count(errors, "error"), count(lines.len(), "warning")),
    };
    lines.extend(errors(&outcome.errors));
    lines.push(verdict);
    // Paths are absolute, which is mostly noise to someone who stands in their folder.
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    let shorten = |line: &String| match &here {
        Some(folder) => line.replace(&format!(" {}/", folder.display()), " "),
        None => line.clone(),
    };
    parts.push(Vec::from_iter(lines.iter().map(|line| printable(&shorten(line)))).join("\n"));
    parts.join("\n\n")
}

fn title(set: &SetReport) -> String {
    if set.test { format!("{} (test)", set.name) } else { set.name.replace('_', " ") }
}

fn sets(sets: &[SetReport]) -> String {
    let row = |set: &SetReport| {
        let rates = set.sample_rates.iter().map(|&rate| (f64::from(rate) / 1e3).to_string());
        vec![
            title(set),
            set.clips.to_string(),
            set.missing_clips.to_string(),
            format!("{:.2}", set.hours),
            format!("{:.1} s", set.longest_seconds),
            set.windows.to_string(),
            set.events.as_ref().map_or("-".into(), |events| events.values().sum::<usize>().to_string()),
            Vec::from_iter(rates).join(", "),
        ]
    };
    table(
        ["Set", "Clips", "Missing", "Hours", "Longest", "Windows", "Events or tags", "kHz"],
        1,
        sets.iter().map(row),
    )
}

fn classes(Use { report, .. }: &Use) -> String {
    let labelled =
        Vec::from_iter(report.sets.iter().filter_map(|set| Some((title(set), set.events.as_ref()?))));
    let row = |class: &String| {
        [class.clone()]
            .into_iter()
            .chain(labelled.iter().map(|(_, events)| events[class].to_string()))
            .collect()
    };
    table(
        ["Class"].into_iter().chain(labelled.iter().map(|(title, _)| title.as_str())),
        1,
        report.classes.iter().map(row),
    )
}

fn epoch(Use { steps_per_epoch: steps, .. }: &Use) -> String {
    let [fewest, most] = [steps.first(), steps.last()].map(|steps| steps.copied().unwrap_or(0));
    let from = if fewest < most { format!("{fewest} to ") } else { String::new() };
    format!("An epoch is {from}{}.", count(most as usize, "step"))
}

fn errors(problems: &[Problem]) -> Vec<String> {
    let mut counts = HashMap::<_, usize>::new();
    let mut lines = Vec::new();
    for problem in problems {
        let path = Path::new(&problem.path);
        let place =
            counts.entry(if problem.line.is_some() { Some(path) } else { path.parent() }).or_default();
        *place += 1;
        if *place <= MAX_ERRORS_IN_ONE_PLACE {
            lines.push(format!("Error: {problem}"));
        }
    }
    if lines.len() < problems.len() {
        lines.push(format!(
            "{} more in the same places; --json lists them all.",
            problems.len() - lines.len()
        ));
    }
    lines
}
