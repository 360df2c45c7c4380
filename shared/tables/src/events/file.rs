//! The events of one file, before its names are matched with the recordings.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::headerless::Clues;
use super::layout::{ClipColumn, Layout, Times, clip_column};
use super::recognise::{find, has_numbers, holds_events};
use super::{ClipEvents, Event, raven};
use crate::columns::Column;
use crate::error::{Error, Result};
use crate::faults::{Faults, join_group};
use crate::folder::{is_table, recording_of, threshold_in_name};
use crate::names::{Grouped, Spellings};
use crate::options::{Reading, Role};
use crate::recordings::{Place, Recordings};
use crate::table::Table;
use crate::text::{with_any_text, with_text};

/// What a file of events is, as far as that decides whether it counts in a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// Its rows name no clip, so its own name does.
    OneRecording,
    /// A selection table whose rows name sound files.
    Raven,
    /// Any other table whose rows name clips.
    Table,
}

pub(super) struct EventFile {
    pub path: Arc<Path>,
    /// Its path within the folder that was given, or its name if it was given alone.
    pub name: String,
    /// The part of `name` that would be its recording's.
    pub recording: String,
    /// Whether there is such a recording.
    pub is_named: bool,
    pub is_in_folder: bool,
    pub form: Form,
    pub labels: Spellings,
    /// By their names as written, which in a Raven table are whole paths. Only an exact name has its recording yet.
    pub clips: Vec<ClipEvents>,
    pub has_confidence: bool,
    pub faults: Faults,
}

/// What a file in a folder turns out to be.
pub(super) enum Found {
    Events(Box<EventFile>),
    /// It may have been meant as events, but could not be read as such.
    Doubtful(Error),
    /// Notes, or the like.
    Other,
}

impl EventFile {
    fn new(path: &Path, name: &str, reading: &Reading, is_in_folder: bool) -> Self {
        let is_named = Cell::new(false);
        let recording = recording_of(name, &|name| {
            is_named.set(reading.recordings.knows(name));
            is_named.get()
        });
        Self {
            path: path.into(),
            name: name.to_owned(),
            recording: recording.to_owned(),
            is_named: is_named.get(),
            is_in_folder,
            form: Form::OneRecording,
            labels: Spellings::default(),
            clips: Vec::new(),
            has_confidence: false,
            faults: Faults::default(),
        }
    }

