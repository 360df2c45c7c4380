//! The direct convolution, by cuDNN on a GPU and by oneDNN on a CPU.

use std::ptr::null_mut;

use tch::{Kind, Tensor};

use crate::{padded, shim};

/// The fewest input channels for which cuDNN has fast kernels.
const FAST_CHANNELS: i64 = 32;

/// A convolution of one input. Activations are `[rows, time, mel, padded channels]`.
pub struct Direct {
    input: Tensor,
    /// `[fold × padded outputs, 3, 3, fold × padded inputs]`.
    filter: Tensor,
    /// The outputs and inputs without padding.
    channels: [i64; 2],
    /// cuDNN is slow with few channels. Adjacent mel bands are adjacent in memory, so this many of them can pass for
    /// one band with more channels, under a filter that has zeros where bands are too far apart.
    fold: i64,
}

impl Direct {
    /// `weight` is `[outputs, inputs, 3, 3]`.
    pub fn new(input: &Tensor, weight: &Tensor) -> Direct {
        let (size, channels) = (input.size(), [weight.size()[0], weight.size()[1]]);
        let fold = (FAST_CHANNELS / size[3]).max(1);
        let fold = if input.device().is_cuda() && size[2] % fold == 0 { fold } else { 1 };
        let shape = [fold * padded(channels[0]), 3, 3, fold * size[3]];
        let mut filter = Tensor::empty(shape, (input.kind(), input.device()));
        if filter.numel() > weight.numel() {
            let _ = filter.zero_();
        }
        let convolution = Direct { input: input.shallow_clone(), filter, channels, fold };
        convolution.weights_within(&convolution.filter).copy_(weight);
        convolution
    }

    /// The convolution's result.
    pub fn output(&self) -> Tensor {
        let filter = self.filter.permute([0, 3, 1, 2]);
        self.unfolded(&self.folded(&self.input).conv2d(&filter, None::<Tensor>, 1, 1, 1, 1))
    }

    /// Given the output's gradient.
    pub fn grad_input(&self, grad: &Tensor) -> Tensor {
        self.unfolded(&self.backward(grad, true))
    }

    /// Given the output's gradient. It has the weight's shape, and the input's type or float32.
    pub fn grad_weight(&self, grad: &Tensor) -> Tensor {
        let filter = self.backward(grad, false).permute([0, 2, 3, 1]);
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
