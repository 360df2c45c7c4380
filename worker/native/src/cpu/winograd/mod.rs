//! The 3×3 convolution by Winograd's F(4×4, 3×3), in float32 arithmetic.
//!
//! A tile of 4×4 outputs takes 36 products for each pair of channels, where the direct way takes 144. Tiles and
//! filter are mapped to 36 planes, each plane is one matrix product over the channels, and the result is mapped back.

mod maps;
mod planes;

use std::ops::Range;

use maps::{FILTER, GRAD_FILTER, GRAD_OUTPUT, INPUT, both_ways};
use planes::Planes;

use super::lanes::{LANES, Stored, groups, groups_mut, vectorised};
use super::product::{Left, add_product, set_product};
use super::{Shared, for_each, map};
use crate::gate::TAPS;

const TILE: usize = 4;
/// A tile and its border.
const SPAN: usize = 6;
const PLANES: usize = SPAN * SPAN;
/// Enough tiles to pay for reading the mapped filter, and few enough that their planes stay near the core.
const BLOCK_TILES: usize = 48;

/// Activations are `[rows, time, mel, channels]`, and both counts of channels are multiples of [`LANES`].
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub time: usize,
    pub mel: usize,
    pub inputs: usize,
    pub outputs: usize,
}

/// Sets `output` to `input` convolved with `filter`, which is `[3, 3, inputs, outputs]`.
pub fn convolve<T: Stored>(shape: Shape, input: &[T], filter: &[f32], output: &mut [T]) {
    let Shape { inputs, outputs, .. } = shape;
    assert_eq!(output.len(), shape.rows * shape.time * shape.mel * outputs);
    let mut mapped_filter = Planes::new(inputs * outputs);
    vectorised(
        #[inline(always)]
        || {
            let (taps, per_tap) = (groups(filter), inputs * outputs / LANES);
            for group in 0..per_tap {
                both_ways(
                    &FILTER,
                    #[inline(always)]
                    |tap| taps[tap * per_tap + group],
                    #[inline(always)]
                    |plane, values| mapped_filter.set(plane, group, values),
                );
            }
        },
    );
    let (output, shares) = (output.as_mut_ptr(), shape.shares());
    let output = Shared(&output);
    for_each(shares.len(), |share| {
        let [mut mapped, mut products] = [inputs, outputs].map(|width| Planes::new(BLOCK_TILES * width));
        for tiles in blocks(&shares[share]) {
            mapped.read_tiles(shape, &tiles, || INPUT, input, inputs);
            for plane in 0..PLANES {
                set_product(
                    &mut products.plane_mut(plane)[..tiles.len() * outputs],
                    Left::by_rows(mapped.plane(plane), inputs),
                    mapped_filter.plane(plane),
                    outputs,
                );
            }
            // SAFETY: the output's length was checked, and these tiles are this thread's alone.
            unsafe { products.write_tiles(shape, &tiles, *output) };
        }
    });
}

/// The gradient of the filter, `[3, 3, inputs, outputs]`, given that of the output.
pub fn grad_filter<T: Stored>(shape: Shape, input: &[T], grad: &[T]) -> Vec<f32> {
    let (Shape { inputs, outputs, .. }, shares) = (shape, shape.shares());
    let of_shares = map(shares.len(), |share| {
        let [mut mapped, mut mapped_grad] = [inputs, outputs].map(|width| Planes::new(BLOCK_TILES * width));
        let mut sums = Planes::new(inputs * outputs);
        for tiles in blocks(&shares[share]) {
            mapped.read_tiles(shape, &tiles, || INPUT, input, inputs);
            mapped_grad.read_tiles(shape, &tiles, || GRAD_OUTPUT, grad, outputs);
            for plane in 0..PLANES {
                add_product(
                    sums.plane_mut(plane),
                    Left::by_columns(mapped.plane(plane), inputs),
                    &mapped_grad.plane(plane)[..tiles.len() * outputs],
                    outputs,
                );
            }
        }
        let mut filter = vec![0.0; TAPS * inputs * outputs];
        vectorised(
            #[inline(always)]
            || {
                let (taps, per_tap) = (groups_mut(&mut filter), inputs * outputs / LANES);
                for group in 0..per_tap {
                    both_ways(
                        &GRAD_FILTER,
                        #[inline(always)]
                        |plane| sums.get(plane, group),
                        #[inline(always)]
                        |tap, values| taps[tap * per_tap + group] = values,
                    );
                }
            },
        );
        filter
    });
    of_shares.fold(vec![0.0; TAPS * inputs * outputs], |mut total, share| {
        total.iter_mut().zip(share).for_each(|(total, value)| *total += value);
        total
    })
}

impl Shape {
    /// The tiles of each thread. A share's scratch space is too large to make more often.
    fn shares(&self) -> Vec<Range<usize>> {
        let tiles = self.rows * self.time.div_ceil(TILE) * self.mel.div_ceil(TILE);
        let count = tiles.div_ceil(BLOCK_TILES).min(tch::get_num_threads() as usize);
        (0..count).map(|share| tiles * share / count..tiles * (share + 1) / count).collect()
    }

    /// The positions of a square of side `size` that is centred on a tile, row by row; `None` past an edge.
    #[inline(always)]
    fn positions(&self, tile: usize, size: usize) -> [Option<usize>; PLANES] {
        let (down, across) = (self.time.div_ceil(TILE), self.mel.div_ceil(TILE));
        let (row, border) = (tile / (down * across), (size - TILE) / 2);
        let mut positions = [None; PLANES];
        for (index, position) in positions[..size * size].iter_mut().enumerate() {
            let frame = (tile / across % down * TILE + index / size).wrapping_sub(border);
            let band = (tile % across * TILE + index % size).wrapping_sub(border);
            if frame < self.time && band < self.mel {
                *position = Some((row * self.time + frame) * self.mel + band);
            }
        }
        positions
    }
}

fn blocks(tiles: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    tiles.clone().step_by(BLOCK_TILES).map(|first| first..tiles.end.min(first + BLOCK_TILES))
}
