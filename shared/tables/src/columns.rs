//! The names that columns go by.

use std::borrow::Cow;

use crate::names::narrowed;
use crate::options::Options;

/// What a column holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    Filename,
    Onset,
    Offset,
    Duration,
    Label,
    Tags,
    Confidence,
    Group,
    /// Raven's number of the selection.
    Selection,
    /// Raven's name of the sound file in which the selection begins.
    BeginFile,
    /// Raven's path of that file.
    BeginPath,
    /// Raven's onset within that file.
    FileOffset,
}

impl Column {
    /// The name that DESED or Raven gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Filename => "filename",
            Self::Onset => "onset",
            Self::Offset => "offset",
            Self::Duration => "duration",
            Self::Label => "event_label",
            Self::Tags => "event_labels",
            Self::Confidence => "confidence",
            Self::Group => "group",
            Self::Selection => "Selection",
            Self::BeginFile => "Begin File",
            Self::BeginPath => "Begin Path",
            Self::FileOffset => "File Offset (s)",
        }
    }

    /// The [`key`]s of its names: its own, then the common ones, then the rarer. A list is tried only if the
    /// header has no name of those before it, so a rare name never makes a common one ambiguous.
    fn keys(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Filename => &[
                &["filename"],
                &["file", "fname", "audiofilename", "audiofile", "soundfile", "recording"],
                &[
                    "filepath",
                    "audiopath",
                    "path",
                    "soundfiles",
                    "infile",
                    "segmentid",
                    "clip",
                    "clipid",
                    "audioid",
                ],
            ],
            Self::Onset => &[
                &["onset"],
                &["start", "starttime", "begin", "begintime"],
                &["onsettime", "eventonset", "timestart"],
            ],
            Self::Offset => &[
                &["offset"],
                &["end", "endtime", "stop"],
                &["offsettime", "eventoffset", "stoptime", "timeend"],
            ],
            Self::Duration => &[&["duration"], &["length", "dur", "deltatime"]],
            Self::Label => &[
                &["eventlabel"],
                &[
                    "label",
                    "class",
                    "event",
                    "annotation",
                    "species",
                    "speciescode",
                    "commonname",
                    "calltype",
                ],
                &["classname", "category", "scientificname"],
            ],
            Self::Tags => &[&["eventlabels"], &["labels", "tags"]],
            Self::Confidence => &[&["confidence"]],
            Self::Group => &[&["group"]],
            Self::Selection => &[&["selection"]],
            Self::BeginFile => &[&["beginfile"]],
            Self::BeginPath => &[&["beginpath"]],
            Self::FileOffset => &[&["fileoffset"]],
        }
    }
}

/// How a column was recognised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Naming {
    /// By its own name, or by the one that the user gave.
    Exact,
    Common,
    Rare,
}

/// A table's column names.
pub(crate) struct Header<'a> {
    pub cells: Vec<Cow<'a, str>>,
    keys: Vec<Cow<'a, str>>,
    pub options: &'a Options,
}

impl<'a> Header<'a> {
    pub fn new(cells: Vec<Cow<'a, str>>, options: &'a Options) -> Self {
        let key_of = |cell: &Cow<'a, str>| match cell.bytes().all(|byte| byte.is_ascii_lowercase()) {
            true => cell.clone(),
            false => key(cell).into(),
        };
        Self { keys: cells.iter().map(key_of).collect(), cells, options }
    }

    /// The name by which `column` is looked for first.
    pub fn name(&self, column: Column) -> &str {
        self.options.name_of(column).unwrap_or(column.name())
    }

    /// The positions that could be `column`, if there are any.
    pub fn matching(&self, column: Column) -> Option<(Vec<usize>, Naming)> {
        if let Some(name) = self.options.name_of(column) {
            // "Start" and "Start (s)" have one key, and the user may mean either.
            let as_typed = Vec::from_iter((0..self.cells.len()).filter(|&at| self.cells[at] == name));
            let columns = if as_typed.is_empty() { self.with_keys(&[&key(name)]) } else { as_typed };
            return (!columns.is_empty()).then_some((columns, Naming::Exact));
        }
        column.keys().iter().zip([Naming::Exact, Naming::Common, Naming::Rare]).find_map(|(keys, naming)| {
            let mut columns = self.with_keys(keys);
            columns.retain(|&at| !self.is_chosen(at));
            (!columns.is_empty()).then_some((columns, naming))
        })
    }

    pub fn has(&self, column: Column) -> bool {
        self.matching(column).is_some()
    }

    /// The positions whose names have one of these [`key`]s.
    pub fn with_keys(&self, keys: &[&str]) -> Vec<usize> {
        self.keys
            .iter()
            .enumerate()
            .filter(|(_, key)| keys.contains(&key.as_ref()))
            .map(|(at, _)| at)
            .collect()
    }

    /// Whether the user said what the column at this position holds. Kaleidoscope's `OFFSET`, for one, is an onset.
    fn is_chosen(&self, at: usize) -> bool {
        [Column::Filename, Column::Onset, Column::Offset, Column::Label, Column::Confidence]
            .into_iter()
            .any(|column| self.options.name_of(column).is_some_and(|name| key(name) == self.keys[at]))
    }

    /// Whether the table has a start for each row, and an end or a duration.
    pub fn has_times(&self) -> bool {
        let may_use_duration = self.options.offset_column.is_none();
        self.has(Column::Onset)
            && (self.has(Column::Offset) || may_use_duration && self.has(Column::Duration))
    }

    pub fn is_ravens(&self) -> bool {
        self.keys.iter().any(|key| key == "begintime")
    }
}

/// What is left of a column's name without its letter case, width, punctuation and unit of seconds. So
/// `Begin Time (s)`, R's `Begin.Time..s.` and `begin_time_seconds` have one key.
pub(crate) fn key(name: &str) -> String {
    let name = narrowed(name).to_lowercase();
    let is_break = |letter: char| {
        matches!(letter, '_' | '-' | '#' | '.' | '(' | ')' | '[' | ']' | '/') || letter.is_whitespace()
    };
    let words = name.trim_matches(is_break);
    let mut key = match words.rsplit_once(is_break) {
        Some((rest, "s" | "sec" | "secs" | "second" | "seconds")) => rest.to_owned(),
        _ if words.len() == name.len() => name,
        _ => words.to_owned(),
    };
    key.retain(|letter| !is_break(letter));
    key
}
