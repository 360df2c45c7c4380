//! The 3×3 convolution by Winograd's algorithm.
//!
//! Tiles and filter are transformed into planes, each plane is one matrix multiplication over the channels, and the
//! result is transformed back. A tile of 4×4 outputs takes 36 products for each pair of channels, where the direct
//! way takes 144. A tile of 2×2 takes 16 in place of 36.

mod planes;
mod transforms;

use std::ops::Range;

use planes::Planes;

use super::matmul::{Mode, Packed, add_transposed_product, multiply};
use super::simd::{Buffer, Float, Group, LANES, Target, Vector, from_fn};
use super::{Shared, for_each_with, map};
use crate::gate::TAPS;

/// A block has enough tiles to pay for reading the filter, and few enough that their planes stay near the core.
const BLOCK_TILES: usize = 48;
/// The filter's gradient takes longer blocks, since it reads and writes all its sums for each.
const GRAD_BLOCK_TILES: usize = 64;
/// The filter's gradient is summed in up to this many parts for each thread, so that a slow thread can take fewer.
const PARTS_PER_THREAD: usize = 4;
/// Each part costs a pass over its own sums, so a thread gets several only if each has this many blocks.
const MIN_PART_BLOCKS: usize = 4;

/// Returns the frames and bands of a tile. Larger tiles magnify rounding more, which bfloat16 has no digits for.
#[inline(always)]
pub const fn tile_size<T: Target>() -> [usize; 2] {
    if T::Operand::IS_HALF { [2, 2] } else { [4, 4] }
}

#[inline(always)]
pub const fn plane_count<T: Target>() -> usize {
    (tile_size::<T>()[0] + 2) * (tile_size::<T>()[1] + 2)
}

/// Activations are `[rows, time, mel, groups of channels]`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub time: usize,
    pub mel: usize,
    pub input_groups: usize,
    pub output_groups: usize,
}

impl Shape {
    fn positions(&self) -> usize {
        self.rows * self.time * self.mel
    }

    fn tiles<T: Target>(&self) -> usize {
        let [height, width] = tile_size::<T>();
        self.rows * self.time.div_ceil(height) * self.mel.div_ceil(width)
    }
}

/// A transformed filter: a matrix of `[inputs, outputs]` for each plane.
pub struct Filter {
    planes: Vec<Packed>,
}

impl Filter {
    /// `taps(input, output)` gives a 3×3 filter row by row. Both counts of channels are padded to whole groups.
    pub fn new<T: Target>(
        inputs: usize,
        outputs: usize,
        taps: impl Fn(usize, usize) -> [f32; TAPS],
    ) -> Filter {
        let (rows, width) = (inputs.next_multiple_of(LANES), outputs.div_ceil(LANES));
        let mut planes = Planes::<T::Operand>::new::<T>(rows, width);
        T::Vector::vectorize(
            #[inline(always)]
            || {
                for index in 0..inputs * width {
                    let (input, first_output) = (index / width, index % width * LANES);
                    let mut filters = [[0.0; TAPS]; LANES];
                    for (output, filter) in (first_output..outputs).zip(&mut filters) {
                        *filter = taps(input, output);
                    }
                    planes.set_filter::<T>(
                        index,
                        #[inline(always)]
                        |row, column| T::Vector::new(from_fn(|lane| filters[lane][3 * row + column])),
                    );
                }
            },
        );
        let pack = |plane| Packed::new::<T>(planes.plane(plane, rows), width);
        Filter { planes: (0..plane_count::<T>()).map(pack).collect() }
    }
}

