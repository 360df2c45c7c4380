//! Cuts text into records of cells.
//!
//! General CSV readers take an unclosed quote to run to the end of the file, which would silently lose rows,
//! and they count lines only at line feeds.

use std::borrow::Cow;

use crate::spreadsheet::unescape_formula;

/// What the quotes of one record enclose.
#[derive(Default)]
struct Enclosed {
    separators: usize,
    /// The most separators in a cell that also holds a line break.
    separators_across_lines: usize,
}

/// How the quotes of a record were taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quotes {
    /// They enclose cells, or there are none.
    Regular,
    /// Some were typed as text, so a cell may start with one.
    Stray,
}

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

    /// The same position, with cells separated by this ASCII character. A run of spaces counts as one.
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

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Replaces `cells` with those of the next record, trimmed and unquoted, in a table of so many `columns`.
    ///
    /// Raven and Audacity write quotes as they were typed. So where a quote is never closed, or where two ditto
    /// marks would swallow a row or a column, the line is read again with those quotes as text.
    pub fn read(&mut self, cells: &mut Vec<Cow<'a, str>>, columns: usize) -> Quotes {
        let start = self.clone();
        let is_tabbed = self.separator == b'\t';
        if let Some(Enclosed { separators, separators_across_lines }) =
            self.read_cells(cells, Quotes::Regular)
        {
            let swallows_row = separators_across_lines >= if is_tabbed { 1 } else { columns.max(2) - 1 };
            let swallows_column = is_tabbed && separators > 0 && cells.len() + separators == columns;
            if !swallows_row && !swallows_column {
                return Quotes::Regular;
            }
        }
        *self = start;
        self.read_cells(cells, Quotes::Stray);
        Quotes::Stray
    }

    /// Fails on a quote that does not enclose a cell, unless `quotes` may be stray.
    fn read_cells(&mut self, cells: &mut Vec<Cow<'a, str>>, quotes: Quotes) -> Option<Enclosed> {
        let mut enclosed = Enclosed::default();
        cells.clear();
        loop {
            if self.separator == b' ' {
                self.rest = self.rest.trim_start_matches(' ');
            }
            let end = self.cell_end();
            let cell = trim(&self.rest[..end]);
            let quoted = if cell.starts_with('"') { self.quoted_cell(quotes, &mut enclosed) } else { None };
            match quoted {
                Some(cell) => cells.push(cell),
                None if cell.starts_with('"') && quotes == Quotes::Regular => return None,
                None => {
                    cells.push(Cow::Borrowed(unescape_formula(cell)));
                    self.take(end);
                }
            }
            if self.end_cell() {
                if self.separator == b' ' {
                    cells.pop_if(|cell| cell.is_empty());
                }
                return Some(enclosed);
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

    /// The most cells that any line which is left could have.
    pub fn most_cells_in_a_line(&self) -> usize {
        let bytes = self.rest.as_bytes();
        let (mut cells, mut most) = (1, 1);
        for at in memchr::memchr2_iter(self.separator, b'\n', bytes) {
            cells = if bytes[at] == b'\n' { 1 } else { cells + 1 };
            most = cells.max(most);
        }
        most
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

    /// Moves past the next cell, if quotes enclose it. Among stray quotes, they must do so within the line, and
    /// before the next tab.
    #[cold]
    fn quoted_cell(&mut self, quotes: Quotes, enclosed: &mut Enclosed) -> Option<Cow<'a, str>> {
        let text = &self.rest.trim_start()[1..];
        let is_barrier = |letter| quotes == Quotes::Stray && matches!(letter, '\t' | '\n' | '\r');
        let mut end = 0;
        loop {
            end += text[end..].find(|letter| letter == '"' || is_barrier(letter))?;
            if !text[end..].starts_with("\"\"") {
                break;
            }
            end += 2;
        }
        let inner = &text[..end];
        let mut after = Self { rest: text[end..].strip_prefix('"')?, ..self.clone() };
        if !after.take(after.cell_end()).trim_end().is_empty() {
            return None;
        }
        let separators = inner.matches(char::from(self.separator)).count();
        enclosed.separators += separators;
        if inner.contains(['\n', '\r']) {
            enclosed.separators_across_lines = enclosed.separators_across_lines.max(separators);
        }
        *self = Self { line: self.line + inner.matches('\n').count(), ..after };
        let inner = unescape_formula(inner.trim());
        Some(if inner.contains('"') { inner.replace("\"\"", "\"").into() } else { inner.into() })
    }
}

/// `str::trim`, without decoding characters in the usual case of nothing to trim.
fn trim(cell: &str) -> &str {
    match cell.as_bytes() {
        [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic() => cell,
        _ => cell.trim(),
    }
}
