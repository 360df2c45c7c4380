//! Joins the scores of a recording's windows into one series of frames. Validation, tests and `predict` all join here.

use std::collections::VecDeque;

use sedcoord_sweep::Geometry;

use crate::Info;
use crate::windows::overrun;

/// Frames that follow each other.
#[derive(Clone, Debug, PartialEq)]
pub struct StitchedFrames {
    /// The frames' edges in seconds, of which there is one more than there are frames.
    pub edges: Vec<f64>,
    /// The scores, as `[frames][classes]`.
    pub values: Vec<f32>,
}

/// Takes the windows of [`Windowing::for_scoring`](crate::Windowing::for_scoring) in order.
///
/// A frame's score is a weighted mean. A window counts most in its middle, where it has heard both sides.
pub struct Stitcher {
    geometry: Geometry,
    classes: usize,
    /// The frames that no later window can cover, and that have not been taken.
    settled: StitchedFrames,
    /// The number of the first frame in `open`.
    first_open: usize,
    open: VecDeque<OpenFrame>,
}

#[derive(Clone)]
struct OpenFrame {
    total_weight: f64,
    weighted_scores: Vec<f64>,
}

impl Stitcher {
    /// Starts a recording.
    pub fn new(geometry: Geometry, classes: usize) -> Self {
        let settled = StitchedFrames { edges: vec![0.0], values: Vec::new() };
        Self { geometry, classes, settled, first_open: 0, open: VecDeque::new() }
    }

    /// Adds the `[frames][classes]` scores of the window whose first sample is `start`.
    pub fn add(&mut self, start: usize, scores: &[f32]) {
        self.settle(start / self.geometry.frame_samples() - self.first_open);
        let frames = self.geometry.output_frames;
        self.open.resize(frames, OpenFrame { total_weight: 0.0, weighted_scores: vec![0.0; self.classes] });
        for (index, (frame, scores)) in self.open.iter_mut().zip(scores.chunks(self.classes)).enumerate() {
            let weight = (index + 1).min(frames - index) as f64;
            frame.total_weight += weight;
            for (sum, &score) in frame.weighted_scores.iter_mut().zip(scores) {
                *sum += weight * f64::from(score);
            }
        }
    }

    /// Takes the frames before the latest window, so that a long recording need not be held.
    pub fn take_settled(&mut self) -> StitchedFrames {
        let rest = StitchedFrames { edges: vec![self.edge(self.first_open)], values: Vec::new() };
        std::mem::replace(&mut self.settled, rest)
    }

    /// Returns the frames that have not been taken.
    ///
    /// A long recording's last frame is stretched or cut to end with it. A clip that fits one window keeps that
    /// window's frames, but with `cut_at_duration` not those in its padding.
    pub fn finish(mut self, recording: Info, cut_at_duration: bool) -> StitchedFrames {
        self.settle(self.open.len());
        let Geometry { sample_rate, samples, .. } = self.geometry;
        let window_seconds = self.geometry.seconds(samples);
        let is_long = overrun(recording, sample_rate, samples).is_some();
        let end = match (is_long, cut_at_duration) {
            (true, _) => recording.seconds(),
            (false, true) => recording.seconds().min(window_seconds),
            (false, false) => window_seconds,
        };
        let StitchedFrames { mut edges, mut values } = self.settled;
        let frames = edges[..edges.len() - 1].partition_point(|&onset| onset < end);
        edges.truncate(frames + 1);
        values.truncate(frames * self.classes);
        edges[frames] = if is_long { end } else { edges[frames].min(end) };
        StitchedFrames { edges, values }
    }

    fn edge(&self, frame: usize) -> f64 {
        self.geometry.seconds(frame * self.geometry.frame_samples())
    }

    fn settle(&mut self, frames: usize) {
        for _ in 0..frames {
            let frame = self.open.pop_front().expect("windows leave no gap between them");
            self.first_open += 1;
            self.settled.edges.push(self.edge(self.first_open));
            self.settled
                .values
                .extend(frame.weighted_scores.iter().map(|sum| (sum / frame.total_weight) as f32));
        }
    }
}
