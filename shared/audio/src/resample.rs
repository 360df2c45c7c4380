//! Changing the sample rate of a whole recording.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

/// The shortest filter, in samples of the lower rate. It leaves the response flat to 96% of that rate's
/// Nyquist frequency.
const FILTER_SAMPLES: usize = 1024;

/// The length of `frames` samples after resampling: every instant of the recording is kept.
pub fn resampled_len(frames: u64, from: u32, to: u32) -> usize {
    (frames * u64::from(to)).div_ceil(u64::from(from)) as usize
}

/// Resamples with a windowed sinc. Output sample `n` is the signal at `n / to` seconds, with no delay.
///
/// # Panics
/// If a rate is 0.
pub fn resample(samples: Vec<f32>, from: u32, to: u32) -> Vec<f32> {
    if from == to || samples.is_empty() {
        return samples;
    }
    let wanted = resampled_len(samples.len() as u64, from, to);
    let (from, to) = (from as usize, to as usize);
    let common = greatest_common_divisor(from, to);
    // The filter delays by half a block. An even count of periods makes that whole samples at both rates.
    let periods = FILTER_SAMPLES.div_ceil(from.min(to) / common).next_power_of_two().max(2);
    let block = periods * from / common;
    let mut resampler =
        Fft::<f32>::new_custom(from, to, block, 1, 1, WindowFunction::BlackmanHarris2, FixedSync::Both)
            .expect("the rates are not 0");

    let input = InterleavedSlice::new(&samples, 1, samples.len()).expect("one channel fills the slice");
    let mut output = resampler.process_all(&input, samples.len(), None).expect("the sizes agree").take_data();
    output.truncate(wanted);
    output
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
