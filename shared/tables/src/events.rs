//! Timed events: tables like DESED's, Audacity's labels, Raven's selection tables and systems' detections.
//!
//! Each `file` is read on its own. `folder` decides which files of a folder count, `join` makes one table of them,
//! and `detections` sorts a system's files into operating points.

mod detections;
mod file;
mod folder;
mod headerless;
mod join;
mod layout;
mod raven;
mod recognise;

use std::path::Path;
use std::sync::Arc;

pub use self::detections::{OperatingPoint, read_detections};
use self::file::EventFile;
pub(crate) use self::recognise::find_table;
use crate::error::Result;
use crate::faults::Faults;
use crate::options::{Reading, Role};
use crate::recordings::Recordings;

/// The events of a table, or of a folder of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventTable {
    /// Every label in the table, sorted.
    pub labels: Vec<String>,
    /// Each clip once, in the order of its first row.
    pub clips: Vec<ClipEvents>,
    /// Whether any of the events' confidences were read from a column.
    pub has_confidence: bool,
}

/// One clip's rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClipEvents {
    /// The name as written, or else as the name of its file of annotations gives it. Of a path in a Raven table, it is
    /// as much as tells the recording from the others.
    pub filename: String,
    /// Its index among the [`Recordings`], if it is one of them.
    pub recording: Option<usize>,
    /// The first file that names the clip, where a folder was read.
    pub file: Option<Arc<Path>>,
    /// The first line that names the clip.
    pub line: usize,
    /// What the `group` column says, if anything.
    pub group: Option<String>,
    /// Whether its times are from a Raven table that names sound files but gives no offset within them. They then
    /// count from the start of the first file that was open, which may not be this one.
    pub may_run_on: bool,
    /// The events as written: unsorted, and perhaps overlapping. A row with only a name adds none.
    pub events: Vec<Event>,
}

/// One row's event. Its numbers are finite, and the onset is not after the offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Event {
    /// An index into [`EventTable::labels`].
    pub label: usize,
    /// Seconds from the start of the clip. Only a detection's may be negative, as one from centred frames can be.
    pub onset: f64,
    /// Seconds from the start of the clip.
    pub offset: f64,
    /// From 0 to 1 in annotations, and any score in detections. It is 1 where the table gives none.
    pub confidence: f64,
}

/// Reads a table of strong labels that names its clips, with no options. A table with only a header has no clips.
pub fn read_events(path: &Path) -> Result<EventTable> {
    Faults::refuse(|faults| {
        read_annotations(path, &Reading::new(Role::Truth, &Recordings::default()), faults)
    })
}

/// Reads strong labels from a table, from one recording's annotations, or from a folder of those.
///
/// Notes and other files may lie among those in a folder. A recording without events has an empty file.
pub fn read_annotations(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<EventTable> {
    let files = if path.is_dir() {
        let files = folder::read_all(path, reading, faults)?;
        folder::choose(path, files, reading, faults)
    } else {
        vec![EventFile::read_alone(path, reading, faults)?]
    };
    Ok(join::join(path, files, reading, faults))
}
