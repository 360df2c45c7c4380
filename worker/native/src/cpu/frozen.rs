//! The CPU's kernels for [`crate::frozen`]. Each is unsafe because its arguments must be as their sizes say.

use super::lanes::{LANES, Lanes, Stored, groups, groups_mut, lanes, vectorised};
use super::{Shared, for_each, view, view_mut};
use crate::frozen::{Image, Tokens};

const TOKENS_AT_ONCE: usize = 16;

#[inline(always)]
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

#[inline(always)]
fn store<T: Stored>(target: &mut [T; LANES], values: Lanes) {
    for (target, value) in target.iter_mut().zip(values) {
        *target = T::narrow(value);
    }
}

pub unsafe fn stem<T: Stored>(args: &Image) {
    let [rows, height, width, channels] =
        [args.rows, args.height, args.width, args.channels].map(|size| size as usize);
    // SAFETY: by the caller's promise.
    let (input, weight, bias): (&[f32], &[f32], &[f32]) = unsafe {
        (
            view(args.input, 0, rows * height * width),
            view(args.weight, 0, 9 * channels),
            view(args.bias, 0, channels),
        )
    };
    let by_group = |group| std::array::from_fn(|tap| groups(&weight[tap * channels..])[group]);
    let filters: Vec<[Lanes; 9]> = (0..channels / LANES).map(by_group).collect();
    let args = Shared(args);
    for_each(rows * height, |line| {
        // SAFETY: this call alone has this line.
        let output: &mut [T] = unsafe { view_mut(args.output, line * width * channels, width * channels) };
        let mut padded = [(); 3].map(|()| vec![0.0; width + 2]);
        for dy in (0..3).filter(|dy| (1..=height).contains(&(line % height + dy))) {
            padded[dy][1..=width].copy_from_slice(&input[(line + dy - 1) * width..][..width]);
        }
        vectorised(
            #[inline(always)]
            || {
                for (x, place) in output.chunks_exact_mut(channels).enumerate() {
                    let mut taps = [0.0; 9];
                    for (taps, padded) in taps.chunks_exact_mut(3).zip(&padded) {
                        taps.copy_from_slice(&padded[x..x + 3]);
                    }
                    for ((target, filter), bias) in
                        groups_mut(place).iter_mut().zip(&filters).zip(groups(bias))
                    {
                        let mut sum = *bias;
                        for (tap, weights) in taps.iter().zip(filter) {
                            sum = lanes(|lane| tap.mul_add(weights[lane], sum[lane]));
                        }
                        store(target, lanes(|lane| relu(sum[lane])));
                    }
                }
            },
        );
    });
}

pub unsafe fn rectify<T: Stored>(args: &Image) {
    let [rows, height, width, channels, pool] =
        [args.rows, args.height, args.width, args.channels, args.pool].map(|size| size as usize);
    // SAFETY: by the caller's promise.
    let (input, bias): (&[T], &[f32]) =
        unsafe { (view(args.input, 0, rows * height * width * channels), view(args.bias, 0, channels)) };
    let (lines, line_len, share) = (height / pool, width / pool * channels, 1.0 / (pool * pool) as f32);
    let args = Shared(args);
    for_each(rows * lines, |line| {
        // SAFETY: this call alone has this line.
        let output: &mut [T] = unsafe { view_mut(args.output, line * line_len, line_len) };
        let top = (line / lines * height + line % lines * pool) * width;
        let mut sums = vec![0.0; channels];
        vectorised(
            #[inline(always)]
            || {
                for (x, place) in output.chunks_exact_mut(channels).enumerate() {
                    for dy in 0..pool {
                        let neighbours =
                            &input[(top + dy * width + x * pool) * channels..][..pool * channels];
                        for values in neighbours.chunks_exact(channels) {
                            for ((sum, values), bias) in
                                groups_mut(&mut sums).iter_mut().zip(groups(values)).zip(groups(bias))
                            {
                                *sum = lanes(|lane| sum[lane] + relu(values[lane].widen() + bias[lane]));
                            }
                        }
                    }
                    for (target, sum) in groups_mut(place).iter_mut().zip(groups_mut(&mut sums)) {
                        store(target, lanes(|lane| sum[lane] * share));
                        *sum = [0.0; LANES];
                    }
                }
            },
        );
    });
}

pub unsafe fn add_and_norm<T: Stored>(args: &Tokens) {
    let (count, width, epsilon) = (args.count as usize, args.width as usize, args.epsilon);
    // SAFETY: by the caller's promise.
    let (weight, bias): (&[f32], &[f32]) =
        unsafe { (view(args.weight, 0, width), view(args.bias, 0, width)) };
    let args = Shared(args);
    for_each(count.div_ceil(TOKENS_AT_ONCE), |part| {
        let first = part * TOKENS_AT_ONCE;
        for start in (first..count.min(first + TOKENS_AT_ONCE)).map(|token| token * width) {
            // SAFETY: this call alone has this token.
            let (sum, branch, output): (&mut [f32], &[T], &mut [T]) = unsafe {
                (
                    view_mut(args.sum, start, width),
                    view(args.branch, start, width),
                    view_mut(args.output, start, width),
                )
            };
            vectorised(
                #[inline(always)]
                || {
                    for (sum, branch) in sum.iter_mut().zip(branch) {
                        *sum += branch.widen();
                    }
                    let mean = mean_of(sum, |value| value);
                    let scale =
                        1.0 / (mean_of(sum, |value| (value - mean) * (value - mean)) + epsilon).sqrt();
                    for (((target, sum), weight), bias) in output.iter_mut().zip(&*sum).zip(weight).zip(bias)
                    {
                        *target = T::narrow(((sum - mean) * scale).mul_add(*weight, *bias));
                    }
                },
            );
        }
    });
}

#[inline(always)]
fn mean_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut total = [0.0; LANES];
    for group in groups(values) {
        total = lanes(|lane| total[lane] + term(group[lane]));
    }
    total.iter().sum::<f32>() / values.len() as f32
}
