//! The options of `coord results` that choose, order and group trials.

mod columns;
mod condition;
mod groups;
mod sheet;
#[cfg(test)]
mod tests;

use anyhow::Context;
use columns::Row;
use condition::Condition;
use serde::Serialize;

use super::{ResultsFormat, note};
use crate::results::{Results, TrialSummary};

#[derive(Debug, clap::Args)]
pub(super) struct Query {
    /// Keep the trials that meet this, such as `train.lr<=1e-3` or `state=pruned`. May be repeated
    #[arg(long, value_name = "CONDITION", alias = "where")]
    filter: Vec<Condition>,
    /// Keep the trials on the front of validation score against inference energy
    #[arg(long)]
    front: bool,
    /// Order by these columns or settings: scores from the highest, anything else from the lowest
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',', conflicts_with = "tables")]
    sort: Vec<String>,
    /// Turn that order round
    #[arg(long, requires = "sort")]
    reverse: bool,
    /// Print a row for each value of these columns or settings
    #[arg(long, value_name = "COLUMN,…", value_delimiter = ',', conflicts_with = "tables")]
    group_by: Vec<String>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with_all = ["json", "tables"])]
    csv: bool,
    /// Print a sweep file that runs the best trial again
    #[arg(long, conflicts_with_all = ["json", "tables", "csv", "sort", "group_by"])]
    best: bool,
}

/// What `coord results` is to print.
pub(super) enum Answer {
    Text(String),
    /// The results document, with the jobs of the trials that are left in the summary.
    Json {
        groups: Option<Vec<groups::Group>>,
    },
}

#[derive(Serialize)]
pub(super) struct WithGroups<Document> {
    #[serde(flatten)]
    pub document: Document,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<groups::Group>>,
}

impl Query {
    /// Whether some trials may be left out.
    pub fn drops_trials(&self) -> bool {
        self.front || !self.filter.is_empty()
    }

    /// Leaves the chosen trials in the summary of `results`, in the chosen order.
    pub fn answer(&self, results: &mut Results, format: ResultsFormat) -> anyhow::Result<Answer> {
        let reads_rows =
            self.csv || self.drops_trials() || !self.sort.is_empty() || !self.group_by.is_empty();
        let (mut rows, mut by) = (Vec::new(), Vec::new());
        if reads_rows {
            rows = results.summary.iter().map(columns::row).collect();
            by = self.group_by.iter().map(|typed| columns::find(typed, &rows)).collect::<Result<_, _>>()?;
            (results.summary, rows) = self.select(std::mem::take(&mut results.summary), rows)?;
        }
        // The usual table has them among its notes.
        if self.csv || self.best || !by.is_empty() {
            results.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
        }
        let groups = (!by.is_empty()).then(|| groups::of(&by, &results.summary, &rows));
        if format.plain.json {
            return Ok(Answer::Json { groups });
        }
        Ok(Answer::Text(match groups {
            Some(groups) if self.csv => groups::csv(&by, &groups)?,
            Some(groups) => groups::render(&by, &groups),
            None if self.best => best_as_file(results)?,
            None if self.csv => sheet::of_trials(&results.summary, &rows)?,
            None => format.tables(results),
        }))
    }

    fn select(
        &self,
        trials: Vec<TrialSummary>,
        rows: Vec<Row>,
    ) -> anyhow::Result<(Vec<TrialSummary>, Vec<Row>)> {
        let verdicts: Vec<_> =
            self.filter.iter().map(|condition| condition.test(&rows)).collect::<Result<_, _>>()?;
        let keys: Vec<String> =
            self.sort.iter().map(|typed| columns::find(typed, &rows)).collect::<Result<_, _>>()?;
        let is_kept = |index: usize, trial: &TrialSummary| {
            verdicts.iter().all(|meets| meets[index]) && (!self.front || trial.on_front == Some(true))
        };
        let all = trials.into_iter().zip(rows).enumerate();
        let mut kept: Vec<_> =
            all.filter(|(index, (trial, _))| is_kept(*index, trial)).map(|(_, pair)| pair).collect();
        for key in keys.iter().rev() {
            let is_score = columns::is_by_set(key) || key == "score" || key == "objective";
            kept.sort_by(|(_, left), (_, right)| match (left.get(key), right.get(key)) {
                (Some(left), Some(right)) if is_score == self.reverse => columns::order(left, right),
                (Some(left), Some(right)) => columns::order(right, left),
                (left, right) => left.is_none().cmp(&right.is_none()),
            });
        }
        Ok(kept.into_iter().unzip())
    }
}

fn best_as_file(results: &Results) -> anyhow::Result<String> {
    let best = results.summary.iter().find(|trial| trial.rank.is_some());
    let best = best.context("there is no best trial, as none of those chosen has trained with every seed")?;
    let file = best.jobs.settings.to_sweep_file(&results.name, "-best", &results.seeds)?;
    let origin = format!("Trial {} of variant {} in the sweep {}", best.trial, best.variant, results.name);
    Ok(format!("# {origin}, chosen on validation data.\n{}", file.trim_end()))
}
