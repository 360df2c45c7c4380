//! The frames of a GRU layer on a CPU. A thread takes a few rows in one direction from end to end.
//!
//! The state is float32 whatever the activations' type. Each gate is padded to whole groups of units.

use std::ops::Range;

use super::activation::{sigmoid, tanh};
use super::matmul::{Mode, Packed, multiply};
use super::simd::{Buffer, Float, Group, LANES, Target, Vector, prefetch};
use super::{Shared, for_each, map, view, view_mut};
use crate::recurrence::Args;

/// More rows than this gain nothing more from sharing each read of the weights.
const MAX_TASK_ROWS: usize = 12;
const GATES: usize = 3;
/// The trace keeps the three gates and the state's term of the last one.
const TRACED: usize = 4;

/// Returns the number of float32 values in a trace of the gates.
pub fn gates_len(directions: i64, rows: i64, frames: i64, hidden: i64) -> i64 {
    directions * rows * frames * TRACED as i64 * crate::padded(hidden)
}

/// The sizes of a layer.
#[derive(Clone, Copy)]
pub struct Layer {
    pub directions: usize,
    pub hidden: usize,
}

/// Some rows in one direction.
struct Task<'a> {
    args: &'a Args,
    hidden: usize,
    directions: usize,
    direction: usize,
    rows: Range<usize>,
}

impl<'a> Task<'a> {
    fn count(args: &Args, Layer { directions, .. }: Layer) -> usize {
        let rows = args.rows as usize;
        directions * rows.div_ceil(MAX_TASK_ROWS).max(tch::get_num_threads() as usize / directions).min(rows)
    }

    fn new(args: &'a Args, Layer { directions, hidden }: Layer, index: usize, count: usize) -> Self {
        let first_row = |part: usize| args.rows as usize * part / (count / directions);
        let rows = first_row(index / directions)..first_row(index / directions + 1);
        Task { args, hidden, directions, direction: index % directions, rows }
    }

    #[inline(always)]
    fn frame(&self, row: usize, step: usize) -> usize {
        let frames = self.args.frames as usize;
        row * frames + if self.direction == 0 { step } else { frames - 1 - step }
    }

    /// Returns a step's `count` vectors in a tensor laid out `[rows, frames, direction, count, hidden]`.
    #[inline(always)]
    unsafe fn interleaved<F>(
        &self,
        start: *mut impl Sized,
        count: usize,
        row: usize,
        step: usize,
    ) -> Units<'a, F> {
        let len = count * self.hidden;
        // SAFETY: by the caller's promise.
        let values =
            unsafe { view_mut(start, (self.directions * self.frame(row, step) + self.direction) * len, len) };
        Units { values, hidden: self.hidden }
    }

    /// Returns a step's `count` vectors in a tensor laid out `[direction, rows, frames, count, hidden]`.
    #[inline(always)]
    unsafe fn directed<F>(
        &self,
        start: *mut impl Sized,
        count: usize,
        hidden: usize,
        row: usize,
        step: usize,
    ) -> Units<'a, F> {
        let (frames, len) = (self.args.rows as usize * self.args.frames as usize, count * hidden);
        // SAFETY: by the caller's promise.
        let values = unsafe { view_mut(start, (self.direction * frames + self.frame(row, step)) * len, len) };
        Units { values, hidden }
    }

    /// Returns this direction's part of a bias, with each gate padded.
    unsafe fn bias(&self, start: *const f32) -> Buffer<f32> {
        // SAFETY: by the caller's promise.
        let bias = unsafe { view::<f32>(start, self.direction * GATES * self.hidden, GATES * self.hidden) };
        Buffer::padded_vector(GATES * self.hidden.next_multiple_of(LANES), |index| {
            unpadded(index, self.hidden).map_or(0.0, |index| bias[index])
        })
    }
}

/// Takes an index among padded gates to that among unpadded ones, unless it is padding.
fn unpadded(index: usize, hidden: usize) -> Option<usize> {
    let padded = hidden.next_multiple_of(LANES);
    (index % padded < hidden).then_some(index / padded * hidden + index % padded)
}

/// A few vectors of `hidden` units each, whose last group may be partial.
struct Units<'a, F> {
    values: &'a mut [F],
    hidden: usize,
}

impl<F: Float> Units<'_, F> {
    #[inline(always)]
    fn load<V: Vector>(&self, vector: usize, group: usize) -> V {
        let values = &self.values[vector * self.hidden + group * LANES..(vector + 1) * self.hidden];
        if let Some(whole) = values.first_chunk() {
            return F::load(whole);
        }
        let mut padded = Group::default();
        padded[..values.len()].copy_from_slice(values);
        F::load(&padded)
    }

    #[inline(always)]
    fn store<V: Vector>(&mut self, vector: usize, group: usize, values: V) {
        let target = &mut self.values[vector * self.hidden + group * LANES..(vector + 1) * self.hidden];
        match target.first_chunk_mut() {
            Some(whole) => *whole = F::store(values),
            None => target.copy_from_slice(&F::store(values)[..target.len()]),
        }
    }

    /// Starts loading the values, so that they arrive during the step's matrix multiplication.
    #[inline(always)]
    fn prefetch(&self) {
        self.values.iter().step_by(64 / size_of::<F>()).for_each(|value| prefetch(value));
    }
}

