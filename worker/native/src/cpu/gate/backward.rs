//! The fused block's backward pass on a CPU.

use super::Layers;
use super::strip::{ChannelSums, Reader, Strip, add_lanes, add_to, prefetch_next};
use crate::cpu::activation::sigmoid;
use crate::cpu::matmul::{Mode, Packed, add_transposed_product, multiply};
use crate::cpu::norm::Norm;
use crate::cpu::simd::{Buffer, Float, Group, LANES, Target, Vector, groups, prefetch};
use crate::cpu::single_channel::Lines;
use crate::cpu::{for_each_with, map, view, view_mut};
use crate::gate::{Args, Shape, TAPS};

/// One part's share of every sum over positions.
struct Sums {
    /// The gradient of the linear layer's weight, as `[out, in]`.
    weight: Buffer<f32>,
    bias: Vec<f64>,
    /// The gradient of the norm's output, alone and times the source.
    norm: ChannelSums,
    /// The sums that `Partial::rest` holds for a recomputed source.
    taps: Vec<f64>,
}

impl Sums {
    fn zeros(width: usize) -> Sums {
        Sums {
            weight: Buffer::zeros(width * LANES * width),
            bias: vec![0.0; width * LANES],
            norm: ChannelSums::zeros(width),
            taps: vec![0.0; 2 * TAPS * width * LANES + TAPS],
        }
    }

    fn add(mut self, other: Sums) -> Sums {
        let weights = self.weight.as_flattened_mut().iter_mut().zip(other.weight.as_flattened());
        weights.for_each(|(total, value)| *total += value);
        add_to(&mut self.bias, &other.bias);
        add_to(&mut self.norm.plain, &other.norm.plain);
        add_to(&mut self.norm.weighted, &other.norm.weighted);
        add_to(&mut self.taps, &other.taps);
        self
    }
}

/// A thread's values for one strip.
struct Buffers<T: Target> {
    normalised: Buffer<T::Operand>,
    /// This holds the linear layer's output at first, and then the gradient of the norm's output.
    linear: Buffer<f32>,
    grad_linear: Buffer<T::Operand>,
    packed_normalised: Packed,
    packed_grad: Packed,
}

pub unsafe fn backward<T: Target, S: Float>(reader: &Reader<T, S>) {
    let (channels, width) = (reader.shape.channels, reader.width);
    // SAFETY: by the promise made to `run`.
    let (layers, weight) =
        unsafe { (Layers::new(reader), view::<f32>(reader.args.weights.weight, 0, channels * channels)) };
    let weight = Packed::new::<T>(
        &Buffer::padded_matrix(channels, channels, |out, input| weight[out * channels + input]),
        width,
    );
    let buffers = || Buffers::<T> {
        normalised: reader.buffer(),
        linear: reader.buffer(),
        grad_linear: reader.buffer(),
        packed_normalised: Packed::with_capacity::<T>(reader.strip_positions(), width),
        packed_grad: Packed::with_capacity::<T>(reader.strip_positions(), width),
    };
    let of_parts = map(
        reader.parts(),
        || (reader.scratch(), buffers()),
        |(scratch, buffers), part| {
            let mut sums = Sums::zeros(width);
            // SAFETY: likewise.
            reader.for_each_strip(part, scratch, |strip| unsafe {
                backward_strip(reader, &layers, &weight, strip, buffers, &mut sums)
            });
            sums
        },
    );
    // SAFETY: likewise.
    unsafe {
        report(reader.shape, &reader.args, &layers.norm, &of_parts.fold(Sums::zeros(width), Sums::add))
    };
}

