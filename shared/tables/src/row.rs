//! The cells of one row, as names and numbers.

use std::borrow::Cow;

use crate::MAX_SECONDS;
use crate::error::{Error, Result, quoted};
use crate::names::narrowed;
use crate::records::Records;
use crate::table::Table;

pub(crate) fn with_decimal_comma(cell: &str) -> Option<f64> {
    let (whole, fraction) = cell.split_once(',')?;
    format!("{whole}.{fraction}").parse().ok()
}

pub(crate) fn could_be_thousands(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+']).split_once(',').is_some_and(|(whole, fraction)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3
    })
}

/// An empty row holds nothing, and nor does a code fence.
pub(crate) fn holds_something(cells: &[Cow<str>]) -> bool {
    cells.iter().any(|cell| !cell.is_empty() && !cell.starts_with("```"))
}

/// One row of a table. Cells that a short row leaves out are empty.
pub(crate) struct Row<'t, 'a> {
    table: &'t Table<'a>,
    pub line: usize,
    cells: Vec<Cow<'a, str>>,
}

impl<'t, 'a> Row<'t, 'a> {
    pub fn new(table: &'t Table<'a>) -> Self {
        Self { table, line: 0, cells: Vec::new() }
    }

    /// Becomes the next record, and says whether that holds something. A repeat of the header, as in files that
    /// were joined, does not.
    pub fn read(&mut self, records: &mut Records<'a>) -> Result<bool> {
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
        Ok(holds_something(&self.cells) && self.cells != self.table.header)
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
    pub fn number(&self, column: usize) -> Result<f64> {
        match fast_float2::parse::<f64, _>(self.text(column)) {
            Ok(number) if !number.is_nan() => Ok(number),
            _ => self.unusual_number(column),
        }
    }

    /// One with wide digits, the unit "s" or a decimal comma.
    #[cold]
    fn unusual_number(&self, column: usize) -> Result<f64> {
        let cell = narrowed(self.text(column));
        let cell = cell.strip_suffix('s').map_or(&*cell, str::trim_end);
        if let Some(number) = cell.parse::<f64>().ok().filter(|number| !number.is_nan()) {
            return Ok(number);
        }
        match with_decimal_comma(cell) {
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
