//! The 3×3 convolution of a block, with stride 1, zero padding and no bias, and without autograd: by cuDNN on a GPU,
//! and by Winograd's algorithm or oneDNN on a CPU.

use std::ptr::null_mut;

use half::bf16;
use tch::{Device, Kind, Tensor};

use crate::cpu::{Stored, winograd};
use crate::{Element, elements, elements_mut, padded, runtime, shim};

/// The fewest input channels for which cuDNN has fast kernels.
const FAST_CHANNELS: i64 = 32;
/// Inputs times outputs. Past this, Winograd's filter, which is four times the size, no longer stays in cache.
const MAX_WINOGRAD_PAIRS: i64 = 256 * 256;

/// A convolution of one input. Activations are `[rows, time, mel, padded channels]`.
pub struct Convolution {
    /// As it was given.
    pub input: Tensor,
    /// `[fold × padded outputs, 3, 3, fold × padded inputs]`.
    filter: Tensor,
    /// The outputs and inputs without padding.
    channels: [i64; 2],
    /// cuDNN is slow with few channels. Adjacent mel bands are adjacent in memory, so this many of them can pass for
    /// one band with more channels, under a filter that has zeros where bands are too far apart.
    fold: i64,
    is_winograd: bool,
}

impl Convolution {
    /// `weight` is `[outputs, inputs, 3, 3]`.
    pub fn new(input: &Tensor, weight: &Tensor) -> Convolution {
        let (size, channels) = (input.size(), [weight.size()[0], weight.size()[1]]);
        let fold = (FAST_CHANNELS / size[3]).max(1);
        let fold = if input.device().is_cuda() && size[2] % fold == 0 { fold } else { 1 };
        let shape = [fold * padded(channels[0]), 3, 3, fold * size[3]];
        let is_winograd = is_winograd(channels, input.device(), input.kind());
        let mut filter =
            Tensor::empty(shape, (if is_winograd { Kind::Float } else { input.kind() }, input.device()));
        if filter.numel() > weight.numel() {
            let _ = filter.zero_();
        }
        let convolution = Convolution { input: input.shallow_clone(), filter, channels, fold, is_winograd };
        convolution.weights_within(&convolution.filter).copy_(weight);
        convolution
    }

    /// The convolution's result.
    pub fn output(&self) -> Tensor {
        if self.is_winograd {
            return by_winograd(&self.input, &self.filter.permute([1, 2, 3, 0]));
        }
        let filter = self.filter.permute([0, 3, 1, 2]);
        self.unfolded(&self.folded(&self.input).conv2d(&filter, None::<Tensor>, 1, 1, 1, 1))
    }

    /// Given the output's gradient.
    pub fn grad_input(&self, grad: &Tensor) -> Tensor {
        if self.is_winograd {
            return by_winograd(grad, &self.filter.flip([1, 2]).permute([1, 2, 0, 3]));
        }
        self.unfolded(&self.backward(grad, true))
    }

    /// Given the output's gradient. It has the weight's shape, and the input's type or float32.
    pub fn grad_weight(&self, grad: &Tensor) -> Tensor {
        let filter = if self.is_winograd {
            grad_by_winograd(&self.input, grad).permute([3, 0, 1, 2])
        } else {
            self.backward(grad, false).permute([0, 2, 3, 1])
        };
        let copies = self.weights_within(&filter.contiguous());
        if self.fold == 1 { copies.get(0) } else { copies.sum_dim_intlist(0, false, Kind::Float) }
    }

    fn backward(&self, grad: &Tensor, of_input: bool) -> Tensor {
        let (grad, input, filter) =
            (self.folded(grad), self.folded(&self.input), self.filter.permute([0, 3, 1, 2]));
        let mut result = Tensor::new();
        let targets =
            if of_input { [result.as_mut_ptr(), null_mut()] } else { [null_mut(), result.as_mut_ptr()] };
        // SAFETY: each pointer is null or to a live `at::Tensor`.
        unsafe {
            shim::sedcoord_convolution_backward(
                grad.as_ptr(),
                input.as_ptr(),
                filter.as_ptr(),
                targets[0],
                targets[1],
            )
        }
        .check();
        result
    }

