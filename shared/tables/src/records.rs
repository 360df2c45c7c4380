//! Cuts text into records of cells.
//!
//! General CSV readers take an unclosed quote to run to the end of the file, which would silently lose rows,
//! and they count lines only at line feeds.

use std::borrow::Cow;

/// A quoted cell that never ends, or has text after its closing quote.
pub(crate) struct BadQuote;

/// A position in a table's text.
#[derive(Clone)]
pub(crate) struct Records<'a> {
    rest: &'a str,
    separator: u8,
    line: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, separator: b'\t', line: 1 }
    }

    /// The same position, with cells separated by this ASCII character.
    pub fn separated_by(&self, separator: u8) -> Self {
        Self { separator, ..self.clone() }
    }

    /// The line on which the next record starts.
    pub fn line(&self) -> usize {
        self.line
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    /// Moves past one line without looking at its quotes, and returns it.
    pub fn skip_line(&mut self) -> &'a str {
        let end = memchr::memchr2(b'\n', b'\r', self.rest.as_bytes()).unwrap_or(self.rest.len());
        let line = self.take(end);
        self.end_cell();
        line
    }

    /// Replaces `cells` with those of the next record, trimmed and unquoted.
    pub fn read(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Result<(), BadQuote> {
        cells.clear();
        loop {
            let end = self.cell_end();
            let cell = trim(&self.rest[..end]);
            if cell.starts_with('"') {
                cells.push(self.quoted_cell()?);
            } else {
                cells.push(Cow::Borrowed(cell));
                self.take(end);
            }
            if self.end_cell() {
                return Ok(());
            }
        }
    }

    /// Fills `numbers` from the next record and moves past it, if it is just so many bare, finite numbers.
    /// The parser finds where each ends, so nearly all of a score table is read in a single pass.
    pub fn read_bare_numbers(&mut self, numbers: &mut [f64]) -> bool {
        let mut rest = self.rest.as_bytes();
        let last = numbers.len() - 1;
        for (column, number) in numbers.iter_mut().enumerate() {
            let Ok((parsed, length)) = fast_float2::parse_partial::<f64, _>(rest) else { return false };
            rest = match &rest[length..] {
                _ if !parsed.is_finite() => return false,
                [byte, after @ ..] if column < last && *byte == self.separator => after,
                end @ ([] | [b'\n' | b'\r', ..]) if column == last => end,
                _ => return false,
            };
            *number = parsed;
        }
        self.take(self.rest.len() - rest.len());
        self.end_cell()
    }

    /// About how many records of `cells` cells are left.
    pub fn estimate_left(&self, cells: usize) -> usize {
        memchr::memchr_iter(b'\n', self.rest.as_bytes()).count().min(self.rest.len() / (2 * cells)) + 1
    }

    fn cell_end(&self) -> usize {
        memchr::memchr3(self.separator, b'\n', b'\r', self.rest.as_bytes()).unwrap_or(self.rest.len())
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    /// Moves past the separator or line end after a cell, and says whether the record is over.
    fn end_cell(&mut self) -> bool {
        let (bytes, record_over) = match self.rest.as_bytes() {
            [] => (0, true),
            [b'\r', b'\n', ..] => (2, true),
            [byte, ..] => (1, *byte != self.separator),
        };
        self.take(bytes);
        self.line += usize::from(record_over);
        record_over
    }

    #[cold]
    fn quoted_cell(&mut self) -> Result<Cow<'a, str>, BadQuote> {
        self.rest = &self.rest.trim_start()[1..];
        let mut end = 0;
        loop {
            end += self.rest[end..].find('"').ok_or(BadQuote)?;
            if !self.rest[end + 1..].starts_with('"') {
                break;
            }
            end += 2;
        }
        let inner = self.take(end);
        self.line += inner.matches('\n').count();
        if self.take(self.cell_end()).trim_end() != "\"" {
            return Err(BadQuote);
        }
        let inner = inner.trim();
        Ok(if inner.contains('"') { inner.replace("\"\"", "\"").into() } else { inner.into() })
    }
}

/// `str::trim`, without decoding characters in the usual case of nothing to trim.
fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => cell,
        _ => cell.trim(),
    }
}
