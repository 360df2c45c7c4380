//! Counts by segments of one second.

use std::ops::Range;

use super::Convention;
use super::changes::{Counter, Recorder};
use crate::event::{Span, to_microsecond};
use crate::frames::{NEVER, Track, higher};

/// The segments of one clip.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    convention: Convention,
    segments: usize,
}

impl Grid {
    pub fn new(convention: Convention, duration: f64) -> Self {
        let segments = match convention {
            Convention::Events => usize::MAX,
            Convention::Frames => duration.ceil() as usize,
        };
        Self { convention, segments }
    }

    fn touched_by(self, span: Span) -> Range<usize> {
        let [onset, offset] = match self.convention {
            Convention::Events => [span.onset, span.offset],
            Convention::Frames => [span.onset, span.offset].map(to_microsecond),
        };
        (onset as usize).min(self.segments)..(offset.ceil() as usize).min(self.segments)
    }

    /// The segments that events mark, as rising ranges that name each once.
    fn marked(self, events: &[Span]) -> impl Iterator<Item = Range<usize>> {
        events.iter().scan(0, move |next, &event| {
            let touched = self.touched_by(event);
            let fresh = touched.start.max(*next)..touched.end;
            *next = touched.end;
            Some(fresh)
        })
    }

    /// How many segments the events mark.
    pub fn count(self, events: &[Span]) -> usize {
        self.marked(events).map(|range| range.len()).sum()
    }

    /// How many segments both lists mark.
    pub fn count_shared(self, detections: &[Span], annotations: &[Span]) -> usize {
        let (mut detected, mut annotated) =
            (self.marked(detections).peekable(), self.marked(annotations).peekable());
        let mut shared = 0;
        while let (Some(a), Some(b)) = (detected.peek(), annotated.peek()) {
            shared += (a.start.max(b.start)..a.end.min(b.end)).len();
            if a.end < b.end {
                detected.next()
            } else {
                annotated.next()
            };
        }
        shared
    }

    /// Records the counts at every threshold. A segment scores as the highest of the frames that overlap it.
    pub fn count_every_threshold(self, track: &Track, annotations: &[Span], recorder: &mut Recorder) {
        let reached = self.touched_by(track.span(0, track.scores.len())).end;
        let mut segments = vec![(NEVER, Counter::FALSE_POSITIVES); reached];
        for (frame, &score) in track.scores.iter().enumerate() {
            for segment in self.touched_by(track.span(frame, frame + 1)) {
                segments[segment].0 = higher(segments[segment].0, score);
            }
        }
        for segment in self.marked(annotations).flatten().take_while(|&segment| segment < reached) {
            segments[segment].1 = Counter::TRUE_POSITIVES;
        }
        segments.into_iter().for_each(|(score, counter)| recorder.add(counter, score, 1));
    }
}
