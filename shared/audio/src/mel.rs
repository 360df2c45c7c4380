//! The recipe's front end: reflect padding, a symmetric Hamming window, FFT magnitudes, and triangular bands
//! on the HTK mel scale.

use std::f64::consts::TAU;

use pulp::{Simd, WithSimd};
use sedcoord_sweep::Features;

use crate::fft::RealFft;

/// The floats in the widest SIMD vector, and in a cache line.
const MAX_LANES: usize = 16;

/// Turns windows of audio into linear mel magnitudes. It owns its scratch space, so keep one for each thread.
#[derive(Clone)]
pub struct MelFrontEnd {
    samples: usize,
    frames: usize,
    hop: usize,
    window: Vec<f32>,
    bands: Vec<Band>,
    fft: RealFft,
    padded: Vec<f32>,
    scratch: Vec<f32>,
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
        Self {
            samples: features.samples(),
            frames: features.frames(),
            hop,
            window: (0..n_fft).map(hamming).collect(),
            bands: bands(features),
            fft: RealFft::new(n_fft),
            // The last lanes may work on frames past the end, which are thrown away.
            padded: vec![0.0; features.samples() + n_fft + MAX_LANES * hop],
            scratch: Vec::new(),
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
        pulp::Arch::new().dispatch(Transform { front_end: self, mels });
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
}

/// One padded window on its way to mels. Each SIMD lane takes a run of consecutive frames.
struct Transform<'a> {
    front_end: &'a mut MelFrontEnd,
    mels: &'a mut [f32],
}

impl WithSimd for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let MelFrontEnd { frames, hop, window, bands, fft, padded, scratch, .. } = self.front_end;
        let (n_fft, hop, run) = (window.len(), *hop, frames.div_ceil(S::F32_LANES));
        let [signal, frame, spare, magnitudes, sums] =
            carve::<S, 5>(scratch, [(run - 1) * hop + n_fft, n_fft, n_fft, n_fft / 2 + 1, bands.len()]);
        interleave::<S>(padded, run * hop, signal);

        for step in 0..run {
            for ((value, sample), weight) in frame.iter_mut().zip(&signal[step * hop..]).zip(&*window) {
                *value = simd.mul_f32s(*sample, simd.splat_f32s(*weight));
            }
            fft.doubled_magnitudes(simd, frame.as_chunks_mut().0, spare.as_chunks_mut().0, magnitudes);
            for (sum, band) in sums.iter_mut().zip(&*bands) {
                let mut doubled = simd.splat_f32s(0.0);
                for (weight, magnitude) in band.weights.iter().zip(&magnitudes[band.first_bin..]) {
                    doubled = simd.mul_add_e_f32s(simd.splat_f32s(*weight), *magnitude, doubled);
                }
                *sum = simd.mul_f32s(doubled, simd.splat_f32s(0.5));
            }
            let sums: &[f32] = bytemuck::cast_slice(sums);
            for (lane, row) in self.mels.chunks_exact_mut(bands.len()).skip(step).step_by(run).enumerate() {
                for (mel, lanes) in row.iter_mut().zip(sums.chunks_exact(S::F32_LANES)) {
                    *mel = lanes[lane];
                }
            }
        }
    }
}

/// Cuts buffers of these many vectors from `scratch`. They are aligned, so no vector straddles a cache line.
#[inline(always)]
fn carve<S: Simd, const N: usize>(scratch: &mut Vec<f32>, lengths: [usize; N]) -> [&mut [S::f32s]; N] {
    scratch.resize(lengths.iter().sum::<usize>() * S::F32_LANES + MAX_LANES, 0.0);
    let start = scratch.as_ptr().align_offset(MAX_LANES * size_of::<f32>());
    let mut vectors = S::as_mut_simd_f32s(&mut scratch[start..]).0;
    lengths.map(|length| vectors.split_off_mut(..length).expect("the scratch space was sized for them all"))
}

/// Fills lane `n` of `vectors` with the samples from `n * stride` on.
#[inline(always)]
fn interleave<S: Simd>(samples: &[f32], stride: usize, vectors: &mut [S::f32s]) {
    // A few vectors at a time, so that they stay in the cache until all their lanes are written.
    const TILE: usize = 64;
    for (tile, vectors) in vectors.chunks_mut(TILE).enumerate() {
        let floats: &mut [f32] = bytemuck::cast_slice_mut(vectors);
        for lane in 0..S::F32_LANES {
            for (lanes, sample) in
                floats.chunks_exact_mut(S::F32_LANES).zip(&samples[lane * stride + tile * TILE..])
            {
                lanes[lane] = *sample;
            }
        }
    }
}

fn bands(features: &Features) -> Vec<Band> {
    let bin_hertz = features.bin_hertz();
    let band = |index: usize| {
        let [left, peak, right] = [index, index + 1, index + 2].map(|band| features.mel_band_start(band));
        let weight = |bin: usize| {
            let hertz = bin as f64 * bin_hertz;
            ((hertz - left) / (peak - left)).min((right - hertz) / (right - peak)).max(0.0) as f32
        };
        let first_bin = (left / bin_hertz).ceil() as usize;
        let last_bin = ((right / bin_hertz) as usize).min(features.n_fft / 2);
        Band { first_bin, weights: (first_bin..=last_bin).map(weight).collect() }
    };
    (0..features.n_mels).map(band).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bands_that_the_settings_call_empty_are_those_without_weight() {
        let mut counts = Vec::new();
        for (sample_rate, f_min) in [(16_000, 0.0), (44_100, 50.0), (250_000, 0.0)] {
            for (n_fft, n_mels) in [(2048, 128), (512, 128), (256, 64), (100, 300)] {
                let f_max = f64::from(sample_rate) / 2.0;
                let features = Features { sample_rate, n_fft, n_mels, f_min, f_max, ..Features::default() };
                let is_empty = |band: &Band| band.weights.iter().all(|&weight| weight == 0.0);
                counts.push(bands(&features).into_iter().filter(is_empty).count());
                assert_eq!(counts.last(), Some(&features.empty_mel_bands()), "{features:?}");
            }
        }
        assert!(counts[0] == 0 && counts[1] > 0);
    }

    #[test]
    fn the_width_of_the_vectors_does_not_matter() {
        let mut front_end = MelFrontEnd::new(&Features { clip_seconds: 1.0, ..Features::default() });
        let waveform = Vec::from_iter((0..16_000).map(|index| (index * index % 1009) as f32 / 1009.0 - 0.5));
        let mut native = vec![0.0; front_end.output_len()];
        front_end.compute(&waveform, &mut native);

        let mut others = [(); 3].map(|()| vec![0.0; native.len()]);
        pulp::Scalar.vectorize(Transform { front_end: &mut front_end, mels: &mut others[0] });
        pulp::Scalar256b.vectorize(Transform { front_end: &mut front_end, mels: &mut others[1] });
        pulp::Scalar512b.vectorize(Transform { front_end: &mut front_end, mels: &mut others[2] });
        for other in others {
            assert!(other.iter().zip(&native).all(|(a, b)| (a - b).abs() < 1e-4 * b.max(1.0)));
        }
    }
}
