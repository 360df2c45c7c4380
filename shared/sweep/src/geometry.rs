//! The sizes that follow from the settings: samples, frames and pooling.

use crate::{Features, Settings};

/// How one window maps to the network's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// In hertz.
    pub sample_rate: u32,
    /// Samples in a window.
    pub samples: usize,
    /// Samples from one mel frame to the next.
    pub hop: usize,
    /// Mel frames in a window.
    pub input_frames: usize,
    /// Mel frames in one output frame.
    pub time_pooling: usize,
    /// Frames of scores and targets in a window.
    pub output_frames: usize,
}

impl Geometry {
    /// The share of a window that the next one covers too when a long recording is scored, in a job and by `predict`.
    pub const DEFAULT_OVERLAP: f64 = 0.5;

    /// The time at which a sample starts.
    pub fn seconds(&self, samples: usize) -> f64 {
        samples as f64 / f64::from(self.sample_rate)
    }

    /// Samples in one output frame.
    pub fn frame_samples(&self) -> usize {
        self.hop * self.time_pooling
    }

    /// The `output_frames + 1` edges of a window's output frames, in seconds.
    pub fn frame_edges(&self) -> Vec<f64> {
        (0..=self.output_frames).map(|frame| self.seconds(frame * self.frame_samples())).collect()
    }
}

impl Features {
    /// Samples in a window.
    pub fn samples(&self) -> usize {
        self.samples_at(self.sample_rate)
    }

    /// Samples in a window at another rate, such as an extractor's.
    pub fn samples_at(&self, sample_rate: u32) -> usize {
        (self.clip_seconds * f64::from(sample_rate)).round() as usize
    }

    /// The hertz from one FFT bin to the next.
    pub fn bin_hertz(&self) -> f64 {
        f64::from(self.sample_rate) / self.n_fft as f64
    }

    /// The frequency in hertz at which the mel band `index` begins, on the HTK scale. It peaks where the next band
    /// begins, and ends where the one after that does.
    pub fn mel_band_start(&self, index: usize) -> f64 {
        let [low, high] = [self.f_min, self.f_max].map(|hertz| (1.0 + hertz / 700.0).ln());
        700.0 * (low + (high - low) * index as f64 / (self.n_mels + 1) as f64).exp_m1()
    }

    /// How many mel bands lie between two FFT bins, and so are 0 whatever the sound.
    pub fn empty_mel_bands(&self) -> usize {
        let is_empty = |&band: &usize| {
            let first_bin_inside = (self.mel_band_start(band) / self.bin_hertz()).floor() + 1.0;
            first_bin_inside * self.bin_hertz() >= self.mel_band_start(band + 2)
        };
        (0..self.n_mels).filter(is_empty).count()
    }

    /// Mel frames in a window. They are centred on multiples of the hop.
    pub fn frames(&self) -> usize {
        1 + self.samples() / self.hop
    }
}

impl Settings {
    /// The `[time, mel]` pooling of each block: as written, or else halving time in the first two blocks and
    /// bringing the mel bands down to one.
    pub fn pooling(&self) -> Vec<[usize; 2]> {
        if let Some(pooling) = &self.model.pooling {
            return pooling.clone();
        }
        let blocks = self.model.channels.len();
        let mut bands = self.features.n_mels;
        let pool = |block| {
            let mel = mel_pooling(bands, blocks - block);
            bands /= mel;
            [if block < 2 { 2 } else { 1 }, mel]
        };
        (0..blocks).map(pool).collect()
    }

    /// The frames of one window.
    pub fn geometry(&self) -> Geometry {
        let time_pooling =
            self.pooling().iter().map(|[time, _]| time).fold(1, |all: usize, &time| all.saturating_mul(time));
        let input_frames = self.features.frames();
        Geometry {
            sample_rate: self.features.sample_rate,
            samples: self.features.samples(),
            hop: self.features.hop,
            input_frames,
            time_pooling,
            output_frames: input_frames / time_pooling,
        }
    }
}

/// The next block's factor when `blocks` of them are left to pool `bands` to one. Pooling drops a remainder,
/// so a divisor is preferred if there is one near the even share.
fn mel_pooling(bands: usize, blocks: usize) -> usize {
    let even_share = (1..bands).find(|factor| factor.saturating_pow(blocks as u32) >= bands).unwrap_or(bands);
    (even_share..=2 * even_share + 1).find(|&factor| bands.is_multiple_of(factor)).unwrap_or(even_share)
}
