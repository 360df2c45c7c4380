//! Recognising a table of events in a file's text.

use std::path::Path;

use super::headerless::{self, Clues};
use crate::columns::Column;
use crate::error::Result;
use crate::options::Reading;
use crate::records::Records;
use crate::row::is_number;
use crate::table::{MAX_TITLE_LINES, Table, Wanted};

const USUAL: [Column; 4] = [Column::Filename, Column::Onset, Column::Offset, Column::Label];

/// The table of events in `text`, with or without a header.
pub(crate) fn find_table<'a>(
    path: &'a Path,
    text: &'a str,
    reading: &Reading<'a>,
    is_named: bool,
) -> Result<Table<'a>> {
    find(path, text, reading, Clues { recordings: reading.recordings, is_named, may_have_title: is_named })
}

pub(super) fn find<'a>(
    path: &'a Path,
    text: &'a str,
    reading: &Reading<'a>,
    clues: Clues,
) -> Result<Table<'a>> {
    let bare = |may_have_title| headerless::find(path, text, Clues { may_have_title, ..clues });
    // A title such as `Survey 12 05 2023` has the shape of a row too, so only Audacity's own shape goes before a header.
    let is_audacitys =
        |table: &Table| table.separator() != b' ' && table.header.cells[0] == Column::Onset.name();
    if let Some(table) = clues.is_named.then(|| bare(false)).flatten().filter(is_audacitys) {
        return Ok(table);
    }
    let columns = &USUAL[usize::from(clues.is_named)..];
    let wanted = Wanted { columns, options: reading.options, role: Some(reading.role) };
    Table::find(path, text, wanted, |header| header.has_times()).or_else(|mut error| {
        if error.line.is_none() && !text.trim().is_empty() {
            let name = if clues.is_named { "" } else { "a file name, " };
            error.cause +=
                &format!("; without a header, each row must hold {name}a start and an end in seconds");
        }
        let table = bare(false).or_else(|| clues.may_have_title.then(|| bare(true))?);
        table.filter(|_| !text.trim().is_empty()).ok_or(error)
    })
}

/// A schedule or a log of recordings has times too, but no labels.
pub(super) fn holds_events(table: &Table) -> bool {
    table.header.has(Column::Label) || table.header.is_ravens()
}

/// Whether one of the first lines has two cells that are numbers, as a table of events would.
pub(super) fn has_numbers(text: &str) -> bool {
    let mut lines = Records::new(text);
    (0..MAX_TITLE_LINES).any(|_| {
        let cells = lines.skip_line().split(['\t', ',', ';']).map(|cell| cell.replace(['\0', '"', ':'], ""));
        cells.filter(|cell| is_number(cell.trim())).count() > 1
    })
}
