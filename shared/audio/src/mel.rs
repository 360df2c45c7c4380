//! The recipe's front end: reflect padding, a symmetric Hamming window, FFT magnitudes, and triangular bands
//! on the HTK mel scale.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::num_complex::Complex32;
use rustfft::{Fft, FftPlanner};
use sedcoord_sweep::Features;

/// Bands are padded to multiples of this many bins, so that their sums need no scalar tail.
const LANES: usize = 8;

/// Turns windows of audio into linear mel magnitudes. It owns its scratch space, so keep one for each thread.
#[derive(Clone)]
pub struct MelFrontEnd {
    samples: usize,
    frames: usize,
    hop: usize,
    window: Vec<f32>,
    bands: Vec<Band>,
    fft: Arc<dyn Fft<f32>>,
    padded: Vec<f32>,
    spectrum: Vec<Complex32>,
    fft_scratch: Vec<Complex32>,
    magnitudes: [Vec<f32>; 2],
}

/// The weights of one band, from its first bin on.
#[derive(Clone)]
struct Band {
    first_bin: usize,
    weights: Vec<f32>,
}

impl MelFrontEnd {
    /// For `features` that have been validated.
    pub fn new(features: &Features) -> Self {
        let Features { n_fft, hop, .. } = *features;
        let hamming = |n| (0.54 - 0.46 * (TAU * n as f64 / (n_fft - 1) as f64).cos()) as f32;
        let fft = FftPlanner::new().plan_fft_forward(n_fft);
        Self {
            samples: features.samples(),
            frames: features.frames(),
            hop,
            window: (0..n_fft).map(hamming).collect(),
            bands: bands(features),
            padded: vec![0.0; features.samples() + n_fft + hop],
            spectrum: vec![Complex32::ZERO; n_fft + 1],
            fft_scratch: vec![Complex32::ZERO; fft.get_inplace_scratch_len()],
            magnitudes: std::array::from_fn(|_| vec![0.0; n_fft / 2 + 1 + LANES]),
            fft,
        }
    }

    /// The values that [`compute`](Self::compute) writes: frames times mel bands.
    pub fn output_len(&self) -> usize {
        self.frames * self.bands.len()
    }

    /// The analysis window, `n_fft` long.
    pub fn window(&self) -> &[f32] {
        &self.window
    }

    /// The filter bank as a row-major `[n_fft / 2 + 1][n_mels]` matrix: magnitudes times it are the mels.
    pub fn filter_bank(&self) -> Vec<f32> {
        let weight = |bin: usize, band: &Band| Some(*band.weights.get(bin.checked_sub(band.first_bin)?)?);
        let row = |bin| self.bands.iter().map(move |band| weight(bin, band).unwrap_or(0.0));
        (0..=self.window.len() / 2).flat_map(row).collect()
    }

    /// Writes the `[frames][n_mels]` magnitudes of one window. A short `waveform` is continued with zeros.
    ///
    /// # Panics
    /// If `waveform` is longer than a window, or `mels` is not [`output_len`](Self::output_len) long.
    pub fn compute(&mut self, waveform: &[f32], mels: &mut [f32]) {
        assert!(waveform.len() <= self.samples, "the waveform is longer than a window");
        assert_eq!(mels.len(), self.output_len(), "the output has the wrong size");
        self.pad(waveform);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || self.transform(mels),
        );
    }

    fn pad(&mut self, waveform: &[f32]) {
        let margin = self.window.len() / 2;
        let (before, rest) = self.padded.split_at_mut(margin);
        let (clip, after) = rest.split_at_mut(self.samples);
        let (sound, silence) = clip.split_at_mut(waveform.len());
        sound.copy_from_slice(waveform);
        silence.fill(0.0);
        before.iter_mut().rev().zip(&clip[1..]).for_each(|(mirror, sample)| *mirror = *sample);
        after[..margin]
            .iter_mut()
            .zip(clip.iter().rev().skip(1))
            .for_each(|(mirror, sample)| *mirror = *sample);
    }

    /// Frames go through the FFT in pairs, one as the real part and one as the imaginary.
    #[inline(always)]
    fn transform(&mut self, mels: &mut [f32]) {
        let n_fft = self.window.len();
        for (pair, rows) in mels.chunks_mut(2 * self.bands.len()).enumerate() {
            let first = &self.padded[2 * pair * self.hop..];
            let frames = first.iter().zip(&first[self.hop..]).zip(&self.window);
            for (value, ((a, b), weight)) in self.spectrum.iter_mut().zip(frames) {
                *value = Complex32::new(a * weight, b * weight);
            }
            self.fft.process_with_scratch(&mut self.spectrum[..n_fft], &mut self.fft_scratch);
            self.spectrum[n_fft] = self.spectrum[0];

            let [of_first, of_second] = &mut self.magnitudes;
            let mirrored = self.spectrum[..=n_fft / 2].iter().zip(self.spectrum[n_fft / 2..].iter().rev());
            for ((a, b), (low, high)) in of_first.iter_mut().zip(of_second).zip(mirrored) {
                *a = 0.5 * (low + high.conj()).norm_sqr().sqrt();
                *b = 0.5 * (low - high.conj()).norm_sqr().sqrt();
            }
            for (row, magnitudes) in rows.chunks_mut(self.bands.len()).zip(&self.magnitudes) {
                for (mel, band) in row.iter_mut().zip(&self.bands) {
                    *mel = band.sum(magnitudes);
                }
            }
        }
    }
}

impl Band {
    #[inline(always)]
    fn sum(&self, magnitudes: &[f32]) -> f32 {
        let bins = magnitudes[self.first_bin..].as_chunks::<LANES>().0;
        let mut sums = [0.0; LANES];
        for (weights, bins) in self.weights.as_chunks::<LANES>().0.iter().zip(bins) {
            sums = std::array::from_fn(|lane| sums[lane] + weights[lane] * bins[lane]);
        }
        let [a, b, c, d, e, f, g, h] = sums;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }
}

fn bands(features: &Features) -> Vec<Band> {
    let [low, high] = [features.f_min, features.f_max].map(|hertz| (1.0 + hertz / 700.0).ln());
    let corner = |index| 700.0 * (low + (high - low) * index as f64 / (features.n_mels + 1) as f64).exp_m1();
    let bin_hertz = f64::from(features.sample_rate) / features.n_fft as f64;
    let band = |index: usize| {
        let [left, peak, right] = [index, index + 1, index + 2].map(corner);
        let weight = |bin: usize| {
            let hertz = bin as f64 * bin_hertz;
            ((hertz - left) / (peak - left)).min((right - hertz) / (right - peak)).max(0.0) as f32
        };
        let first_bin = (left / bin_hertz).ceil() as usize;
        let last_bin = ((right / bin_hertz) as usize).min(features.n_fft / 2);
        let mut weights: Vec<f32> = (first_bin..=last_bin).map(weight).collect();
        weights.resize(weights.len().next_multiple_of(LANES), 0.0);
        Band { first_bin, weights }
    };
    (0..features.n_mels).map(band).collect()
}