/// Packs each direction's hidden weights as `[gates, hidden]`, or `transposed` as `[hidden, gates]`.
unsafe fn packed_weights<T: Target>(
    Layer { directions, hidden }: Layer,
    args: &Args,
    transposed: bool,
) -> Vec<Packed> {
    let (args, padded) = (Shared(args), hidden.next_multiple_of(LANES));
    let pack = |_: &mut (), direction: usize| {
        // SAFETY: by the caller's promise.
        let weight =
            unsafe { view::<f32>(args.weight, direction * GATES * hidden * hidden, GATES * hidden * hidden) };
        let rows: Vec<Option<usize>> = (0..GATES * padded).map(|out| unpadded(out, hidden)).collect();
        let entry = |out: usize, input: usize| rows[out].map_or(0.0, |out| weight[out * hidden + input]);
        if transposed {
            Packed::new::<T>(
                &Buffer::padded_matrix(hidden, GATES * padded, |input, out| entry(out, input)),
                GATES * padded / LANES,
            )
        } else {
            Packed::new::<T>(&Buffer::padded_matrix(GATES * padded, hidden, entry), padded / LANES)
        }
    };
    map(directions, || (), pack).collect()
}

/// # Safety
/// The addresses that the pass uses must have the sizes that `layer` and `args` imply, with activations of type
/// `T::Stored` and a trace of [`gates_len`] float32 values.
pub unsafe fn forward<T: Target>(layer: Layer, args: &Args) {
    // SAFETY: by the caller's promise.
    let weights = unsafe { packed_weights::<T>(layer, args, true) };
    let (args, tasks) = (Shared(args), Task::count(args, layer));
    for_each(tasks, |index| {
        let task = Task::new(&args, layer, index, tasks);
        T::Vector::vectorize(
            #[inline(always)]
            // SAFETY: by the caller's promise.
            || unsafe { forward_task::<T>(&task, &weights[task.direction]) },
        )
    });
}

