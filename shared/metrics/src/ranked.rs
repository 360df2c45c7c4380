//! Detections that each have a confidence, as scores over time.

use std::collections::BinaryHeap;

use crate::count::changes::sort_key;
use crate::event::Event;
use crate::frames::{FrameScores, NEVER, Track};

impl FrameScores {
    /// The highest confidence of each class over time, from one clip's detections with their confidences.
    ///
    /// Any threshold cuts from it just what the detections above that threshold would give as a table of their own:
    /// those that overlap are one, and those that only touch stay two.
    pub(crate) fn of_events(class_count: usize, mut events: Vec<(Event, f64)>) -> Self {
        events.retain(|(event, _)| event.onset < event.offset);
        events.sort_unstable_by_key(|(event, _)| (event.class, sort_key(event.onset)));
        let mut frames = Self::silent(class_count);
        for events in events.chunk_by(|a, b| a.0.class == b.0.class) {
            frames.tracks[events[0].0.class] = envelope(events);
        }
        frames
    }
}

/// The track of one class's `events`, which are in the order of their onsets.
fn envelope(events: &[(Event, f64)]) -> Track {
    let mut times = Vec::from_iter(events.iter().flat_map(|(event, _)| [event.onset, event.offset]));
    times.sort_unstable_by(f64::total_cmp);
    times.dedup();
    let (mut edges, mut scores) = (Vec::new(), Vec::new());
    // The events that have started, with the most confident on top. One that has ended leaves when it gets there.
    let mut started = BinaryHeap::<(i64, usize)>::new();
    let mut waiting = events.iter().enumerate().peekable();
    for &time in &times {
        while started.peek().is_some_and(|&(_, index)| events[index].0.offset <= time) {
            started.pop();
        }
        let highest =
            |started: &BinaryHeap<(i64, usize)>| started.peek().map_or(NEVER, |&(_, index)| events[index].1);
        let across = highest(&started);
        while let Some((index, (_, confidence))) = waiting.next_if(|(_, (event, _))| event.onset == time) {
            started.push((sort_key(*confidence), index));
        }
        let after = highest(&started);
        // A frame of no length keeps detections that touch here apart, at thresholds at which none runs across.
        if scores.last().is_some_and(|&before| across < before && across < after) {
            edges.push(time);
            scores.push(across);
        }
        edges.push(time);
        scores.push(after);
    }
    scores.pop();
    Track::new(edges.into(), scores)
}
