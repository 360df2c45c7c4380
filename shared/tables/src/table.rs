//! What all tables share: a header found by its column names, and rows of names and numbers.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::path::Path;

use crate::columns::{Column, Header, Naming};
use crate::error::{Error, Result, quoted};
use crate::options::{Options, Role};
use crate::records::Records;
use crate::row::{Row, could_be_thousands, holds_something, is_number, with_decimal_comma};
use crate::text::with_text;

/// How far down a file the header may be.
pub(crate) const MAX_TITLE_LINES: usize = 100;

/// So many wrong rows have one cause, which the first few show.
const MAX_FAULTY_ROWS: usize = 50;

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

/// A table whose columns are known.
pub(crate) struct Table<'a> {
    path: &'a Path,
    pub header: Header<'a>,
    /// Absent if the file has no header, and the shape of its rows showed the columns.
    header_line: Option<usize>,
    body: Records<'a>,
    role: Option<Role>,
    /// Where spaces separate cells, the column that takes all the words for which there is no other.
    pub label_with_spaces: Option<usize>,
    has_decimal_commas: OnceCell<bool>,
    /// The columns that [`Table::refuse_thousands`] has passed.
    without_thousands: RefCell<Vec<usize>>,
}

impl<'a> Table<'a> {
    /// A table without a header line, whose rows start at `body`.
    pub fn with_columns(path: &'a Path, cells: Vec<Cow<'a, str>>, body: Records<'a>) -> Self {
        Self {
            path,
            header: Header::new(cells, Options::NONE),
            header_line: None,
            body,
            role: None,
            label_with_spaces: None,
            has_decimal_commas: OnceCell::new(),
            without_thousands: RefCell::default(),
        }
    }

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

    pub fn has_header(&self) -> bool {
        self.header_line.is_some()
    }

    pub fn separator(&self) -> u8 {
        self.body.separator()
    }

    /// The position of `column`, under any of its names. Several candidates are an error.
    pub fn column(&self, column: Column) -> Result<Option<usize>> {
        let Some((positions, naming)) = self.header.matching(column) else { return Ok(None) };
        if let [position] = positions[..] {
            return Ok(Some(position));
        }
        let name = self.header.name(column);
        let candidates = Vec::from_iter(positions.iter().map(|&at| &self.header.cells[at]));
        Err(self.header_error(match self.role.and_then(|role| role.option_for(column)) {
            _ if naming == Naming::Exact => format!("two columns are named {name}; rename one"),
            Some(option) if column == Column::Label => {
                format!("say which of {candidates:?} holds the labels, with {option}")
            }
            Some(option) => format!("say which of {candidates:?} is the {name} column, with {option}"),
            None => format!("any of {candidates:?} could be the {name} column; give one that name"),
        }))
    }

    pub fn header_error(&self, cause: impl ToString) -> Error {
        self.error_at(self.header_line.unwrap_or(1), cause)
    }

    pub fn path(&self) -> &Path {
        self.path
    }

    pub fn error_at(&self, line: usize, cause: impl ToString) -> Error {
        Error::at_line(self.path, line, cause)
    }

    pub fn estimate_rows(&self) -> usize {
        self.body.estimate_left(self.header.cells.len())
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
        let mut numbers = vec![0.0; self.header.cells.len()];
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

    /// The first thing that `find` makes of a record's line and cells.
    pub fn find_in_rows<T>(&self, mut find: impl FnMut(usize, &[Cow<str>]) -> Option<T>) -> Option<T> {
        let (mut records, mut cells) = (self.body.clone(), Vec::new());
        while !records.is_finished() {
            let line = records.line();
            records.read(&mut cells, self.header.cells.len());
            if let Some(found) = find(line, &cells) {
                return Some(found);
            }
        }
        None
    }

    /// Whether the table holds a number whose comma cannot be a thousands separator, as in 0,25.
    pub fn has_decimal_commas(&self) -> bool {
        let shows_it = |cell: &Cow<str>| with_decimal_comma(cell).is_some() && !could_be_thousands(cell, ',');
        *self
            .has_decimal_commas
            .get_or_init(|| self.find_in_rows(|_, cells| cells.iter().any(shows_it).then_some(())).is_some())
    }

    /// Fails if a column with decimal commas also holds a number such as 1.800, which may mean 1800 there.
    pub fn refuse_thousands(&self, column: usize) -> Result<()> {
        if self.without_thousands.borrow().contains(&column) {
            return Ok(());
        }
        self.without_thousands.borrow_mut().push(column);
        let error = self.find_in_rows(|line, cells| {
            let cell = cells.get(column).filter(|cell| could_be_thousands(cell, '.') && is_number(cell))?;
            let cause = "could have a decimal point or a thousands separator, since its column has decimal commas; \
                         write them all one way";
            Some(self.error_at(line, format!("{} {cause}", quoted(cell))))
        });
        error.map_or(Ok(()), Err)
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