    /// Reads a file that the user named. If that fails, `faults` gets the rows that were wrong before it did.
    pub fn read_alone(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<Self> {
        let own_name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut file = Self::new(path, &own_name, reading, false);
        // The file's own folders tell `north/0500.txt` from `south/0500.txt`.
        if matches!(reading.recordings.find(&file.recording), Place::Ambiguous(_)) {
            let beside = std::path::absolute(path).unwrap_or_default().with_file_name(&file.recording);
            if let Some(index) = reading.recordings.find(&beside.to_string_lossy()).recording() {
                file.recording.clone_from(&reading.recordings.names()[index]);
            }
        }
        let outcome = with_text(path, |text| {
            let clues =
                Clues { recordings: reading.recordings, is_named: file.is_named, may_have_title: true };
            let table = find(path, text, reading, clues)?;
            if !file.is_named && clip_column(&table, reading.role, false)? == ClipColumn::None {
                return Err(names_no_recording(&table, reading.role));
            }
            file.add_rows(&table, reading)
        });
        if outcome.is_err() {
            faults.absorb(std::mem::take(&mut file.faults));
        }
        outcome.map(|()| file)
    }

    /// Reads the file `name` of `folder`. What is wrong with a file of events is among its faults.
    pub fn read_in_folder(folder: &Path, name: &str, reading: &Reading) -> Found {
        let path = folder.join(name);
        let mut file = Self::new(&path, name, reading, true);
        let is_expected = file.is_expected(reading);
        let is_detections = reading.role == Role::Detections;
        let mut is_events = is_expected;
        let outcome = with_any_text(&path, |text, malformed| {
            let clues = Clues {
                recordings: reading.recordings,
                is_named: file.is_named,
                may_have_title: file.is_named,
            };
            if text.trim().is_empty() && !(file.is_named && is_expected) {
                // pandas writes nothing for a threshold at which nothing is detected.
                file.form = Form::Table;
                return Ok(());
            }
            let table = match find(&path, text, reading, clues) {
                Ok(table) => table,
                Err(_) if !is_expected && !has_numbers(text) => return Ok(()),
                Err(error) => {
                    // The error has a line if a header has some of the columns. Without that table, a system would
                    // seem to have missed all that it holds.
                    is_events |= is_detections && is_table(name) && error.line.is_some();
                    return Err(malformed.unwrap_or(error));
                }
            };
            if !is_expected && !is_detections {
                if !holds_events(&table) {
                    return Err(table.header_error("it has times, but no column of labels"));
                }
                let is_plain = table.has_header() && !table.header.is_ravens();
                if is_plain && !file.is_named && clip_column(&table, reading.role, false)? == ClipColumn::None
                {
                    return Err(names_no_recording(&table, reading.role));
                }
            }
            let outcome = malformed.map_or_else(|| file.add_rows(&table, reading), Err);
            // A list of sites may look like events without a header, until its rows are read.
            let is_guess = !table.has_header() && file.form == Form::Table;
            is_events |=
                outcome.is_ok() || !is_guess || file.clips.iter().any(|clip| clip.recording.is_some());
            outcome
        });
        match outcome {
            Ok(()) if !is_events => Found::Other,
            Err(error) if !is_events => Found::Doubtful(error),
            outcome => {
                file.faults.unread.extend(outcome.err());
                Found::Events(Box::new(file))
            }
        }
    }

    /// Whether the name alone shows that the file must hold events. `a.notes.txt` is named after `a.wav` too, but
    /// need not.
    fn is_expected(&self, reading: &Reading) -> bool {
        let words =
            self.name[self.recording.len()..].rsplit_once('.').map_or("", |(words, _)| words).to_lowercase();
        let says_so = || ["label", "annotation", "audacity", "raven"].iter().any(|word| words.contains(word));
        self.is_named && (words.is_empty() || says_so())
            || words.ends_with(".selections")
            || reading.role == Role::Detections
                && is_table(&self.name)
                && threshold_in_name(&self.name).is_some()
    }

    /// Whether it has any event.
    pub fn has_events(&self) -> bool {
        self.clips.iter().any(|clip| !clip.events.is_empty())
    }

    /// The names in `north/labels.csv` may be relative to `north`.
    fn name_within_own_folder(&mut self, recordings: &Recordings) {
        let Some((folder, _)) = self.name.rsplit_once('/') else { return };
        for clip in self.clips.iter_mut().filter(|clip| clip.recording.is_none()) {
            let within = format!("{folder}/{}", clip.filename);
            clip.recording = recordings.exactly(&within);
            if clip.recording.is_some() {
                clip.filename = within;
            }
        }
    }

    fn add_rows(&mut self, table: &Table, reading: &Reading) -> Result<()> {
        let layout = Layout::of(table, reading, self.is_named, &mut self.faults.warnings)?;
        self.has_confidence = layout.confidence.is_some();
        self.form = match layout.clip {
            ClipColumn::None => Form::OneRecording,
            ClipColumn::SoundFile(_) => Form::Raven,
            ClipColumn::Filename(_) => Form::Table,
        };
        let may_run_on = self.form == Form::Raven && layout.file_offset.is_none();
        let start = |line| {
            move |filename: String| {
                let recording = reading.recordings.exactly(&filename);
                ClipEvents { filename, recording, line, may_run_on, ..ClipEvents::default() }
            }
        };
        let Self { recording, labels, faults, .. } = self;
        let (mut grouped, mut selections) = (Grouped::with_capacity(0), HashSet::default());
        if layout.clip == ClipColumn::None {
            grouped.clips = vec![start(1)(recording.clone())];
        } else {
            grouped = Grouped::with_capacity(table.estimate_rows().min(reading.recordings.names().len()));
        }
        let (mut run, mut needs_labels) = (Run::default(), false);
        let outcome = table.for_each_row_noting(&mut faults.unread, |row| {
            if layout.holds_frequencies(row) {
                return Ok(());
            }
            let position = match layout.clip {
                ClipColumn::Filename(column) | ClipColumn::SoundFile(column) => {
                    grouped.position(row, column, start(row.line))?
                }
                ClipColumn::None => 0,
            };
            if position != run.clip {
                run.end(&mut grouped.clips, position);
            }
            let clip = &mut grouped.clips[position];
            join_group(&mut clip.group, row, layout.group, &mut faults.split_clip);
            let Some(Times { onset, offset }) = layout.times(row)? else { return Ok(()) };
            if layout.label_error.is_some() {
                needs_labels = true;
                return Ok(());
            }
            let label = labels.number(layout.label(row)?, row.line);
            let confidence = layout.confidence.map_or(Ok(1.0), |column| column.read(row))?;
            // Raven has a row for each view and channel in which a selection shows.
            let is_new =
                |column| selections.insert((row.text(column).to_owned(), onset.to_bits(), label, position));
            if layout.selection.is_none_or(is_new) {
                run.events.push(Event { label, onset, offset, confidence });
            }
            Ok(())
        });
        run.end(&mut grouped.clips, 0);
        self.clips = grouped.clips;
        if let Some(error) = layout.label_error.filter(|_| needs_labels) {
            return Err(error);
        }
        outcome?;
        if may_run_on && self.clips.len() > 1 {
            return Err(table.header_error(
                "the table covers several sound files, so its times may run on from one to the next; add Raven's \
                 \"File Offset (s)\" measurement",
            ));
        }
        match self.form {
            Form::Raven => raven::prefer_own_folder(&mut self.clips, &self.recording, reading.recordings),
            Form::Table => self.name_within_own_folder(reading.recordings),
            Form::OneRecording => {}
        }
        // A table that is named after a recording shows that it was listened to, even if no row names it.
        let is_own = |clip: &ClipEvents| raven::is_namesake(&clip.filename, &self.recording);
        if self.is_named
            && (self.clips.is_empty() || self.form == Form::Raven && !self.clips.iter().any(is_own))
        {
            self.clips
                .insert(0, ClipEvents { filename: self.recording.clone(), line: 1, ..ClipEvents::default() });
        }
        Ok(())
    }
}

/// The events of consecutive rows of one clip. Most clips have one such run, so their lists are allocated once and
/// with no room to spare.
#[derive(Default)]
struct Run {
    clip: usize,
    events: Vec<Event>,
}

impl Run {
    /// Gives the events to their clip, and starts a run of the `next`.
    fn end(&mut self, clips: &mut [ClipEvents], next: usize) {
        match clips.get_mut(self.clip) {
            Some(clip) if clip.events.is_empty() => clip.events = self.events.clone(),
            Some(clip) => clip.events.extend_from_slice(&self.events),
            None => {}
        }
        self.events.clear();
        self.clip = next;
    }
}

fn names_no_recording(table: &Table, role: Role) -> Error {
    let cause = "the file is not named after a recording";
    table.header_error(match role.option_for(Column::Filename).filter(|_| table.has_header()) {
        Some(option) => {
            format!("no column is named filename, and {cause}; rename it, or choose the column with {option}")
        }
        None => format!("the rows name no recording, and {cause}; rename it, as in RECORDING.txt"),
    })
}
