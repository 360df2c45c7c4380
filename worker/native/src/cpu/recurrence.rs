//! The frames of a GRU layer on a CPU. A thread takes a few rows in one direction from end to end.

use std::ops::Range;

use super::lanes::{LANES, sigmoid, tanh, vectorised};
use super::product::{Left, add_product};
use super::{Shared, for_each, map, padded_matrix, view, view_mut};
use crate::recurrence::Args;

/// The height of the matrix product's largest block.
const ROWS_PER_TASK: usize = 6;

/// Some rows in one direction.
struct Task<'a> {
    args: &'a Args,
    hidden: usize,
    direction: usize,
    rows: Range<usize>,
}

impl<'a> Task<'a> {
    fn count(args: &Args) -> usize {
        2 * (args.rows as usize).div_ceil(ROWS_PER_TASK)
    }

    fn new(args: &'a Args, hidden: usize, index: usize) -> Self {
        let start = index / 2 * ROWS_PER_TASK;
        Task {
            args,
            hidden,
            direction: index % 2,
            rows: start..(start + ROWS_PER_TASK).min(args.rows as usize),
        }
    }

    fn frame(&self, row: usize, step: usize) -> usize {
        let frames = self.args.frames as usize;
        row * frames + if self.direction == 0 { step } else { frames - 1 - step }
    }

    /// A step's `N` vectors in a tensor laid out `[rows, frames, direction, N, hidden]`.
    unsafe fn interleaved<const N: usize>(
        &self,
        start: *mut impl Sized,
        row: usize,
        step: usize,
    ) -> [&'a mut [f32]; N] {
        // SAFETY: by the caller's promise.
        unsafe { self.vectors(start, 2 * self.frame(row, step) + self.direction) }
    }

    /// A step's `N` vectors in a tensor laid out `[direction, rows, frames, N, hidden]`.
    unsafe fn directed<const N: usize>(
        &self,
        start: *mut impl Sized,
        row: usize,
        step: usize,
    ) -> [&'a mut [f32]; N] {
        let frames = self.args.rows as usize * self.args.frames as usize;
        // SAFETY: by the caller's promise.
        unsafe { self.vectors(start, self.direction * frames + self.frame(row, step)) }
    }

    #[inline(always)]
    unsafe fn vectors<const N: usize>(&self, start: *mut impl Sized, index: usize) -> [&'a mut [f32]; N] {
        // SAFETY: by the caller's promise.
        std::array::from_fn(|vector| unsafe {
            view_mut(start, (index * N + vector) * self.hidden, self.hidden)
        })
    }
}

#[inline(always)]
fn thirds(values: &[f32], hidden: usize) -> [&[f32]; 3] {
    [&values[..hidden], &values[hidden..][..hidden], &values[2 * hidden..][..hidden]]
}

/// # Safety
/// The addresses that the pass uses must be of float32 values, with the sizes that `hidden` and `args` imply.
pub unsafe fn forward(hidden: usize, args: &Args) {
    let (args, gates, width) = (Shared(args), 3 * hidden, (3 * hidden).next_multiple_of(LANES));
    let transposed = [0, 1].map(|direction| {
        // SAFETY: by the caller's promise.
        let weight = unsafe { view::<f32>(args.weight, direction * gates * hidden, gates * hidden) };
        padded_matrix([hidden, width], [hidden, gates], |input, out| weight[out * hidden + input])
    });
    for_each(Task::count(&args), |index| {
        let task = Task::new(&args, hidden, index);
        // SAFETY: by the caller's promise.
        let [input_bias, hidden_bias] = [args.input_bias, args.hidden_bias]
            .map(|start| unsafe { view::<f32>(start, task.direction * gates, gates) });
        let (mut states, mut products) =
            (vec![0.0; task.rows.len() * hidden], vec![0.0; task.rows.len() * width]);
        let mut untraced = vec![0.0f32; 4 * hidden];
        for step in 0..args.frames as usize {
            products.chunks_mut(width).for_each(|product| product[..gates].copy_from_slice(hidden_bias));
            add_product(&mut products, Left::by_rows(&states, hidden), &transposed[task.direction], width);
            for ((row, state), product) in
                task.rows.clone().zip(states.chunks_mut(hidden)).zip(products.chunks(width))
            {
                // SAFETY: these vectors are this task's alone.
                let (input, [output], saved) = unsafe {
                    let saved = if args.gates.is_null() {
                        task.vectors(untraced.as_mut_ptr(), 0)
                    } else {
                        task.directed::<1>(args.previous, row, step)[0].copy_from_slice(state);
                        task.directed(args.gates, row, step)
                    };
                    (
                        task.interleaved::<3>(args.projected, row, step),
                        task.interleaved(args.output, row, step),
                        saved,
                    )
                };
                let (bias, product) = (thirds(input_bias, hidden), thirds(product, hidden));
                let [reset, update, candidate, of_state] = saved;
                vectorised(
                    #[inline(always)]
                    || {
                        for (gate, values) in [&mut *reset, &mut *update].into_iter().enumerate() {
                            for (((value, input), bias), product) in
                                values.iter_mut().zip(&*input[gate]).zip(bias[gate]).zip(product[gate])
                            {
                                *value = sigmoid(input + bias + product);
                            }
                        }
                        for ((((value, input), bias), product), reset) in
                            candidate.iter_mut().zip(&*input[2]).zip(bias[2]).zip(product[2]).zip(&*reset)
                        {
                            *value = tanh(input + bias + reset * product);
                        }
                        for ((state, candidate), update) in state.iter_mut().zip(&*candidate).zip(&*update) {
                            *state = candidate + update * (*state - candidate);
                        }
                    },
                );
                of_state.copy_from_slice(product[2]);
                output.copy_from_slice(state);
            }
        }
    });
}

