//! Cuts a recording into windows of one length. Training, scoring, `predict` and `embed` all cut here.

use std::ops::Range;
use std::path::Path;

use sedcoord_sweep::{Features, Geometry, Settings};

use crate::{Decoder, Error, Info, Resampler, resampled_len};

/// A recording may overrun a window by this part of one, so that a "10 s" clip of 10.005 s is one example.
const OVERRUN_DIVISOR: usize = 100;

/// Where a recording's windows lie.
///
/// The last window is moved back to lie within the recording, because padding would change the scaling of its features.
/// So only a recording shorter than a window is padded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Windowing {
    /// The rate that the other fields, and windows' starts, are counted at.
    sample_rate: u32,
    seconds: f64,
    hop: usize,
    /// Every window starts at a multiple of this.
    alignment: usize,
    /// The end of a long recording gets no window of its own if it is no longer than this.
    ignored_tail: usize,
}

impl Windowing {
    /// Windows of `seconds` that follow each other.
    pub fn consecutive(sample_rate: u32, seconds: f64) -> Self {
        let window = samples_in(seconds, sample_rate);
        Self { sample_rate, seconds, hop: window, alignment: 1, ignored_tail: window / OVERRUN_DIVISOR }
    }

    /// The windows that are a network's training examples.
    pub fn for_training(features: &Features) -> Self {
        Self::consecutive(features.sample_rate, features.clip_seconds)
    }

    /// The windows whose scores a [`Stitcher`](crate::Stitcher) joins. The next window covers a share of `overlap` of
    /// each. They start on the edges of output frames, so the frames of windows that overlap coincide.
    pub fn for_scoring(features: &Features, geometry: &Geometry, overlap: f64) -> Self {
        let frame = geometry.frame_samples();
        let hop_frames = (geometry.output_frames as f64 * (1.0 - overlap)).round() as usize;
        // Frames are centred, so the last can reach past its window.
        let hop_frames = hop_frames.min(geometry.samples / frame).max(1);
        Self { hop: hop_frames * frame, alignment: frame, ignored_tail: 0, ..Self::for_training(features) }
    }

    /// The windows of validation and test sets. They are those that `predict` takes by default, so that a job's scores
    /// are those of its model in use.
    pub fn for_evaluation(settings: &Settings) -> Self {
        Self::for_scoring(&settings.features, &settings.geometry(), Geometry::DEFAULT_OVERLAP)
    }

    /// The rate that windows' starts are counted at.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// The first sample of each window of a recording. There is at least one.
    pub fn starts(&self, recording: Info) -> impl ExactSizeIterator<Item = usize> + use<> {
        let windowing = *self;
        (0..self.count(recording)).map(move |index| windowing.start(recording, index))
    }

    fn count(&self, recording: Info) -> usize {
        self.last_start(recording).saturating_sub(self.ignored_tail).div_ceil(self.hop) + 1
    }

    fn start(&self, recording: Info, index: usize) -> usize {
        (index * self.hop).min(self.last_start(recording))
    }

    /// The latest start of a window that lies within the recording.
    fn last_start(&self, recording: Info) -> usize {
        let excess =
            overrun(recording, self.sample_rate, samples_in(self.seconds, self.sample_rate)).unwrap_or(0);
        excess - excess % self.alignment
    }

    /// The samples at another `rate` of the window that begins at `start`.
    fn span(&self, start: usize, rate: u32) -> Range<usize> {
        let start = (start as u64 * u64::from(rate) / u64::from(self.sample_rate)) as usize;
        start..start + samples_in(self.seconds, rate)
    }
}

fn samples_in(seconds: f64, sample_rate: u32) -> usize {
    Features { clip_seconds: seconds, ..Features::default() }.samples_at(sample_rate)
}

/// By how many samples a recording is longer than a `window`, unless it counts as fitting one.
pub(crate) fn overrun(recording: Info, sample_rate: u32, window: usize) -> Option<usize> {
    let samples = resampled_len(recording.frames, recording.sample_rate, sample_rate);
    samples.checked_sub(window).filter(|&excess| excess > window / OVERRUN_DIVISOR)
}