    /// `[fold, outputs, inputs, 3, 3]`: each folded band's copy of the weight, one band further along than the last.
    fn weights_within(&self, filter: &Tensor) -> Tensor {
        let [outputs, inputs] = self.channels;
        let (band, time) = (padded(inputs), 3 * self.fold * padded(inputs));
        let strides = [padded(outputs) * 3 * time + band, 3 * time, 1, time, band];
        filter.as_strided([self.fold, outputs, inputs, 3, 3], strides, (self.fold - 1) * band)
    }

    /// As libtorch wants activations: the same memory, named with channels second.
    fn folded(&self, activations: &Tensor) -> Tensor {
        let size = activations.size();
        activations.view([size[0], size[1], size[2] / self.fold, -1]).permute([0, 3, 1, 2])
    }

    fn unfolded(&self, activations: &Tensor) -> Tensor {
        let size = self.input.size();
        activations.permute([0, 2, 3, 1]).contiguous().view([size[0], size[1], size[2], -1])
    }
}

/// Whether a convolution of these outputs and inputs takes Winograd's way, with a quarter of the products.
pub fn is_winograd([outputs, inputs]: [i64; 2], device: Device, kind: Kind) -> bool {
    runtime::prefers_own_products(device, kind) && padded(outputs) * padded(inputs) <= MAX_WINOGRAD_PAIRS
}

fn winograd_shape(input: &Tensor, outputs: i64) -> winograd::Shape {
    let (rows, time, mel, inputs) = input.size4().expect("activations have four dimensions");
    let [rows, time, mel, inputs, outputs] = [rows, time, mel, inputs, outputs].map(|size| size as usize);
    winograd::Shape { rows, time, mel, inputs, outputs }
}

/// `filter` is `[3, 3, inputs, outputs]`.
fn by_winograd(input: &Tensor, filter: &Tensor) -> Tensor {
    fn run<T: Stored + Element>(input: &Tensor, filter: &Tensor) -> Tensor {
        let (size, outputs) = (input.size(), filter.size()[3]);
        let mut output = Tensor::empty([size[0], size[1], size[2], outputs], (T::KIND, Device::Cpu));
        let shape = winograd_shape(input, outputs);
        winograd::convolve::<T>(shape, elements(input), elements(filter), elements_mut(&mut output));
        output
    }
    let run = if input.kind() == Kind::BFloat16 { run::<bf16> } else { run::<f32> };
    run(&input.contiguous(), &filter.contiguous())
}

/// Float32 `[3, 3, inputs, outputs]`.
fn grad_by_winograd(input: &Tensor, grad: &Tensor) -> Tensor {
    fn run<T: Stored + Element>(input: &Tensor, grad: &Tensor) -> Vec<f32> {
        winograd::grad_filter::<T>(winograd_shape(input, grad.size()[3]), elements(input), elements(grad))
    }
    let run = if input.kind() == Kind::BFloat16 { run::<bf16> } else { run::<f32> };
    Tensor::from_slice(&run(&input.contiguous(), &grad.contiguous())).view([3, 3, input.size()[3], -1])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Key;

    #[test]
    fn winograd_agrees_with_float64_at_every_remainder() {
        for case in 0..24 {
            let draw = |name, range| 1 + (Key(case).named(name).0 % range) as i64;
            let (inputs, outputs) = (16 * draw("inputs", 3), 16 * draw("outputs", 3));
            let [rows, time, mel] = [draw("rows", 5), draw("time", 41), draw("mel", 13)];
            let random = |shape: [i64; 4]| Tensor::randn(shape, (Kind::Float, Device::Cpu));
            let (input, grad) = (random([rows, time, mel, inputs]), random([rows, time, mel, outputs]));
            let weight = random([outputs, inputs, 3, 3]);
            let convolution = Convolution::new(&input, &weight);
            assert!(convolution.is_winograd);

            let [input, weight] = [input, weight].map(|leaf| leaf.to_kind(Kind::Double).requires_grad_(true));
            let output =
                input.permute([0, 3, 1, 2]).conv2d(&weight, None::<Tensor>, 1, 1, 1, 1).permute([0, 2, 3, 1]);
            (&output * &grad).sum(None).backward();
            for (ours, exact) in [
                (convolution.output(), output),
                (convolution.grad_input(&grad), input.grad()),
                (convolution.grad_weight(&grad), weight.grad()),
            ] {
                let error = ((ours - &exact).norm() / exact.norm()).double_value(&[]);
                assert!(error < 1e-5, "{error} at {:?} to {outputs}", input.size());
            }
        }
    }
}
