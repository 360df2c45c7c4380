//! Matrix multiplications that are small enough to stay in cache, where a BLAS call would mostly be overhead.
//!
//! Operands are float32 or bfloat16, and sums are float32. The kernel works on 32-bit words, each of which holds one
//! float32 or two bfloat16 values that are adjacent along the inner dimension.

use std::marker::PhantomData;

use super::simd::{Buffer, Float, Group, LANES, Target, Vector};

/// Whether a product replaces what the result held or is added to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Set,
    Add,
}

/// A matrix in the order that the kernel reads it: panels of a few groups of columns, each stored row after row.
pub struct Packed {
    words: Buffer<f32>,
    /// The number of rows, in words.
    depth: usize,
    /// The number of columns, in groups.
    width: usize,
}

/// Some adjacent columns, counted in groups.
struct Panel {
    first: usize,
    width: usize,
}

#[inline(always)]
fn panels<V: Vector>(width: usize) -> impl Iterator<Item = Panel> {
    let (widest, mut next) = (if V::REGISTERS >= 32 { 4 } else { 1 }, 0);
    std::iter::from_fn(move || {
        let panel = Panel { first: next, width: 1 << (width - next).min(widest).checked_ilog2()? };
        next += panel.width;
        Some(panel)
    })
}

impl Packed {
    /// Makes room for up to `rows` rows of `width` groups.
    pub fn with_capacity<T: Target>(rows: usize, width: usize) -> Packed {
        Packed { words: Buffer::zeros(rows.div_ceil(T::Operand::PER_WORD) * width), depth: 0, width }
    }

    /// Packs a row-major matrix whose rows have `width` groups.
    pub fn new<T: Target>(matrix: &[Group<T::Operand>], width: usize) -> Packed {
        let mut packed = Packed::with_capacity::<T>(matrix.len() / width, width);
        packed.fill::<T>(matrix);
        packed
    }

    /// Replaces the contents with a row-major matrix of the same width.
    pub fn fill<T: Target>(&mut self, matrix: &[Group<T::Operand>]) {
        let (width, per_word) = (self.width, T::Operand::PER_WORD);
        let rows = matrix.len() / width;
        self.depth = rows.div_ceil(per_word);
        let (depth, words) = (self.depth, &mut self.words[..self.depth * width]);
        let (source, target) = (matrix.as_ptr(), words.as_mut_ptr());
        T::Vector::vectorize(
            #[inline(always)]
            move || {
                for panel in panels::<T::Vector>(width) {
                    let (source, target) =
                        (source.wrapping_add(panel.first), target.wrapping_add(panel.first * depth));
                    // SAFETY: the panel lies within both matrices.
                    unsafe {
                        match panel.width {
                            4 => pack_panel::<T, 4>(source, rows, width, target),
                            2 => pack_panel::<T, 2>(source, rows, width, target),
                            _ => pack_panel::<T, 1>(source, rows, width, target),
                        }
                    }
                }
            },
        );
    }

    fn panel(&self, panel: &Panel) -> *const Group<f32> {
        self.words[panel.first * self.depth..][..panel.width * self.depth].as_ptr()
    }
}

/// # Safety
/// `source` must have `rows` rows of `WIDTH` groups that lie `stride` apart, and `target` room for their words.
#[inline(always)]
unsafe fn pack_panel<T: Target, const WIDTH: usize>(
    source: *const Group<T::Operand>,
    rows: usize,
    stride: usize,
    target: *mut Group<f32>,
) {
    let (per_word, zeros) = (T::Operand::PER_WORD, [Group::default(); WIDTH]);
    for word in 0..rows.div_ceil(per_word) {
        let (first, last) = (word * per_word, word * per_word + per_word - 1);
        // SAFETY: by the caller's promise.
        unsafe {
            let second = if last < rows { source.add(last * stride) } else { zeros.as_ptr() };
            for group in 0..WIDTH {
                let words: T::Vector =
                    Float::to_words(&*source.add(first * stride + group), &*second.add(group));
                *target.add(word * WIDTH + group) = words.to_array();
            }
        }
    }
}

/// Computes `left × right` for as many rows as `result` has. `left` is row-major, with as many columns as `right`
/// has rows.
pub fn multiply<T: Target>(
    result: &mut [Group<f32>],
    mode: Mode,
    left: &[Group<T::Operand>],
    right: &Packed,
) {
    let rows = result.len() / right.width;
    assert!(rows * right.depth * 4 <= size_of_val(left));
    let left = Left { words: left.as_ptr().cast(), stride: right.depth, rows };
    // SAFETY: the sizes were checked above.
    unsafe { multiply_panels::<T, false>(result, mode, left, right) }
}

/// Adds `leftᵀ × right` to `result`. The two have the same number of rows.
pub fn add_transposed_product<T: Target>(result: &mut [Group<f32>], left: &Packed, right: &Packed) {
    assert!(left.depth == right.depth && result.len() == left.width * LANES * right.width);
    for panel in panels::<T::Vector>(left.width) {
        let rows = panel.width * LANES;
        let result = &mut result[panel.first * LANES * right.width..][..rows * right.width];
        let left = Left { words: left.panel(&panel).cast(), stride: rows, rows };
        // SAFETY: the panel holds `rows` words for each row of `right`.
        unsafe { multiply_panels::<T, true>(result, Mode::Add, left, right) }
    }
}

/// The left operand, whose words are broadcast one by one.
#[derive(Clone, Copy)]
struct Left {
    words: *const f32,
    /// The distance between rows, or between columns if the operand is transposed.
    stride: usize,
    rows: usize,
}

