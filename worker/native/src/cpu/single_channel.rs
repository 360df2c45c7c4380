//! The 3×3 convolution of an image with one channel, which the libraries are slow at.

use std::ops::Range;

use super::simd::{Buffer, Float, Group, LANES, Vector};
use crate::gate::TAPS;

/// The filter of every group of output channels, as `[groups, taps]`.
pub struct Filter(Buffer<f32>);

impl Filter {
    /// `weight(channel, tap)` numbers the taps row by row.
    pub fn new(channels: usize, weight: impl Fn(usize, usize) -> f32) -> Filter {
        Filter(Buffer::padded_vector(channels.next_multiple_of(LANES) * TAPS, |index| {
            let channel = index / (TAPS * LANES) * LANES + index % LANES;
            if channel < channels { weight(channel, index / LANES % TAPS) } else { 0.0 }
        }))
    }

    /// Sets `output`, which is `[positions, groups]`, to `finish(group, the convolution)`.
    pub fn apply<V: Vector, F: Float>(
        &self,
        input: &Lines,
        output: &mut [Group<F>],
        finish: impl Fn(usize, V) -> V,
    ) {
        let groups = self.0.len() / TAPS;
        V::vectorize(
            #[inline(always)]
            move || {
                for (group, filter) in self.0.as_chunks::<TAPS>().0.iter().enumerate() {
                    let mut weights = [V::zero(); TAPS];
                    for (weights, filter) in weights.iter_mut().zip(filter) {
                        *weights = V::new(*filter);
                    }
                    input.for_each_patch(
                        #[inline(always)]
                        |position, patch: [V; TAPS]| {
                            // Three short chains of sums end sooner than one long one.
                            let mut sums =
                                [weights[0] * patch[0], weights[1] * patch[1], weights[2] * patch[2]];
                            for tap in 3..TAPS {
                                sums[tap % 3] = weights[tap].mul_add(patch[tap], sums[tap % 3]);
                            }
                            output[position * groups + group] =
                                F::store(finish(group, sums[0] + sums[1] + sums[2]));
                        },
                    );
                }
            },
        );
    }
}

/// Some lines of an image, with a border of one value all round that is zero outside the image.
#[derive(Default)]
pub struct Lines {
    values: Vec<f32>,
    width: usize,
}

impl Lines {
    /// Copies `lines` of a row-major `image`.
    pub fn load(&mut self, image: &[f32], width: usize, lines: Range<usize>) {
        self.width = width;
        self.values.clear();
        self.values.resize((lines.len() + 2) * (width + 2), 0.0);
        for (below, padded) in (lines.start..).zip(self.values.chunks_exact_mut(width + 2)) {
            if let Some(line) =
                below.checked_sub(1).and_then(|line| image.get(line * width..(line + 1) * width))
            {
                padded[1..=width].copy_from_slice(line);
            }
        }
    }

    /// Calls `body` with the number of each position and the 3×3 values around it, each in every lane.
    #[inline(always)]
    pub fn for_each_patch<V: Vector>(&self, mut body: impl FnMut(usize, [V; TAPS])) {
        let (width, stride) = (self.width, self.width + 2);
        for line in 0..self.values.len() / stride - 2 {
            let [above, level, below] =
                [0, 1, 2].map(|down| &self.values[(line + down) * stride..][..stride]);
            // The patch slides along the line, so that each value is broadcast once.
            let mut patch = [V::zero(); TAPS];
            (patch[2], patch[5], patch[8]) = (V::splat(above[1]), V::splat(level[1]), V::splat(below[1]));
            for (column, ((&above, &level), &below)) in
                above[2..].iter().zip(&level[2..]).zip(&below[2..]).enumerate()
            {
                let [_, a, b, _, c, d, _, e, f] = patch;
                patch = [a, b, V::splat(above), c, d, V::splat(level), e, f, V::splat(below)];
                body(line * width + column, patch);
            }
        }
    }

    /// Returns the sum of each tap over the positions.
    pub fn tap_sums(&self) -> [f32; TAPS] {
        let stride = self.width + 2;
        let mut sums = [0.0; TAPS];
        let count = self.values.len() / stride - 2;
        for (line, values) in self.values.chunks_exact(stride).enumerate() {
            let (groups, rest) = values.as_chunks::<LANES>();
            let lanes = groups
                .iter()
                .fold([0.0; LANES], |sums, group| super::simd::from_fn(|lane| sums[lane] + group[lane]));
            let whole: f32 = lanes.iter().chain(rest).sum();
            let shifted = [whole - values[self.width], whole, whole - values[1]];
            for (_, sums) in
                sums.chunks_exact_mut(3).enumerate().filter(|(down, _)| (*down..down + count).contains(&line))
            {
                sums.iter_mut().zip(shifted).for_each(|(sum, value)| *sum += value);
            }
        }
        sums
    }
}