#[inline(always)]
unsafe fn forward_task<T: Target>(task: &Task, weight: &Packed) {
    let (args, hidden, width) = (task.args, task.hidden, task.hidden.div_ceil(LANES));
    // SAFETY: by the promise made to `forward`. In the loop too, where the vectors are this task's alone.
    let [input_bias, hidden_bias] =
        [args.input_bias, args.hidden_bias].map(|start| unsafe { task.bias(start) });
    let mut states = Buffer::<f32>::zeros(task.rows.len() * width);
    let mut operands = Buffer::<T::Operand>::zeros(task.rows.len() * width);
    let mut products = Buffer::<f32>::zeros(task.rows.len() * GATES * width);
    for step in 0..args.frames as usize {
        multiply::<T>(&mut products, Mode::Set, &operands, weight);
        for (index, row) in task.rows.clone().enumerate() {
            let input = unsafe { task.interleaved::<T::Stored>(args.projected, GATES, row, step) };
            let mut output = unsafe { task.interleaved::<T::Stored>(args.output, 1, row, step) };
            let mut trace = (!args.gates.is_null()).then(|| unsafe {
                (
                    task.directed::<T::Stored>(args.previous, 1, hidden, row, step),
                    task.directed::<f32>(args.gates, TRACED, width * LANES, row, step),
                )
            });
            if step + 1 < args.frames as usize {
                unsafe { task.interleaved::<T::Stored>(args.projected, GATES, row, step + 1) }.prefetch();
            }
            for group in 0..width {
                let (mut of_input, mut of_state) = ([T::Vector::zero(); GATES], [T::Vector::zero(); GATES]);
                for gate in 0..GATES {
                    let at = gate * width + group;
                    of_input[gate] = input.load::<T::Vector>(gate, group) + T::Vector::new(input_bias[at]);
                    of_state[gate] = T::Vector::new(products[index * GATES * width + at])
                        + T::Vector::new(hidden_bias[at]);
                }
                let reset = sigmoid::<f32, _>(of_input[0] + of_state[0]);
                let update = sigmoid::<f32, _>(of_input[1] + of_state[1]);
                let candidate = tanh(reset.mul_add(of_state[2], of_input[2]));
                let previous = T::Vector::new(states[index * width + group]);
                let state = update.mul_add(previous - candidate, candidate);
                states[index * width + group] = state.to_array();
                operands[index * width + group] = Float::store(state);
                output.store(0, group, state);
                if let Some((previous_states, gates)) = &mut trace {
                    previous_states.store(0, group, previous);
                    for (vector, values) in [reset, update, candidate, of_state[2]].into_iter().enumerate() {
                        gates.store(vector, group, values);
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`forward`].
pub unsafe fn backward<T: Target>(layer: Layer, args: &Args) {
    // SAFETY: by the caller's promise.
    let weights = unsafe { packed_weights::<T>(layer, args, false) };
    let (args, tasks) = (Shared(args), Task::count(args, layer));
    let of_task = |_: &mut (), index| {
        let task = Task::new(&args, layer, index, tasks);
        let grads = T::Vector::vectorize(
            #[inline(always)]
            // SAFETY: by the caller's promise.
            || unsafe { backward_task::<T>(&task, &weights[task.direction]) },
        );
        (task.direction, grads)
    };
    let hidden = layer.hidden;
    for (direction, grads) in map(tasks, || (), of_task) {
        for (start, grads) in [args.grad_input_bias, args.grad_hidden_bias].into_iter().zip(grads) {
            // SAFETY: by the caller's promise.
            let totals = unsafe { view_mut::<f32>(start, direction * GATES * hidden, GATES * hidden) };
            for (totals, grads) in totals.chunks_mut(hidden).zip(grads.chunks(hidden.div_ceil(LANES))) {
                totals.iter_mut().zip(grads.as_flattened()).for_each(|(total, grad)| *total += grad);
            }
        }
    }
}

/// Returns this task's share of the gradients of the input bias and of the hidden bias.
#[inline(always)]
unsafe fn backward_task<T: Target>(task: &Task, weight: &Packed) -> [Buffer<f32>; 2] {
    let (args, hidden, width) = (task.args, task.hidden, task.hidden.div_ceil(LANES));
    let mut grad_states = Buffer::<f32>::zeros(task.rows.len() * width);
    let mut operands = Buffer::<T::Operand>::zeros(task.rows.len() * GATES * width);
    let [mut grad_input_bias, mut grad_hidden_bias] = [(); 2].map(|()| Buffer::<f32>::zeros(GATES * width));
    let one = T::Vector::splat(1.0);
    for step in (0..args.frames as usize).rev() {
        for (index, row) in task.rows.clone().enumerate() {
            // SAFETY: by the promise made to `backward`, and these vectors are this task's alone.
            let read = |step: usize| unsafe {
                (
                    task.directed::<f32>(args.gates, TRACED, width * LANES, row, step),
                    task.directed::<T::Stored>(args.previous, 1, hidden, row, step),
                    task.interleaved::<T::Stored>(args.output, 1, row, step),
                )
            };
            if let Some((gates, previous, grad_output)) = step.checked_sub(1).map(read) {
                gates.prefetch();
                previous.prefetch();
                grad_output.prefetch();
            }
            let (gates, previous, grad_output) = read(step);
            // SAFETY: likewise.
            let mut grad_input = unsafe { task.interleaved::<T::Stored>(args.projected, GATES, row, step) };
            // SAFETY: likewise.
            let mut grad_hidden =
                unsafe { task.directed::<T::Stored>(args.grad_hidden, GATES, hidden, row, step) };
            for group in 0..width {
                let (reset, update): (T::Vector, T::Vector) = (gates.load(0, group), gates.load(1, group));
                let (candidate, state_term): (T::Vector, T::Vector) =
                    (gates.load(2, group), gates.load(3, group));
                let total = T::Vector::new(grad_states[index * width + group]) + grad_output.load(0, group);
                let of_candidate = total * (one - update) * (one - candidate * candidate);
                let of_reset = of_candidate * state_term * reset * (one - reset);
                let of_update =
                    total * (previous.load::<T::Vector>(0, group) - candidate) * update * (one - update);
                grad_states[index * width + group] = (total * update).to_array();
                let of_gates =
                    [(of_reset, of_reset), (of_update, of_update), (of_candidate, of_candidate * reset)];
                for (gate, (of_input, of_state)) in of_gates.into_iter().enumerate() {
                    let at = gate * width + group;
                    grad_input.store(gate, group, of_input);
                    grad_hidden.store(gate, group, of_state);
                    operands[index * GATES * width + at] = Float::store(of_state);
                    grad_input_bias[at] = (T::Vector::new(grad_input_bias[at]) + of_input).to_array();
                    grad_hidden_bias[at] = (T::Vector::new(grad_hidden_bias[at]) + of_state).to_array();
                }
            }
        }
        multiply::<T>(&mut grad_states, Mode::Add, &operands, weight);
    }
    [grad_input_bias, grad_hidden_bias]
}
