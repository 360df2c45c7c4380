//! A clip's scores over time, and the detections that thresholds cut from them.

use std::sync::Arc;

use sedcoord_tables::MAX_SECONDS;

use crate::error::{Result, require};
use crate::event::{Event, Span};

/// The score of a frame that no threshold makes active.
pub(crate) const NEVER: f64 = f64::NEG_INFINITY;

/// One clip's score for each class over time.
#[derive(Debug, Clone, PartialEq)]
pub struct FrameScores {
    pub(crate) tracks: Vec<Track>,
}

impl FrameScores {
    /// Takes a network's output for one clip, laid out as `[class][frame]`. Frame `i` lasts from `edges[i]` to
    /// `edges[i + 1]` seconds. A NaN is an error.
    pub fn new(edges: Arc<[f64]>, scores: &[f32]) -> Result<Self> {
        let classes = scores.chunks(edges.len().max(2) - 1);
        Self::from_classes(edges, classes.map(|scores| scores.iter().map(|&score| score.into()).collect()))
    }

    /// Takes each class's scores: any finite numbers, or minus infinity for "never active".
    pub fn from_classes(edges: Arc<[f64]>, classes: impl IntoIterator<Item = Vec<f64>>) -> Result<Self> {
        let in_range = edges.iter().all(|edge| edge.abs() <= MAX_SECONDS);
        require(edges.len() > 1 && in_range && edges.is_sorted_by(|a, b| a < b), || {
            format!("frame edges must be two or more rising times of at most {MAX_SECONDS} s")
        })?;
        let track = |scores: Vec<f64>| {
            require(scores.len() + 1 == edges.len(), || {
                format!("a class has {} scores for {} frames", scores.len(), edges.len() - 1)
            })?;
            require(scores.iter().fold(true, |usable, &score| usable & (score < f64::INFINITY)), || {
                "a score is NaN or infinite".into()
            })?;
            Ok(Track::new(edges.clone(), scores))
        };
        Ok(Self { tracks: classes.into_iter().map(track).collect::<Result<_>>()? })
    }

    /// Scores under which nothing is ever detected, for a clip that the system was not run on.
    pub fn silent(class_count: usize) -> Self {
        Self { tracks: vec![Track::silent(); class_count] }
    }

    /// Ends the scores at `duration`, so that nothing is detected in the padding after a short recording.
    #[must_use]
    pub fn cut_at(mut self, duration: f64) -> Self {
        for track in &mut self.tracks {
            let frames = track.edges.partition_point(|&edge| edge < duration);
            if frames == 0 {
                *track = Track::silent();
            } else if frames < track.edges.len() {
                let edges = track.edges[..frames].iter().copied().chain([duration]).collect();
                *track = Track::new(edges, track.scores[..frames].to_vec());
            }
        }
        self
    }

    /// One class's frame edges in seconds, and its scores. Only cSEBB gives classes edges of their own.
    pub fn class(&self, class: usize) -> (&[f64], &[f64]) {
        (&self.tracks[class].edges, &self.tracks[class].scores)
    }

    /// An event for each run of frames that score above `threshold`, sorted by class and then time.
    pub fn decode(&self, threshold: f64) -> Vec<Event> {
        let mut events = Vec::new();
        for (class, track) in self.tracks.iter().enumerate() {
            track.for_each_above(threshold, |Span { onset, offset }| {
                events.push(Event { class, onset, offset })
            });
        }
        events
    }
}

/// One class's scores in one clip: a step function of time.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Track {
    pub edges: Arc<[f64]>,
    pub scores: Vec<f64>,
    /// The highest score. Most classes are absent from most clips, and this shows it without a scan.
    pub peak: f64,
}

/// A detection, with the thresholds that give it: it exists when frames are active from a score `v` upwards,
/// for `until < v <= score`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub span: Span,
    /// The lowest score inside it.
    pub score: f64,
    /// The score at which it grows or joins a neighbour; [`NEVER`] if it does not.
    pub until: f64,
}

impl Track {
    pub fn new(edges: Arc<[f64]>, scores: Vec<f64>) -> Self {
        let peak = scores.iter().copied().fold(NEVER, higher);
        Self { edges, scores, peak }
    }

    pub fn silent() -> Self {
        Self::new([0.0].into(), Vec::new())
    }

    /// Takes the higher of its own and `other`'s score in each frame. Both have the same frames, unless it is silent.
    pub fn raise_to(&mut self, other: Self) {
        if self.scores.is_empty() {
            *self = other;
        } else {
            self.peak = higher(self.peak, other.peak);
            self.scores.iter_mut().zip(other.scores).for_each(|(own, score)| *own = higher(*own, score));
        }
    }

    pub fn span(&self, first_frame: usize, end_frame: usize) -> Span {
        Span { onset: self.edges[first_frame], offset: self.edges[end_frame] }
    }

    /// Visits the detections at one threshold, in time order.
    pub fn for_each_above(&self, threshold: f64, mut visit: impl FnMut(Span)) {
        let is_active = |score: f64| if score > threshold { 1.0 } else { NEVER };
        if self.peak > threshold {
            self.for_each_run(is_active, |run| visit(run.span));
        }
    }

    /// Visits every detection that any threshold gives, once, after `level` has been applied to the scores.
    ///
    /// Detections at different thresholds nest or lie apart, so there are no more of them than frames, and one
    /// pass with a stack finds them all. They come in the order of their offsets, inner ones first.
    pub fn for_each_run(&self, level: impl Fn(f64) -> f64, mut visit: impl FnMut(Run)) {
        let mut enclosing = Vec::new();
        let (mut open_start, mut open_score) = (0, NEVER);
        for frame in 0..=self.scores.len() {
            let score = self.scores.get(frame).map_or(NEVER, |&score| level(score));
            let mut start = frame;
            while open_score > score {
                let (outer_start, outer_score) = enclosing.pop().expect("the outermost score is the lowest");
                visit(Run {
                    span: self.span(open_start, frame),
                    score: open_score,
                    until: higher(outer_score, score),
                });
                start = open_start;
                (open_start, open_score) = (outer_start, outer_score);
            }
            if score > open_score {
                enclosing.push((open_start, open_score));
                (open_start, open_score) = (start, score);
            }
        }
    }
}

/// `f64::max` without its care for NaN, which makes it a single instruction.
pub(crate) fn higher(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// `f64::min` without its care for NaN.
pub(crate) fn lower(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
