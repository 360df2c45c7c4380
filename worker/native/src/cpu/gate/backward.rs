//! The fused block's backward pass on a CPU.

use super::strip::{Reader, Strip, add_channel_sums};
use super::{Maps, add_to};
use crate::cpu::lanes::{LANES, Stored, groups, groups_mut, lanes, vectorised};
use crate::cpu::norm::Norm;
use crate::cpu::product::{Left, add_product, set_product};
use crate::cpu::{Shared, for_each, map, padded_matrix, view, view_mut};
use crate::gate::{Args, Shape, TAPS};

/// One row's share of every sum over positions.
struct Sums {
    /// `[out, in]`.
    weight: Vec<f32>,
    /// Of the linear map's gradient; the second half is not used.
    bias: Vec<f64>,
    /// Of the gradient of the norm's output, alone and times the source.
    norm: Vec<f64>,
    /// Laid out as `Partial::rest`, for a recomputed source.
    taps: Vec<f64>,
}

impl Sums {
    fn new(width: usize) -> Sums {
        let taps = vec![0.0; 2 * TAPS * width + TAPS];
        Sums {
            weight: vec![0.0; width * width],
            bias: vec![0.0; 2 * width],
            norm: vec![0.0; 2 * width],
            taps,
        }
    }

    #[inline(always)]
    fn add_taps(&mut self, strip: &Strip, grad_norm: &[f32], scratch: &mut [f32]) {
        let (width, positions) = (self.norm.len() / 2, strip.patches.len() / TAPS);
        let (products, alone) = self.taps.split_at_mut(2 * TAPS * width);
        for (totals, factors) in products.chunks_mut(TAPS * width).zip([grad_norm, strip.source]) {
            let product = &mut scratch[..TAPS * width];
            set_product(product, Left::by_rows(strip.patches, positions), factors, width);
            add_to(totals, product);
        }
        for (total, tap) in alone.iter_mut().zip(strip.patches.chunks(positions)) {
            let (whole, rest) = tap.as_chunks::<LANES>();
            let sums =
                whole.iter().fold([0.0; LANES], |sums, values| lanes(|lane| sums[lane] + values[lane]));
            *total += f64::from(sums.iter().chain(rest).sum::<f32>());
        }
    }
}

pub unsafe fn backward<T: Stored>(reader: &Reader<T>) {
    let (shape, width) = (reader.shape, reader.shape.padded());
    // SAFETY: by the promise made to `run`.
    let maps = unsafe { Maps::new(shape, &reader.args) };
    let transposed = padded_matrix([width; 2], [width; 2], |out, input| maps.weight[input * width + out]);
    let mut totals = Sums::new(width);
    // SAFETY: likewise.
    for row in map(reader.args.rows as usize, |row| unsafe { backward_row(reader, &maps, &transposed, row) })
    {
        totals.weight.iter_mut().zip(&row.weight).for_each(|(total, value)| *total += value);
        add_to(&mut totals.bias, &row.bias);
        add_to(&mut totals.norm, &row.norm);
        add_to(&mut totals.taps, &row.taps);
    }
    // SAFETY: likewise.
    unsafe { report(shape, &reader.args, &maps.norm, &totals) };
}

