//! Softmax attention, for a block of queries at a time, so that their scores stay in cache.

use super::activation::exp2;
use super::integer::Columns;
use super::matmul::{Mode, Packed, multiply};
use super::simd::{Buffer, Float, Group, LANES, Target, Vector};
use super::{Shared, for_each, view_mut};

const BLOCK_QUERIES: usize = 48;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub tokens: usize,
    /// How many of the first tokens get an output.
    pub queries: usize,
    pub heads: usize,
    /// The width of one head, in groups.
    pub width: usize,
    /// Whether queries meet keys as integers. The weights never do: many small ones would all round to zero.
    pub in_integers: bool,
}

/// One head's queries and keys. The keys are padded with zeros to a whole group of tokens.
enum Scorer<T: Target> {
    Float { queries: Buffer<T::Operand>, keys: Packed },
    Integer { queries: Buffer<f32>, keys: Columns },
}

/// Copies one head's queries, keys or values into a matrix of `[tokens, width]`, with rows of zeros up to a whole group.
fn gather<'a, T: Target, F: Float>(
    shape: Shape,
    vector: impl Fn(usize) -> &'a [Group<T::Stored>],
) -> Buffer<F> {
    let mut matrix = Buffer::zeros(shape.tokens.next_multiple_of(LANES) * shape.width);
    T::Vector::vectorize(
        #[inline(always)]
        || {
            for (token, row) in matrix.chunks_exact_mut(shape.width).take(shape.tokens).enumerate() {
                for (target, source) in row.iter_mut().zip(vector(token)) {
                    *target = F::store(T::Stored::load::<T::Vector>(source));
                }
            }
        },
    );
    matrix
}

/// Goes from `[rows, tokens, (query, key, value), heads, width]` to `[rows, queries, heads, width]`.
pub fn attend<T: Target>(shape: Shape, joined: &[Group<T::Stored>], output: &mut [Group<T::Stored>]) {
    let Shape { rows, tokens, queries, heads, width, .. } = shape;
    assert_eq!(output.len(), rows * queries * heads * width);
    let (output, token_groups) = (output.as_mut_ptr(), tokens.div_ceil(LANES));
    let output = Shared(&output);
    // The exponential is computed in base 2.
    let scale = std::f32::consts::LOG2_E / ((width * LANES) as f32).sqrt();
    for_each(rows * heads, |index| {
        let (row, head) = (index / heads, index % heads);
        let part = |part: usize| {
            move |token: usize| {
                &joined[(((row * tokens + token) * 3 + part) * heads + head) * width..][..width]
            }
        };
        let keys = gather::<T, f32>(shape, part(1));
        let scorer = if shape.in_integers {
            Scorer::<T>::Integer {
                queries: gather::<T, _>(shape, part(0)),
                keys: Columns::new(keys.as_flattened(), width * LANES),
            }
        } else {
            let key = |channel: usize, token: usize| keys.as_flattened()[token * width * LANES + channel];
            let keys = Packed::new::<T>(&Buffer::padded_matrix(width * LANES, tokens, key), token_groups);
            Scorer::Float { queries: gather::<T, _>(shape, part(0)), keys }
        };
        let values = Packed::new::<T>(&gather::<T, _>(shape, part(2)), width);
        let mut scores = Buffer::<f32>::zeros(BLOCK_QUERIES * token_groups);
        let mut weights = Buffer::<T::Operand>::zeros(BLOCK_QUERIES * token_groups);
        let mut attended = Buffer::<f32>::zeros(BLOCK_QUERIES * width);
        for first in (0..queries).step_by(BLOCK_QUERIES) {
            let count = BLOCK_QUERIES.min(queries - first);
            let (scores, block) =
                (&mut scores[..count * token_groups], first * width..(first + count) * width);
            match &scorer {
                Scorer::Float { queries, keys } => multiply::<T>(scores, Mode::Set, &queries[block], keys),
                Scorer::Integer { queries, keys } => {
                    keys.multiply(queries[block].as_flattened(), scores.as_flattened_mut(), None, false)
                }
            }
            let mut totals = [0.0; BLOCK_QUERIES];
            let of_queries = scores.chunks_mut(token_groups).zip(weights.chunks_mut(token_groups));
            for (total, (scores, weights)) in totals.iter_mut().zip(of_queries) {
                scores.as_flattened_mut()[tokens..].fill(f32::NEG_INFINITY);
                *total = exponentiate::<T>(scores, scale, weights);
            }
            multiply::<T>(&mut attended[..count * width], Mode::Set, &weights, &values);
            T::Vector::vectorize(
                #[inline(always)]
                || {
                    for ((token, attended), total) in
                        (first..first + count).zip(attended.chunks(width)).zip(totals)
                    {
                        // SAFETY: the output's length was checked, and this row and head are this thread's alone.
                        let stored = unsafe {
                            view_mut(*output, ((row * queries + token) * heads + head) * width, width)
                        };
                        for (stored, values) in stored.iter_mut().zip(attended) {
                            *stored =
                                T::Stored::store(T::Vector::new(*values) * T::Vector::splat(total.recip()));
                        }
                    }
                },
            );
        }
    });
}

/// Sets each weight to 2 to the power of `scale` times its score less the largest, and returns their sum.
fn exponentiate<T: Target>(scores: &[Group<f32>], scale: f32, weights: &mut [Group<T::Operand>]) -> f32 {
    T::Vector::vectorize(
        #[inline(always)]
        || {
            let mut largest = T::Vector::splat(f32::NEG_INFINITY);
            for scores in scores {
                largest = largest.at_least(T::Vector::new(*scores));
            }
            let largest = T::Vector::splat(largest.to_array().into_iter().fold(f32::NEG_INFINITY, f32::max));
            let mut sums = T::Vector::zero();
            for (weights, scores) in weights.iter_mut().zip(scores) {
                let powers =
                    exp2::<T::Stored, _>((T::Vector::new(*scores) - largest) * T::Vector::splat(scale));
                *weights = Float::store(powers);
                sums = sums + powers;
            }
            sums.sum()
        },
    )
}
