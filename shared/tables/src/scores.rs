//! Tables of one clip's frame scores.

use std::path::Path;

use foldhash::HashSet;

use crate::MAX_CLASSES;
use crate::error::{Result, quoted};
use crate::names::{composed, label_key};
use crate::table::{Table, with_table};

/// How far a frame's onset may be from the previous offset: `i * hop + hop` is not always `(i + 1) * hop`.
const ROUNDING_SECONDS: f64 = 1e-9;

/// A table with the columns `onset`, `offset` and one for each class.
#[derive(Debug, Clone, PartialEq)]
pub struct ScoreTable {
    /// The class columns, in the table's order.
    pub classes: Vec<String>,
    /// The edges of the frames in seconds: rising, and one more than there are frames.
    pub edges: Vec<f64>,
    /// For each class, a score for each frame: finite, or minus infinity for "never active".
    pub scores: Vec<Vec<f64>>,
}

/// Reads one clip's scores. There must be a frame, and each must start where the previous one ends.
pub fn read_scores(path: &Path) -> Result<ScoreTable> {
    with_table(path, ["onset", "offset"], |table, [start, end]| {
        let (columns, classes) = class_columns(table, [start, end])?;
        let mut edges = Vec::new();
        let mut scores = vec![Vec::new(); columns.len()];
        table.for_each_row(|row| {
            let (onset, offset) = (row.seconds(start)?, row.seconds(end)?);
            if edges.is_empty() {
                edges.push(onset);
            }
            let previous = edges[edges.len() - 1];
            if (onset - previous).abs() > ROUNDING_SECONDS {
                let fault = if onset > previous { "there is a gap between frames" } else { "frames overlap" };
                return Err(
                    row.error(format!("{fault}: this one starts at {onset}, the last ended at {previous}"))
                );
            }
            if offset <= previous {
                return Err(row.error(format!("the frame's onset {onset} is not before its offset {offset}")));
            }
            edges.push(offset);
            for (scores, &column) in scores.iter_mut().zip(&columns) {
                let score = row.number(column)?;
                if score == f64::INFINITY {
                    return Err(row.cell_error(column, "is infinite"));
                }
                scores.push(score);
            }
            Ok(())
        })?;
        if edges.is_empty() {
            return Err(table.header_error("there are no frames below the header"));
        }
        scores.iter_mut().for_each(Vec::shrink_to_fit);
        Ok(ScoreTable { classes, edges, scores })
    })
}

/// Every column is a class, except the times and the row numbers that pandas writes.
fn class_columns(table: &Table, times: [usize; 2]) -> Result<(Vec<usize>, Vec<String>)> {
    let (mut columns, mut classes, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
    for (column, name) in table.header.iter().enumerate() {
        if times.contains(&column) || matches!(&**name, "" | "index" | "Unnamed: 0") {
            continue;
        }
        if name.contains(char::is_control) {
            return Err(table.header_error(format!("the class {} holds a control character", quoted(name))));
        }
        if !seen.insert(label_key(name)) {
            return Err(table.header_error(format!("two columns are named {}", quoted(name))));
        }
        columns.push(column);
        classes.push(composed(name).into_owned());
    }
    if !(1..=MAX_CLASSES).contains(&classes.len()) {
        return Err(
            table.header_error(format!("expected 1 to {MAX_CLASSES} class columns after onset and offset"))
        );
    }
    Ok((columns, classes))
}
