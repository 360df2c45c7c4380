//! Timed events: tables like DESED's, Audacity's labels and Raven's selection tables.

mod layout;

use std::path::{Path, PathBuf};

use foldhash::HashSet;

pub(crate) use self::layout::is_ravens;
use self::layout::{Layout, USUAL};
use crate::error::{Error, Result};
use crate::faults::{Faults, join_group};
use crate::folder::{ANNOTATION_EXTENSIONS, files_below, recording_of};
use crate::names::{Grouped, Labels};
use crate::table::{Table, with_text};

/// A table with the columns `filename`, `onset`, `offset` and `event_label`.
#[derive(Debug, Clone, PartialEq)]
pub struct EventTable {
    /// Every label in the table, sorted.
    pub labels: Vec<String>,
    /// Each clip once, in the order of its first row.
    pub clips: Vec<ClipEvents>,
}

/// One clip's rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClipEvents {
    /// The name as written, or else as the name of its file of annotations gives it.
    pub filename: String,
    /// The first file that names the clip, where a folder was read.
    pub file: Option<PathBuf>,
    /// The first line that names the clip.
    pub line: usize,
    /// What the `group` column says, if anything.
    pub group: Option<String>,
    /// The events as written: unsorted, and perhaps overlapping. A row with only a name adds none.
    pub events: Vec<Event>,
}

/// One row's event. Its times are finite, and the onset is not after the offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Event {
    /// An index into [`EventTable::labels`].
    pub label: usize,
    /// Seconds from the start of the clip.
    pub onset: f64,
    /// Seconds from the start of the clip.
    pub offset: f64,
}

/// What [`read_annotations`] is told.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// Whether there is a recording of that name, with or without its ending.
    pub is_recording: &'a dyn Fn(&str) -> bool,
    /// The column of labels, where its name does not show it.
    pub label_column: Option<&'a str>,
    /// The label of events that have none.
    pub default_label: Option<&'a str>,
}

const PLAIN: Reading = Reading { is_recording: &|_| false, label_column: None, default_label: None };

/// Reads a table of strong labels. No time may be negative. A table with only a header has no clips.
pub fn read_events(path: &Path) -> Result<EventTable> {
    read_table(path, 0.0)
}

/// Reads a system's detections, which may start before the clip does, as those from centred frames can.
pub fn read_detections(path: &Path) -> Result<EventTable> {
    read_table(path, f64::NEG_INFINITY)
}

fn read_table(path: &Path, earliest_onset: f64) -> Result<EventTable> {
    Faults::refuse(|faults| {
        let mut reader = Reader::new(&PLAIN, earliest_onset, faults);
        reader.add_file(path, "", false)?;
        Ok(reader.finish())
    })
}

/// Reads strong labels from a table, from one recording's annotations, or from a folder of those.
///
/// In a folder, a file that is not named after a recording is read only if it is Audacity's or Raven's, so notes
/// and other tables may lie among them. A recording without events has an empty file.
pub fn read_annotations(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<EventTable> {
    let mut reader = Reader::new(reading, 0.0, faults);
    if !path.is_dir() {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        reader.add_file(path, recording_of(&file, reading.is_recording), false)?;
        return Ok(reader.finish());
    }
    for file in files_below(path, &ANNOTATION_EXTENSIONS)? {
        let (recording, known) = (recording_of(&file, reading.is_recording), reader.grouped.clips.len());
        let file = path.join(&file);
        let outcome = reader.add_file(&file, recording, true);
        reader.faults.unread.extend(outcome.err());
        reader.grouped.clips[known..].iter_mut().for_each(|clip| clip.file = Some(file.clone()));
    }
    Ok(reader.finish())
}

/// Gathers the events of one or more files.
struct Reader<'a> {
    reading: &'a Reading<'a>,
    earliest_onset: f64,
    faults: &'a mut Faults,
    labels: Labels,
    grouped: Grouped<ClipEvents>,
}

impl<'a> Reader<'a> {
    fn new(reading: &'a Reading<'a>, earliest_onset: f64, faults: &'a mut Faults) -> Self {
        Self { reading, earliest_onset, faults, labels: Labels::default(), grouped: Grouped::new() }
    }

    /// Reads a file whose name is that of `recording`.
    fn add_file(&mut self, path: &Path, recording: &str, in_folder: bool) -> Result<()> {
        let is_named = (self.reading.is_recording)(recording);
        // Until it shows itself to hold annotations, a stray file in a folder is no concern.
        let mut is_stray = in_folder && !is_named;
        let outcome = with_text(path, |text| {
            let bare = Table::headerless(path, text, &USUAL[1..]);
            let bare = bare.filter(|_| is_named || in_folder && !text.trim().is_empty());
            let is_bare = bare.is_some();
            let or_audacitys = |mut error: Error| {
                error.cause +=
                    if is_named { ", or rows that all hold a start and an end in seconds" } else { "" };
                error
            };
            let table = bare
                .map_or_else(|| Table::find(path, text, &USUAL[1..3], &USUAL), Ok)
                .map_err(or_audacitys)?;
            is_stray &= !is_bare && !is_ravens(&table);
            if is_stray {
                return Ok(());
            }
            let reading =
                Reading { label_column: self.reading.label_column.filter(|_| !is_bare), ..*self.reading };
            self.add_table(&table, &Layout::of(&table, &reading, is_named || in_folder)?, recording)
        });
        if is_stray { Ok(()) } else { outcome }
    }

    fn add_table(&mut self, table: &Table, layout: &Layout, recording: &str) -> Result<()> {
        let Self { reading, earliest_onset, faults, labels, grouped } = self;
        let start = |line| move |filename| ClipEvents { filename, line, ..ClipEvents::default() };
        if layout.names_no_clips() || layout.sound_file.is_some() && (reading.is_recording)(recording) {
            grouped.named(recording, start(1));
        }
        let (mut selections, mut sound_files) = (HashSet::default(), HashSet::default());
        table.for_each_row_noting(&mut faults.unread, |row| {
            if layout.holds_frequencies(row) {
                return Ok(());
            }
            let clip = match (layout.filename, layout.sound_file) {
                (Some(column), _) => grouped.clip(row, column, start(row.line))?,
                (None, Some(column)) => {
                    let name = layout::sound_file(row.name(column)?, recording, reading.is_recording);
                    sound_files.insert(name.clone());
                    grouped.named(&name, start(row.line))
                }
                (None, None) => grouped.named(recording, start(row.line)),
            };
            join_group(&mut clip.group, row, layout.group, &mut faults.split_clip);
            let Some((onset, offset)) = layout.times(row, *earliest_onset)? else { return Ok(()) };
            let label = labels.number(layout.label(row, reading.default_label)?, row)?;
            // Raven has a row for each view and channel in which a selection shows.
            let is_new =
                |column| selections.insert((row.text(column).to_owned(), onset.to_bits(), label, clip.line));
            if layout.selection.is_none_or(is_new) {
                clip.events.push(Event { label, onset, offset });
            }
            Ok(())
        })?;
        if sound_files.len() > 1 && layout.file_offset.is_none() {
            return Err(table.header_error(
                "the table covers several sound files, so its times may run on from one to the next; add Raven's \
                 \"File Offset (s)\" measurement",
            ));
        }
        Ok(())
    }

    fn finish(mut self) -> EventTable {
        self.faults.respellings.append(&mut self.labels.respellings);
        let mut clips = self.grouped.clips;
        let events = clips.iter_mut().flat_map(|clip| &mut clip.events);
        EventTable { labels: self.labels.into_sorted(events.map(|event| &mut event.label)), clips }
    }
}