/// `weight` is the linear layer's, as `[out, in]`.
unsafe fn backward_strip<T: Target, S: Float>(
    reader: &Reader<T, S>,
    layers: &Layers,
    weight: &Packed,
    strip: &Strip<S>,
    buffers: &mut Buffers<T>,
    sums: &mut Sums,
) {
    let (source, len) = (strip.source, strip.source.len());
    let (normalised, linear) = (&mut buffers.normalised[..len], &mut buffers.linear[..len]);
    let grad_linear = &mut buffers.grad_linear[..len];
    layers.evaluate::<T, S>(source, normalised, linear);
    clear_unpooled(reader.shape, strip.frames, linear);
    clear_unpooled(reader.shape, strip.frames, grad_linear);
    // SAFETY: it is within the output's gradient, by the promise made to `run`.
    let grad_output = unsafe { view(reader.args.pooled, strip.pooled.start, strip.pooled.len()) };
    T::Vector::vectorize(
        #[inline(always)]
        || through_gate(reader, layers, strip, grad_output, linear, grad_linear, &mut sums.bias),
    );

    multiply::<T>(linear, Mode::Add, grad_linear, weight);
    buffers.packed_grad.fill::<T>(grad_linear);
    buffers.packed_normalised.fill::<T>(normalised);
    add_transposed_product::<T>(&mut sums.weight, &buffers.packed_grad, &buffers.packed_normalised);

    let grad_norm = &*linear;
    // SAFETY: these gradients are this strip's alone.
    let stored = (!reader.shape.recomputed)
        .then(|| unsafe { view_mut::<Group<S>>(reader.args.rest, strip.offset, len) });
    T::Vector::vectorize(
        #[inline(always)]
        || {
            sums.norm.add_strip(
                len,
                #[inline(always)]
                |index| (T::Vector::new(grad_norm[index]), S::load(&source[index])),
            );
            if let Some(stored) = stored {
                for (stored, grad) in stored.iter_mut().zip(grad_norm) {
                    *stored = S::store(T::Vector::new(*grad));
                }
            } else {
                let (of_grad, rest) = sums.taps.split_at_mut(TAPS * reader.width * LANES);
                let (of_source, alone) = rest.split_at_mut(of_grad.len());
                add_tap_products::<T::Vector, f32>(of_grad, strip.input, grad_norm);
                add_tap_products::<T::Vector, S>(of_source, strip.input, source);
                add_to(alone, &strip.input.tap_sums());
            }
        },
    );
}

/// Zeroes the positions that are in no whole pooling window, since they have no gradient.
fn clear_unpooled<F: Float>(shape: Shape, frames: usize, values: &mut [Group<F>]) {
    let width = shape.padded() / LANES;
    let pooled_bands = shape.mel - shape.mel % shape.pool_mel;
    for (frame, values) in values.chunks_exact_mut(shape.mel * width).enumerate() {
        let kept = if frame < frames - frames % shape.pool_time { pooled_bands } else { 0 };
        values[kept * width..].fill(Default::default());
    }
}

/// Goes back through the pooling, the dropout and the gate's product. The linear layer's output in `linear` gives way
/// to the gradient that reaches the norm through the sigmoid.
#[inline(always)]
fn through_gate<T: Target, S: Float>(
    reader: &Reader<T, S>,
    layers: &Layers,
    strip: &Strip<S>,
    grad_output: &[Group<T::Stored>],
    linear: &mut [Group<f32>],
    grad_linear: &mut [Group<T::Operand>],
    grad_bias: &mut [f64],
) {
    let (source, width, offsets) = (strip.source, reader.width, &reader.window_offsets[..]);
    let (linear, grad_linear) = (&mut linear[..source.len()], &mut grad_linear[..source.len()]);
    let (mask, gain) = (&strip.mask[..source.len()], T::Vector::splat(layers.gain));
    let stored_grads = reader.args.rest.cast::<Group<S>>().wrapping_add(strip.offset);
    for group in 0..width {
        let constants = layers.of_group::<T::Vector>(group);
        let mut bias_sum = T::Vector::zero();
        for (window, start) in strip.window_starts.iter().enumerate() {
            prefetch_next(grad_output, window * width + group);
            let grad_window = T::Stored::load::<T::Vector>(&grad_output[window * width + group]) * gain;
            for offset in offsets {
                let index = start + offset + group;
                if !reader.shape.recomputed {
                    prefetch_next(source, index);
                    prefetch(stored_grads.wrapping_add(index));
                }
                let gate = sigmoid::<T::Stored, _>(constants.normalise(&source[index]));
                let grad = (grad_window * gate).masked(mask[index]);
                let product = (T::Vector::new(linear[index]) + constants.bias) * grad;
                linear[index] = (product - product * gate).to_array();
                grad_linear[index] = Float::store(grad);
                bias_sum = bias_sum + grad;
            }
        }
        add_lanes(grad_bias, group, bias_sum);
    }
}

