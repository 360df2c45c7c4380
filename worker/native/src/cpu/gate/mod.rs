//! The fused block on a CPU: each strip goes through every stage while it is in cache.

mod backward;
mod strip;

use strip::{ChannelSums, Reader, Strip, add_to, prefetch_next};

use super::activation::sigmoid;
use super::matmul::{Mode, Packed, multiply};
use super::norm::Norm;
use super::simd::{Buffer, Float, Group, Target, Vector, groups};
use super::{for_each_with, map, view, view_mut};
use crate::gate::{Args, Shape, Stage};

/// # Safety
/// The addresses that `stage` uses must have the sizes that `shape` and `args.rows` imply, with activations of type
/// `T::Stored`.
pub unsafe fn run<T: Target>(stage: Stage, shape: Shape, args: &Args) {
    // SAFETY: by the caller's promise.
    unsafe {
        if shape.recomputed {
            run_on::<T, f32>(stage, shape, args)
        } else {
            run_on::<T, T::Stored>(stage, shape, args)
        }
    }
}

unsafe fn run_on<T: Target, S: Float>(stage: Stage, shape: Shape, args: &Args) {
    // SAFETY: by the promise made to `run`.
    unsafe {
        let reader = Reader::<T, S>::new(shape, args);
        match stage {
            Stage::Statistics => statistics(&reader),
            Stage::Apply => apply(&reader),
            Stage::Backward => backward::backward(&reader),
            Stage::Finish if shape.recomputed => backward::finish_recomputed(shape, args),
            Stage::Finish => backward::finish_stored(&reader),
        }
    }
}

unsafe fn statistics<T: Target, S: Float>(reader: &Reader<T, S>) {
    let of_part = |scratch: &mut _, part| {
        let mut sums = ChannelSums::zeros(reader.width);
        reader.for_each_strip(part, scratch, |&Strip { source, .. }| {
            T::Vector::vectorize(
                #[inline(always)]
                || {
                    sums.add_strip(
                        source.len(),
                        #[inline(always)]
                        |index| {
                            prefetch_next(source, index);
                            let values: T::Vector = S::load(&source[index]);
                            (values, values)
                        },
                    )
                },
            )
        });
        sums
    };
    let channels = reader.shape.padded();
    // SAFETY: by the promise made to `run`.
    let (totals, squares) = unsafe { view_mut(reader.args.sums, 0, 2 * channels) }.split_at_mut(channels);
    for sums in map(reader.parts(), || reader.scratch(), of_part) {
        add_to(totals, &sums.plain);
        add_to(squares, &sums.weighted);
    }
}

/// The batch norm and the gate's linear layer, padded to whole groups.
struct Layers {
    norm: Norm,
    /// The linear layer's weight as `[in, out]`.
    weight: Packed,
    bias: Buffer<f32>,
    /// What dropout and the mean over a window multiply by.
    gain: f32,
}

/// The constants of one group of channels.
struct GroupConstants<V> {
    scale: V,
    shift: V,
    bias: V,
}

impl<V: Vector> GroupConstants<V> {
    #[inline(always)]
    fn normalise<S: Float>(&self, source: &Group<S>) -> V {
        S::load::<V>(source).mul_add(self.scale, self.shift)
    }
}

impl Layers {
    unsafe fn new<T: Target, S>(reader: &Reader<T, S>) -> Layers {
        let (shape, args, channels) = (reader.shape, &*reader.args, reader.shape.channels);
        // SAFETY: by the promise made to `run`.
        let (norm, weight, bias) = unsafe {
            let weight = view::<f32>(args.weights.weight, 0, channels * channels);
            (Norm::new(shape, args), weight, view::<f32>(args.weights.bias, 0, channels))
        };
        let weight = Buffer::padded_matrix(channels, channels, |input, out| weight[out * channels + input]);
        Layers {
            norm,
            weight: Packed::new::<T>(&weight, reader.width),
            bias: Buffer::padded_vector(channels, |out| bias[out]),
            gain: args.keep_scale / (shape.pool_time * shape.pool_mel) as f32,
        }
    }

    #[inline(always)]
    fn of_group<V: Vector>(&self, group: usize) -> GroupConstants<V> {
        GroupConstants {
            scale: V::new(groups(&self.norm.scale)[group]),
            shift: V::new(groups(&self.norm.shift)[group]),
            bias: V::new(self.bias[group]),
        }
    }

    /// Sets `normalised` to the norm's output, and `linear` to the linear layer's, without its bias.
    fn evaluate<T: Target, S: Float>(
        &self,
        source: &[Group<S>],
        normalised: &mut [Group<T::Operand>],
        linear: &mut [Group<f32>],
    ) {
        let (width, outputs) = (self.bias.len(), &mut normalised[..source.len()]);
        T::Vector::vectorize(
            #[inline(always)]
            move || {
                for group in 0..width {
                    let constants = self.of_group::<T::Vector>(group);
                    let mut index = group;
                    while index < source.len() {
                        outputs[index] = Float::store(constants.normalise(&source[index]));
                        index += width;
                    }
                }
            },
        );
        multiply::<T>(&mut linear[..source.len()], Mode::Set, normalised, &self.weight);
    }
}

unsafe fn apply<T: Target, S: Float>(reader: &Reader<T, S>) {
    // SAFETY: by the promise made to `run`.
    let layers = unsafe { Layers::new(reader) };
    if !reader.args.sums.is_null() {
        // SAFETY: likewise.
        unsafe { layers.norm.update_running(reader.shape, &reader.args) };
    }
    let buffers = || (reader.scratch(), reader.buffer(), reader.buffer());
    for_each_with(reader.parts(), buffers, |(scratch, normalised, linear), part| {
        reader.for_each_strip(part, scratch, |strip| {
            layers.evaluate::<T, S>(strip.source, normalised, linear);
            // SAFETY: these outputs are this strip's alone.
            let output = unsafe { view_mut(reader.args.pooled, strip.pooled.start, strip.pooled.len()) };
            T::Vector::vectorize(
                #[inline(always)]
                || gate_and_pool(reader, &layers, strip, linear, output),
            );
        });
    });
}

#[inline(always)]
fn gate_and_pool<T: Target, S: Float>(
    reader: &Reader<T, S>,
    layers: &Layers,
    strip: &Strip<S>,
    linear: &[Group<f32>],
    output: &mut [Group<T::Stored>],
) {
    let (source, width, offsets) = (strip.source, reader.width, &reader.window_offsets[..]);
    let (linear, mask, gain) =
        (&linear[..source.len()], &strip.mask[..source.len()], T::Vector::splat(layers.gain));
    for group in 0..width {
        let constants = layers.of_group::<T::Vector>(group);
        for (window, start) in strip.window_starts.iter().enumerate() {
            let mut sum = T::Vector::zero();
            for offset in offsets {
                let index = start + offset + group;
                prefetch_next(source, index);
                let gate = sigmoid::<T::Stored, _>(constants.normalise(&source[index]));
                sum = (T::Vector::new(linear[index]) + constants.bias).masked(mask[index]).mul_add(gate, sum);
            }
            prefetch_next(output, window * width + group);
            output[window * width + group] = Float::store(sum * gain);
        }
    }
}
