//! The 3×3 convolution of a block, by oneDNN or cuDNN, on channels-last tensors and without autograd.
//!
//! Activations are `[rows, time, mel, channels]` and weights `[out, 3, 3, in]`.

use std::ptr::null_mut;

use tch::Tensor;

use crate::shim;

fn channels_first(tensor: &Tensor) -> Tensor {
    tensor.permute([0, 3, 1, 2])
}

fn channels_last(tensor: &Tensor) -> Tensor {
    tensor.permute([0, 2, 3, 1]).contiguous()
}

/// Convolves with stride 1, zero padding and no bias.
pub fn forward(input: &Tensor, weight: &Tensor) -> Tensor {
    channels_last(&channels_first(input).conv2d(&channels_first(weight), None::<Tensor>, 1, 1, 1, 1))
}

/// One of the two operands of a convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Input,
    Weight,
}

/// The gradient of one operand, given the output's.
pub fn backward(grad: &Tensor, input: &Tensor, weight: &Tensor, wanted: Operand) -> Tensor {
    let [grad, input, weight] = [grad, input, weight].map(channels_first);
    let mut result = Tensor::new();
    let (of_input, of_weight) = match wanted {
        Operand::Input => (result.as_mut_ptr(), null_mut()),
        Operand::Weight => (null_mut(), result.as_mut_ptr()),
    };
    // SAFETY: each pointer is null or to a live `at::Tensor`.
    unsafe {
        shim::sedcoord_convolution_backward(grad.as_ptr(), input.as_ptr(), weight.as_ptr(), of_input, of_weight)
    }
    .check();
    channels_last(&result)
}
