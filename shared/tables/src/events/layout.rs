//! Which column of a table of events holds what.

use crate::columns::{Column, Naming};
use crate::confidence::ConfidenceColumn;
use crate::error::{Error, Result};
use crate::options::{Reading, Role};
use crate::row::Row;
use crate::table::Table;

/// Where a table says which clip a row belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClipColumn {
    /// Nowhere, so the name of the file must.
    None,
    Filename(usize),
    /// Raven's path or name of the sound file in which the selection begins.
    SoundFile(usize),
}

#[derive(Clone, Copy)]
enum End {
    Offset(usize),
    Duration(usize),
}

/// Positions in a table's header.
pub(super) struct Layout<'a> {
    reading: &'a Reading<'a>,
    pub clip: ClipColumn,
    pub group: Option<usize>,
    onset: usize,
    end: End,
    label: Option<usize>,
    /// Why there is no column of labels. That matters only once there is an event, since an annotator who hears
    /// nothing never adds the column.
    pub label_error: Option<Error>,
    pub confidence: Option<ConfidenceColumn>,
    /// Raven's number of the selection.
    pub selection: Option<usize>,
    /// Raven's onset within the sound file. Its other times count from the start of the first file that was open.
    pub file_offset: Option<usize>,
}

/// An event's times in its clip.
pub(super) struct Times {
    pub onset: f64,
    pub offset: f64,
}

impl<'a> Layout<'a> {
    /// The layout of a table that has times. `is_named` says whether its file is named after a recording.
    pub fn of(
        table: &Table,
        reading: &'a Reading,
        is_named: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let ravens = |column| if table.header.is_ravens() { table.column(column) } else { Ok(None) };
        let clip = clip_column(table, reading.role, is_named)?;
        let onset = table.column(Column::Onset)?;
        let end = match table.column(Column::Offset)? {
            Some(offset) => Some(End::Offset(offset)),
            None => table.column(Column::Duration)?.map(End::Duration),
        };
        let (onset, end) = onset.zip(end).expect("the header was chosen for having times");
        let label = label_column(table, reading);
        Ok(Self {
            reading,
            clip,
            group: table.column(Column::Group)?,
            onset,
            end,
            label: label.clone().unwrap_or(None),
            label_error: label.err(),
            confidence: ConfidenceColumn::of(table, reading.options, reading.role, warnings)?,
            selection: ravens(Column::Selection)?,
            file_offset: ravens(Column::FileOffset)?.filter(|_| clip != ClipColumn::None),
        })
    }

    /// Audacity puts a label's band of frequencies in a second row, after a backslash.
    pub fn holds_frequencies(&self, row: &Row) -> bool {
        self.clip == ClipColumn::None && row.text(self.onset) == "\\"
    }

    /// The onset and offset, unless the row holds only a clip's name.
    pub fn times(&self, row: &Row) -> Result<Option<Times>> {
        let (End::Offset(end_column) | End::Duration(end_column)) = self.end;
        if [self.onset, end_column].into_iter().chain(self.label).all(|column| row.is_blank(column)) {
            return Ok(None);
        }
        if !matches!(self.clip, ClipColumn::Filename(_)) {
            row.refuse_totals(0)?;
        }
        let begin = row.seconds(self.onset)?;
        let end = match self.end {
            End::Offset(column) => row.seconds(column)?,
            End::Duration(column) => begin + row.seconds(column)?,
        };
        if begin > end {
            return Err(row.error(format!("the onset {begin} is after the offset {end}")));
        }
        let onset = self.file_offset.map_or(Ok(begin), |column| row.seconds(column))?;
        if onset < 0.0 && self.reading.role != Role::Detections {
            return Err(row.cell_error(self.file_offset.unwrap_or(self.onset), "is negative"));
        }
        Ok(Some(Times { onset, offset: onset.max(end + (onset - begin)) }))
    }

    pub fn label<'r>(&'r self, row: &'r Row) -> Result<&'r str> {
        match self.label.filter(|&column| !row.is_blank(column)) {
            Some(column) => row.words(column),
            None => self.reading.options.default_label.as_deref().ok_or_else(|| {
                row.error(format!(
                    "event_label is empty; label the event, or {}",
                    self.reading.role.default_label()
                ))
            }),
        }
    }
}

/// In a table that is named after a recording, a column such as `clip` or `segment_id` more likely numbers the rows.
pub(super) fn clip_column(table: &Table, role: Role, is_named: bool) -> Result<ClipColumn> {
    let header = &table.header;
    let naming = header.matching(Column::Filename).map(|(_, naming)| naming);
    if let (None, Some(name)) = (naming, &header.options.filename_column) {
        let option = role.option_for(Column::Filename).unwrap_or_default();
        return Err(table.header_error(format!(
            "no column is named {name}; say which of {:?} names the recordings, with {option}",
            header.cells
        )));
    }
    let sound_file = match header.is_ravens() {
        true => table.column(Column::BeginPath)?.or(table.column(Column::BeginFile)?),
        false => None,
    };
    Ok(match naming {
        Some(naming) if naming != Naming::Rare || !is_named && sound_file.is_none() => {
            table.column(Column::Filename)?.map_or(ClipColumn::None, ClipColumn::Filename)
        }
        _ => sound_file.map_or(ClipColumn::None, ClipColumn::SoundFile),
    })
}

fn label_column(table: &Table, reading: &Reading) -> Result<Option<usize>> {
    let header = &table.header;
    let is_rare = header.matching(Column::Label).is_some_and(|(_, naming)| naming == Naming::Rare);
    if reading.options.default_label.is_some() && header.options.label_column.is_none() {
        return if is_rare { Ok(None) } else { table.column(Column::Label) };
    }
    table.column(Column::Label)?.map(Some).ok_or_else(|| {
        let otherwise = match header.options.label_column {
            None => format!(", or {}", reading.role.default_label()),
            Some(ref name) => format!(", or rename it to {name} if the other tables call it that"),
        };
        table.header_error(format!(
            "no column is named {}; say which of {:?} holds the labels, with {}{otherwise}",
            header.name(Column::Label),
            header.cells,
            reading.role.option_for(Column::Label).unwrap_or_default(),
        ))
    })
}
