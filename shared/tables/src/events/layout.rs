//! Which column of a table of events holds what.

use super::Reading;
use crate::columns::{self, is_named};
use crate::error::Result;
use crate::names::clip_id;
use crate::row::Row;
use crate::table::Table;

/// DESED's columns. Audacity's are the last three, without a header.
pub(super) const USUAL: [&str; 4] = ["filename", "onset", "offset", "event_label"];

/// Positions in a table's header.
pub(super) struct Layout {
    pub filename: Option<usize>,
    pub group: Option<usize>,
    onset: usize,
    offset: usize,
    label: Option<usize>,
    /// Raven's number of the selection.
    pub selection: Option<usize>,
    /// Raven's name or path of the file in which the selection begins.
    pub sound_file: Option<usize>,
    /// Raven's onset within that file. Its other times count from the start of the first file that was open.
    pub file_offset: Option<usize>,
}

pub(crate) fn is_ravens(table: &Table) -> bool {
    table.header.iter().any(|cell| is_named(cell, "begin time"))
}

impl Layout {
    /// With `may_be_of_one`, the table need not name its clips.
    pub fn of(table: &Table, reading: &Reading, may_be_of_one: bool) -> Result<Self> {
        let [onset, offset] = table.columns(["onset", "offset"])?;
        let ravens = |name| if is_ravens(table) { table.column(name) } else { Ok(None) };
        let layout = Self {
            filename: table.column("filename")?,
            group: table.column("group")?,
            onset,
            offset,
            label: label_column(table, reading)?,
            selection: ravens("selection")?,
            sound_file: ravens("begin file")?.or(ravens("begin path")?),
            file_offset: ravens("file offset")?,
        };
        if layout.names_no_clips() && !may_be_of_one {
            return Err(table
                .header_error("no column is named filename, and the file is not named after a recording"));
        }
        Ok(layout)
    }

    pub fn names_no_clips(&self) -> bool {
        self.filename.is_none() && self.sound_file.is_none()
    }

    /// Audacity puts a label's band of frequencies in a second row, after a backslash.
    pub fn holds_frequencies(&self, row: &Row) -> bool {
        self.names_no_clips() && row.text(self.onset) == "\\"
    }

    /// The onset and offset, unless the row holds only a clip's name.
    pub fn times(&self, row: &Row, earliest_onset: f64) -> Result<Option<(f64, f64)>> {
        if [self.onset, self.offset].into_iter().chain(self.label).all(|column| row.is_blank(column)) {
            return Ok(None);
        }
        let (begin, end) = (row.seconds(self.onset)?, row.seconds(self.offset)?);
        if begin > end {
            return Err(row.error(format!("the onset {begin} is after the offset {end}")));
        }
        let file_offset = self.file_offset.filter(|_| !self.names_no_clips());
        let onset = file_offset.map_or(Ok(begin), |column| row.seconds(column))?;
        if onset < earliest_onset {
            return Err(row.cell_error(file_offset.unwrap_or(self.onset), "is negative"));
        }
        Ok(Some((onset, onset.max(end + (onset - begin)))))
    }

    pub fn label<'a>(&self, row: &'a Row, default: Option<&'a str>) -> Result<&'a str> {
        let written = self.label.filter(|&column| !row.is_blank(column)).map(|column| row.text(column));
        written.or(default).ok_or_else(|| {
            row.error("event_label is empty; label the event, or give its set a `default_label`")
        })
    }
}

fn label_column(table: &Table, reading: &Reading) -> Result<Option<usize>> {
    let name = reading.label_column.unwrap_or("event_label");
    let named = |columns: &[usize]| Vec::from_iter(columns.iter().map(|&column| &table.header[column]));
    match &columns::matching(&table.header, name)[..] {
        [] if reading.label_column.is_none() && reading.default_label.is_some() => Ok(None),
        [] => Err(table.header_error(format!(
            "no column is named {name}; say which of {:?} holds the labels, with `label_column`",
            table.header
        ))),
        several @ [first, _, ..] if !is_named(&table.header[*first], name) => Err(table.header_error(
            format!("say which of {:?} holds the labels, with `label_column`", named(several)),
        )),
        _ => table.column(name),
    }
}

/// The clip that Raven's `path` means, in the table named after `recording`. The path is of the annotator's
/// machine, so only its last part counts, within the table's own folder if the recording is there.
pub(super) fn sound_file(path: &str, recording: &str, is_recording: &dyn Fn(&str) -> bool) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    let beside = recording.rsplit_once('/').map_or(name.to_owned(), |(folder, _)| format!("{folder}/{name}"));
    match beside {
        _ if clip_id(&beside) == clip_id(recording) && is_recording(recording) => recording.to_owned(),
        _ if is_recording(&beside) => beside,
        _ => name.to_owned(),
    }
}
