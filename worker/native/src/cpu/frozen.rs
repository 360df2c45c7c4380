//! The CPU's kernels for [`crate::frozen`]. Each is unsafe because its arguments must be as their sizes say.

use super::activation::relu;
use super::simd::{Float, Group, LANES, Target, Vector};
use super::single_channel::{Filter, Lines};
use super::{Shared, for_each, for_each_with, view, view_mut};
use crate::frozen::{Image, Tokens};
use crate::gate::TAPS;

pub unsafe fn stem<T: Target>(args: &Image) {
    let [rows, height, width, channels] =
        [args.rows, args.height, args.width, args.channels].map(|size| size as usize);
    let groups = channels / LANES;
    // SAFETY: by the caller's promise.
    let (input, weight, bias): (&[f32], &[f32], &[Group<f32>]) = unsafe {
        (
            view(args.input, 0, rows * height * width),
            view(args.weight, 0, TAPS * channels),
            view(args.bias, 0, groups),
        )
    };
    let (filter, args) =
        (Filter::new(channels, |channel, tap| weight[tap * channels + channel]), Shared(args));
    for_each_with(rows * height, Lines::default, |lines, index| {
        let (row, line) = (index / height, index % height);
        lines.load(&input[row * height * width..][..height * width], width, line..line + 1);
        // SAFETY: this call alone has this line.
        let output = unsafe { view_mut(args.output, index * width * groups, width * groups) };
        filter.apply::<T::Vector, T::Stored>(
            lines,
            output,
            #[inline(always)]
            |group, sums| relu(sums + T::Vector::new(bias[group])),
        );
    });
}

pub unsafe fn rectify<T: Target>(args: &Image) {
    let [rows, height, width, channels, pool] =
        [args.rows, args.height, args.width, args.channels, args.pool].map(|size| size as usize);
    let groups = channels / LANES;
    // SAFETY: by the caller's promise.
    let (input, bias): (&[Group<T::Stored>], &[Group<f32>]) =
        unsafe { (view(args.input, 0, rows * height * width * groups), view(args.bias, 0, groups)) };
    let (lines, line_len, share) = (height / pool, width / pool * groups, 1.0 / (pool * pool) as f32);
    let args = Shared(args);
    for_each(rows * lines, |line| {
        // SAFETY: this call alone has this line.
        let output: &mut [Group<T::Stored>] = unsafe { view_mut(args.output, line * line_len, line_len) };
        let top = (line / lines * height + line % lines * pool) * width;
        T::Vector::vectorize(
            #[inline(always)]
            || {
                for (x, place) in output.chunks_exact_mut(groups).enumerate() {
                    for (group, (target, bias)) in place.iter_mut().zip(bias).enumerate() {
                        let mut sum = T::Vector::zero();
                        for down in 0..pool {
                            for across in 0..pool {
                                let values =
                                    &input[(top + down * width + x * pool + across) * groups + group];
                                sum = sum + relu(T::Vector::new(*bias) + Float::load(values));
                            }
                        }
                        *target = Float::store(sum * T::Vector::splat(share));
                    }
                }
            },
        );
    });
}

pub unsafe fn add_and_norm<T: Target>(args: &Tokens) {
    let (width, groups) = (args.width as f32, args.width as usize / LANES);
    // SAFETY: by the caller's promise.
    let [weight, bias] =
        [args.weight, args.bias].map(|start| unsafe { view::<Group<f32>>(start, 0, groups) });
    let args = Shared(args);
    for_each(args.count as usize, |token| {
        let start = token * groups;
        // SAFETY: this call alone has this token.
        let sums: &mut [Group<f32>] = unsafe { view_mut(args.sum, start, groups) };
        // SAFETY: likewise.
        let (branch, output) =
            unsafe { (view(args.branch, start, groups), view_mut(args.output, start, groups)) };
        T::Vector::vectorize(
            #[inline(always)]
            || {
                let (mut total, mut squares) = (T::Vector::zero(), T::Vector::zero());
                for (sum, branch) in sums.iter_mut().zip(branch) {
                    let values = T::Vector::new(*sum) + T::Stored::load(branch);
                    (*sum, total) = (values.to_array(), total + values);
                }
                let mean = T::Vector::splat(total.sum() / width);
                for sum in &*sums {
                    let centred = T::Vector::new(*sum) - mean;
                    squares = centred.mul_add(centred, squares);
                }
                let scale = T::Vector::splat((squares.sum() / width + args.epsilon).sqrt().recip());
                for (((target, sum), weight), bias) in output.iter_mut().zip(&*sums).zip(weight).zip(bias) {
                    let normalised = (T::Vector::new(*sum) - mean) * scale;
                    *target =
                        T::Stored::store(normalised.mul_add(T::Vector::new(*weight), T::Vector::new(*bias)));
                }
            },
        );
    });
}
