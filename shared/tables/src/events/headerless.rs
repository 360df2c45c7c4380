//! Files of events without a header: Audacity's labels, and the lists that sed_eval and DCASE's older tasks use.

use std::borrow::Cow;
use std::path::Path;

use crate::names::without_audio_extension;
use crate::recordings::Recordings;
use crate::records::Records;
use crate::row::{holds_something, is_number};
use crate::table::{MAX_TITLE_LINES, Table};

/// Commas come after tabs and semicolons, since they may be decimal ones.
const SEPARATORS: [u8; 4] = *b"\t;, ";

const AUDACITY: &[&str] = &["onset", "offset", "event_label", "confidence"];
const LABEL_FIRST: &[&str] = &["event_label", "onset", "offset"];
const DCASE: &[&str] = &["filename", "onset", "offset", "event_label", "confidence"];
/// The TUT data sets name the scene, and some also the kind of mixture and the original recording.
const WITH_SCENE: &[&str] = &["filename", "scene", "onset", "offset", "event_label", "mixture", "original"];

/// What is known of a file before it is read.
#[derive(Clone, Copy)]
pub(super) struct Clues<'a> {
    pub recordings: &'a Recordings,
    /// Whether the file is named after a recording.
    pub is_named: bool,
    /// Whether lines of text may stand above the rows.
    pub may_have_title: bool,
}

/// The table, if the first row of `text` has the shape of an event. An empty file is one without events.
pub(super) fn find<'a>(path: &'a Path, text: &'a str, clues: Clues) -> Option<Table<'a>> {
    let table = |columns: &[&'a str], body| {
        Table::with_columns(path, columns.iter().map(|&name| name.into()).collect(), body)
    };
    if text.trim().is_empty() {
        return Some(table(AUDACITY, Records::new(text)));
    }
    SEPARATORS.into_iter().find_map(|separator| {
        let (columns, body) = first_event(Records::new(text).separated_by(separator), clues)?;
        if separator != b' ' {
            // Most files have no confidence, and this shows it without reading their rows.
            let is_unused =
                columns.last() == Some(&"confidence") && body.most_cells_in_a_line() < columns.len();
            return Some(table(&columns[..columns.len() - usize::from(is_unused)], body));
        }
        // Where spaces separate cells, the label is the rest of the line, unless each line ends with a fraction.
        let label = columns.iter().position(|&name| name == "event_label")?;
        let whole = table(columns, body.clone());
        let lacks_fraction = |_, cells: &[Cow<str>]| {
            let is_fraction = |cell: &Cow<str>| is_number(cell) && cell.contains(['.', ',']);
            (cells.len() > label && !cells[label + 1..].last().is_some_and(is_fraction)).then_some(())
        };
        let has_confidence =
            columns.last() == Some(&"confidence") && whole.find_in_rows(lacks_fraction).is_none();
        let mut table = if has_confidence || label == 0 { whole } else { table(&columns[..=label], body) };
        table.label_with_spaces = Some(label);
        Some(table)
    })
}

/// The columns that the first event shows, and where the rows start.
fn first_event<'a>(mut records: Records<'a>, clues: Clues) -> Option<(&'static [&'static str], Records<'a>)> {
    let (mut body, mut cells) = (records.clone(), Vec::new());
    let (mut follows_names, mut has_odd_row) = (false, false);
    while !records.is_finished() && (follows_names && !has_odd_row || records.line() <= MAX_TITLE_LINES) {
        records.read(&mut cells, 0);
        if !holds_something(&cells) {
            continue;
        }
        let (first, rest) = cells.split_first()?;
        if rest.iter().any(|cell| !cell.is_empty()) {
            match shape(&cells, clues) {
                Some(columns) => {
                    return (!follows_names || columns[0] == "filename").then_some((columns, body));
                }
                // A row with a number is no header. It is refused with its line once a later row shows the columns.
                None if clues.may_have_title && cells.iter().any(|cell| is_number(cell)) => {
                    has_odd_row = true
                }
                None => return None,
            }
            continue;
        }
        // A clip without events has a row with only its name.
        if is_clip(first, clues) {
            follows_names = true;
        } else if clues.may_have_title
            && !follows_names
            && !has_odd_row
            && !first.starts_with(char::is_numeric)
        {
            body = records.clone();
        } else {
            return None;
        }
    }
    None
}

fn shape(cells: &[Cow<str>], clues: Clues) -> Option<&'static [&'static str]> {
    let number = |at: usize| cells.get(at).is_some_and(|cell| is_number(cell));
    let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let names_clip = || is_clip(&cells[0], clues);
    match [0, 1, 2, 3].map(number) {
        // Clips may have numbers for names, and so may labels.
        [true, true, true, _] if filled > 3 && !clues.is_named && (!number(3) || names_clip()) => Some(DCASE),
        [true, true, ..] => Some(AUDACITY),
        [false, true, true, _] if names_clip() || filled > 3 && !clues.is_named => Some(DCASE),
        [false, true, true, _] if filled == 3 && clues.is_named => Some(LABEL_FIRST),
        [false, false, true, true] if names_clip() => Some(WITH_SCENE),
        _ => None,
    }
}

fn is_clip(cell: &str, clues: Clues) -> bool {
    without_audio_extension(cell).is_some() || clues.recordings.exactly(cell).is_some()
}
