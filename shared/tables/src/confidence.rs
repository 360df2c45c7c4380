//! The column that says how sure an annotator or a system is of each row.

use crate::columns::{Column, key};
use crate::error::Result;
use crate::options::{Options, Role};
use crate::row::{Row, is_blank, is_number};
use crate::table::Table;

/// What detectors call their confidence. In annotations, a column with one of these names may be a rating of quality.
const SCORE_KEYS: [&str; 4] = ["score", "probability", "prob", "conf"];

/// Whether an annotation with this confidence counts when a system is scored, as in the DCASE 2024 recipe.
pub fn counts_in_scoring(confidence: f64) -> bool {
    confidence > 0.5
}

/// A column that holds confidences.
#[derive(Clone, Copy)]
pub(crate) struct ConfidenceColumn {
    position: usize,
    role: Role,
}

impl ConfidenceColumn {
    /// The table's, if it has one with a number in it. A column that is passed over is named in `warnings`.
    pub fn of(
        table: &Table,
        options: &Options,
        role: Role,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        if options.ignores_confidence() {
            return Ok(None);
        }
        let option = || role.option_for(Column::Confidence).unwrap_or_default();
        let chosen = table.header.options.confidence_column.as_deref();
        let mut warn = |position: usize, why: String| {
            let (path, name) = (table.path().display(), &table.header.cells[position]);
            warnings.push(format!("{path}: the column {name:?} is not used{why}"));
        };
        let position = match (table.column(Column::Confidence)?, &table.header.with_keys(&SCORE_KEYS)[..]) {
            (Some(position), _) => position,
            (None, _) if chosen.is_some() && has_rows(table) => {
                return Err(table.header_error(format!(
                    "no column is named {}; say which of {:?} holds the confidence, with {}",
                    table.header.name(Column::Confidence),
                    table.header.cells,
                    option()
                )));
            }
            (None, []) => return Ok(None),
            (None, &[position]) if role == Role::Detections => position,
            (None, &[position, ..]) => {
                if holds(table, position, is_confidence) {
                    warn(position, format!("; if it is the confidence, name it with {}", option()));
                }
                return Ok(None);
            }
        };
        // Without a header, a word after a comma is more likely the rest of the label than a note.
        let must_be_numbers = chosen.is_some() || !table.has_header() && table.separator() != b'\t';
        let is_word = |cell: &str| !is_blank(cell) && key(cell) != key(&table.header.cells[position]);
        if holds(table, position, is_confidence) {
            return Ok(Some(Self { position, role }));
        }
        if holds(table, position, is_word) {
            if must_be_numbers {
                return Ok(Some(Self { position, role }));
            }
            warn(position, ", since it holds words and no numbers".into());
        }
        Ok(None)
    }

    /// An annotation's confidence is from 0 to 1, and is 1 where its cell is empty. A detection's is any finite score.
    pub fn read(self, row: &Row) -> Result<f64> {
        let is_score = self.role == Role::Detections;
        if !is_score && row.is_blank(self.position) {
            return Ok(1.0);
        }
        let number = match row.text(self.position).strip_suffix('%') {
            Some(percent) => {
                percent.trim_end().replace(',', ".").parse().ok().map(|percent: f64| percent / 100.0)
            }
            None => None,
        };
        let outcome = match number.map_or_else(|| row.number(self.position), Ok) {
            Ok(number) if is_score && number.is_finite() || (0.0..=1.0).contains(&number) => Ok(number + 0.0),
            Ok(_) if is_score => Err(row.cell_error(self.position, "is infinite")),
            Ok(_) => Err(row.cell_error(self.position, "is not from 0 to 1")),
            Err(error) => Err(error),
        };
        outcome.map_err(|mut error| {
            error.cause += &format!("; mend it, or leave the column out with {}", self.role.no_confidence());
            error
        })
    }
}

fn is_confidence(cell: &str) -> bool {
    is_number(cell.trim_end_matches(['%', ' ']))
}

fn holds(table: &Table, position: usize, is_wanted: impl Fn(&str) -> bool) -> bool {
    table.find_in_rows(|_, cells| cells.get(position).filter(|cell| is_wanted(cell)).map(drop)).is_some()
}

fn has_rows(table: &Table) -> bool {
    table.find_in_rows(|_, cells| cells.iter().any(|cell| !cell.is_empty()).then_some(())).is_some()
}
