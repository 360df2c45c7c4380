//! Reads the tables that users bring: events (Audacity's and Raven's too), tags, file lists, durations and
//! frame scores.
//!
//! Columns are found by name, in any order and letter case, and unknown ones are ignored. Tabs, commas and
//! semicolons all separate cells; quotes, a byte-order mark, any line end, empty rows and a title above the
//! header change nothing. Whatever could be read in two ways is an [`Error`] that gives the file and line.
//!
//! Every command reads events through [`read_annotations`] or [`read_detections`], with the same [`Options`], matches
//! their names through [`Recordings`], and compares their times with the audio's through [`TimeCheck`].
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("labels.tsv");
//! std::fs::write(&path, "filename\tonset\toffset\tevent_label\na.wav\t0.5\t2\tDog\nb.wav\t\t\t\n").unwrap();
//! let table = sedcoord_tables::read_events(&path).unwrap();
//! assert_eq!(table.labels, ["Dog"]);
//! assert_eq!(table.clips[0].events[0].offset, 2.0);
//! assert!(table.clips[1].events.is_empty());
//! ```

mod clips;
mod columns;
mod confidence;
mod error;
mod events;
mod faults;
mod folder;
mod kind;
mod merges;
mod names;
mod options;
mod recordings;
mod records;
mod row;
mod scores;
mod spreadsheet;
mod table;
mod tags;
mod text;
mod timing;

pub use clips::{ClipDuration, ListedFile, read_durations, read_file_list};
pub use confidence::counts_in_scoring;
pub use error::{Error, Result, counted};
pub use events::{
    ClipEvents, Event, EventTable, OperatingPoint, read_annotations, read_detections, read_events,
};
pub use faults::Faults;
pub use folder::{
    ANNOTATION_EXTENSIONS, files_below, files_where, is_named_as_output, recording_of, threshold_in_name,
};
pub use kind::{Kind, kind_of, options_for};
pub use merges::Merges;
pub use names::{AUDIO_EXTENSIONS, clip_id, label_key};
pub use options::{NO_COLUMN, Options, Reading, Role};
pub use recordings::{Place, Recordings};
pub use scores::{ScoreTable, read_scores};
pub use spreadsheet::{escape_formula, holds_inner_formula};
pub use tags::{ClipTags, Tag, TagTable, read_tags, split_labels};
pub use timing::{TimeCheck, TimedClip};

/// The largest table that is read: 2 GiB, or about six days of one recording's frame scores.
pub const MAX_TABLE_BYTES: u64 = 2 << 30;

/// The largest time or duration that a table may hold: a little over 11 days.
pub const MAX_SECONDS: f64 = 1e6;

/// The most classes that a table may name.
pub const MAX_CLASSES: usize = 10_000;