/// Adds to `totals`, which is `[taps, channels]`, the sum over positions of each tap of `input` times `factors`.
#[inline(always)]
fn add_tap_products<V: Vector, F: Float>(totals: &mut [f64], input: &Lines, factors: &[Group<F>]) {
    let width = totals.len() / (TAPS * LANES);
    for group in 0..width {
        let mut sums = [V::zero(); TAPS];
        input.for_each_patch(
            #[inline(always)]
            |position, patch| {
                let factor: V = F::load(&factors[position * width + group]);
                for (sum, value) in sums.iter_mut().zip(patch) {
                    *sum = factor.mul_add(value, *sum);
                }
            },
        );
        for (tap, sum) in sums.into_iter().enumerate() {
            add_lanes(totals, tap * width + group, sum);
        }
    }
}

unsafe fn report(shape: Shape, args: &Args, norm: &Norm, totals: &Sums) {
    let (channels, padded) = (shape.channels, shape.padded());
    // SAFETY: by the promise made to `run`.
    let ([norm_weight, norm_bias, bias], weight, grad_sums) = unsafe {
        if shape.recomputed {
            view_mut(args.rest, 0, totals.taps.len()).copy_from_slice(&totals.taps);
        }
        (
            [args.grads.norm_weight, args.grads.norm_bias, args.grads.bias]
                .map(|start| view_mut::<f32>(start, 0, channels)),
            view_mut::<f32>(args.grads.weight, 0, channels * channels),
            view_mut::<f64>(args.grad_sums, 0, 2 * padded),
        )
    };
    for (channel, weights) in weight.chunks_mut(channels).enumerate() {
        let alone = totals.norm.plain[channel];
        let centred = totals.norm.weighted[channel] - f64::from(norm.mean[channel]) * alone;
        let by_normalised = centred * f64::from(norm.inverse_deviation[channel]);
        (grad_sums[channel], grad_sums[padded + channel]) = (alone, by_normalised);
        norm_bias[channel] += alone as f32;
        norm_weight[channel] += by_normalised as f32;
        bias[channel] += totals.bias[channel] as f32;
        weights
            .iter_mut()
            .zip(&totals.weight.as_flattened()[channel * padded..])
            .for_each(|(weight, total)| *weight += total);
    }
}

pub unsafe fn finish_recomputed(shape: Shape, args: &Args) {
    let width = shape.padded();
    // SAFETY: by the promise made to `run`.
    let (norm, sums, grads) = unsafe {
        let sums = view::<f64>(args.rest, 0, 2 * TAPS * width + TAPS);
        (
            Norm::new(shape, args).backward(shape, args),
            sums,
            view_mut::<f32>(args.grad_convolution_weight, 0, shape.channels * TAPS),
        )
    };
    for (index, grad) in grads.iter_mut().enumerate() {
        let (channel, tap) = (index / TAPS, index % TAPS);
        *grad = (f64::from(norm.of_grad[channel]) * sums[tap * width + channel]
            + f64::from(norm.of_source[channel]) * sums[(TAPS + tap) * width + channel]
            + f64::from(norm.constant[channel]) * sums[2 * TAPS * width + tap]) as f32;
    }
}

pub unsafe fn finish_stored<T: Target, S: Float>(reader: &Reader<T, S>) {
    // SAFETY: by the promise made to `run`.
    let norm = unsafe { Norm::new(reader.shape, &reader.args).backward(reader.shape, &reader.args) };
    let [of_grad, of_source, constant] =
        [&norm.of_grad, &norm.of_source, &norm.constant].map(|values| groups(values));
    for_each_with(
        reader.parts(),
        || reader.scratch(),
        |scratch, part| {
            reader.for_each_strip(part, scratch, |&Strip { source, offset, .. }| {
                // SAFETY: these gradients are this strip's alone.
                let grads = unsafe { view_mut::<Group<S>>(reader.args.rest, offset, source.len()) };
                T::Vector::vectorize(
                    #[inline(always)]
                    || {
                        for (grads, source) in
                            grads.chunks_exact_mut(reader.width).zip(source.chunks_exact(reader.width))
                        {
                            for (group, (grad, source)) in grads.iter_mut().zip(source).enumerate() {
                                let rest = T::Vector::new(of_source[group])
                                    .mul_add(S::load(source), T::Vector::new(constant[group]));
                                *grad = S::store(T::Vector::new(of_grad[group]).mul_add(S::load(grad), rest));
                            }
                        }
                    },
                );
            });
        },
    );
}
