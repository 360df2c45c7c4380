//! The 3×3 convolution by Winograd's F(4×4, 3×3), in float32 arithmetic.
//!
//! A tile of 4×4 outputs takes 36 products for each pair of channels, where the direct way takes 144. Tiles and
//! filter are mapped to 36 planes, each plane is one matrix product over the channels, and the result is mapped back.

use std::ops::Range;

use super::lanes::{LANES, Lanes, Stored, groups, groups_mut, lanes, vectorised};
use super::product::{Left, add_product, set_product};
use super::{Shared, for_each, map, view_mut};
use crate::gate::TAPS;

const TILE: usize = 4;
/// A tile and its border.
const SPAN: usize = 6;
const PLANES: usize = SPAN * SPAN;
/// Enough tiles to pay for reading the mapped filter, and few enough that their planes stay near the core.
const BLOCK_TILES: usize = 48;

type Matrix<const ROWS: usize, const COLUMNS: usize> = [[f32; COLUMNS]; ROWS];

// Toom–Cook at the points 0, ±1, ±2 and infinity.
const INPUT: Matrix<SPAN, SPAN> = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
const FILTER: Matrix<SPAN, 3> = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];
const OUTPUT: Matrix<TILE, SPAN> = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
    [0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
];
const GRAD_OUTPUT: Matrix<SPAN, TILE> = transposed(OUTPUT);
const GRAD_FILTER: Matrix<3, SPAN> = transposed(FILTER);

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

/// One group of channels, on a cache line of its own.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line(Lanes);

/// [`PLANES`] matrices of one size.
struct Planes {
    lines: Vec<Line>,
    /// One more than a plane needs: at a power of two, a tile's planes would all fall into one set of the cache.
    stride: usize,
}

impl Planes {
    fn new(len: usize) -> Planes {
        let stride = len / LANES + 1;
        Planes { lines: vec![Line([0.0; LANES]); PLANES * stride], stride }
    }

    fn plane(&self, plane: usize) -> &[f32] {
        let lines = &self.lines[plane * self.stride..][..self.stride - 1];
        // SAFETY: a line is `LANES` floats with no padding.
        unsafe { super::view(lines.as_ptr(), 0, lines.len() * LANES) }
    }

    fn plane_mut(&mut self, plane: usize) -> &mut [f32] {
        let lines = &mut self.lines[plane * self.stride..][..self.stride - 1];
        // SAFETY: likewise.
        unsafe { view_mut(lines.as_mut_ptr(), 0, lines.len() * LANES) }
    }

    #[inline(always)]
    fn get(&self, plane: usize, group: usize) -> Lanes {
        self.lines[plane * self.stride + group].0
    }

    #[inline(always)]
    fn set(&mut self, plane: usize, group: usize, values: Lanes) {
        self.lines[plane * self.stride + group].0 = values;
    }

    /// Makes each plane `[tiles, width]`, from the square of side `SIZE` around each tile. The matrix comes from
    /// a function because a captured value would not be a constant within `vectorised`.
    fn read_tiles<T: Stored, const SIZE: usize>(
        &mut self,
        shape: Shape,
        tiles: &Range<usize>,
        matrix: impl Fn() -> Matrix<SPAN, SIZE>,
        activations: &[T],
        width: usize,
    ) {
        let (activations, per_position) = (groups(activations), width / LANES);
        vectorised(
            #[inline(always)]
            || {
                for (index, tile) in tiles.clone().enumerate() {
                    let positions = shape.positions(tile, SIZE);
                    for group in 0..per_position {
                        both_ways(
                            &matrix(),
                            #[inline(always)]
                            |at| match positions[at] {
                                Some(position) => {
                                    let stored = &activations[position * per_position + group];
                                    lanes(|lane| stored[lane].widen())
                                }
                                None => [0.0; LANES],
                            },
                            #[inline(always)]
                            |plane, values| self.set(plane, index * per_position + group, values),
                        );
                    }
                }
            },
        );
    }

    /// # Safety
    /// `output` must have the shape's size, and nothing else may use these tiles of it.
    unsafe fn write_tiles<T: Stored>(&self, shape: Shape, tiles: &Range<usize>, output: *mut T) {
        let per_position = shape.outputs / LANES;
        vectorised(
            #[inline(always)]
            || {
                for (index, tile) in tiles.clone().enumerate() {
                    let positions = shape.positions(tile, TILE);
                    for group in 0..per_position {
                        both_ways(
                            &OUTPUT,
                            #[inline(always)]
                            |plane| self.get(plane, index * per_position + group),
                            #[inline(always)]
                            |at, values| {
                                let Some(position) = positions[at] else { return };
                                // SAFETY: by the caller's promise.
                                let stored = unsafe {
                                    view_mut::<T>(output, position * shape.outputs + group * LANES, LANES)
                                };
                                for (stored, value) in stored.iter_mut().zip(values) {
                                    *stored = T::narrow(value);
                                }
                            },
                        );
                    }
                }
            },
        );
    }
}

/// Maps a square by `matrix` along both axes. `load` and `store` number a square's elements row by row.
#[inline(always)]
fn both_ways<const TO: usize, const FROM: usize>(
    matrix: &Matrix<TO, FROM>,
    load: impl Fn(usize) -> Lanes,
    mut store: impl FnMut(usize, Lanes),
) {
    let mut half = [[[0.0; LANES]; FROM]; TO];
    for column in 0..FROM {
        let mut values = [[0.0; LANES]; FROM];
        for (row, values) in values.iter_mut().enumerate() {
            *values = load(row * FROM + column);
        }
        for (half, weights) in half.iter_mut().zip(matrix) {
            half[column] = weighted_sum(weights, &values);
        }
    }
    for (row, values) in half.iter().enumerate() {
        for (column, weights) in matrix.iter().enumerate() {
            store(row * TO + column, weighted_sum(weights, values));
        }
    }
}

/// The weights are constants once this is inlined, so the terms with a weight of zero cost nothing.
#[inline(always)]
fn weighted_sum<const N: usize>(weights: &[f32; N], values: &[Lanes; N]) -> Lanes {
    // Adding a negative zero changes no value, so the compiler drops it.
    let mut sum = [-0.0; LANES];
    for (&weight, values) in weights.iter().zip(values) {
        if weight != 0.0 {
            sum = lanes(|lane| values[lane].mul_add(weight, sum[lane]));
        }
    }
    sum
}

const fn transposed<const ROWS: usize, const COLUMNS: usize>(
    matrix: Matrix<ROWS, COLUMNS>,
) -> Matrix<COLUMNS, ROWS> {
    let (mut result, mut index) = ([[0.0; ROWS]; COLUMNS], 0);
    while index < ROWS * COLUMNS {
        result[index % COLUMNS][index / COLUMNS] = matrix[index / COLUMNS][index % COLUMNS];
        index += 1;
    }
    result
}
