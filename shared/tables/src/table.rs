//! What all tables share: a header found by its column names, and rows of names and numbers.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::MAX_TABLE_BYTES;
use crate::columns::{self, is_named};
use crate::error::{Error, Result};
use crate::records::Records;
use crate::row::{Row, could_be_thousands, holds_something, with_decimal_comma};

/// How far down a file the header may be.
const MAX_TITLE_LINES: usize = 100;

/// So many wrong rows have one cause, which the first few show.
const MAX_FAULTY_ROWS: usize = 50;

const SEPARATORS: [u8; 3] = *b"\t,;";

/// Opens a table that has the `wanted` columns, and gives it to `read` with their positions.
pub(crate) fn with_table<const N: usize, T>(
    path: &Path,
    wanted: [&str; N],
    read: impl FnOnce(&Table, [usize; N]) -> Result<T>,
) -> Result<T> {
    with_text(path, |text| {
        let table = Table::find(path, text, &wanted, &wanted)?;
        read(&table, table.columns(wanted)?)
    })
}

/// Gives a file's text to `read`.
pub(crate) fn with_text<T>(path: &Path, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let bytes = read_bytes(path).map_err(|cause| Error::in_file(path, format!("cannot be read: {cause}")))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        return Err(Error::at_line(path, line, "this is not UTF-8 text; save the table as UTF-8 TSV or CSV"));
    }
    read(&text)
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

/// A table whose header has been found.
pub(crate) struct Table<'a> {
    path: &'a Path,
    pub header: Vec<Cow<'a, str>>,
    header_line: usize,
    body: Records<'a>,
    has_decimal_commas: OnceCell<bool>,
}

impl<'a> Table<'a> {
    /// The header is the first row with the `wanted` columns. An error names the `usual` ones.
    pub fn find(path: &'a Path, text: &'a str, wanted: &[&str], usual: &[&str]) -> Result<Self> {
        let mut lines = Records::new(text);
        let mut header = Vec::new();
        let mut nearest: Option<(usize, Vec<&str>)> = None;
        while !lines.is_finished() && lines.line() <= MAX_TITLE_LINES {
            for separator in SEPARATORS {
                let mut body = lines.separated_by(separator);
                if body.read(&mut header).is_err() {
                    continue;
                }
                let lacks = |name: &&str| columns::matching(&header, name).is_empty();
                if !wanted.iter().any(lacks) {
                    let header_line = lines.line();
                    return Ok(Self { path, header, header_line, body, has_decimal_commas: OnceCell::new() });
                }
                let missing: Vec<&str> = usual.iter().copied().filter(lacks).collect();
                if missing.len() < nearest.as_ref().map_or(usual.len(), |(_, names)| names.len()) {
                    nearest = Some((lines.line(), missing));
                }
            }
            lines.skip_line();
        }
        let expected =
            format!("expected a header with {}, separated by tabs, commas or semicolons", usual.join(", "));
        Err(match nearest {
            Some((line, missing)) => {
                Error::at_line(path, line, format!("no column is named {}; {expected}", missing.join(" or ")))
            }
            None if text.trim().is_empty() => Error::in_file(path, format!("the file is empty; {expected}")),
            None => Error::in_file(path, format!("the file has no header; {expected}")),
        })
    }

    /// The table with this `header`, if `text` has none of its own: it is empty, or starts with two numbers.
    pub fn headerless(path: &'a Path, text: &'a str, header: &[&'a str]) -> Option<Self> {
        let is_number = |cell: &str| cell.parse::<f64>().is_ok() || with_decimal_comma(cell).is_some();
        let starts_with_numbers = |body: &Records<'a>| {
            let (mut records, mut cells) = (body.clone(), Vec::new());
            while !records.is_finished() && records.read(&mut cells).is_ok() {
                if holds_something(&cells) {
                    return matches!(&cells[..], [start, end, ..] if is_number(start) && is_number(end));
                }
            }
            text.trim().is_empty()
        };
        // Commas go last, since they may be decimal ones.
        let body = b"\t;,".map(|separator| Records::new(text).separated_by(separator));
        let body = body.into_iter().find(starts_with_numbers)?;
        let header = header.iter().copied().map(Cow::Borrowed).collect();
        Some(Self { path, header, header_line: 1, body, has_decimal_commas: OnceCell::new() })
    }

    /// The position of the column `name`, or of one that [means the same](columns::matching).
    pub fn column(&self, name: &str) -> Result<Option<usize>> {
        match columns::matching(&self.header, name)[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            [first, ..] if is_named(&self.header[first], name) => {
                Err(self.header_error(format!("two columns are named {name}")))
            }
            [first, second, ..] => {
                let [first, second] = [first, second].map(|column| &self.header[column]);
                Err(self.header_error(format!(
                    "{first:?} or {second:?} could be the {name} column; give one that name"
                )))
            }
        }
    }

    /// The positions of columns that the header was found by.
    pub fn columns<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let mut columns = [0; N];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = self.column(name)?.expect("the header was chosen for having every wanted column");
        }
        Ok(columns)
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
        let (mut records, mut row) = (self.body.clone(), Row::new(self));
        while !records.is_finished() {
            if row.read(&mut records)? {
                visit(&row)?;
            }
        }
        Ok(())
    }

    /// Like [`Table::for_each_row`], but a row that `visit` refuses is added to `faults` and stops nothing.
    pub fn for_each_row_noting(
        &self,
        faults: &mut Vec<Error>,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let before = faults.len();
        self.for_each_row(|row| {
            faults.extend(visit(row).err());
            if faults.len() - before >= MAX_FAULTY_ROWS {
                return Err(
                    row.error(format!("{MAX_FAULTY_ROWS} rows are wrong by here, so no more were read"))
                );
            }
            Ok(())
        })
    }

    /// Visits each row's line and numbers. Only those at `columns` need be numbers, and none of them is NaN.
    pub fn for_each_row_of_numbers(
        &self,
        columns: &[usize],
        mut visit: impl FnMut(usize, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let (mut records, mut row) = (self.body.clone(), Row::new(self));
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
    pub fn has_decimal_commas(&self) -> bool {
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
