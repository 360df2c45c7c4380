//! Counts by overlap at a fixed list of thresholds.

use super::changes::{Counter, Recorder};
use super::intersection::Judge;
use crate::event::Span;
use crate::frames::{NEVER, Track};

/// DCASE's operating points are the thresholds 0.01, 0.03, …, 0.99.
const STANDARD_POINTS: usize = 50;

fn standard_threshold(point: usize) -> f64 {
    (2 * point + 1) as f64 / 100.0
}

/// Whether any standard threshold detects something in `track`.
pub(crate) fn reaches_a_standard_point(track: &Track) -> bool {
    track.peak > standard_threshold(0)
}

/// One track's detections at each standard threshold.
pub(crate) struct StandardPoints {
    thresholds: [f64; STANDARD_POINTS + 1],
    detections: [Vec<Span>; STANDARD_POINTS],
}

impl StandardPoints {
    pub fn new() -> Self {
        let mut thresholds = std::array::from_fn(standard_threshold);
        thresholds[STANDARD_POINTS] = f64::INFINITY;
        Self { thresholds, detections: std::array::from_fn(|_| Vec::new()) }
    }

    pub fn decode(&mut self, track: &Track) -> impl Iterator<Item = &[Span]> {
        self.detections.iter_mut().for_each(Vec::clear);
        let thresholds_below = |score: f64| {
            let nearest = ((score * STANDARD_POINTS as f64) as u32).min(STANDARD_POINTS as u32);
            f64::from(nearest + u32::from(self.thresholds[nearest as usize] < score))
        };
        track.for_each_run(thresholds_below, |run| {
            let first = if run.until == NEVER { 0 } else { run.until as usize };
            self.detections[first..run.score as usize].iter_mut().for_each(|point| point.push(run.span));
        });
        self.detections.iter().map(Vec::as_slice)
    }
}

/// Records one clip's counts at each operating point. Point `i` stands in for the score `-i`.
pub(crate) fn record<'a>(
    mut judge: Judge,
    points: impl Iterator<Item = &'a [Span]>,
    recorder: &mut Recorder,
) {
    let mut previous: &[Span] = &[];
    let mut counted: Vec<Counter> = Vec::new();
    for (point, detections) in points.enumerate() {
        if detections == previous {
            continue;
        }
        let score = -(point as f64);
        counted.drain(..).for_each(|counter| recorder.add(counter, score, -1));
        judge.count(detections, |counter| {
            recorder.add(counter, score, 1);
            counted.push(counter);
        });
        previous = detections;
    }
}
