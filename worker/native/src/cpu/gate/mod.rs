//! The fused block on a CPU: each strip goes through every stage while it is in cache.

mod backward;
mod strip;

use strip::{Reader, add_channel_sums, for_each_group};

use super::lanes::{LANES, Stored, groups, groups_mut, lanes, sigmoid, vectorised};
use super::norm::Norm;
use super::product::{Left, add_product};
use super::{for_each, map, padded_matrix, view, view_mut};
use crate::gate::{Args, Shape, Stage};

/// # Safety
/// The addresses that `stage` uses must have the sizes that `shape` and `args.rows` imply, with activations of type `T`.
pub unsafe fn run<T: Stored>(stage: Stage, shape: Shape, args: &Args) {
    // SAFETY: by the caller's promise.
    unsafe {
        let reader = Reader::<T>::new(shape, args);
        match stage {
            Stage::Statistics => statistics(&reader),
            Stage::Apply => apply(&reader),
            Stage::Backward => backward::backward(&reader),
            Stage::Finish if shape.recomputed => backward::finish_recomputed(shape, args),
            Stage::Finish => backward::finish_stored::<T>(shape, args),
        }
    }
}

fn add_to<T: Copy + Into<f64>>(totals: &mut [f64], values: &[T]) {
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total += value.into());
}

unsafe fn statistics<T: Stored>(reader: &Reader<T>) {
    let width = reader.shape.padded();
    let rows = map(reader.args.rows as usize, |row| {
        let mut sums = vec![0.0; 2 * width];
        reader.for_each_strip(row, |strip| {
            vectorised(
                #[inline(always)]
                || add_channel_sums(&mut sums, strip.source, strip.source),
            )
        });
        sums
    });
    // SAFETY: by the promise made to `run`.
    let totals = unsafe { view_mut(reader.args.sums, 0, 2 * width) };
    rows.for_each(|sums| add_to(totals, &sums));
}

/// The norm and the gate's linear map, padded.
struct Maps {
    norm: Norm,
    /// `[in, out]`.
    weight: Vec<f32>,
    bias: Vec<f32>,
    /// What dropout and the mean over a window multiply by.
    gain: f32,
}

impl Maps {
    unsafe fn new(shape: Shape, args: &Args) -> Maps {
        let (channels, width) = (shape.channels, shape.padded());
        // SAFETY: by the promise made to `run`.
        let (norm, weight, bias) = unsafe {
            let weight = view::<f32>(args.weights.weight, 0, channels * channels);
            (Norm::new(shape, args), weight, view::<f32>(args.weights.bias, 0, channels))
        };
        Maps {
            norm,
            weight: padded_matrix([width; 2], [channels; 2], |input, out| weight[out * channels + input]),
            bias: padded_matrix([1, width], [1, channels], |_, out| bias[out]),
            gain: args.keep_scale / (shape.pool_time * shape.pool_mel) as f32,
        }
    }

    /// Fills in the norm's output, the linear map of that, and its sigmoid.
    #[inline(always)]
    fn evaluate(&self, source: &[f32], normalised: &mut [f32], linear: &mut [f32], opening: &mut [f32]) {
        let width = self.bias.len();
        let (scale, shift, bias) = (groups(&self.norm.scale), groups(&self.norm.shift), groups(&self.bias));
        let (source, starts) = (groups(source), groups_mut(linear));
        for_each_group(
            normalised,
            width,
            #[inline(always)]
            |normalised, index, group| {
                let (source, scale, shift) = (source[index], scale[group], shift[group]);
                *normalised = lanes(|lane| source[lane].mul_add(scale[lane], shift[lane]));
                starts[index] = bias[group];
            },
        );
        add_product(linear, Left::by_rows(normalised, width), &self.weight, width);
        for (opening, &normalised) in opening.iter_mut().zip(&*normalised) {
            *opening = sigmoid(normalised);
        }
    }
}

unsafe fn apply<T: Stored>(reader: &Reader<T>) {
    let (shape, per_position) = (reader.shape, reader.shape.padded() / LANES);
    // SAFETY: by the promise made to `run`.
    let maps = unsafe { Maps::new(shape, &reader.args) };
    if !reader.args.sums.is_null() {
        // SAFETY: likewise.
        unsafe { maps.norm.update_running(shape, &reader.args) };
    }
    for_each(reader.args.rows as usize, |row| {
        let mut buffers = [(); 4].map(|()| reader.buffer());
        reader.for_each_strip(row, |strip| {
            let [normalised, linear, opening, pooled] =
                buffers.each_mut().map(|buffer| &mut buffer[..strip.source.len()]);
            let (offset, len) = reader.pooled_span(&strip);
            // SAFETY: these outputs are this strip's alone.
            let output = unsafe { view_mut::<T>(reader.args.pooled, offset, len) };
            pooled[..len].fill(0.0);
            vectorised(
                #[inline(always)]
                || {
                    maps.evaluate(strip.source, normalised, linear, opening);
                    let (linear, opening, sums) = (groups(linear), groups(opening), groups_mut(pooled));
                    reader.for_each_pooled(
                        &strip,
                        #[inline(always)]
                        |position, window| {
                            for group in 0..per_position {
                                let (index, sum) = (
                                    position * per_position + group,
                                    &mut sums[window * per_position + group],
                                );
                                let (kept, opening, before) =
                                    (strip.masked(index, linear[index]), opening[index], *sum);
                                *sum = lanes(|lane| kept[lane].mul_add(opening[lane], before[lane]));
                            }
                        },
                    );
                    output
                        .iter_mut()
                        .zip(&*pooled)
                        .for_each(|(output, sum)| *output = T::narrow(sum * maps.gain));
                },
            );
        });
    });
}