/// Sets `output` to `input` convolved with `filter`, which was made for the same target.
pub fn convolve<T: Target>(
    shape: Shape,
    input: &[Group<T::Stored>],
    filter: &Filter,
    output: &mut [Group<T::Stored>],
) {
    assert_eq!(output.len(), shape.positions() * shape.output_groups);
    let (output, tiles) = (output.as_mut_ptr(), shape.tiles::<T>());
    let output = Shared(&output);
    let scratch = || {
        (
            Planes::<T::Operand>::new::<T>(BLOCK_TILES, shape.input_groups),
            Planes::<f32>::new::<T>(BLOCK_TILES, shape.output_groups),
        )
    };
    for_each_with(tiles.div_ceil(BLOCK_TILES), scratch, |(inputs, products), index| {
        let tiles = index * BLOCK_TILES..tiles.min((index + 1) * BLOCK_TILES);
        inputs.read_tiles::<T, false>(shape, tiles.clone(), input);
        for (plane, filter) in filter.planes.iter().enumerate() {
            multiply::<T>(
                products.plane_mut(plane, tiles.len()),
                Mode::Set,
                inputs.plane(plane, tiles.len()),
                filter,
            );
        }
        // SAFETY: the output's length was checked, and these tiles are this thread's alone.
        unsafe { products.write_tiles::<T>(shape, tiles, *output) };
    });
}

/// Returns the gradient of the filter, `[3, 3, inputs, outputs]`, given that of the output.
pub fn grad_filter<T: Target>(
    shape: Shape,
    input: &[Group<T::Stored>],
    grad: &[Group<T::Stored>],
) -> Buffer<f32> {
    let (tiles, per_tap) = (shape.tiles::<T>(), shape.input_groups * LANES * shape.output_groups);
    let (threads, block_count) = (tch::get_num_threads() as usize, tiles.div_ceil(GRAD_BLOCK_TILES));
    let parts =
        (block_count / MIN_PART_BLOCKS).clamp(threads, PARTS_PER_THREAD * threads).min(block_count).max(1);
    let scratch = || [shape.input_groups, shape.output_groups].map(GradOperand::<T>::new);
    let of_parts = map(parts, scratch, |[inputs, grads], part| {
        let mut sums = Planes::<f32>::new::<T>(shape.input_groups * LANES, shape.output_groups);
        for tiles in blocks(tiles * part / parts..tiles * (part + 1) / parts) {
            inputs.planes.read_tiles::<T, false>(shape, tiles.clone(), input);
            grads.planes.read_tiles::<T, true>(shape, tiles.clone(), grad);
            for plane in 0..plane_count::<T>() {
                let sums = sums.plane_mut(plane, shape.input_groups * LANES);
                add_transposed_product::<T>(
                    sums,
                    inputs.pack(plane, tiles.len()),
                    grads.pack(plane, tiles.len()),
                );
            }
        }
        let mut filter = Buffer::<f32>::zeros(TAPS * per_tap);
        T::Vector::vectorize(
            #[inline(always)]
            || {
                for index in 0..per_tap {
                    sums.get_grad_filter::<T>(
                        index,
                        #[inline(always)]
                        |row, column, values| {
                            filter[(3 * row + column) * per_tap + index] = values.to_array()
                        },
                    );
                }
            },
        );
        filter
    });
    let add = |mut total: Buffer<f32>, part: Buffer<f32>| {
        total
            .as_flattened_mut()
            .iter_mut()
            .zip(part.as_flattened())
            .for_each(|(total, value)| *total += value);
        total
    };
    of_parts.reduce(add).expect("there is at least one part")
}

/// One operand of the filter's gradient, whose inner dimension runs over the tiles.
struct GradOperand<T: Target> {
    planes: Planes<T::Operand>,
    packed: Packed,
}

impl<T: Target> GradOperand<T> {
    fn new(width: usize) -> Self {
        GradOperand {
            planes: Planes::new::<T>(GRAD_BLOCK_TILES, width),
            packed: Packed::with_capacity::<T>(GRAD_BLOCK_TILES, width),
        }
    }

    fn pack(&mut self, plane: usize, tiles: usize) -> &Packed {
        self.packed.fill::<T>(self.planes.plane(plane, tiles));
        &self.packed
    }
}

fn blocks(tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    tiles.clone().step_by(GRAD_BLOCK_TILES).map(move |first| first..tiles.end.min(first + GRAD_BLOCK_TILES))
}
