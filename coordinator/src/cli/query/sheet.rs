//! `--csv`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::columns::{self, FIGURES, LEADING, Row};
use crate::results::TrialSummary;
use crate::table::spreadsheet_text;

/// A row for each trial. A setting that any of them searched is given for all.
pub(super) fn of_trials(trials: &[TrialSummary], rows: &[Row]) -> anyhow::Result<String> {
    let params: BTreeSet<&str> =
        trials.iter().flat_map(|trial| trial.params.keys()).map(String::as_str).collect();
    let names = rows.iter().flat_map(Row::keys).map(String::as_str);
    let scores: BTreeSet<&str> = names.filter(|name| columns::is_by_set(name)).collect();
    let header: Vec<&str> = LEADING.into_iter().chain(params).chain(FIGURES).chain(scores).collect();
    let cells =
        |row: &Row| header.iter().map(|&column| row.get(column).cloned().unwrap_or_default()).collect();
    write(header.iter().copied(), rows.iter().map(cells))
}

/// The text of a file, without its last line end.
pub(super) fn write<'a>(
    header: impl Iterator<Item = &'a str>,
    rows: impl Iterator<Item = Vec<Value>>,
) -> anyhow::Result<String> {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::Number(number) => number.to_string(),
        _ => spreadsheet_text(&columns::text(value)),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.map(spreadsheet_text))?;
    for row in rows {
        writer.write_record(row.iter().map(cell))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end_matches('\n').into())
}
