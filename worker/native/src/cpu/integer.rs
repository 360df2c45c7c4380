//! Matrix products in 16-bit integers, of which AVX2 does nearly twice as many in a cycle as of float32.
//!
//! Rows and columns are cut into pieces, and each piece is scaled to one length and rounded. By the Cauchy–Schwarz
//! inequality no sum of two pieces' products can then overflow 32 bits, whatever the values. So nothing needs
//! calibrating, and rows do not affect one another.

use super::activation::gelu;
use super::simd::{Group, LANES, Target, TargetName, Vector, from_fn, groups, targets};

#[cfg(target_arch = "x86_64")]
type Floats = <targets::Avx2 as Target>::Vector;
#[cfg(not(target_arch = "x86_64"))]
type Floats = <targets::Portable as Target>::Vector;

/// The largest `i16`, less room for the error in computing a length.
const LENGTH: f32 = 32_700.0;
/// Below this, the squares that make up a length begin to underflow.
const SHORTEST: f32 = 1e-15;
/// The values in a piece. Rounding moves it by √(this / 12) / `LENGTH` of its length, a tenth of what bfloat16 would.
const PIECE: usize = 384;
/// Ten accumulators leave AVX2 enough registers for the products on their way to them.
pub const TILE_ROWS: usize = 5;

/// Rounds `piece` into `rounded`, and returns what 1 then stands for.
#[inline(always)]
fn round(piece: &[f32], rounded: &mut [i16]) -> f32 {
    // Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let mut squares = Floats::zero();
    for &group in groups(piece) {
        squares = Floats::new(group).mul_add(Floats::new(group), squares);
    }
    // Unlike `max`, `clamp` keeps a NaN, which then reaches every product of the row.
    let unit = squares.sum().sqrt().clamp(SHORTEST, f32::INFINITY) / LENGTH;
    let scale = unit.recip();
    for (rounded, value) in rounded.iter_mut().zip(piece) {
        *rounded = value.mul_add(scale, ROUNDER).to_bits() as i16;
    }
    unit
}

/// Vectors of `depth` values, rounded, in bundles of `N` with zeros to fill the last.
struct Bundles<const N: usize> {
    /// `[bundles, pieces, N, the piece's values]`.
    values: Vec<i16>,
    /// `[bundles, pieces]`.
    units: Vec<[f32; N]>,
}

impl<const N: usize> Bundles<N> {
    fn new(vectors: &[f32], depth: usize) -> Self {
        assert!(depth.is_multiple_of(LANES) && vectors.len().is_multiple_of(depth));
        let (count, pieces) = (vectors.len().div_ceil(N * depth), depth.div_ceil(PIECE));
        let (mut values, mut units) = (vec![0; count * N * depth], vec![[0.0; N]; count * pieces]);
        Floats::vectorize(
            #[inline(always)]
            || {
                for (index, vector) in vectors.chunks(depth).enumerate() {
                    let (bundle, place) = (index / N, index % N);
                    for (number, piece) in vector.chunks(PIECE).enumerate() {
                        let start = (bundle * depth + number * PIECE) * N + place * piece.len();
                        units[bundle * pieces + number][place] = round(piece, &mut values[start..]);
                    }
                }
            },
        );
        Bundles { values, units }
    }
}

/// Two consecutive values of each of [`LANES`] columns.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Step([[i16; 2]; LANES]);

/// The right operand, in the order that [`Columns::multiply`] reads it, with zeros up to a whole group.
pub struct Columns {
    /// `[groups, depth / 2]`.
    steps: Vec<Step>,
    /// `[groups, pieces]`.
    units: Vec<Group<f32>>,
    depth: usize,
}

impl Columns {
    /// From one column after another. `depth` is a multiple of [`LANES`].
    ///
    /// # Panics
    /// Unless the CPU has AVX2.
    pub fn new(values: &[f32], depth: usize) -> Columns {
        assert!(is_supported(), "integer products need AVX2");
        let (mut steps, mut units) = (Vec::new(), Vec::new());
        steps.reserve_exact(values.len().div_ceil(LANES * depth) * depth / 2);
        for group in values.chunks(LANES * depth).map(|group| Bundles::<LANES>::new(group, depth)) {
            for pairs in group.values.as_chunks().0.chunks(LANES * PIECE / 2) {
                let count = pairs.len() / LANES;
                steps.extend(
                    (0..count).map(|step| Step(std::array::from_fn(|lane| pairs[lane * count + step]))),
                );
            }
            units.extend(group.units);
        }
        Columns { steps, units, depth }
    }

