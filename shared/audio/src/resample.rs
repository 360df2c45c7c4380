//! Changing the sample rate of a recording, whole or as it is decoded.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _, WindowFunction};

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
    let mut output = Vec::with_capacity(resampled_len(samples.len() as u64, from, to) + 4 * FILTER_SAMPLES);
    let mut resampler = Resampler::new(from, to);
    resampler.push(&samples, &mut output);
    resampler.finish(&mut output);
    output
}

/// Gives the samples of [`resample`] for a recording that comes in pieces.
pub struct Resampler {
    rates: [u32; 2],
    /// Absent when the rates are equal.
    filter: Option<Fft<f32>>,
    /// Less than a block of input.
    waiting: Vec<f32>,
    /// What is left to drop of the filter's delay.
    delay: usize,
    taken: u64,
    given: usize,
}

impl Resampler {
    /// # Panics
    /// If a rate is 0.
    pub fn new(from: u32, to: u32) -> Self {
        let filter = (from != to).then(|| filter(from as usize, to as usize));
        let delay = filter.as_ref().map_or(0, Fft::output_delay);
        Self { rates: [from, to], filter, waiting: Vec::new(), delay, taken: 0, given: 0 }
    }

    /// Takes the next `samples`, and adds to `output` those that they complete.
    pub fn push(&mut self, mut samples: &[f32], output: &mut Vec<f32>) {
        self.taken += samples.len() as u64;
        let Some(block) = self.filter.as_ref().map(Fft::input_frames_next) else {
            return output.extend_from_slice(samples);
        };
        while let Some(completing) = samples.split_off(..block - self.waiting.len()) {
            self.waiting.extend_from_slice(completing);
            self.filter_block(output);
        }
        self.waiting.extend_from_slice(samples);
    }

    /// Adds the rest of the recording to `output`.
    pub fn finish(mut self, output: &mut Vec<f32>) {
        if self.filter.is_some() {
            let wanted = resampled_len(self.taken, self.rates[0], self.rates[1]);
            while self.given < wanted {
                self.filter_block(output);
            }
            output.truncate(output.len() - (self.given - wanted));
        }
    }

    /// Filters what is waiting, followed by silence if it is less than a block.
    fn filter_block(&mut self, output: &mut Vec<f32>) {
        let filter = self.filter.as_mut().expect("the rates differ");
        let (taken, made, start) = (filter.input_frames_next(), filter.output_frames_next(), output.len());
        self.waiting.resize(taken, 0.0);
        output.resize(start + made, 0.0);
        let input = InterleavedSlice::new(&self.waiting, 1, taken).expect("one channel fills the slice");
        let mut room = InterleavedSlice::new_mut(&mut output[start..], 1, made).expect("likewise");
        filter.process_into_buffer(&input, &mut room, None).expect("the sizes agree");
        self.waiting.clear();
        let early = self.delay.min(made);
        output.drain(start..start + early);
        self.delay -= early;
        self.given += made - early;
    }
}

fn filter(from: usize, to: usize) -> Fft<f32> {
    let common = greatest_common_divisor(from, to);
    // The filter delays by half a block. An even count of periods makes that whole samples at both rates.
    let periods = FILTER_SAMPLES.div_ceil(from.min(to) / common).next_power_of_two().max(2);
    let block = periods * from / common;
    Fft::new_custom(from, to, block, 1, 1, WindowFunction::BlackmanHarris2, FixedSync::Both)
        .expect("the rates are not 0")
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
