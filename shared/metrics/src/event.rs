//! Events, and stretches of time.

use std::ops::{AddAssign, Range};

use sedcoord_tables::MAX_SECONDS;
use serde::{Deserialize, Serialize};

use crate::error::{Result, require};

/// An annotated or detected sound.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// An index into the list of classes.
    pub class: usize,
    /// Seconds from the start of the clip.
    pub onset: f64,
    /// Seconds from the start of the clip.
    pub offset: f64,
}

impl Event {
    pub(crate) fn span(&self) -> Span {
        Span { onset: self.onset, offset: self.offset }
    }
}

/// What was changed to make events scorable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repairs {
    /// Events absorbed by one of the same class that they overlap or repeat.
    pub merged: usize,
    /// Events dropped for having no length.
    pub empty: usize,
}

impl AddAssign for Repairs {
    fn add_assign(&mut self, other: Self) {
        self.merged += other.merged;
        self.empty += other.empty;
    }
}

/// A stretch of time in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub onset: f64,
    pub offset: f64,
}

impl Span {
    pub fn length(self) -> f64 {
        self.offset - self.onset
    }

    pub fn overlap(self, other: Self) -> f64 {
        (self.offset.min(other.offset) - self.onset.max(other.onset)).max(0.0)
    }

    pub fn contains(self, other: Self) -> bool {
        self.onset <= other.onset && other.offset <= self.offset
    }
}

/// Puts one clip's events in order of class and time. Afterwards each has length, and those of a class may touch
/// but never overlap.
pub(crate) fn tidy(events: &mut Vec<Event>, class_count: usize, repairs: &mut Repairs) -> Result<()> {
    for &Event { class, onset, offset } in events.iter() {
        require(class < class_count, || format!("an event has class {class}, of {class_count} classes"))?;
        require(-MAX_SECONDS <= onset && onset <= offset && offset <= MAX_SECONDS, || {
            format!("an event cannot run from {onset} to {offset} s")
        })?;
    }
    let given = events.len();
    events.retain(|event| event.onset < event.offset);
    let with_length = events.len();
    events.sort_unstable_by(|a, b| a.class.cmp(&b.class).then(a.onset.total_cmp(&b.onset)));
    events.dedup_by(|next, kept| {
        let overlaps = next.class == kept.class && next.onset < kept.offset;
        if overlaps {
            kept.offset = kept.offset.max(next.offset);
        }
        overlaps
    });
    *repairs += Repairs { merged: with_length - events.len(), empty: given - with_length };
    Ok(())
}

/// Finds the spans that a query overlaps, in constant time when each query is near the one before.
pub(crate) struct Cursor<'a> {
    /// In time order, without overlaps.
    spans: &'a [Span],
    /// How many spans start before the latest search ends.
    started: usize,
    /// The time between the last of those and the next. Most queries fall into it, and need no search.
    gap: Span,
}

impl<'a> Cursor<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        Self { spans, started: 0, gap: gap_before(spans, 0) }
    }

    #[inline]
    pub fn overlapping(&mut self, query: Span) -> Range<usize> {
        if self.gap.contains(query) { 0..0 } else { self.search(query) }
    }

    fn search(&mut self, query: Span) -> Range<usize> {
        while self.spans.get(self.started).is_some_and(|span| span.onset < query.offset) {
            self.started += 1;
        }
        while self.started > 0 && self.spans[self.started - 1].onset >= query.offset {
            self.started -= 1;
        }
        self.gap = gap_before(self.spans, self.started);
        let is_over = |span: &Span| span.offset <= query.onset;
        let first = match &self.spans[..self.started] {
            [.., last] if is_over(last) => self.started,
            [.., previous, _] if is_over(previous) => self.started - 1,
            started => started.partition_point(is_over),
        };
        first..self.started
    }
}

fn gap_before(spans: &[Span], next: usize) -> Span {
    Span {
        onset: spans[..next].last().map_or(f64::NEG_INFINITY, |span| span.offset),
        offset: spans.get(next).map_or(f64::INFINITY, |span| span.onset),
    }
}

/// Rounds a time to the microsecond, as sed_scores_eval does before every comparison.
pub(crate) fn to_microsecond(seconds: f64) -> f64 {
    (seconds * 1e6).round_ties_even() / 1e6
}
