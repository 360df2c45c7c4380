//! The results as two tables for a paper: operating-point PSDS, then inference energy and EW-PSDS.

use std::collections::BTreeSet;

use super::results_table::{count, decimals, meter_uncertainty, trial_name};
use crate::results::{JOULES_PER_KWH, Results, Spread, TrialSummary};

const UNKNOWN: &str = "-";

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Markup {
    Markdown,
    Latex,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(super) enum Network {
    Student,
    Teacher,
}

/// Plain text, whatever it is then written as.
struct Table {
    caption: String,
    /// Each a quantity and a test set.
    columns: Vec<(&'static str, String)>,
    /// Each a system's name, then a cell for each column.
    rows: Vec<Vec<String>>,
}

/// One network of a trial.
struct System<'a> {
    trial: &'a TrialSummary,
    network: Network,
}

impl System<'_> {
    fn score(&self, set: &str, key: &str) -> Option<Spread> {
        let (_, scores) = self.trial.tests.get(set)?.named()[self.network as usize];
        scores.score(key)
    }

    fn cell(&self, quantity: &str, set: &str) -> Option<String> {
        let (key, is_weighted) = match quantity {
            "PSDS 1" => ("psds1_op", false),
            "PSDS 2" => ("psds2_op", false),
            "EW-PSDS 1" => ("ew_psds1_op", true),
            "EW-PSDS 2" => ("ew_psds2_op", true),
            _ => {
                // Each system is weighted by the baseline's reading that was taken in turn with its own.
                let factor = if quantity == "kWh" { 1.0 } else { self.trial.inference.as_ref()?.weight()? };
                let kwh = factor * self.trial.jobs.tests.get(set)?.inference_joules? / JOULES_PER_KWH;
                return Some(format!("{kwh:.*}", decimals(kwh)));
            }
        };
        let spread @ Spread { mean, deviation, .. } = self.score(set, key)?;
        let decimals = if is_weighted { decimals(mean) } else { 3 };
        let deviation = deviation.map(|deviation| format!(" ± {deviation:.decimals$}")).unwrap_or_default();
        let meter = meter_uncertainty(spread).map(|half_width| format!(" (± {half_width:.decimals$})"));
        Some(format!("{mean:.decimals$}{deviation}{}", meter.unwrap_or_default()))
    }
}

/// Systems are in the order of the sweep file.
pub(super) fn render(results: &Results, markup: Markup, network: Network) -> String {
    let unpruned = results.summary.iter().filter(|trial| trial.pruned_at_epoch.is_none());
    let mut systems = Vec::from_iter(unpruned.map(|trial| System { trial, network }));
    systems.sort_by_key(|system| system.trial.jobs.index);
    let mut sets =
        Vec::from_iter(BTreeSet::from_iter(systems.iter().flat_map(|system| system.trial.tests.keys())));
    sets.sort_by_key(|set| *set != "dev_test");
    let table = |caption: String, quantities: &[&'static str]| {
        let columns =
            quantities.iter().flat_map(|&quantity| sets.iter().map(move |&set| (quantity, set.clone())));
        // A set without labels has energy alone.
        let is_known = |(quantity, set): &(&str, String)| {
            systems.iter().any(|system| system.cell(quantity, set).is_some())
        };
        let columns: Vec<_> = columns.filter(is_known).collect();
        let row = |system: &System| {
            let cells =
                columns.iter().map(|(quantity, set)| system.cell(quantity, set).unwrap_or(UNKNOWN.into()));
            [trial_name(system.trial)].into_iter().chain(cells).collect()
        };
        let rows = systems.iter().map(row).collect();
        let columns =
            columns.into_iter().map(|(quantity, set)| (quantity, set_title(&systems, set))).collect();
        Table { caption, rows, columns }
    };
    let network = format!("{network:?}").to_lowercase();
    let scores = format!("PSDS of the {network} over 50 operating points{}", seeds(&systems));
    let energy =
        format!("Inference energy for the whole set, extractor included, and EW-PSDS of the {network}");
    let tables = [
        table(format!("{scores}."), &["PSDS 1", "PSDS 2"]),
        table(format!("{energy}.{}", meters(&systems)), &["kWh", "Baseline kWh", "EW-PSDS 1", "EW-PSDS 2"]),
    ];
    let written = tables.iter().zip(1..).map(|(table, number)| match markup {
        Markup::Markdown => table.markdown(number),
        Markup::Latex => table.latex(),
    });
    written.collect::<Vec<_>>().join("\n\n")
}

/// Scores on part of a set are not those on the whole, so its name says what it lacks.
fn set_title(systems: &[System], set: String) -> String {
    let missing = |system: &System| system.trial.missing_clips.get(&set).copied().unwrap_or(0) as usize;
    let counts = BTreeSet::from_iter(systems.iter().map(missing));
    match counts.last() {
        None | Some(0) => set,
        Some(&most) => {
            format!("{set} ({}{} missing)", if counts.len() > 1 { "up to " } else { "" }, count(most, "clip"))
        }
    }
}

fn seeds(systems: &[System]) -> String {
    let seeds = systems.first().map_or(0, |system| system.trial.seeds);
    let short = systems.iter().filter(|system| system.trial.succeeded < seeds);
    let short: Vec<_> =
        short.map(|system| format!("{} has {}", trial_name(system.trial), system.trial.succeeded)).collect();
    let spread = if seeds > 1 {
        format!(": mean ± standard deviation of {seeds} seeds")
    } else {
        ", one seed".into()
    };
    if short.is_empty() { spread } else { format!("{spread} (finished so far: {})", short.join(", ")) }
}

