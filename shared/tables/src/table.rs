//! What all tables share: a header found by its column names, and rows of names and numbers.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result, quoted};
use crate::records::Records;
use crate::{MAX_SECONDS, MAX_TABLE_BYTES};

/// How far down a file the header may be.
const MAX_TITLE_LINES: usize = 100;

/// Opens a table that has the `wanted` columns, and gives it to `read` with their positions.
pub(crate) fn with_table<const N: usize, T>(
    path: &Path,
    wanted: [&str; N],
    read: impl FnOnce(&Table, [usize; N]) -> Result<T>,
) -> Result<T> {
    let bytes = read_bytes(path).map_err(|cause| Error::in_file(path, format!("cannot be read: {cause}")))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(Error::at_line(path, line, "this is not UTF-8 text; save the table as UTF-8 TSV or CSV"));
    }
    let table = Table::find(path, &text, &wanted)?;
    let mut columns = [0; N];
    for (column, name) in columns.iter_mut().zip(wanted) {
        let mut found = (0..table.header.len()).filter(|&at| is_named(&table.header[at], name));
        *column = found.next().expect("the header was chosen for having every wanted column");
        if found.next().is_some() {
            return Err(table.header_error(format!("two columns are named {name}")));
        }
    }
    read(&table, columns)
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = || std::io::Error::other(format!("it is larger than {} GiB", MAX_TABLE_BYTES >> 30));
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    // A pipe has no size until it has been read.
    if file.take(MAX_TABLE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Whether a header cell spells `name`, whatever its letter case and word breaks, with or without "(s)".
fn is_named(cell: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|letter| !" _-#".contains(*letter)).map(|letter| letter.to_ascii_lowercase())
    }
    letters(cell.strip_suffix("(s)").unwrap_or(cell)).eq(letters(name))
}

/// A table whose header has been found.
pub(crate) struct Table<'a> {
    path: &'a Path,
    pub header: Vec<Cow<'a, str>>,
    header_line: usize,
    body: Records<'a>,
    has_decimal_commas: OnceCell<bool>,
}

impl<'a> Table<'a> {
    fn find(path: &'a Path, text: &'a str, wanted: &[&str]) -> Result<Self> {
        let mut lines = Records::new(text);
        let mut header = Vec::new();
        let mut nearest: Option<(usize, Vec<&str>)> = None;
        while !lines.is_finished() && lines.line() <= MAX_TITLE_LINES {
            for separator in *b"\t,;" {
                let mut body = lines.separated_by(separator);
                if body.read(&mut header).is_err() {
                    continue;
                }
                let mut missing = wanted.to_vec();
                missing.retain(|name| !header.iter().any(|cell| is_named(cell, name)));
                if missing.is_empty() {
                    let header_line = lines.line();
                    return Ok(Self { path, header, header_line, body, has_decimal_commas: OnceCell::new() });
                }
                if missing.len() < nearest.as_ref().map_or(wanted.len(), |(_, names)| names.len()) {
                    nearest = Some((lines.line(), missing));
                }
            }
            lines.skip_line();
        }
        let expected =
            format!("expected a header with {}, separated by tabs, commas or semicolons", wanted.join(", "));
        Err(match nearest {
            Some((line, missing)) => {
                Error::at_line(path, line, format!("no column is named {}; {expected}", missing.join(" or ")))
            }
            None if text.trim().is_empty() => Error::in_file(path, format!("the file is empty; {expected}")),
            None => Error::in_file(path, format!("the file has no header; {expected}")),
        })
    }

    pub fn header_error(&self, cause: impl ToString) -> Error {
        self.error_at(self.header_line, cause)
    }

    pub fn error_at(&self, line: usize, cause: impl ToString) -> Error {
        Error::at_line(self.path, line, cause)
    }

    pub fn estimate_rows(&self) -> usize {
        self.body.estimate_left(self.header.len())
    }

    /// Visits each row that holds something.
    pub fn for_each_row(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let (mut records, mut row) = (self.body.clone(), Row { table: self, line: 0, cells: Vec::new() });
        while !records.is_finished() {
            if row.read(&mut records)? {
                visit(&row)?;
            }
        }
        Ok(())
    }

