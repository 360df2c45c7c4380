//! Finding a table's header, and the separator that it uses.

use std::borrow::Cow;
use std::path::Path;

use super::Table;
use crate::columns::{Column, Header};
use crate::error::{Error, Result};
use crate::options::{Options, Role};
use crate::records::Records;
use crate::row::{holds_something, is_number};
use crate::text::with_text;

/// How far down a file the header may be.
pub(crate) const MAX_TITLE_LINES: usize = 100;

const SEPARATORS: [u8; 3] = *b"\t,;";

/// The header that a reader looks for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// The columns that an error lists.
    pub columns: &'a [Column],
    pub options: &'a Options,
    /// Absent where the user has no options to name columns with.
    pub role: Option<Role>,
}

impl<'a> Wanted<'a> {
    pub fn plain(columns: &'a [Column]) -> Self {
        Self { columns, options: Options::NONE, role: None }
    }

    fn names(&self, columns: &[Column], joiner: &str) -> String {
        let name = |&column: &Column| self.options.name_of(column).unwrap_or(column.name());
        Vec::from_iter(columns.iter().map(name)).join(joiner)
    }

    /// The options that would name the `missing` columns, if the user has them.
    fn options_for(&self, missing: &[Column]) -> Option<String> {
        let options = missing.iter().map(|&column| self.role?.option_for(column));
        Some(options.collect::<Option<Vec<_>>>()?.join(", "))
    }
}

/// Opens a table that has all the `wanted` columns, and gives it to `read` with their positions.
pub(crate) fn with_table<const N: usize, T>(
    path: &Path,
    wanted: Wanted,
    read: impl FnOnce(&Table, [usize; N]) -> Result<T>,
) -> Result<T> {
    with_text(path, |text| {
        let has_all = |header: &Header| wanted.columns.iter().all(|&column| header.has(column));
        let table = Table::find(path, text, wanted, has_all)?;
        let mut positions = [0; N];
        for (position, &column) in positions.iter_mut().zip(wanted.columns) {
            *position = table.column(column)?.expect("the header was chosen for having every wanted column");
        }
        read(&table, positions)
    })
}

impl<'a> Table<'a> {
    /// The header is the first row that `is_header` accepts.
    pub fn find(
        path: &'a Path,
        text: &'a str,
        wanted: Wanted<'a>,
        is_header: impl Fn(&Header) -> bool,
    ) -> Result<Self> {
        let mut lines = Records::new(text);
        let mut nearest: Option<(usize, Vec<Column>)> = None;
        let mut is_first = true;
        while !lines.is_finished() && lines.line() <= MAX_TITLE_LINES {
            // Any sentence is words between spaces, so only the first line may be such a header.
            for separator in SEPARATORS.into_iter().chain(is_first.then_some(b' ')) {
                let (mut body, mut cells) = (lines.separated_by(separator), Vec::new());
                body.read(&mut cells, 0);
                if separator == b' ' && !heads_rows_with_spaces(&mut cells, &body) {
                    continue;
                }
                let mut header = Header::new(cells, wanted.options);
                if is_header(&header) {
                    if has_row_names(&body, header.cells.len()) {
                        header.cells.insert(0, "".into());
                        header = Header::new(header.cells, wanted.options);
                    }
                    let table = Self::with_columns(path, Vec::new(), body);
                    return Ok(Self { header, header_line: Some(lines.line()), role: wanted.role, ..table });
                }
                let missing =
                    Vec::from_iter(wanted.columns.iter().copied().filter(|&column| !header.has(column)));
                if missing.len() < nearest.as_ref().map_or(wanted.columns.len(), |(_, columns)| columns.len())
                {
                    nearest = Some((lines.line(), missing));
                }
            }
            is_first &= lines.skip_line().trim().is_empty();
        }
        let expected = format!(
            "expected a header with {}, separated by tabs, commas or semicolons",
            wanted.names(wanted.columns, ", ")
        );
        let advice = |missing| {
            let options = wanted.options_for(missing);
            options
                .map(|options| format!("; columns with other names are chosen with {options}"))
                .unwrap_or_default()
        };
        Err(match nearest {
            Some((line, missing)) => {
                let cause = format!("no column is named {}; {expected}", wanted.names(&missing, " or "));
                Error::at_line(path, line, cause + &advice(&missing))
            }
            None if text.trim().is_empty() => Error::in_file(path, format!("the file is empty; {expected}")),
            None => {
                Error::in_file(path, format!("the file has no header; {expected}{}", advice(wanted.columns)))
            }
        })
    }
}

/// Whether `cells`, which spaces separate, stand above a row of as many with a number among them. It drops the `#`
/// with which NumPy starts a header.
fn heads_rows_with_spaces(cells: &mut Vec<Cow<str>>, body: &Records) -> bool {
    if cells.first().is_some_and(|cell| cell == "#") {
        cells.remove(0);
    }
    let mut row = Vec::new();
    body.clone().read(&mut row, cells.len());
    let is_as_wide = row.len() == cells.len() || has_row_names(body, cells.len());
    cells.len() > 1 && is_as_wide && row.iter().any(|cell| is_number(cell))
}

/// Whether every row starts with a number for which the header has no name, as R's `write.table` leaves it.
fn has_row_names(body: &Records, columns: usize) -> bool {
    let (mut records, mut cells) = (body.clone(), Vec::new());
    if memchr::memchr_iter(body.separator(), body.clone().skip_line().as_bytes()).count() < columns {
        return false;
    }
    // Rows that merely end with a separator have one cell too many as well, but nothing in it.
    let mut fills_last = false;
    while !records.is_finished() {
        records.read(&mut cells, columns + 1);
        if holds_something(&cells) {
            if cells.len() != columns + 1 || cells[0].parse::<u64>().is_err() {
                return false;
            }
            fills_last |= !cells[columns].is_empty();
        }
    }
    fills_last
}