unsafe fn backward_row<T: Stored>(reader: &Reader<T>, maps: &Maps, transposed: &[f32], row: usize) -> Sums {
    let width = reader.shape.padded();
    let per_position = width / LANES;
    let mut sums = Sums::new(width);
    let mut buffers = [(); 4].map(|()| reader.buffer());
    reader.for_each_strip(row, |strip| {
        let len = strip.source.len();
        let [normalised, linear, opening, grad_linear] = &mut buffers;
        let (offset, pooled_len) = reader.pooled_span(&strip);
        // SAFETY: within the output's gradient.
        let grad_output = groups(unsafe { view::<T>(reader.args.pooled, offset, pooled_len) });
        vectorised(
            #[inline(always)]
            || {
                let (linear, opening, grad_linear) =
                    (&mut linear[..len], &mut opening[..len], &mut grad_linear[..len]);
                maps.evaluate(strip.source, &mut normalised[..len], linear, opening);
                grad_linear.fill(0.0);
                let spread = groups_mut(grad_linear);
                reader.for_each_pooled(
                    &strip,
                    #[inline(always)]
                    |position, window| {
                        for group in 0..per_position {
                            let (index, grad) =
                                (position * per_position + group, grad_output[window * per_position + group]);
                            spread[index] = strip.masked(index, lanes(|lane| grad[lane].widen()));
                        }
                    },
                );
                // The linear map's values give way to the gradient that reaches the norm through the sigmoid.
                let grad_norm = linear;
                for ((grad, linear), &opening) in
                    grad_linear.iter_mut().zip(grad_norm.iter_mut()).zip(&*opening)
                {
                    *grad *= maps.gain * opening;
                    *linear *= *grad * (1.0 - opening);
                }
                add_product(grad_norm, Left::by_rows(grad_linear, width), transposed, width);
                add_product(
                    &mut sums.weight,
                    Left::by_columns(grad_linear, width),
                    &normalised[..len],
                    width,
                );
                add_channel_sums(&mut sums.bias, grad_linear, grad_linear);
                add_channel_sums(&mut sums.norm, grad_norm, strip.source);
                if reader.shape.recomputed {
                    sums.add_taps(&strip, grad_norm, normalised);
                } else {
                    // SAFETY: these gradients are this strip's alone.
                    let stored =
                        unsafe { view_mut::<T>(reader.args.rest, reader.offset(row, &strip.frames), len) };
                    stored.iter_mut().zip(&*grad_norm).for_each(|(stored, &grad)| *stored = T::narrow(grad));
                }
            },
        );
    });
    sums
}

unsafe fn report(shape: Shape, args: &Args, norm: &Norm, totals: &Sums) {
    let (channels, width) = (shape.channels, shape.padded());
    // SAFETY: by the promise made to `run`.
    let ([norm_weight, norm_bias, bias], weight, grad_sums) = unsafe {
        if shape.recomputed {
            view_mut(args.rest, 0, totals.taps.len()).copy_from_slice(&totals.taps);
        }
        (
            [args.grads.norm_weight, args.grads.norm_bias, args.grads.bias]
                .map(|start| view_mut::<f32>(start, 0, channels)),
            view_mut::<f32>(args.grads.weight, 0, channels * channels),
            view_mut::<f64>(args.grad_sums, 0, 2 * width),
        )
    };
    for (channel, weights) in weight.chunks_mut(channels).enumerate() {
        let alone = totals.norm[channel];
        let centred = totals.norm[width + channel] - f64::from(norm.mean[channel]) * alone;
        let by_normalised = centred * f64::from(norm.inverse_deviation[channel]);
        (grad_sums[channel], grad_sums[width + channel]) = (alone, by_normalised);
        norm_bias[channel] += alone as f32;
        norm_weight[channel] += by_normalised as f32;
        bias[channel] += totals.bias[channel] as f32;
        weights
            .iter_mut()
            .zip(&totals.weight[channel * width..])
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

pub unsafe fn finish_stored<T: Stored>(shape: Shape, args: &Args) {
    let (width, args) = (shape.padded(), Shared(args));
    // SAFETY: by the promise made to `run`.
    let norm = unsafe { Norm::new(shape, &args).backward(shape, &args) };
    let (of_grad, of_source, constant) =
        (&norm.of_grad[..width], &norm.of_source[..width], &norm.constant[..width]);
    let len = shape.time * shape.mel * width;
    for_each(args.rows as usize, |row| {
        // SAFETY: these gradients are this row's alone.
        let (source, grads) =
            unsafe { (view::<T>(args.source, row * len, len), view_mut::<T>(args.rest, row * len, len)) };
        vectorised(
            #[inline(always)]
            || {
                for (grads, source) in grads.chunks_exact_mut(width).zip(source.chunks_exact(width)) {
                    for channel in 0..width {
                        let rest = of_source[channel].mul_add(source[channel].widen(), constant[channel]);
                        grads[channel] = T::narrow(of_grad[channel].mul_add(grads[channel].widen(), rest));
                    }
                }
            },
        );
    });
}
