//! The cells of one row, as names and numbers.

use std::borrow::Cow;

use crate::MAX_SECONDS;
use crate::error::{Error, Result, quoted};
use crate::names::narrowed;
use crate::records::{Quotes, Records};
use crate::table::Table;

const UNCLOSED_QUOTE: &str = "a cell that starts with a quote does not end with one";

pub(crate) fn with_decimal_comma(cell: &str) -> Option<f64> {
    let (whole, fraction) = cell.split_once(',')?;
    format!("{whole}.{fraction}").parse().ok()
}

/// The number in a cell such as `1,234.5`, `1.234,5` or `1 234`, whose marks can be read in only one way.
fn with_grouped_digits(cell: &str) -> Option<f64> {
    let mark = cell.chars().find(|letter| ",. '’".contains(*letter))?;
    let (whole, fraction) = match cell.rsplit_once([',', '.']) {
        Some((whole, fraction)) if !cell[whole.len()..].starts_with(mark) => (whole, fraction),
        _ if matches!(mark, ',' | '.') => return None,
        _ => (cell, "0"),
    };
    let mut groups = whole.trim_start_matches('-').split(mark);
    let is_grouped = groups.next().is_some_and(|first| (1..=3).contains(&first.len()))
        && groups.all(|group| group.len() == 3);
    format!("{}.{fraction}", whole.replace(mark, "")).parse().ok().filter(|_| is_grouped)
}

/// Whether the cell is a finite number, with either decimal mark.
pub(crate) fn is_number(cell: &str) -> bool {
    let cell = narrowed(cell);
    cell.parse::<f64>().ok().or_else(|| with_decimal_comma(&cell)).is_some_and(f64::is_finite)
}

/// Whether the cell could be a whole number in which `mark` sets off the thousands.
pub(crate) fn could_be_thousands(cell: &str, mark: char) -> bool {
    cell.trim_start_matches(['-', '+']).split_once(mark).is_some_and(|(whole, fraction)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && fraction.len() == 3
    })
}

/// Whether the cell is empty, or holds what pandas or R writes for an empty one.
pub(crate) fn is_blank(cell: &str) -> bool {
    matches!(cell, "" | "nan" | "NaN" | "NA")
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
    quotes: Quotes,
    /// See [`Table::width`].
    width: usize,
}

impl<'t, 'a> Row<'t, 'a> {
    pub fn new(table: &'t Table<'a>) -> Self {
        Self { table, line: 0, cells: Vec::new(), quotes: Quotes::Regular, width: table.width() }
    }

    /// Becomes the next record, and says whether that holds something. A repeat of the header, as in files that
    /// were joined, does not.
    pub fn read(&mut self, records: &mut Records<'a>) -> Result<bool> {
        let header = &self.table.header.cells;
        self.line = records.line();
        self.quotes = records.read(&mut self.cells, self.width);
        if self.cells.len() > header.len() {
            self.fit_to_header()?;
        }
        Ok(holds_something(&self.cells) && self.cells != *header)
    }

    #[cold]
    fn fit_to_header(&mut self) -> Result<()> {
        let header = &self.table.header.cells;
        let (cells, columns) = (self.cells.len(), header.len());
        if let Some(label) = self.table.label_with_spaces {
            let words = self.cells.drain(label..=label + cells - columns).collect::<Vec<_>>().join(" ");
            self.cells.insert(label, words.into());
        } else if self.cells[columns..].iter().any(|cell| !cell.is_empty()) {
            return Err(self.error(if !self.table.has_header() {
                format!(
                    "the row has {cells} cells, but without a header only these are known: {}; add a header that \
                     names the columns",
                    header.join(", ")
                )
            } else if self.quotes == Quotes::Stray {
                UNCLOSED_QUOTE.into()
            } else {
                format!("the row has {cells} cells but the header has {columns}; quote any cell that holds the separator")
            }));
        }
        Ok(())
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        self.table.error_at(self.line, cause)
    }

    /// An error that shows the cell and its column.
    #[cold]
    pub fn cell_error(&self, column: usize, cause: &str) -> Error {
        let name = self.table.header.cells[column].escape_debug();
        self.error(match self.text(column) {
            "" => format!("{name} is empty"),
            cell => format!("{name} {} {cause}", quoted(cell)),
        })
    }

    pub fn text(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    /// The cell, which mostly borrows from the table's text and so outlives the row.
    pub fn cell(&self, column: usize) -> Cow<'a, str> {
        self.cells.get(column).cloned().unwrap_or_default()
    }

    pub fn is_blank(&self, column: usize) -> bool {
        is_blank(self.text(column))
    }

    /// The text of a cell that is used. In a table that quotes its cells, a stray quote there is a slip.
    #[inline]
    pub fn words(&self, column: usize) -> Result<&str> {
        let text = self.text(column);
        if self.quotes == Quotes::Stray && text.starts_with('"') {
            if text == "\"" {
                return Err(
                    self.cell_error(column, "is a ditto mark, or a quote that is not closed; write it out")
                );
            }
            if self.table.has_header() && !self.table.header.is_ravens() {
                return Err(self.error(UNCLOSED_QUOTE));
            }
        }
        Ok(text)
    }

    /// A file name or a label: not empty, and safe to print.
    pub fn name(&self, column: usize) -> Result<&str> {
        let name = self.words(column)?;
        // The test of bytes is vectorised, and nearly every name passes it.
        let is_plain = name.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte));
        if name.is_empty() || !is_plain && name.contains(char::is_control) {
            return Err(self.cell_error(column, "holds a control character"));
        }
        Ok(name)
    }

    /// Fails if the cell heads a spreadsheet's row of totals.
    #[inline]
    pub fn refuse_totals(&self, column: usize) -> Result<()> {
        let text = self.text(column);
        let word = text.strip_suffix(':').unwrap_or(text);
        if ["total", "totals", "grand total", "sum"].iter().any(|total| word.eq_ignore_ascii_case(total)) {
            return Err(self.cell_error(column, "looks like a row of totals, not a clip; remove the row"));
        }
        Ok(())
    }

    /// A clip's file name. A spreadsheet's row of totals would otherwise pass for a very long clip.
    pub fn filename(&self, column: usize) -> Result<&str> {
        if self.text(column).is_empty() {
            let row = quoted(self.cells.join(" ").trim());
            return Err(
                self.error(format!("the row {row} has no filename; remove any row of units or totals"))
            );
        }
        self.refuse_totals(column)?;
        self.name(column)
    }

    /// A number, which may be infinite but is never NaN.
    #[inline]
    pub fn number(&self, column: usize) -> Result<f64> {
        match fast_float2::parse::<f64, _>(self.text(column)) {
            Ok(number) if !number.is_nan() => Ok(number),
            _ => self.unusual_number(column),
        }
    }

    /// One with wide digits, the unit "s", thousands separators or a decimal comma.
    #[cold]
    fn unusual_number(&self, column: usize) -> Result<f64> {
        let cell = narrowed(self.text(column));
        let cell = cell.strip_suffix('s').map_or(&*cell, str::trim_end);
        if let Some(number) = cell.parse::<f64>().ok().filter(|number| !number.is_nan()) {
            return Ok(number);
        }
        if let Some(number) = with_grouped_digits(cell) {
            let has_decimal_comma = cell.rfind(',') > cell.rfind('.');
            return if has_decimal_comma {
                self.table.refuse_thousands(column).map(|()| number)
            } else {
                Ok(number)
            };
        }
        match with_decimal_comma(cell) {
            Some(number) if self.table.has_decimal_commas() => {
                self.table.refuse_thousands(column).map(|()| number)
            }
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
