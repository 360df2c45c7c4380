//! `--group-by`: how the trials that share some values did together.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::{Value, json};

use super::columns::{self, Row};
use super::sheet;
use crate::cli::results_table::{parameter, spread};
use crate::results::{Spread, TrialSummary};
use crate::table::table;

const UNKNOWN: &str = "-";

#[derive(Serialize)]
pub(in crate::cli) struct Group {
    values: BTreeMap<String, Value>,
    trials: usize,
    /// Over its ranked trials, each of which counts once.
    score: Option<Spread>,
    best_trial: Option<String>,
    best_score: Option<Spread>,
}

/// In the order of their first trials.
pub(super) fn of(by: &[String], trials: &[TrialSummary], rows: &[Row]) -> Vec<Group> {
    let (mut members, mut places) = (Vec::new(), HashMap::new());
    for (trial, row) in trials.iter().zip(rows) {
        let values = Vec::from_iter(by.iter().map(|column| row.get(column).cloned().unwrap_or_default()));
        // One variant may write 1 where another has 1.0.
        let key =
            Vec::from_iter(values.iter().map(|value| value.as_f64().map_or(value.clone(), Value::from)));
        let place = *places.entry(key).or_insert(members.len());
        if place == members.len() {
            members.push((values, Vec::new()));
        }
        members[place].1.push(trial);
    }
    let group = |(values, trials): (Vec<Value>, Vec<&TrialSummary>)| {
        let ranked = || trials.iter().filter(|trial| trial.rank.is_some());
        let best = ranked().min_by_key(|trial| trial.rank);
        Group {
            values: by.iter().cloned().zip(values).collect(),
            trials: trials.len(),
            score: Spread::of(ranked().filter_map(|trial| Some(trial.score?.mean))),
            best_trial: best.map(|trial| format!("{}-t{}", trial.variant, trial.trial)),
            best_score: best.and_then(|trial| trial.score),
        }
    };
    members.into_iter().map(group).collect()
}

pub(super) fn render(by: &[String], groups: &[Group]) -> String {
    let row = |group: &Group| {
        let values = by.iter().map(|column| Some(&group.values[column]).filter(|value| !value.is_null()));
        let figures = [
            group.best_trial.clone(),
            group.best_score.map(spread),
            Some(format!("{}/{}", group.ranked(), group.trials)),
            group.score.map(spread),
        ];
        let shown = |value: &Value| if value.is_string() { columns::text(value) } else { parameter(value) };
        values
            .map(|value| value.map(shown))
            .chain(figures)
            .map(|cell| cell.unwrap_or(UNKNOWN.into()))
            .collect()
    };
    let header =
        by.iter().map(String::as_str).chain(["Best trial", "Its validation", "Ranked", "Their mean"]);
    let note = "The mean is over the ranked trials, so it leaves out those that were pruned, failed or are unfinished.";
    format!("{}\n\n{note}", table(header, by.len() + 1, groups.iter().map(row)))
}

pub(super) fn csv(by: &[String], groups: &[Group]) -> anyhow::Result<String> {
    let names =
        ["trials", "ranked", "mean_score", "mean_score_sd", "best_trial", "best_score", "best_score_sd"];
    let row = |group: &Group| {
        let figures = [
            json!(group.trials),
            json!(group.ranked()),
            json!(group.score.map(|score| score.mean)),
            json!(group.score.and_then(|score| score.deviation)),
            json!(group.best_trial),
            json!(group.best_score.map(|score| score.mean)),
            json!(group.best_score.and_then(|score| score.deviation)),
        ];
        by.iter().map(|column| group.values[column].clone()).chain(figures).collect()
    };
    sheet::write(by.iter().map(String::as_str).chain(names), groups.iter().map(row))
}

impl Group {
    fn ranked(&self) -> usize {
        self.score.map_or(0, |score| score.count)
    }
}
