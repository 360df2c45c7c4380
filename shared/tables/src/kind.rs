//! Telling what a file holds from its first rows.

use std::path::Path;

use crate::columns::{Column, Header, Naming};
use crate::events::find_table;
use crate::folder::{ANNOTATION_EXTENSIONS, files_below};
use crate::options::{NO_COLUMN, Options, Reading};
use crate::table::{Table, Wanted};
use crate::text::with_any_text;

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

/// What the file at `path` appears to be, if it holds labels at all. `is_named` says whether it is named after a
/// recording.
pub fn kind_of(path: &Path, reading: &Reading, is_named: bool) -> Option<Kind> {
    let kind = with_any_text(path, |text, _| {
        let Ok(Table { header, .. }) = find_table(path, text, reading, is_named) else {
            let wanted = Wanted { options: reading.options, ..Wanted::plain(&[]) };
            let has_tags = |header: &Header| header.has(Column::Filename) && header.has(Column::Tags);
            return Ok(Table::find(path, text, wanted, has_tags).ok().map(|_| Kind::Tags));
        };
        let naming = header.matching(Column::Filename).map(|(_, naming)| naming);
        Ok(match naming {
            // A log of recordings has a start and a duration too.
            _ if !header.has(Column::Offset) && !header.has(Column::Label) && !header.is_ravens() => None,
            Some(Naming::Exact | Naming::Common) => Some(Kind::Events),
            _ if header.is_ravens() => Some(Kind::Raven),
            Some(Naming::Rare) if !is_named => Some(Kind::Events),
            _ => Some(Kind::Times),
        })
    });
    kind.ok().flatten()
}

/// Those of the `options` that apply to the table at `path`, or to the tables of the folder there: all but the names
/// of columns that none of them has. It lets one command's options serve several inputs.
pub fn options_for(path: &Path, options: &Options) -> Options {
    let mut options = options.clone();
    let mut files = None;
    for option in options.columns_mut() {
        let Some(name) = option.as_ref().filter(|name| !name.eq_ignore_ascii_case(NO_COLUMN)) else {
            continue;
        };
        let files = files.get_or_insert_with(|| match files_below(path, &ANNOTATION_EXTENSIONS) {
            Ok(names) => names.into_iter().map(|name| path.join(name)).collect(),
            Err(_) => vec![path.to_owned()],
        });
        let only = Options { label_column: Some(name.clone()), ..Options::default() };
        let wanted = Wanted { options: &only, ..Wanted::plain(&[]) };
        let has_it = |path: &Path, text: &str| {
            Table::find(path, text, wanted, |header| header.has(Column::Label)).is_ok()
        };
        // A pipe can be read only once, so it is taken to have every column.
        let may_have_it = |path: &Path| {
            !path.is_file() || with_any_text(path, |text, _| Ok(has_it(path, text))).unwrap_or(true)
        };
        if !files.iter().any(|path| may_have_it(path)) {
            *option = None;
        }
    }
    options
}
