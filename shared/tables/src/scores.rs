//! Tables of one clip's frame scores.

use std::path::Path;

use foldhash::HashSet;

use crate::MAX_CLASSES;
use crate::columns::Column;
use crate::error::{Result, quoted};
use crate::names::{composed, label_key, without_audio_extension};
use crate::row::{as_seconds, is_blank, is_number};
use crate::table::{Table, Wanted, with_table};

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
    with_table(path, Wanted::plain(&[Column::Onset, Column::Offset]), |table, times| {
        // Columns of text are rare, so they are looked for only once a cell has turned out not to be a number.
        read_frames(table, times, &[]).or_else(|error| match &text_columns(table)[..] {
            [] => Err(error),
            skipped => read_frames(table, times, skipped),
        })
    })
}

/// The columns that hold words and never a number, such as the clip's name or a remark.
fn text_columns(table: &Table) -> Vec<usize> {
    let is_word = |cell: &str| !is_blank(cell) && cell.starts_with(char::is_alphabetic);
    let (mut has_word, mut has_number) = (HashSet::default(), HashSet::default());
    table.find_in_rows(|_, cells| {
        for (column, cell) in cells.iter().enumerate() {
            if cell.parse::<f64>().is_ok() || is_number(cell) {
                has_number.insert(column);
            } else if is_word(cell) || without_audio_extension(cell).is_some() {
                has_word.insert(column);
            }
        }
        None::<()>
    });
    has_word.difference(&has_number).copied().collect()
}

fn read_frames(table: &Table, [start, end]: [usize; 2], skipped: &[usize]) -> Result<ScoreTable> {
    let (columns, classes) = class_columns(table, &[&[start, end], skipped].concat())?;
    let frames = table.estimate_rows();
    let mut edges = Vec::with_capacity(frames + 1);
    let mut scores: Vec<_> = columns.iter().map(|_| Vec::with_capacity(frames)).collect();
    table.for_each_row_of_numbers(&[&[start, end], &columns[..]].concat(), |line, numbers| {
        add_frame(&mut edges, numbers[start], numbers[end]).map_err(|cause| table.error_at(line, cause))?;
        for ((scores, &column), class) in scores.iter_mut().zip(&columns).zip(&classes) {
            if numbers[column] == f64::INFINITY {
                return Err(table.error_at(line, format!("the score of {} is infinite", quoted(class))));
            }
            scores.push(numbers[column]);
        }
        Ok(())
    })?;
    if edges.is_empty() {
        return Err(table.header_error("there are no frames below the header"));
    }
    Ok(ScoreTable { classes, edges, scores })
}

fn add_frame(edges: &mut Vec<f64>, onset: f64, offset: f64) -> std::result::Result<(), String> {
    let (onset, offset) = (as_seconds(onset)?, as_seconds(offset)?);
    if edges.is_empty() {
        edges.push(onset);
    }
    let previous = edges[edges.len() - 1];
    if (onset - previous).abs() > ROUNDING_SECONDS {
        let fault = if onset > previous { "there is a gap between frames" } else { "frames overlap" };
        return Err(format!("{fault}: this one starts at {onset}, and the last ended at {previous}"));
    }
    if offset <= previous {
        return Err(format!("the frame's onset {onset} is not before its offset {offset}"));
    }
    edges.push(offset);
    Ok(())
}

/// Every column is a class, except the `others` and the row numbers that pandas writes.
fn class_columns(table: &Table, others: &[usize]) -> Result<(Vec<usize>, Vec<String>)> {
    let (mut columns, mut classes, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
    for (column, name) in table.header.cells.iter().enumerate() {
        if others.contains(&column) || matches!(&**name, "" | "index" | "Unnamed: 0") {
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
