//! What all tables share: columns that are found by their names, and rows of names and numbers.

mod search;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::path::Path;

pub(crate) use self::search::{MAX_TITLE_LINES, Wanted, with_table};
use crate::columns::{Column, Header, Naming};
use crate::error::{Error, Result, quoted};
use crate::options::{Options, Role};
use crate::records::Records;
use crate::row::{Row, could_be_thousands, is_number, with_decimal_comma};

/// So many wrong rows have one cause, which the first few show.
const MAX_FAULTY_ROWS: usize = 50;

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

    pub fn has_header(&self) -> bool {
        self.header_line.is_some()
    }

    /// How many cells a full row has. Without a header, those after the label are optional.
    pub fn width(&self) -> usize {
        let cells = &self.header.cells;
        let after_label =
            || cells.iter().skip(2).position(|name| name == Column::Label.name()).map(|at| at + 3);
        if self.has_header() { cells.len() } else { after_label().unwrap_or(cells.len()) }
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
    pub fn for_each_row(&self, mut visit: impl FnMut(&Row<'_, 'a>) -> Result<()>) -> Result<()> {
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
        mut visit: impl FnMut(&Row<'_, 'a>) -> Result<()>,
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
            records.read(&mut cells, self.width());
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
