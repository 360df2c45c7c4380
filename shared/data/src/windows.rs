//! Recordings as the network sees them: windows of one length, their targets, and their scores joined up.

use std::ops::Range;

use sedcoord_audio::resampled_len;
use sedcoord_sweep::{Features, Geometry};

use crate::{Recording, Result, Set};

/// A recording may overrun its windows by this part of one, so that a "10 s" clip of 10.005 s is one example.
const OVERRUN_DIVISOR: usize = 100;

/// How many windows of `window` samples a recording of `samples` makes; at least one.
pub fn window_count(samples: usize, window: usize) -> usize {
    samples.saturating_sub(window / OVERRUN_DIVISOR).div_ceil(window).max(1)
}

/// One example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// An index into [`Set::recordings`].
    pub recording: usize,
    /// The first sample, at the features' rate.
    pub start: usize,
}

/// The scores of a whole recording.
#[derive(Clone, Debug, PartialEq)]
pub struct FrameScores {
    /// In seconds: rising from 0, and one more than there are frames.
    pub edges: Vec<f64>,
    /// `[frames][classes]`.
    pub values: Vec<f32>,
}

impl Set {
    /// Every example: recording by recording, and in time order within each.
    pub fn windows(&self, features: &Features) -> Vec<Window> {
        let windows = self.recordings.iter().enumerate().flat_map(|(recording, clip)| {
            clip.window_starts(features).map(move |start| Window { recording, start })
        });
        windows.collect()
    }

    /// The samples of one window, padded with zeros. It decodes the whole recording.
    pub fn waveform(&self, window: Window, features: &Features) -> Result<Vec<f32>> {
        let mut samples = self.recordings[window.recording].load(features.sample_rate)?;
        samples.resize(window.start + features.samples(), 0.0);
        Ok(samples.split_off(window.start))
    }

    /// `[output frames][classes]`: 1 in every frame that an event touches, else 0.
    pub fn strong_targets(&self, window: Window, geometry: &Geometry, classes: usize) -> Vec<f32> {
        // The order of these operations decides which side of a frame's edge a time falls on.
        let frame = |seconds: f64| {
            let mel_frames = seconds * f64::from(geometry.sample_rate) / geometry.hop as f64;
            (mel_frames / geometry.time_pooling as f64).min(geometry.output_frames as f64)
        };
        let mut targets = vec![0.0; geometry.output_frames * classes];
        for (class, span) in self.events_within(window, geometry) {
            for row in frame(span.start).floor() as usize..frame(span.end).ceil() as usize {
                targets[row * classes + class] = 1.0;
            }
        }
        targets
    }

    /// `[classes]`: 1 for the recording's tags, and for the classes of the events in the window.
    pub fn weak_targets(&self, window: Window, geometry: &Geometry, classes: usize) -> Vec<f32> {
        let tags = self.recordings[window.recording].tags.iter().copied();
        let mut targets = vec![0.0; classes];
        for class in tags.chain(self.events_within(window, geometry).map(|(class, _)| class)) {
            targets[class] = 1.0;
        }
        targets
    }

    /// The parts of events that lie in a window, in seconds from its start.
    fn events_within(
        &self,
        window: Window,
        geometry: &Geometry,
    ) -> impl Iterator<Item = (usize, Range<f64>)> {
        let (start, length) = (geometry.seconds(window.start), geometry.seconds(geometry.samples));
        let inside = move |seconds: f64| (seconds - start).clamp(0.0, length);
        let events = self.recordings[window.recording].events.iter();
        events
            .map(move |event| (event.class, inside(event.onset)..inside(event.offset)))
            .filter(|(_, span)| !span.is_empty())
    }
}

impl Recording {
    /// The first sample of each window; there is at least one. Windows follow each other, except that the
    /// last is moved back to end with the recording, so only a recording shorter than a window is padded.
    pub fn window_starts(&self, features: &Features) -> impl ExactSizeIterator<Item = usize> + use<> {
        self.starts(features.sample_rate, features.samples())
    }

    /// The samples of every window, padded with zeros, at `sample_rate`, which need not be that of `features`.
    pub fn waveforms(&self, features: &Features, sample_rate: u32) -> Result<Vec<Vec<f32>>> {
        let samples = self.load(sample_rate)?;
        let window = |start: usize| {
            let start = (start as u64 * u64::from(sample_rate) / u64::from(features.sample_rate)) as usize;
            let padded = samples.iter().skip(start).copied().chain(std::iter::repeat(0.0));
            padded.take(features.samples_at(sample_rate)).collect()
        };
        Ok(self.window_starts(features).map(window).collect())
    }

    fn starts(&self, sample_rate: u32, window: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let samples = resampled_len(self.frames, self.sample_rate, sample_rate);
        (0..window_count(samples, window))
            .map(move |index| (index * window).min(samples.saturating_sub(window)))
    }

    /// Joins the `[windows][output frames][classes]` scores of this recording into one series.
    ///
    /// Where two windows overlap, the earlier one counts. Pooling can leave the end of a window without a
    /// frame; between windows, the last frame is stretched over that gap. With `cut_at_duration` the series
    /// ends with the audio, and not in the padding of a short clip.
    ///
    /// # Panics
    /// If `scores` has another size.
    pub fn stitch(
        &self,
        scores: &[f32],
        geometry: &Geometry,
        classes: usize,
        cut_at_duration: bool,
    ) -> FrameScores {
        let starts = self.starts(geometry.sample_rate, geometry.samples);
        let (windows, frames) = (starts.len(), geometry.output_frames);
        assert_eq!(scores.len(), windows * frames * classes, "the scores are not this recording's");
        let limit = if cut_at_duration { self.seconds() } else { f64::INFINITY };
        let mut series = FrameScores { edges: vec![0.0], values: Vec::with_capacity(scores.len()) };
        let mut rows = scores.chunks(classes);
        let mut covered = 0.0;
        for (window, start) in starts.enumerate() {
            for (frame, row) in (1..=frames).zip(&mut rows) {
                let stretched = frame == frames && window + 1 < windows;
                let end = if stretched {
                    geometry.samples
                } else {
                    geometry.samples.min(frame * geometry.frame_samples())
                };
                let end = geometry.seconds(start + end).min(limit);
                if end > covered {
                    series.edges.push(end);
                    series.values.extend_from_slice(row);
                    covered = end;
                }
            }
        }
        series
    }
}
