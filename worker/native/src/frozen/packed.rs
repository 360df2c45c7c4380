//! CPU layers whose weights are put once into the order that oneDNN reads. Float32, or bfloat16 where the CPU has it.
//!
//! That order depends on the input's size, and is chosen for the first input. Other sizes are right but may be slower.

use std::cell::{Ref, RefCell};

use tch::Tensor;

use super::{channels_first, channels_last};
use crate::shim::{self, Failure};

struct Weight(RefCell<Tensor>);

impl Weight {
    fn packed_by(&self, pack: impl FnOnce(&Tensor, &mut Tensor) -> Failure) -> Ref<'_, Tensor> {
        if !self.0.borrow().is_mkldnn() {
            let mut packed = Tensor::new();
            pack(&self.0.borrow(), &mut packed).check();
            *self.0.borrow_mut() = packed;
        }
        self.0.borrow()
    }
}

/// A dense layer.
pub struct PackedLinear {
    weight: Weight,
    bias: Tensor,
}

impl PackedLinear {
    /// `weight` is `[out, in]`.
    pub fn new(weight: Tensor, bias: Tensor) -> PackedLinear {
        PackedLinear { weight: Weight(weight.into()), bias }
    }

    /// Maps the last axis. With `gelu`, the exact GELU follows.
    pub fn apply(&self, input: &Tensor, gelu: bool) -> Tensor {
        let (mut output, rows) = (Tensor::new(), input.size().iter().rev().skip(1).product());
        // SAFETY: each pointer is to a live `at::Tensor`.
        unsafe {
            let weight = self.weight.packed_by(|weight, packed| {
                shim::sedcoord_pack_linear(weight.as_ptr(), rows, packed.as_mut_ptr())
            });
            shim::sedcoord_packed_linear(
                input.as_ptr(),
                weight.as_ptr(),
                self.bias.as_ptr(),
                gelu,
                output.as_mut_ptr(),
            )
            .check();
        }
        output
    }
}

/// A 3×3 convolution with zero padding, then a ReLU, on `[rows, height, width, channels]`.
pub struct PackedConvolution {
    weight: Weight,
    bias: Tensor,
}

impl PackedConvolution {
    /// `weight` is `[out, 3, 3, in]`.
    pub fn new(weight: &Tensor, bias: Tensor) -> PackedConvolution {
        PackedConvolution { weight: Weight(channels_first(weight).into()), bias }
    }

    /// The output has the input's height and width.
    pub fn apply(&self, input: &Tensor) -> Tensor {
        let (mut output, input, bias) = (Tensor::new(), channels_first(input), self.bias.as_ptr());
        // SAFETY: each pointer is to a live `at::Tensor`.
        unsafe {
            let weight = self.weight.packed_by(|weight, packed| {
                shim::sedcoord_pack_convolution(weight.as_ptr(), input.as_ptr(), packed.as_mut_ptr())
            });
            shim::sedcoord_packed_convolution_relu(
                input.as_ptr(),
                weight.as_ptr(),
                bias,
                output.as_mut_ptr(),
            )
            .check();
        }
        channels_last(&output)
    }
}