    /// Visits each row's line and numbers. Only those at `columns` need be numbers, and none of them is NaN.
    pub fn for_each_row_of_numbers(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(usize, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let (mut records, mut row) = (self.body.clone(), Row { table: self, line: 0, cells: Vec::new() });
        let mut numbers = vec![0.0; self.header.len()];
        while !records.is_finished() {
            let line = records.line();
            if !records.read_bare_numbers(&mut numbers) {
                if !row.read(&mut records)? {
                    continue;
                }
                for &column in columns {
                    numbers[column] = row.number(column)?;
                }
            }
            visit(line, &numbers)?;
        }
        Ok(())
    }

    /// Whether the table holds a number whose comma cannot be a thousands separator, as in 0,25.
    fn has_decimal_commas(&self) -> bool {
        *self.has_decimal_commas.get_or_init(|| {
            let (mut records, mut cells) = (self.body.clone(), Vec::new());
            while !records.is_finished() && records.read(&mut cells).is_ok() {
                if cells.iter().any(|cell| with_decimal_comma(cell).is_some() && !could_be_thousands(cell)) {
                    return true;
                }
            }
            false
        })
    }
}

fn with_decimal_comma(cell: &str) -> Option<f64> {
    let (whole, fraction) = cell.split_once(',')?;
    format!("{whole}.{fraction}").parse().ok()
}

fn could_be_thousands(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+']).split_once(',').is_some_and(|(whole, fraction)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3
    })
}

/// One row of a table. Cells that a short row leaves out are empty.
pub(crate) struct Row<'t, 'a> {
    table: &'t Table<'a>,
    pub line: usize,
    cells: Vec<Cow<'a, str>>,
}

impl<'a> Row<'_, 'a> {
    /// Becomes the next record, and says whether that holds something. A code fence does not, nor does a repeat
    /// of the header, as in files that were joined.
    fn read(&mut self, records: &mut Records<'a>) -> Result<bool> {
        self.line = records.line();
        if records.read(&mut self.cells).is_err() {
            return Err(self.error("a cell that starts with a quote does not end with one"));
        }
        let (cells, columns) = (self.cells.len(), self.table.header.len());
        if self.cells.iter().skip(columns).any(|cell| !cell.is_empty()) {
            return Err(self.error(format!(
                "the row has {cells} cells but the header has {columns}; quote any cell that holds the separator"
            )));
        }
        Ok(self.cells.iter().any(|cell| !cell.is_empty() && cell != "```") && self.cells != self.table.header)
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        self.table.error_at(self.line, cause)
    }

    /// An error that shows the cell and its column.
    #[cold]
    pub fn cell_error(&self, column: usize, cause: &str) -> Error {
        let name = self.table.header[column].escape_debug();
        self.error(match self.text(column) {
            "" => format!("{name} is empty"),
            cell => format!("{name} {} {cause}", quoted(cell)),
        })
    }

    pub fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    /// Whether the cell is empty, or holds what pandas or R writes for an empty one.
    pub fn is_blank(&self, column: usize) -> bool {
        matches!(self.text(column), "" | "nan" | "NaN" | "NA")
    }

    /// A file name or a label: not empty, and safe to print.
    pub fn name(&self, column: usize) -> Result<&str> {
        let name = self.text(column);
        if name.is_empty() || name.contains(char::is_control) {
            return Err(self.cell_error(column, "holds a control character"));
        }
        Ok(name)
    }

    /// A clip's file name. A spreadsheet's row of totals would otherwise pass for a very long clip.
    pub fn filename(&self, column: usize) -> Result<&str> {
        if self.text(column).is_empty() {
            let row = quoted(self.cells.join(" ").trim());
            return Err(
                self.error(format!("the row {row} has no filename; remove any row of units or totals"))
            );
        }
        let name = self.name(column)?;
        let word = name.trim_end_matches(':');
        if ["total", "totals", "grand total", "sum"].iter().any(|total| word.eq_ignore_ascii_case(total)) {
            return Err(self.cell_error(column, "looks like a row of totals, not a clip; remove the row"));
        }
        Ok(name)
    }

    /// A number, which may be infinite but is never NaN.
    #[inline]
    fn number(&self, column: usize) -> Result<f64> {
        match fast_float2::parse::<f64, _>(self.text(column)) {
            Ok(number) if !number.is_nan() => Ok(number),
            _ => self.unusual_number(column),
        }
    }

    #[cold]
    fn unusual_number(&self, column: usize) -> Result<f64> {
        match with_decimal_comma(self.text(column)) {
            Some(number) if self.table.has_decimal_commas() => Ok(number),
            Some(_) => Err(self.cell_error(
                column,
                "could have a decimal comma or a thousands separator; write it with a decimal point",
            )),
            None => Err(self.cell_error(column, "is not a number")),
        }
    }

    /// A time in seconds.
    pub fn seconds(&self, column: usize) -> Result<f64> {
        as_seconds(self.number(column)?).map_err(|cause| self.error(cause))
    }
}

pub(crate) fn as_seconds(number: f64) -> std::result::Result<f64, String> {
    if number.abs() > MAX_SECONDS {
        return Err(format!("the time {number:?} is beyond the limit of {MAX_SECONDS} seconds"));
    }
    // Adding zero turns -0.0 into 0.0, so that times sort as they compare.
    Ok(number + 0.0)
}
