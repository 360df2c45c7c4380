//! Tables of timed events: strong labels and detections.

use std::path::Path;

use crate::error::Result;
use crate::names::{Grouped, Labels};
use crate::table::with_table;

/// A table with the columns `filename`, `onset`, `offset` and `event_label`.
#[derive(Debug, Clone, PartialEq)]
pub struct EventTable {
    /// Every label in the table, sorted.
    pub labels: Vec<String>,
    /// Each clip once, in the order of its first row.
    pub clips: Vec<ClipEvents>,
}

/// One clip's rows.
#[derive(Debug, Clone, PartialEq)]
pub struct ClipEvents {
    /// The name as written.
    pub filename: String,
    /// The first line that names the clip.
    pub line: usize,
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

/// Reads strong labels. No time may be negative. A table with only a header has no clips.
pub fn read_events(path: &Path) -> Result<EventTable> {
    read(path, 0.0)
}

/// Reads a system's detections, which may start before the clip does, as those from centred frames can.
pub fn read_detections(path: &Path) -> Result<EventTable> {
    read(path, f64::NEG_INFINITY)
}

fn read(path: &Path, earliest_onset: f64) -> Result<EventTable> {
    with_table(
        path,
        ["filename", "onset", "offset", "event_label"],
        |table, [filename, start, end, label]| {
            let (mut labels, mut grouped) = (Labels::default(), Grouped::new());
            table.for_each_row(|row| {
                let clip = grouped.clip(row, filename, |filename| ClipEvents {
                    filename,
                    line: row.line,
                    events: Vec::new(),
                })?;
                if [start, end, label].iter().all(|&column| row.is_blank(column)) {
                    return Ok(());
                }
                let (onset, offset) = (row.seconds(start)?, row.seconds(end)?);
                if onset < earliest_onset {
                    return Err(row.cell_error(start, "is negative"));
                }
                if onset > offset {
                    return Err(row.error(format!("the onset {onset} is after the offset {offset}")));
                }
                clip.events.push(Event { label: labels.number(row.text(label), row, label)?, onset, offset });
                Ok(())
            })?;
            let mut clips = grouped.clips;
            let events = clips.iter_mut().flat_map(|clip| &mut clip.events);
            Ok(EventTable { labels: labels.into_sorted(events.map(|event| &mut event.label)), clips })
        },
    )
}