/// One window's audio.
#[derive(Clone, Debug, PartialEq)]
pub struct WindowAudio {
    /// Its first sample, at the [`Windowing`]'s rate.
    pub start: usize,
    /// Its samples at each of the rates that were asked for, padded with zeros.
    pub waveforms: Vec<Vec<f32>>,
}

/// Gives a file's windows while it is decoded, and holds little more than one of them.
pub struct Windower {
    decoder: Decoder,
    windowing: Windowing,
    /// There is one for each buffer, until the file has ended.
    resamplers: Vec<Resampler>,
    buffers: Vec<Buffer>,
    windows_given: usize,
    /// The length that decides the windows, if the caller has planned for one.
    planned: Option<Info>,
    has_ended: bool,
}

/// A recording at one rate, from its latest window on. It is resampled as a whole, so windows have no edge effects.
struct Buffer {
    rate: u32,
    first_sample: usize,
    samples: Vec<f32>,
}

impl Windower {
    /// Opens the file at `path`, to give each window at all of `rates`.
    pub fn open(path: &Path, windowing: Windowing, rates: &[u32]) -> Result<Self, Error> {
        let decoder = Decoder::open(path)?;
        let resamplers = rates.iter().map(|&rate| Resampler::new(decoder.info().sample_rate, rate)).collect();
        let buffers =
            rates.iter().map(|&rate| Buffer { rate, first_sample: 0, samples: Vec::new() }).collect();
        Ok(Self {
            decoder,
            windowing,
            resamplers,
            buffers,
            windows_given: 0,
            planned: None,
            has_ended: false,
        })
    }

    /// The file's own rate, and the length of what has been decoded. After the last window that is the whole recording.
    pub fn info(&self) -> Info {
        self.decoder.info()
    }

    /// Gives the windows of a recording of this `length`, even if the file turns out longer or shorter.
    #[must_use]
    pub fn planned_for(self, length: Info) -> Self {
        Self { planned: Some(length), ..self }
    }

    /// The next of the windows that [`Windowing::starts`] gives for this recording. The end comes only once the whole
    /// file has been decoded, so any damage is found.
    pub fn next_window(&mut self) -> Result<Option<WindowAudio>, Error> {
        let windowing = self.windowing;
        let start = loop {
            let length = self.planned.unwrap_or(self.info());
            let count = windowing.count(length);
            let start = (self.windows_given < count).then(|| windowing.start(length, self.windows_given));
            // Only the last window moves as a recording grows, so one that has a successor is settled.
            let is_settled = self.planned.is_some() || self.windows_given + 1 < count;
            let is_decoded = |start| {
                self.buffers.iter().all(|buffer| windowing.span(start, buffer.rate).end <= buffer.end())
            };
            match start {
                Some(start) if self.has_ended || (is_settled && is_decoded(start)) => break start,
                None if self.has_ended => return Ok(None),
                // The file is longer than was planned, and the rest is decoded only to check it.
                None if self.planned.is_some() => self.has_ended = self.decoder.next_block()?.is_none(),
                _ => self.decode_block()?,
            }
        };
        self.windows_given += 1;
        let waveforms = self.buffers.iter_mut().map(|buffer| buffer.take(windowing.span(start, buffer.rate)));
        Ok(Some(WindowAudio { start, waveforms: waveforms.collect() }))
    }

    fn decode_block(&mut self) -> Result<(), Error> {
        if let Some(block) = self.decoder.next_block()? {
            for (resampler, buffer) in self.resamplers.iter_mut().zip(&mut self.buffers) {
                resampler.push(block, &mut buffer.samples);
            }
        } else {
            for (resampler, buffer) in self.resamplers.drain(..).zip(&mut self.buffers) {
                resampler.finish(&mut buffer.samples);
            }
            self.has_ended = true;
        }
        Ok(())
    }
}

impl Buffer {
    fn end(&self) -> usize {
        self.first_sample + self.samples.len()
    }

    /// Copies out `span`, and forgets what comes before it.
    fn take(&mut self, span: Range<usize>) -> Vec<f32> {
        self.samples.drain(..self.samples.len().min(span.start - self.first_sample));
        self.first_sample = span.start;
        let mut window = self.samples[..span.len().min(self.samples.len())].to_vec();
        window.resize(span.len(), 0.0);
        window
    }
}
