//! Cuts a recording into windows while it is decoded.
//!
//! Every window starts on the edge of a frame, so the frames of windows that overlap coincide.

use std::path::Path;

use sedcoord_audio::{Decoder, Resampler};
use sedcoord_sweep::{Features, Geometry};

/// Far above any scale that audio is stored in, and far enough below float32's range to square.
const LOUDEST_SAMPLE: f32 = 1e12;

/// A recording is any number of windows, in the order of time, and then an end.
pub enum Piece<T> {
    Window {
        first_frame: usize,
        content: T,
    },
    /// With the reason, if the file is bad.
    End(Result<Ending, String>),
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub seconds: f64,
    /// It is longer than a window.
    pub is_long: bool,
}

pub struct Cutter {
    features: Features,
    geometry: Geometry,
    /// The features' rate comes first.
    rates: Vec<u32>,
    hop_frames: usize,
}

/// A recording at one rate, from its latest window on.
struct Tail {
    rate: u32,
    first_sample: usize,
    samples: Vec<f32>,
}

impl Cutter {
    /// Its windows come at each of `rates`, of which the first is that of `geometry`.
    pub fn new(features: Features, geometry: Geometry, rates: Vec<u32>, overlap: f64) -> Self {
        let hop_frames = ((geometry.output_frames as f64 * (1.0 - overlap)).round() as usize).max(1);
        // Frames are centred, so the last can reach past its window.
        let hop_frames = hop_frames.min((geometry.samples / geometry.frame_samples()).max(1));
        Self { features, geometry, rates, hop_frames }
    }

    pub fn cut(&self, path: &Path, mut give: impl FnMut(Piece<Vec<Vec<f32>>>)) {
        let ending = self.windows(path, |first_frame, content| give(Piece::Window { first_frame, content }));
        give(Piece::End(ending));
    }

    fn windows(&self, path: &Path, mut give: impl FnMut(usize, Vec<Vec<f32>>)) -> Result<Ending, String> {
        let decoder = Decoder::open(path).map_err(|error| error.cause.to_string())?.unlimited();
        let mut resamplers =
            Vec::from_iter(self.rates.iter().map(|&rate| Resampler::new(decoder.sample_rate(), rate)));
        let mut tails = Vec::from_iter(self.rates.iter().map(|&rate| Tail {
            rate,
            first_sample: 0,
            samples: Vec::new(),
        }));
        let (mut latest, mut is_too_loud) = (None, false);
        let next = |latest: Option<usize>| latest.map_or(0, |frame| frame + self.hop_frames);
        let decoded = decoder.for_each_block(|block| {
            is_too_loud |= block.iter().fold(false, |loud, sample| loud | (sample.abs() > LOUDEST_SAMPLE));
            if is_too_loud {
                return;
            }
            resamplers
                .iter_mut()
                .zip(&mut tails)
                .for_each(|(resampler, tail)| resampler.push(block, &mut tail.samples));
            while tails.iter().all(|tail| self.span(next(latest), tail.rate).end <= tail.end()) {
                let frame = *latest.insert(next(latest));
                give(frame, self.take(frame, &mut tails));
            }
        });
        let info = decoded.map_err(|error| error.cause.to_string())?;
        if info.frames == 0 {
            return Err("the audio holds no samples".into());
        }
        if is_too_loud {
            return Err(format!("the audio has samples beyond ±{LOUDEST_SAMPLE:e}"));
        }
        resamplers
            .into_iter()
            .zip(&mut tails)
            .for_each(|(resampler, tail)| resampler.finish(&mut tail.samples));

        // The last window is moved back to lie within the recording, because padding would change its scaling.
        let (len, window) = (tails[0].end(), self.geometry.samples);
        let is_long = sedcoord_data::window_count(len, window) > 1;
        let last = if is_long { (len - window) / self.geometry.frame_samples() } else { 0 };
        while latest.is_none_or(|frame| frame < last) {
            let frame = *latest.insert(next(latest).min(last));
            give(frame, self.take(frame, &mut tails));
        }
        Ok(Ending { seconds: info.seconds(), is_long })
    }

    /// The samples at `rate` of the window that starts with `frame`.
    fn span(&self, frame: usize, rate: u32) -> std::ops::Range<usize> {
        let (rate, own_rate) = (rate as usize, self.geometry.sample_rate as usize);
        let start = frame * self.geometry.frame_samples() * rate / own_rate;
        start..start + self.features.samples_at(rate as u32)
    }

    /// A window at each rate, padded with zeros. What comes before it is forgotten.
    fn take(&self, frame: usize, tails: &mut [Tail]) -> Vec<Vec<f32>> {
        let take = |tail: &mut Tail| {
            let span = self.span(frame, tail.rate);
            tail.samples.drain(..span.start - tail.first_sample);
            tail.first_sample = span.start;
            let mut window = tail.samples[..span.len().min(tail.samples.len())].to_vec();
            window.resize(span.len(), 0.0);
            window
        };
        tails.iter_mut().map(take).collect()
    }
}

impl Tail {
    fn end(&self) -> usize {
        self.first_sample + self.samples.len()
    }
}
