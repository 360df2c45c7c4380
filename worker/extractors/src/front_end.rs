//! The log-mel features that Cnn14 and AST were trained on, in float32.

use tch::{Device, Kind, Tensor};

use crate::ast::Config;

/// Samples from one frame to the next, for both networks.
pub const HOP: i64 = 160;
const FFT: i64 = 512;
const BINS: i64 = FFT / 2 + 1;
const BIN_HERTZ: f64 = 16_000.0 / FFT as f64;

/// `[BINS, bands]` weights. Band `m` rises from `points[m]` and falls to `points[m + 2]`, on the scale of `place`.
fn triangles(points: &[f64], place: impl Fn(f64) -> f64, height: impl Fn(&[f64]) -> f64) -> Tensor {
    let mut weights = Vec::new();
    for bin in 0..BINS {
        let at = place(bin as f64 * BIN_HERTZ);
        weights.extend(points.windows(3).map(|p| {
            let (rising, falling) = ((at - p[0]) / (p[1] - p[0]), (p[2] - at) / (p[2] - p[1]));
            (rising.min(falling).max(0.0) * height(p)) as f32
        }));
    }
    Tensor::from_slice(&weights).view([BINS, -1])
}

fn corners(low: f64, high: f64, bands: i64) -> impl Iterator<Item = f64> {
    (0..bands + 2).map(move |index| low + (high - low) * index as f64 / (bands + 1) as f64)
}

/// A window and mel bands on a device.
struct Bank {
    window: Tensor,
    bands: Tensor,
}

impl Bank {
    fn new(window_len: i64, periodic: bool, bands: &Tensor, device: Device) -> Bank {
        let window = Tensor::hann_window_periodic(window_len, periodic, (Kind::Float, device));
        // With each row twice, the product also adds the squares of a bin's real and imaginary parts.
        Bank { window, bands: bands.repeat_interleave_self_int(2, 0, None).to(device) }
    }

    /// From `[rows, frames, window]` samples to `[rows, frames, bands]` power.
    fn power(&self, frames: &Tensor) -> Tensor {
        let mut parts = (frames * &self.window).fft_rfft(FFT, -1, "backward").view_as_real().flatten(2, 3);
        parts.square_().matmul(&self.bands)
    }
}

/// PANNs' features: centred frames, Slaney's bands, decibels.
pub struct Slaney(Bank);

impl Slaney {
    pub const BANDS: i64 = 64;

    pub fn new(device: Device) -> Slaney {
        let log_step = 6.4f64.ln() / 27.0;
        let hertz =
            |mel: f64| if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * ((mel - 15.0) * log_step).exp() };
        let (mel_of_50, mel_of_8000) = (0.75, 15.0 + 8f64.ln() / log_step);
        let points: Vec<f64> = corners(mel_of_50, mel_of_8000, Self::BANDS).map(hertz).collect();
        Slaney(Bank::new(FFT, true, &triangles(&points, |hertz| hertz, |p| 2.0 / (p[2] - p[0])), device))
    }

    pub fn frames(samples: i64) -> i64 {
        1 + samples / HOP
    }

    pub fn macs(samples: i64) -> i64 {
        Self::frames(samples) * BINS * Self::BANDS
    }

    /// `[rows, frames, bands]`.
    pub fn features(&self, waveforms: &Tensor) -> Tensor {
        let frames = waveforms.reflection_pad1d([FFT / 2, FFT / 2]).unfold(1, FFT, HOP);
        self.0.power(&frames).clamp_min_(1e-10).log10_() * 10.0
    }
}

/// AST's features: Kaldi's filter bank, padded to a fixed length and scaled by the training data's statistics.
pub struct Kaldi {
    bank: Bank,
    config: Config,
}

impl Kaldi {
    pub const BANDS: i64 = 128;
    pub const WINDOW: i64 = 400;

    pub fn new(config: Config, device: Device) -> Kaldi {
        let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
        let points: Vec<f64> = corners(mel(20.0), mel(8000.0), Self::BANDS).collect();
        Kaldi { bank: Bank::new(Self::WINDOW, false, &triangles(&points, mel, |_| 1.0), device), config }
    }

    /// The longest waveform that gives no more than `frames`.
    pub fn max_samples(frames: i64) -> i64 {
        Self::WINDOW + frames * HOP - 1
    }

    pub fn macs(samples: i64) -> i64 {
        (1 + (samples - Self::WINDOW) / HOP) * BINS * Self::BANDS
    }

    /// `[rows, frames, BANDS]`, from [`Kaldi::WINDOW`] to [`Kaldi::max_samples`] samples.
    pub fn features(&self, waveforms: &Tensor) -> Tensor {
        let frames = waveforms.unfold(1, Self::WINDOW, HOP);
        let frames = &frames - frames.mean_dim(2, true, Kind::Float);
        let before = Tensor::cat(&[frames.narrow(2, 0, 1), frames.narrow(2, 0, Self::WINDOW - 1)], 2);
        let level = self.bank.power(&(frames - before * 0.97)).clamp_min_(f64::from(f32::EPSILON)).log_();
        let Config { frames, mean, divisor, .. } = self.config;
        (level.constant_pad_nd([0, 0, 0, frames - level.size()[1]]) - mean) / divisor
    }
}