    /// Sets `result`, whose rows are whole groups, to the products of `rows` and the columns, plus any `bias`.
    /// With `with_gelu`, the exact GELU follows.
    pub fn multiply(&self, rows: &[f32], result: &mut [f32], bias: Option<&[Group<f32>]>, with_gelu: bool) {
        let (depth, pieces) = (self.depth, self.depth.div_ceil(PIECE));
        let width = self.units.len() / pieces * LANES;
        assert_eq!(result.len(), rows.len() / depth * width);
        let rows = Bundles::<TILE_ROWS>::new(rows, depth);
        Floats::vectorize(
            #[inline(always)]
            || {
                for (group, (steps, units)) in
                    self.steps.chunks(depth / 2).zip(self.units.chunks(pieces)).enumerate()
                {
                    let tiles = rows.values.chunks(TILE_ROWS * depth).zip(rows.units.chunks(pieces));
                    for ((values, row_units), result) in tiles.zip(result.chunks_mut(TILE_ROWS * width)) {
                        let mut totals =
                            [Floats::new(bias.map_or([0.0; LANES], |bias| bias[group])); TILE_ROWS];
                        let operands = values.chunks(TILE_ROWS * PIECE).zip(steps.chunks(PIECE / 2));
                        for ((values, steps), (row_units, units)) in operands.zip(row_units.iter().zip(units))
                        {
                            // SAFETY: `new` found AVX2, and both operands are cut at the same depths.
                            let sums = unsafe { tile(values, steps) };
                            for ((total, sums), unit) in totals.iter_mut().zip(&sums).zip(row_units) {
                                let scaled =
                                    Floats::new(from_fn(|lane| sums[lane] as f32)) * Floats::splat(*unit);
                                *total = scaled.mul_add(Floats::new(*units), *total);
                            }
                        }
                        for (total, result) in totals.iter().zip(result.chunks_mut(width)) {
                            let values = if with_gelu { gelu(*total) } else { *total };
                            result[group * LANES..][..LANES].copy_from_slice(&values.to_array());
                        }
                    }
                }
            },
        );
    }
}

/// Whether this CPU can run [`Columns`].
pub fn is_supported() -> bool {
    TargetName::Avx2.is_supported()
}

/// # Safety
/// The CPU must have AVX2, and `rows` must hold [`TILE_ROWS`] rows of two values for each step.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn tile(rows: &[i16], steps: &[Step]) -> [[i32; LANES]; TILE_ROWS] {
    use std::arch::x86_64::{
        __m256i, _mm256_add_epi32, _mm256_madd_epi16, _mm256_set1_epi32, _mm256_setzero_si256,
    };
    use std::mem::transmute;

    let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
    for (index, step) in steps.iter().enumerate() {
        // SAFETY: any bits are valid integers.
        let halves: [__m256i; 2] = unsafe { transmute(step.0) };
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: by the caller's promise.
            let pair = unsafe { rows.as_ptr().cast::<i32>().add(row * steps.len() + index).read_unaligned() };
            for (sum, half) in sums.iter_mut().zip(halves) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_set1_epi32(pair), half));
            }
        }
    }
    // SAFETY: any bits are valid integers.
    unsafe { transmute(sums) }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn tile(_rows: &[i16], _steps: &[Step]) -> [[i32; LANES]; TILE_ROWS] {
    unreachable!("no columns are made on this CPU")
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::random::Key;

    fn product(left: &[f32], right: &[f32], depth: usize) -> Vec<f32> {
        let mut result = vec![0.0; left.len() / depth * (right.len() / depth).next_multiple_of(LANES)];
        Columns::new(right, depth).multiply(left, &mut result, None, false);
        result
    }

    fn dot(left: &[f32], right: &[f32]) -> f64 {
        left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
    }

    #[test]
    fn the_error_is_a_fixed_share_of_the_lengths_at_every_remainder_and_scale() {
        for case in 0..60 {
            let draw = |name, range| 1 + (Key(case).named(name).0 % range) as usize;
            let (rows, columns, depth) = (draw("rows", 17), draw("columns", 40), LANES * draw("depth", 50));
            // Cubed reciprocals give some vectors one value that dwarfs the rest.
            let random = |name, count: usize| -> Vec<f32> {
                let value = |index: usize| {
                    let uniform = Key(case).named(name).at(index as u64).uniform() as f32 - 0.5;
                    let spread =
                        if case % 2 == 0 { uniform } else { (uniform + 1e-4f32.copysign(uniform)).powi(-3) };
                    spread * 10f32.powi((index / depth % 9) as i32 - 6)
                };
                (0..count * depth).map(value).collect()
            };
            let (left, right) = (random("left", rows), random("right", columns));
            let result = product(&left, &right, depth);
            for (row, result) in left.chunks(depth).zip(result.chunks(result.len() / rows)) {
                for (column, &ours) in right.chunks(depth).zip(result) {
                    let lengths = (dot(row, row) * dot(column, column)).sqrt();
                    assert!((f64::from(ours) - dot(row, column)).abs() < 6e-5 * lengths, "case {case}");
                }
                assert!(result[columns..].iter().all(|&padding| padding == 0.0));
            }
        }
    }

    #[test]
    fn parallel_vectors_do_not_overflow() {
        let mut lone = vec![0.0; 32];
        lone[7] = -3.0;
        for vector in [lone, vec![0.7; 16], vec![-0.7; 18_432]] {
            let ours = f64::from(product(&vector, &vector, vector.len())[0]);
            assert!((ours / dot(&vector, &vector) - 1.0).abs() < 1e-3);
        }
    }

    #[test]
    fn zeros_give_zero_and_what_is_not_finite_stays_so_in_its_own_row() {
        let left = [0.0, f32::NAN, f32::INFINITY, 1e-30, 1.0].map(|value| [value; LANES]);
        let result = product(left.as_flattened(), &[1.0; LANES], LANES);
        let [zero, nan, infinite, tiny, one] = std::array::from_fn(|row| result[row * LANES]);
        assert!(zero == 0.0 && nan.is_nan() && !infinite.is_finite() && tiny.abs() < 1e-20);
        assert!((one - 16.0).abs() < 1e-3);
    }
}
