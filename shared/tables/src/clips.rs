//! Tables with a row for each clip: file lists and durations.
//!
//! Each reader returns a clip once, in the order of its first row. A table with only a header has no clips.

use std::path::Path;

use crate::columns::Column;
use crate::error::{Result, quoted};
use crate::names::Grouped;
use crate::options::{Options, Role};
use crate::table::{Wanted, with_table};

/// A clip that a table names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    /// The name as written.
    pub filename: String,
    /// The first line that names the clip.
    pub line: usize,
}

/// Reads the `filename` column of any table.
pub fn read_file_list(path: &Path, options: &Options) -> Result<Vec<ListedFile>> {
    let wanted = Wanted { columns: &[Column::Filename], options, role: Some(Role::Set) };
    with_table(path, wanted, |table, [filename]| {
        let mut grouped = Grouped::with_capacity(0);
        table.for_each_row(|row| {
            grouped.clip(row, filename, |filename| ListedFile { filename, line: row.line }).map(drop)
        })?;
        Ok(grouped.clips)
    })
}

/// One clip's length.
#[derive(Debug, Clone, PartialEq)]
pub struct ClipDuration {
    /// The name as written.
    pub filename: String,
    /// The first line that names the clip.
    pub line: usize,
    /// Finite and above zero.
    pub seconds: f64,
}

/// Reads a table with the columns `filename` and `duration`. Rows that repeat a clip must agree.
pub fn read_durations(path: &Path) -> Result<Vec<ClipDuration>> {
    with_table(path, Wanted::plain(&[Column::Filename, Column::Duration]), |table, [filename, duration]| {
        let mut grouped = Grouped::with_capacity(0);
        table.for_each_row(|row| {
            let seconds = row.seconds(duration)?;
            let clip =
                grouped.clip(row, filename, |filename| ClipDuration { filename, line: row.line, seconds })?;
            if seconds <= 0.0 {
                return Err(row.cell_error(duration, "is not above zero"));
            }
            if clip.seconds != seconds {
                let (name, before, line) = (quoted(&clip.filename), clip.seconds, clip.line);
                return Err(row.error(format!("{name} lasts {seconds} s here but {before} s on line {line}")));
            }
            Ok(())
        })?;
        Ok(grouped.clips)
    })
}