/// # Safety
/// As for [`forward`].
pub unsafe fn backward(hidden: usize, args: &Args) {
    let (args, gates, width) = (Shared(args), 3 * hidden, hidden.next_multiple_of(LANES));
    let weights = [0, 1].map(|direction| {
        // SAFETY: by the caller's promise.
        let weight = unsafe { view::<f32>(args.weight, direction * gates * hidden, gates * hidden) };
        padded_matrix([gates, width], [gates, hidden], |out, input| weight[out * hidden + input])
    });
    let bias_grads = map(Task::count(&args), |index| {
        let task = Task::new(&args, hidden, index);
        let (mut grad_states, mut grad_products) =
            (vec![0.0; task.rows.len() * width], vec![0.0; task.rows.len() * gates]);
        let mut bias_grads = [vec![0.0; gates], vec![0.0; gates]];
        for step in (0..args.frames as usize).rev() {
            let rows =
                task.rows.clone().zip(grad_states.chunks_mut(width)).zip(grad_products.chunks_mut(gates));
            for ((row, grad_state), grad_product) in rows {
                // SAFETY: these vectors are this task's alone.
                let (saved, [previous], [grad_output], mut of_input, mut of_hidden) = unsafe {
                    (
                        task.directed::<4>(args.gates, row, step),
                        task.directed(args.previous, row, step),
                        task.interleaved(args.output, row, step),
                        task.interleaved::<3>(args.projected, row, step),
                        task.directed::<3>(args.grad_hidden, row, step),
                    )
                };
                let [reset, update, candidate, of_state] = saved.map(|values| &values[..hidden]);
                for unit in 0..hidden {
                    let total = grad_state[unit] + grad_output[unit];
                    let of_candidate =
                        total * (1.0 - update[unit]) * (1.0 - candidate[unit] * candidate[unit]);
                    of_input[0][unit] = of_candidate * of_state[unit] * reset[unit] * (1.0 - reset[unit]);
                    of_input[1][unit] =
                        total * (previous[unit] - candidate[unit]) * update[unit] * (1.0 - update[unit]);
                    of_input[2][unit] = of_candidate;
                    of_hidden[2][unit] = of_candidate * reset[unit];
                    grad_state[unit] = total * update[unit];
                }
                of_hidden[0].copy_from_slice(of_input[0]);
                of_hidden[1].copy_from_slice(of_input[1]);
                grad_product
                    .chunks_mut(hidden)
                    .zip(&of_hidden)
                    .for_each(|(grad, values)| grad.copy_from_slice(values));
                for (totals, grads) in bias_grads.iter_mut().zip([&mut of_input, &mut of_hidden]) {
                    totals.chunks_mut(hidden).zip(grads).for_each(|(totals, grads)| add(totals, grads));
                }
            }
            add_product(
                &mut grad_states,
                Left::by_rows(&grad_products, gates),
                &weights[task.direction],
                width,
            );
        }
        (task.direction, bias_grads)
    });
    for (direction, grads) in bias_grads {
        for (start, grads) in [args.grad_input_bias, args.grad_hidden_bias].into_iter().zip(grads) {
            // SAFETY: by the caller's promise.
            add(unsafe { view_mut(start, direction * gates, gates) }, &grads);
        }
    }
}

fn add(totals: &mut [f32], values: &[f32]) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total += value);
}
