//! Softmax attention, for a block of queries at a time, so that their scores stay in cache.

use super::integer::Columns;
use super::lanes::{LANES, Stored, exp2, groups_mut, lanes, vectorised};
use super::product::{Left, set_product};
use super::{Shared, for_each, padded_matrix, view_mut};

const BLOCK_QUERIES: usize = 60;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub tokens: usize,
    /// How many of the first tokens get an output.
    pub queries: usize,
    pub heads: usize,
    /// Of one head; a multiple of [`LANES`].
    pub width: usize,
    /// Whether queries meet keys as integers. The weights never do: many small ones would all round to zero.
    pub in_integers: bool,
}

/// One head's keys, with zeros up to a whole group of tokens.
enum Keys {
    /// `[width, tokens]`.
    Float(Vec<f32>),
    Integer(Columns),
}

impl Keys {
    /// From `[tokens, width]`.
    fn new(keys: &[f32], Shape { tokens, width, in_integers, .. }: Shape) -> Keys {
        if in_integers {
            return Keys::Integer(Columns::new(keys, width));
        }
        let size = [width, tokens.next_multiple_of(LANES)];
        Keys::Float(padded_matrix(size, [width, tokens], |channel, token| keys[token * width + channel]))
    }

    fn score(&self, queries: &[f32], width: usize, scores: &mut [f32]) {
        match self {
            Keys::Float(keys) => set_product(scores, Left::by_rows(queries, width), keys, keys.len() / width),
            Keys::Integer(keys) => keys.multiply(queries, scores, |_, scores| scores),
        }
    }
}

/// From `[rows, tokens, (query, key, value), heads, width]` to `[rows, queries, heads, width]`.
pub fn attend<T: Stored>(shape: Shape, joined: &[T], output: &mut [T]) {
    let Shape { rows, tokens, queries, heads, width, .. } = shape;
    assert_eq!(output.len(), rows * queries * heads * width);
    let (output, padded) = (output.as_mut_ptr(), tokens.next_multiple_of(LANES));
    let output = Shared(&output);
    // In base 2, which the exponential is computed in.
    let scale = std::f32::consts::LOG2_E / (width as f32).sqrt();
    for_each(rows * heads, |index| {
        let (row, head) = (index / heads, index % heads);
        let vector = |token: usize, part: usize| {
            let start = (((row * tokens + token) * 3 + part) * heads + head) * width;
            joined[start..][..width].iter().map(|value| value.widen())
        };
        let (mut keys, mut values) = (Vec::with_capacity(tokens * width), Vec::with_capacity(tokens * width));
        for token in 0..tokens {
            keys.extend(vector(token, 1));
            values.extend(vector(token, 2));
        }
        let keys = Keys::new(&keys, shape);
        let (mut block, mut scores, mut attended) =
            (Vec::new(), vec![0.0; BLOCK_QUERIES * padded], vec![0.0; BLOCK_QUERIES * width]);
        for first in (0..queries).step_by(BLOCK_QUERIES) {
            let count = BLOCK_QUERIES.min(queries - first);
            let (scores, attended) = (&mut scores[..count * padded], &mut attended[..count * width]);
            block.clear();
            (first..first + count)
                .for_each(|token| block.extend(vector(token, 0).map(|query| query * scale)));
            keys.score(&block, width, scores);
            let mut totals = [0.0; BLOCK_QUERIES];
            for (total, scores) in totals.iter_mut().zip(scores.chunks_mut(padded)) {
                scores[tokens..].fill(f32::NEG_INFINITY);
                *total = exponentiate(scores);
            }
            set_product(attended, Left::by_rows(scores, padded), &values, width);
            for ((token, attended), total) in (first..).zip(attended.chunks(width)).zip(totals) {
                // SAFETY: the output's length was checked, and this row and head are this thread's alone.
                let stored = unsafe {
                    view_mut::<T>(*output, ((row * queries + token) * heads + head) * width, width)
                };
                stored
                    .iter_mut()
                    .zip(attended)
                    .for_each(|(stored, value)| *stored = T::narrow(value / total));
            }
        }
    });
}

/// Raises 2 to each score less the largest, and returns the sum of those.
fn exponentiate(scores: &mut [f32]) -> f32 {
    vectorised(
        #[inline(always)]
        || {
            let (scores, mut largest, mut sums) =
                (groups_mut(scores), [f32::NEG_INFINITY; LANES], [0.0; LANES]);
            for group in &*scores {
                largest = lanes(|lane| if group[lane] > largest[lane] { group[lane] } else { largest[lane] });
            }
            let largest = largest.into_iter().fold(f32::NEG_INFINITY, f32::max);
            for score in scores.as_flattened_mut() {
                *score = exp2(*score - largest);
            }
            for group in &*scores {
                sums = lanes(|lane| sums[lane] + group[lane]);
            }
            sums.iter().sum()
        },
    )
}