/// # Safety
/// `left` must have a word for each of its rows and each row of `right`, and `result` a row for each of its rows.
unsafe fn multiply_panels<T: Target, const TRANSPOSED: bool>(
    result: &mut [Group<f32>],
    mode: Mode,
    left: Left,
    right: &Packed,
) {
    T::Vector::vectorize(
        #[inline(always)]
        move || {
            for panel in panels::<T::Vector>(right.width) {
                let mut tiles = Tiles::<T, TRANSPOSED> {
                    result: result[panel.first..].as_mut_ptr(),
                    result_stride: right.width,
                    mode,
                    left,
                    right: right.panel(&panel),
                    depth: right.depth,
                    target: PhantomData,
                };
                // The tallest tile has enough sums to hide the latency of a multiply-add, and still fits the registers.
                // SAFETY: by the caller's promise.
                unsafe {
                    match (T::Vector::REGISTERS, panel.width) {
                        (32, 4) => tiles.run::<6, 4>().run::<4, 4>().run::<2, 4>().run::<1, 4>(),
                        (32, 2) => tiles.run::<8, 2>().run::<4, 2>().run::<1, 2>(),
                        (32, _) if TRANSPOSED => tiles.run::<16, 1>(),
                        (32, _) => tiles.run::<12, 1>().run::<4, 1>().run::<1, 1>(),
                        (8, _) => tiles.run::<6, 1>().run::<4, 1>().run::<2, 1>().run::<1, 1>(),
                        _ => tiles.run::<2, 1>().run::<1, 1>(),
                    };
                }
            }
        },
    );
}

/// The rows that are still to be multiplied by one panel.
struct Tiles<T, const TRANSPOSED: bool> {
    result: *mut Group<f32>,
    result_stride: usize,
    mode: Mode,
    left: Left,
    right: *const Group<f32>,
    depth: usize,
    target: PhantomData<T>,
}

impl<T: Target, const TRANSPOSED: bool> Tiles<T, TRANSPOSED> {
    /// Computes as many tiles of `ROWS` rows as remain. `WIDTH` must be the panel's.
    #[inline(always)]
    unsafe fn run<const ROWS: usize, const WIDTH: usize>(&mut self) -> &mut Self {
        let (row_stride, column_stride) =
            if TRANSPOSED { (1, self.left.stride) } else { (self.left.stride, 1) };
        while self.left.rows >= ROWS {
            let mut sums = [[T::Vector::zero(); WIDTH]; ROWS];
            // SAFETY: by the promise made to `multiply_panels`.
            unsafe {
                for inner in 0..self.depth {
                    let (left, right) =
                        (self.left.words.add(inner * column_stride), self.right.add(inner * WIDTH));
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let left = T::Vector::splat(left.add(row * row_stride).read_unaligned());
                        for (group, sum) in sums.iter_mut().enumerate() {
                            *sum = T::Operand::add_dot(*sum, T::Vector::new(*right.add(group)), left);
                        }
                    }
                }
                if self.mode == Mode::Add {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        for (group, sum) in sums.iter_mut().enumerate() {
                            *sum = *sum + T::Vector::new(*self.result.add(row * self.result_stride + group));
                        }
                    }
                }
                for (row, sums) in sums.iter().enumerate() {
                    for (group, sum) in sums.iter().enumerate() {
                        *self.result.add(row * self.result_stride + group) = sum.to_array();
                    }
                }
            }
            self.result = self.result.wrapping_add(ROWS * self.result_stride);
            self.left.words = self.left.words.wrapping_add(ROWS * row_stride);
            self.left.rows -= ROWS;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::dispatch;
    use crate::cpu::testing::all_targets;
    use crate::random::Key;

    /// Small integers make every product exact in every type.
    fn entry(seed: u64) -> impl Fn(usize, usize) -> f32 {
        move |row, column| (Key(seed).at(row as u64).at(column as u64).0 % 15) as f32 - 7.0
    }

    fn check<T: Target>(rows: usize, depth: usize, width: usize) {
        let (left, right, start) = (entry(1), entry(2), entry(3));
        let assert_is = |result: &[Group<f32>], expected: &dyn Fn(usize, usize) -> f32| {
            for (index, &value) in result.as_flattened().iter().enumerate() {
                assert_eq!(value, expected(index / (width * LANES), index % (width * LANES)));
            }
        };
        let left_matrix = Buffer::padded_matrix(rows, depth * LANES, &left);
        let packed = Packed::new::<T>(&Buffer::padded_matrix(depth * LANES, width * LANES, &right), width);
        let product = |row, column| (0..depth * LANES).map(|k| left(row, k) * right(k, column)).sum::<f32>();
        let result = &mut Buffer::padded_matrix(rows, width * LANES, &start)[..rows * width];
        multiply::<T>(result, Mode::Add, &left_matrix, &packed);
        assert_is(result, &|row, column| start(row, column) + product(row, column));
        multiply::<T>(result, Mode::Set, &left_matrix, &packed);
        assert_is(result, &product);

        let transposed = Packed::new::<T>(&left_matrix[..rows * depth], depth);
        let packed =
            Packed::new::<T>(&Buffer::padded_matrix(rows + 1, width * LANES, &right)[..rows * width], width);
        let mut result = Buffer::padded_matrix(depth * LANES, width * LANES, &start);
        add_transposed_product::<T>(&mut result, &transposed, &packed);
        assert_is(&result, &|row, column| {
            start(row, column) + (0..rows).map(|k| left(k, row) * right(k, column)).sum::<f32>()
        });
    }

    #[test]
    fn agrees_with_three_loops_at_every_remainder() {
        for (_, name) in all_targets() {
            for (rows, depth, width) in (1..=25).flat_map(|rows| [(rows, 1, 1), (rows, 7, 2), (rows, 2, 7)]) {
                dispatch!(name, T => check::<T>(rows, depth, width));
            }
        }
    }
}
