//! One pass through the network, and the record that its backward pass replays.
//!
//! The fused kernels are outside autograd, so each stage records its own way back. A plain stage uses autograd within.

use std::ops::Range;

use sedcoord_native::cuda::Stream;
use sedcoord_native::dropout::Mask;
use tch::{Device, Kind, Tensor};

use super::Weights;
use super::layout::Slot;
use crate::{Collective, Path};

/// From the gradient of a stage's output to that of its input, if that has one.
type Backward<'a> = Box<dyn FnOnce(Tensor, &mut Gradients) -> Option<Tensor> + 'a>;

pub struct Pass<'a> {
    pub path: Path,
    pub weights: &'a Weights,
    /// `None` in evaluation: no dropout, and the running statistics.
    pub training: Option<Training<'a>>,
    /// `None` if no gradient is wanted.
    pub tape: Option<Vec<Backward<'a>>>,
}

#[derive(Clone)]
pub struct Training<'a> {
    pub collective: &'a dyn Collective,
    /// The step's key, as one int64 on the device.
    pub key: &'a Tensor,
    /// Gives student and teacher different masks.
    pub network: u64,
    /// This rank's rows of the batch.
    pub rows: Range<i64>,
    pub batch_rows: i64,
}

impl<'a> Pass<'a> {
    pub fn value(&self, slot: &Slot) -> Tensor {
        slot.of(&self.weights.parameters)
    }

    /// `tensor` as a leaf of autograd, if this pass wants gradients.
    pub fn leaf(&self, tensor: &Tensor) -> Tensor {
        tensor.detach().set_requires_grad(self.tape.is_some())
    }

    pub fn record(&mut self, backward: impl FnOnce(Tensor, &mut Gradients) -> Option<Tensor> + 'a) {
        if let Some(tape) = &mut self.tape {
            tape.push(Box::new(backward));
        }
    }

    /// The dropout mask of a layer, if there is any dropout.
    pub fn mask(&self, layer: usize, elements_per_row: i64, probability: f64) -> Option<Mask> {
        let training = self.training.as_ref().filter(|_| probability > 0.0)?;
        let site = training.network << 32 | layer as u64;
        // The plain path stands in when the CUDA kernels cannot be trusted, so it must not need them.
        let key = if self.path == Path::Plain {
            training.key.to(Device::Cpu)
        } else {
            training.key.shallow_clone()
        };
        let mask = Mask::draw(&key, site, training.rows.clone(), elements_per_row, probability);
        Some(Mask { bits: mask.bits.to(training.key.device()), ..mask })
    }

    /// Goes back through every recorded stage, and waits for whatever ran beside them.
    pub fn backward(self, grad: Tensor, mut gradients: Gradients) {
        self.backward_stages(grad, &mut gradients);
        if let Some(side) = gradients.side {
            side.join();
        }
    }

    /// Starts a pass with a tape of its own, for a side branch of the network.
    pub fn branch(&self) -> Pass<'a> {
        Pass { training: self.training.clone(), tape: self.tape.as_ref().map(|_| Vec::new()), ..*self }
    }

    /// Goes back through every recorded stage.
    pub fn backward_stages(self, mut grad: Tensor, gradients: &mut Gradients) {
        for stage in self.tape.into_iter().flatten().rev() {
            let Some(of_input) = stage(grad, gradients) else { break };
            grad = of_input;
        }
    }
}

/// What each element of a row is multiplied by, as float32 `[rows, elements]`.
pub fn dropout_factors(mask: &Mask, elements: i64) -> Tensor {
    let bytes = mask.bits.view_dtype(Kind::Uint8).unsqueeze(-1);
    let places = Tensor::arange(8, (Kind::Uint8, bytes.device()));
    let kept = bytes.bitwise_right_shift(&places).bitwise_and_(1);
    kept.flatten(1, -1).narrow(1, 0, elements) * mask.scale
}

/// Where a backward pass leaves the parameters' gradients.
pub struct Gradients<'a> {
    /// Zero at the start.
    buffer: &'a Tensor,
    /// No later stage waits for a weight's gradient, so on a GPU it is computed beside them.
    side: Option<Stream>,
    /// What the side stream may still be reading.
    in_use: Vec<Tensor>,
}

impl<'a> Gradients<'a> {
    pub fn new(buffer: &'a Tensor, side: Option<Stream>) -> Self {
        Gradients { buffer, side, in_use: Vec::new() }
    }

    pub fn of(&self, slot: &Slot) -> Tensor {
        slot.of(self.buffer)
    }

    /// Sets a parameter's gradient to `gradient(operands)`, by the end of the pass.
    pub fn set_later<const N: usize>(
        &mut self,
        slot: &Slot,
        operands: [&Tensor; N],
        gradient: impl FnOnce([&Tensor; N]) -> Tensor,
    ) {
        let mut target = self.of(slot);
        self.beside(|| target.copy_(&gradient(operands)));
        if self.side.is_some() {
            self.in_use.extend(operands.map(Tensor::shallow_clone));
        }
    }

    /// Does `work` by the end of the pass. What it reads must live that long.
    pub fn beside(&self, work: impl FnOnce()) {
        match self.side {
            None => work(),
            Some(side) => side.fork(work),
        }
    }

    /// Differentiates `objective`, sets the gradients of `parameters`, and returns those of `inputs`.
    pub fn differentiate(
        &self,
        objective: &Tensor,
        parameters: &[(&Slot, Tensor)],
        inputs: &[&Tensor],
    ) -> Vec<Tensor> {
        let leaves: Vec<&Tensor> =
            parameters.iter().map(|(_, leaf)| leaf).chain(inputs.iter().copied()).collect();
        let mut grads = Tensor::run_backward(&[objective], &leaves, false, false);
        let of_inputs = grads.split_off(parameters.len());
        for ((slot, _), grad) in parameters.iter().zip(grads) {
            self.of(slot).copy_(&grad);
        }
        of_inputs
    }
}

/// The scalar whose gradient is that of a loss in which `output` has the gradient `grad`.
pub fn along(output: &Tensor, grad: &Tensor) -> Tensor {
    (output * grad).sum(Kind::Float)
}

/// `tensor` with `width` channels of type `kind`, contiguous. Stages pad their channels and pick their types alone.
pub fn conformed(tensor: &Tensor, width: i64, kind: Kind) -> Tensor {
    let missing = width - tensor.size().last().expect("a tensor with channels");
    let resized = if missing == 0 { tensor.shallow_clone() } else { tensor.constant_pad_nd([0, missing]) };
    resized.to_kind(kind).contiguous()
}