fn meters(systems: &[System]) -> String {
    let readings = || systems.iter().flat_map(|system| &system.trial.inference);
    let meters: BTreeSet<_> =
        readings().map(|reading| format!(" Energy: {}, {}.", reading.source, reading.device)).collect();
    let disturbed =
        readings().any(|reading| reading.disturbed).then_some(" Another process used the device.");
    let uncertain = readings()
        .any(|reading| reading.ratio_uncertainty > Some(0.0))
        .then_some(" In brackets: half the width of the 95% interval from the energy measurement.");
    meters.iter().map(String::as_str).chain(uncertain).chain(disturbed).collect()
}

impl Table {
    fn markdown(&self, number: usize) -> String {
        let line = |cells: &[String]| {
            format!("| {} |", Vec::from_iter(cells.iter().map(|cell| markdown(cell))).join(" | "))
        };
        let titles = self.columns.iter().map(|(quantity, set)| format!("{quantity}, {set}"));
        let header = line(&Vec::from_iter(["System".to_owned()].into_iter().chain(titles)));
        let mut lines = vec![format!("**Table {number}.** {}\n", markdown(&self.caption)), header];
        lines.push(format!("|---|{}", "---:|".repeat(self.columns.len())));
        lines.extend(self.rows.iter().map(|row| line(row)));
        lines.join("\n")
    }

    /// It needs no package.
    fn latex(&self) -> String {
        let groups = self.columns.chunk_by(|a, b| a.0 == b.0);
        let quantities: String = groups
            .map(|group| format!(r" & \multicolumn{{{}}}{{c}}{{{}}}", group.len(), group[0].0))
            .collect();
        let sets: String = self.columns.iter().map(|(_, set)| format!(" & {}", latex(set))).collect();
        let mut lines = vec![
            "\\begin{table}\n\\centering".to_owned(),
            format!(r"\caption{{{}}}", latex(&self.caption)),
            format!("\\begin{{tabular}}{{l{}}}\n\\hline", "r".repeat(self.columns.len())),
            format!("{quantities} \\\\\nSystem{sets} \\\\\n\\hline"),
        ];
        lines.extend(
            self.rows
                .iter()
                .map(|row| Vec::from_iter(row.iter().map(|cell| latex(cell))).join(" & ") + r" \\"),
        );
        lines.push("\\hline\n\\end{tabular}\n\\end{table}".into());
        lines.join("\n")
    }
}

fn markdown(text: &str) -> String {
    let escaped = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$' => format!("\\{character}"),
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    text.chars().map(escaped).collect()
}

fn latex(text: &str) -> String {
    let escaped = |character: char| match character {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{character}"),
        '\\' => r"\textbackslash{}".into(),
        '~' => r"\textasciitilde{}".into(),
        '^' => r"\textasciicircum{}".into(),
        '<' | '>' | '|' => format!("${character}$"),
        '±' => r"$\pm$".into(),
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    // Two hyphens would become a dash.
    text.chars().map(escaped).collect::<String>().replace("--", "-{}-")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Lab;

    fn tables(markup: Markup, network: Network) -> String {
        let mut lab = Lab::with_gpu();
        lab.submit(
            "a",
            "seeds = [1, 2]\nvariants = [{ name = 'z_1' }, { name = 'wide', model.gru_hidden = 256 }]",
        );
        lab.run();
        render(&lab.summary("a"), markup, network)
    }

    #[test]
    fn systems_keep_the_files_order_and_energy_is_that_of_the_whole_set() {
        let expected = r"**Table 1.** PSDS of the student over 50 operating points: mean ± standard deviation of 2 seeds.

| System | PSDS 1, dev\_test |
|---|---:|
| z\_1 | 0.125 ± 0.000 |
| wide | 0.125 ± 0.000 |

**Table 2.** Inference energy for the whole set, extractor included, and EW-PSDS of the student. Energy: nvml, H100.

| System | kWh, dev\_test | Baseline kWh, dev\_test | EW-PSDS 1, dev\_test |
|---|---:|---:|---:|
| z\_1 | 0.000000833 | 0.000000833 | 0.125 ± 0.000 |
| wide | 0.00000167 | 0.000000833 | 0.0625 ± 0.0000 |";
        assert_eq!(tables(Markup::Markdown, Network::Student), expected);
    }

    #[test]
    fn latex_has_the_same_cells() {
        let tables = tables(Markup::Latex, Network::Teacher);
        assert!(
            tables.contains("\\caption{PSDS of the teacher") && tables.contains(r"\begin{tabular}{lrrr}"),
            "{tables}"
        );
        assert!(
            tables.contains("\nz\\_1 & 0.000000833 & 0.000000833 & 0.125 $\\pm$ 0.000 \\\\\n"),
            "{tables}"
        );
    }

    #[test]
    fn a_users_text_stays_text() {
        assert_eq!(markdown("a|b <i>[c](d)\n*"), r"a\|b \<i\>\[c\](d) \*");
        assert_eq!(
            latex(r"\input{x} 5% a--b & ^"),
            r"\textbackslash{}input\{x\} 5\% a-{}-b \& \textasciicircum{}"
        );
    }
}
