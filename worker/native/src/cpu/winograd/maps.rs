//! The linear maps into Winograd's planes and out of them.

use super::{SPAN, TILE};
use crate::cpu::lanes::{LANES, Lanes, lanes};

pub type Matrix<const ROWS: usize, const COLUMNS: usize> = [[f32; COLUMNS]; ROWS];

// Toom–Cook at the points 0, ±1, ±2 and infinity.
pub const INPUT: Matrix<SPAN, SPAN> = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
pub const FILTER: Matrix<SPAN, 3> = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];
pub const OUTPUT: Matrix<TILE, SPAN> = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
    [0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
];
pub const GRAD_OUTPUT: Matrix<SPAN, TILE> = transposed(OUTPUT);
pub const GRAD_FILTER: Matrix<3, SPAN> = transposed(FILTER);

/// Maps a square by `matrix` along both axes. `load` and `store` number a square's elements row by row.
#[inline(always)]
pub fn both_ways<const TO: usize, const FROM: usize>(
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
