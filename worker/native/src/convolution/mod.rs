//! The 3×3 convolution of a block, with stride 1, zero padding and no bias, and without autograd.

mod direct;
pub mod winograd;

use direct::Direct;
use tch::Tensor;

/// A convolution of one input. Activations are `[rows, time, mel, padded channels]`.
pub struct Convolution {
    pub input: Tensor,
    algorithm: Algorithm,
}

enum Algorithm {
    Direct(Direct),
    Winograd { weight: Tensor },
}

impl Convolution {
    /// `weight` is float32 `[outputs, inputs, 3, 3]`.
    pub fn new(input: &Tensor, weight: &Tensor) -> Convolution {
        let algorithm = if winograd::suits(weight.size()[1], weight.size()[0], input.device(), input.kind()) {
            Algorithm::Winograd { weight: weight.shallow_clone() }
        } else {
            Algorithm::Direct(Direct::new(input, weight))
        };
        Convolution { input: input.shallow_clone(), algorithm }
    }

    /// Returns the convolution's result.
    pub fn output(&self) -> Tensor {
        match &self.algorithm {
            Algorithm::Direct(direct) => direct.output(),
            Algorithm::Winograd { weight } => {
                winograd::Filter::new(weight, self.input.kind()).convolve(&self.input)
            }
        }
    }

    /// Returns the input's gradient, given the output's.
    pub fn grad_input(&self, grad: &Tensor) -> Tensor {
        match &self.algorithm {
            Algorithm::Direct(direct) => direct.grad_input(grad),
            Algorithm::Winograd { weight } => {
                winograd::Filter::transposed(weight, grad.kind()).convolve(grad)
            }
        }
    }

    /// Returns the weight's gradient, given the output's. It has the input's type or float32.
    pub fn grad_weight(&self, grad: &Tensor) -> Tensor {
        match &self.algorithm {
            Algorithm::Direct(direct) => direct.grad_weight(grad),
            Algorithm::Winograd { weight } => {
                let padded = winograd::grad_weight(&self.input, grad);
                padded.narrow(0, 0, weight.size()[0]).narrow(1, 0, weight.size()[1])
            }
        }
    }
}
