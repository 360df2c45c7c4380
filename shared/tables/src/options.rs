//! What the user says about a table, and how messages tell them to say it.

use std::path::Path;

use crate::columns::Column;
use crate::recordings::Recordings;

/// The value of [`Options::confidence_column`] with which no column is read as the confidence.
pub const NO_COLUMN: &str = "none";

/// The options of a table whose header does not show what its columns hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Options {
    /// The column that names the recordings.
    pub filename_column: Option<String>,
    /// The column of the events' starts.
    pub onset_column: Option<String>,
    /// The column of the events' ends.
    pub offset_column: Option<String>,
    /// The column of labels.
    pub label_column: Option<String>,
    /// The column of confidences, or [`NO_COLUMN`].
    pub confidence_column: Option<String>,
    /// The label of events that have none.
    pub default_label: Option<String>,
}

impl Options {
    pub(crate) const NONE: &Self = &Self {
        filename_column: None,
        onset_column: None,
        offset_column: None,
        label_column: None,
        confidence_column: None,
        default_label: None,
    };

    /// The name that the user gave to `column`.
    pub(crate) fn name_of(&self, column: Column) -> Option<&str> {
        match column {
            Column::Filename => self.filename_column.as_deref(),
            Column::Onset => self.onset_column.as_deref(),
            Column::Offset => self.offset_column.as_deref(),
            Column::Label | Column::Tags => self.label_column.as_deref(),
            Column::Confidence => self.confidence_column.as_deref(),
            _ => None,
        }
    }

    /// Every option that names a column, always in the same order.
    pub fn columns_mut(&mut self) -> [&mut Option<String>; 5] {
        [
            &mut self.filename_column,
            &mut self.onset_column,
            &mut self.offset_column,
            &mut self.label_column,
            &mut self.confidence_column,
        ]
    }

    pub(crate) fn ignores_confidence(&self) -> bool {
        self.confidence_column.as_deref().is_some_and(|name| name.eq_ignore_ascii_case(NO_COLUMN))
    }
}

/// What a table is read as. That decides what its numbers may be, and which options its messages name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The labels of a set in a sweep file.
    Set,
    /// The ground truth of `coord score`.
    Truth,
    /// A system's output in `coord score`.
    Detections,
}

impl Role {
    /// The option that names `column`, as the user types it, if there is one.
    pub(crate) fn option_for(self, column: Column) -> Option<String> {
        let word = match column {
            Column::Filename => "filename",
            Column::Onset => "onset",
            Column::Offset => "offset",
            Column::Label | Column::Tags => "label",
            Column::Confidence => "confidence",
            _ => return None,
        };
        Some(match self {
            Self::Set => format!("`{word}_column`"),
            Self::Truth => format!("--{word}-column"),
            Self::Detections => format!("--detections-{word}-column"),
        })
    }

    /// How the user turns the confidence off.
    pub(crate) fn no_confidence(self) -> String {
        match self {
            Self::Set => format!("`confidence_column = \"{NO_COLUMN}\"`"),
            Self::Truth => format!("--confidence-column {NO_COLUMN}"),
            Self::Detections => format!("--detections-confidence-column {NO_COLUMN}"),
        }
    }

    /// How the user labels the events that have no label.
    pub(crate) fn default_label(self) -> &'static str {
        match self {
            Self::Set => "give its set a `default_label`",
            Self::Truth | Self::Detections => "give --default-label",
        }
    }
}

/// Everything that a reader of labels is told.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// What the table is read as.
    pub role: Role,
    /// What the user says about it.
    pub options: &'a Options,
    /// The recordings that its names may mean.
    pub recordings: &'a Recordings,
    /// The files and folders that the user names for other purposes. They are no part of a folder that holds them.
    pub other_inputs: &'a [&'a Path],
}

impl<'a> Reading<'a> {
    /// A reading with no options.
    pub fn new(role: Role, recordings: &'a Recordings) -> Self {
        Self { role, options: Options::NONE, recordings, other_inputs: &[] }
    }
}
