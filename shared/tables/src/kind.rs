//! Telling what a file holds from its first rows.

use std::path::Path;

use crate::events::is_ravens;
use crate::table::{Table, with_text};

/// A kind of file of labels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A table of events that names its clips.
    Events,
    /// A table of weak labels.
    Tags,
    /// A selection table from Raven.
    Raven,
    /// Rows of times without a clip's name, as from Audacity; or an empty file.
    Times,
}

/// What the file at `path` appears to be, if it holds labels at all.
pub fn kind_of(path: &Path) -> Option<Kind> {
    let kind = with_text(path, |text| {
        let with = |columns: &[&str]| Table::find(path, text, columns, columns).ok();
        Ok(match with(&["onset", "offset"]) {
            _ if with(&["filename", "onset", "offset"]).is_some() => Some(Kind::Events),
            Some(table) if is_ravens(&table) => Some(Kind::Raven),
            Some(_) => Some(Kind::Times),
            None if with(&["filename", "event_labels"]).is_some() => Some(Kind::Tags),
            None => Table::headerless(path, text, &[]).map(|_| Kind::Times),
        })
    });
    kind.ok().flatten()
}
