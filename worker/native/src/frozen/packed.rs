//! CPU layers whose weights are put once into the order that oneDNN reads. Float32, or bfloat16 where the CPU has it.

use tch::Tensor;

use super::{channels_first, channels_last};
use crate::shim;

/// oneDNN picks an order by the size of the input. Any count of rows in the thousands gives the same one.
const USUAL_ROWS: i64 = 4096;

/// A dense layer.
pub struct PackedLinear {
    weight: Tensor,
    bias: Tensor,
}

impl PackedLinear {
    /// `weight` is `[out, in]`.
    pub fn new(weight: &Tensor, bias: Tensor) -> PackedLinear {
        let mut packed = Tensor::new();
        // SAFETY: each pointer is to a live `at::Tensor`.
        unsafe { shim::sedcoord_pack_linear(weight.as_ptr(), USUAL_ROWS, packed.as_mut_ptr()) }.check();
        PackedLinear { weight: packed, bias }
    }

    /// Maps the last axis. With `gelu`, the exact GELU follows.
    pub fn apply(&self, input: &Tensor, gelu: bool) -> Tensor {
        let (mut output, weight, bias) = (Tensor::new(), self.weight.as_ptr(), self.bias.as_ptr());
        // SAFETY: as above.
        unsafe { shim::sedcoord_packed_linear(input.as_ptr(), weight, bias, gelu, output.as_mut_ptr()) }
            .check();
        output
    }
}

/// A 3×3 convolution with zero padding, then a ReLU, on `[rows, height, width, channels]`.
pub struct PackedConvolution {
    weight: Tensor,
    bias: Tensor,
}

impl PackedConvolution {
    /// `weight` is `[out, 3, 3, in]`. Input of another size than `usual_input` is right too, but may be slower.
    pub fn new(weight: &Tensor, bias: Tensor, usual_input: [i64; 4]) -> PackedConvolution {
        let [rows, height, width, channels] = usual_input;
        let (mut packed, weight, size) =
            (Tensor::new(), channels_first(weight), [rows, channels, height, width]);
        // SAFETY: each pointer is to a live `at::Tensor`, or to four sizes.
        unsafe { shim::sedcoord_pack_convolution(weight.as_ptr(), size.as_ptr(), packed.as_mut_ptr()) }
            .check();
        PackedConvolution { weight: packed, bias }
    }

    /// The output has the input's height and width.
    pub fn apply(&self, input: &Tensor) -> Tensor {
        let (mut output, input) = (Tensor::new(), channels_first(input));
        let (weight, bias) = (self.weight.as_ptr(), self.bias.as_ptr());
        // SAFETY: each pointer is to a live `at::Tensor`.
        unsafe { shim::sedcoord_packed_convolution_relu(input.as_ptr(), weight, bias, output.as_mut_ptr()) }
            .check();
        channels_last(&output)
    }
}
