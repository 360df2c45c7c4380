//! Joins the scores of windows that overlap into one series of frames.

use std::collections::VecDeque;

use sedcoord_sweep::Geometry;

use super::windows::Ending;

pub struct Frame {
    pub onset: f64,
    pub offset: f64,
    pub scores: Vec<f32>,
}

/// A frame's score is a weighted mean. A window counts most in its middle, where it has heard both sides.
pub struct Blend {
    geometry: Geometry,
    classes: usize,
    cut_at_duration: bool,
    /// The number of the first frame in `open`.
    first_frame: usize,
    /// The total weight and the weighted scores of each frame that a later window may still cover.
    open: VecDeque<(f64, Vec<f64>)>,
}

impl Blend {
    pub fn new(geometry: Geometry, classes: usize, cut_at_duration: bool) -> Self {
        Self { geometry, classes, cut_at_duration, first_frame: 0, open: VecDeque::new() }
    }

    /// Takes the next window's `[frames][classes]`, and returns the frames before it.
    pub fn add(&mut self, first_frame: usize, scores: &[f32]) -> Vec<Frame> {
        let (settled, frames) = (self.settle(first_frame - self.first_frame), self.geometry.output_frames);
        self.open.resize(frames, (0.0, vec![0.0; self.classes]));
        for (frame, ((total, sums), scores)) in
            self.open.iter_mut().zip(scores.chunks(self.classes)).enumerate()
        {
            let weight = (frame + 1).min(frames - frame) as f64;
            *total += weight;
            sums.iter_mut().zip(scores).for_each(|(sum, &score)| *sum += weight * f64::from(score));
        }
        settled
    }

    /// The last frames. A long recording's end with it; those of a single window end as in a job's evaluation.
    pub fn finish(&mut self, Ending { seconds, is_long }: Ending) -> Vec<Frame> {
        let mut frames = self.settle(self.open.len());
        let window = self.geometry.seconds(self.geometry.samples);
        let end = match (is_long, self.cut_at_duration) {
            (true, _) => seconds,
            (false, true) => seconds.min(window),
            (false, false) => window,
        };
        frames.retain(|frame| frame.onset < end);
        if let Some(last) = frames.last_mut().filter(|last| is_long || last.offset > end) {
            last.offset = end;
        }
        frames
    }

    fn settle(&mut self, count: usize) -> Vec<Frame> {
        let (geometry, first) = (self.geometry, self.first_frame);
        let edge = |frame: usize| geometry.seconds(frame * geometry.frame_samples());
        self.first_frame += count;
        let frames = (first..).zip(self.open.drain(..count)).map(|(frame, (total, sums))| Frame {
            onset: edge(frame),
            offset: edge(frame + 1),
            scores: sums.iter().map(|sum| (sum / total) as f32).collect(),
        });
        frames.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_counts_most_in_its_middle_and_the_last_frame_ends_with_the_audio() {
        let geometry = Geometry {
            sample_rate: 10,
            samples: 40,
            hop: 10,
            input_frames: 5,
            time_pooling: 1,
            output_frames: 4,
        };
        let mut blend = Blend::new(geometry, 1, true);
        let mut frames = blend.add(0, &[0.0; 4]);
        frames.extend(blend.add(2, &[0.75; 4]));
        frames.extend(blend.finish(Ending { seconds: 6.5, is_long: true }));
        assert_eq!(
            Vec::from_iter(frames.iter().map(|frame| frame.scores[0])),
            [0.0, 0.0, 0.25, 0.5, 0.75, 0.75]
        );
        assert_eq!(Vec::from_iter(frames.iter().map(|frame| frame.offset)), [1.0, 2.0, 3.0, 4.0, 5.0, 6.5]);
    }
}
