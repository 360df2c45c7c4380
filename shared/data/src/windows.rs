//! Recordings as the network sees them: windows of one length, their targets, and their scores joined up.

use std::fs::File;
use std::ops::Range;

use sedcoord_audio::{Info, StitchedFrames, Stitcher, Windower, Windowing};
use sedcoord_sweep::{Features, Geometry, Settings};

use crate::{Digest, Error, Event, Recording, Result, Set};

/// One example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// An index into [`Set::recordings`].
    pub recording: usize,
    /// The first sample, at the features' rate.
    pub start: usize,
}

/// A set, and how its recordings are cut.
#[derive(Clone, Copy)]
pub struct WindowedSet<'a> {
    /// In the set's order.
    pub recordings: &'a [Recording],
    /// Where each recording's windows lie.
    pub windowing: Windowing,
}

impl WindowedSet<'_> {
    /// The windows of all the recordings.
    pub fn window_count(&self) -> usize {
        self.recordings.iter().map(|recording| self.windowing.starts(recording.info()).len()).sum()
    }

    /// Splits `values`, of which each window has `per_window`, into those of each recording.
    ///
    /// # Panics
    /// If there are too few.
    pub fn by_recording<'v>(&self, mut values: &'v [f32], per_window: usize) -> Vec<&'v [f32]> {
        let windows = self.recordings.iter().map(|recording| self.windowing.starts(recording.info()).len());
        windows
            .map(|windows| values.split_off(..windows * per_window).expect("every window has values"))
            .collect()
    }
}

impl Set {
    /// Every example: recording by recording, and in time order within each.
    pub fn windows(&self, features: &Features) -> Vec<Window> {
        let windows = self.recordings.iter().enumerate().flat_map(|(recording, clip)| {
            clip.window_starts(features).map(move |start| Window { recording, start })
        });
        windows.collect()
    }

    /// The set as it is trained on, or tagged: in the order of [`Set::windows`].
    pub fn for_training(&self, features: &Features) -> WindowedSet<'_> {
        WindowedSet { recordings: &self.recordings, windowing: Windowing::for_training(features) }
    }

    /// The set as its events are detected, in windows that overlap.
    pub fn for_evaluation(&self, settings: &Settings) -> WindowedSet<'_> {
        WindowedSet { recordings: &self.recordings, windowing: Windowing::for_evaluation(settings) }
    }

    /// `[output frames][classes]`: the highest confidence of the events that touch each frame, else 0.
    pub fn strong_targets(&self, window: Window, geometry: &Geometry, classes: usize) -> Vec<f32> {
        // The order of these operations decides which side of a frame's edge a time falls on.
        let frame = |seconds: f64| {
            let mel_frames = seconds * f64::from(geometry.sample_rate) / geometry.hop as f64;
            (mel_frames / geometry.time_pooling as f64).min(geometry.output_frames as f64)
        };
        let mut targets = vec![0.0_f32; geometry.output_frames * classes];
        for (event, span) in self.events_within(window, geometry) {
            for row in frame(span.start).floor() as usize..frame(span.end).ceil() as usize {
                let target = &mut targets[row * classes + event.class];
                *target = target.max(event.confidence as f32);
            }
        }
        targets
    }

    /// `[classes]`: the highest confidence of the recording's tags and of the events in the window, else 0.
    pub fn weak_targets(&self, window: Window, geometry: &Geometry, classes: usize) -> Vec<f32> {
        let events = self.events_within(window, geometry).map(|(event, _)| (event.class, event.confidence));
        let mut targets = vec![0.0_f32; classes];
        for (class, confidence) in self.recordings[window.recording].tag_targets().chain(events) {
            targets[class] = targets[class].max(confidence as f32);
        }
        targets
    }

    /// The parts of events that lie in a window, in seconds from its start.
    fn events_within(
        &self,
        window: Window,
        geometry: &Geometry,
    ) -> impl Iterator<Item = (&Event, Range<f64>)> {
        let (start, length) = (geometry.seconds(window.start), geometry.seconds(geometry.samples));
        let inside = move |seconds: f64| (seconds - start).clamp(0.0, length);
        let events = self.recordings[window.recording].events.iter();
        events
            .map(move |event| (event, inside(event.onset)..inside(event.offset)))
            .filter(|(_, span)| !span.is_empty())
    }
}

impl Recording {
    /// Its rate and length.
    pub fn info(&self) -> Info {
        Info { sample_rate: self.sample_rate, frames: self.frames }
    }

    /// The first sample of each of its training examples.
    pub fn window_starts(&self, features: &Features) -> impl ExactSizeIterator<Item = usize> + use<> {
        Windowing::for_training(features).starts(self.info())
    }

    /// Gives `sink` the samples of each window at `sample_rate`, which need not be that of `windowing`. A file that is
    /// gone or has changed is [`Error::Stale`].
    pub fn for_each_window<E: From<Error>>(
        &self,
        windowing: Windowing,
        sample_rate: u32,
        mut sink: impl FnMut(Vec<f32>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let stale = |cause| Error::Stale { path: self.path.clone(), cause };
        let digest =
            File::open(&self.path).and_then(Digest::of_reader).map_err(|cause| stale(cause.to_string()))?;
        if digest != self.digest {
            return Err(stale("its contents have changed".into()).into());
        }
        // The manifest decides the windows, even if it was made by a release whose decoder found another length.
        let windower = Windower::open(&self.path, windowing, &[sample_rate]);
        let mut windower = windower.map_err(Error::from)?.planned_for(self.info());
        while let Some(mut window) = windower.next_window().map_err(Error::from)? {
            sink(window.waveforms.swap_remove(0))?;
        }
        Ok(())
    }

    /// All that [`Recording::for_each_window`] gives.
    pub fn waveforms(&self, windowing: Windowing, sample_rate: u32) -> Result<Vec<Vec<f32>>> {
        let mut waveforms = Vec::new();
        self.for_each_window(windowing, sample_rate, |waveform| {
            waveforms.push(waveform);
            Result::Ok(())
        })?;
        Ok(waveforms)
    }

    /// Joins the `[windows][output frames][classes]` scores of the windows of [`Set::for_evaluation`] into one series.
    ///
    /// # Panics
    /// If `scores` has another size.
    pub fn stitch(&self, scores: &[f32], settings: &Settings, classes: usize) -> StitchedFrames {
        let geometry = settings.geometry();
        let starts = Windowing::for_evaluation(settings).starts(self.info());
        let per_window = geometry.output_frames * classes;
        assert_eq!(scores.len(), starts.len() * per_window, "the scores are not this recording's");
        let mut stitcher = Stitcher::new(geometry, classes);
        starts.zip(scores.chunks(per_window)).for_each(|(start, scores)| stitcher.add(start, scores));
        stitcher.finish(self.info(), settings.metrics.cut_at_duration)
    }
}
