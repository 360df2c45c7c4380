//! Matrix products small enough to stay in cache, where a BLAS call would mostly be overhead.

use pulp::{Arch, Simd, WithSimd};

use super::lanes::LANES;

/// The left operand, in any layout.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Left<'a> {
    /// Rows start `stride` apart.
    pub fn by_rows(values: &'a [f32], stride: usize) -> Self {
        Left { values, row_stride: stride, column_stride: 1 }
    }

    /// Columns start `stride` apart.
    pub fn by_columns(values: &'a [f32], stride: usize) -> Self {
        Left { values, row_stride: 1, column_stride: stride }
    }
}

/// `sum += left × right`, where `sum` and `right` have rows of `width`, a multiple of [`LANES`].
pub fn add_product(sum: &mut [f32], left: Left, right: &[f32], width: usize) {
    multiply(sum, true, left, right, width);
}

/// Like [`add_product`], but what `result` held is dropped.
pub fn set_product(result: &mut [f32], left: Left, right: &[f32], width: usize) {
    multiply(result, false, left, right, width);
}

fn multiply(sum: &mut [f32], adds: bool, left: Left, right: &[f32], width: usize) {
    let (rows, depth) = (sum.len() / width, right.len() / width);
    assert!(width.is_multiple_of(LANES) && rows > 0 && depth > 0);
    assert!((rows - 1) * left.row_stride + (depth - 1) * left.column_stride < left.values.len());
    Arch::new().dispatch(Product { sum, adds, left, right, width, rows, depth });
}

struct Product<'a> {
    sum: &'a mut [f32],
    adds: bool,
    left: Left<'a>,
    right: &'a [f32],
    width: usize,
    rows: usize,
    depth: usize,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut column = 0;
        while column < self.width {
            // Twelve accumulators hide the latency of a multiply-add and still fit AVX2's registers.
            if column + 2 * S::F32_LANES <= self.width {
                let row = self.blocks::<S, 6, 2>(simd, 0, column);
                self.last_rows::<S, 2>(simd, row, column);
                column += 2 * S::F32_LANES;
            } else {
                let row = self.blocks::<S, 8, 1>(simd, 0, column);
                self.last_rows::<S, 1>(simd, row, column);
                column += S::F32_LANES;
            }
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn last_rows<S: Simd, const VECTORS: usize>(&mut self, simd: S, row: usize, column: usize) {
        let row = self.blocks::<S, 4, VECTORS>(simd, row, column);
        let row = self.blocks::<S, 3, VECTORS>(simd, row, column);
        let row = self.blocks::<S, 2, VECTORS>(simd, row, column);
        self.blocks::<S, 1, VECTORS>(simd, row, column);
    }

    /// Computes as many whole blocks as fit from `row` down, and returns the first row left.
    #[inline(always)]
    fn blocks<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        mut row: usize,
        column: usize,
    ) -> usize {
        let Left { values, row_stride, column_stride } = self.left;
        while row + ROWS <= self.rows {
            let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
            // SAFETY: `multiply` checked the sizes, and the loops keep rows and columns within them.
            unsafe {
                for inner in 0..self.depth {
                    let right = self.right.as_ptr().add(inner * self.width + column);
                    let right = right.cast::<[S::f32s; VECTORS]>().read_unaligned();
                    let left = values.as_ptr().add(row * row_stride + inner * column_stride);
                    for (offset, sums) in sums.iter_mut().enumerate() {
                        let factor = simd.splat_f32s(*left.add(offset * row_stride));
                        for (sum, right) in sums.iter_mut().zip(right) {
                            *sum = simd.mul_add_e_f32s(factor, right, *sum);
                        }
                    }
                }
                for (offset, sums) in sums.into_iter().enumerate() {
                    let target =
                        self.sum.as_mut_ptr().add((row + offset) * self.width + column).cast::<S::f32s>();
                    for (vector, sum) in sums.into_iter().enumerate() {
                        let target = target.add(vector);
                        target.write_unaligned(if self.adds {
                            simd.add_f32s(target.read_unaligned(), sum)
                        } else {
                            sum
                        });
                    }
                }
            }
            row += ROWS;
        }
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn agrees_with_three_loops_at_every_remainder() {
        let random =
            |seed, len| (0..len as u64).map(|i| Key(seed).at(i).uniform() as f32).collect::<Vec<_>>();
        for (rows, depth, width) in (1..=17).flat_map(|rows| [(rows, 9, 16), (rows, 33, 48)]) {
            let (left, right, start) =
                (random(1, rows * depth), random(2, depth * width), random(3, rows * width));
            for left in [Left::by_rows(&left, depth), Left::by_columns(&left, rows)] {
                let mut sum = start.clone();
                add_product(&mut sum, left, &right, width);
                for (index, (sum, start)) in sum.iter().zip(&start).enumerate() {
                    let term = |k| {
                        left.values[index / width * left.row_stride + k * left.column_stride]
                            * right[k * width + index % width]
                    };
                    assert!((sum - start - (0..depth).map(term).sum::<f32>()).abs() < 1e-4);
                }
            }
        }
    }
}
