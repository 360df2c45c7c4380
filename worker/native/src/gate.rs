//! Batch norm, the gate, dropout and pooling of a convolution block, fused.
//!
//! Forward is [`Gate::statistics`] then [`Gate::apply`]; backward is [`Gate::backward`] then [`Gate::finish`]. The
//! caller sums the statistics over ranks between the two halves of each.

use std::ffi::c_void;
use std::ptr::null_mut;

use tch::{Device, Kind, Tensor};

use crate::cpu::simd::{TargetName, dispatch};
use crate::dropout::Mask;
use crate::tensor::address;
use crate::{cpu, cuda, padded};

/// The taps of a 3×3 convolution.
pub(crate) const TAPS: usize = 9;

/// Where the output of the block's convolution, without its bias, comes from.
pub enum Source {
    /// `[rows, time, mel, padded channels]`.
    Stored(Tensor),
    /// A convolution of one channel is cheaper to repeat than to store.
    Recomputed {
        /// Float32 `[rows, time, mel, 1]`.
        input: Tensor,
        /// Float32 `[channels, 1, 3, 3]`.
        weight: Tensor,
    },
}

/// The learnt float32 tensors, or their gradients: `[channels]`, except `weight`, which is square.
pub struct Weights {
    pub norm_weight: Tensor,
    pub norm_bias: Tensor,
    pub weight: Tensor,
    pub bias: Tensor,
}

/// The batch norm's running statistics and constants.
pub struct Norm {
    /// The convolution's bias, which only moves the mean.
    pub convolution_bias: Tensor,
    pub running_mean: Tensor,
    pub running_var: Tensor,
    pub momentum: f64,
    pub eps: f64,
    /// The rows of the whole batch, on all ranks.
    pub batch_rows: i64,
}

/// One pass of one block over this rank's rows.
pub struct Gate {
    pub source: Source,
    pub weights: Weights,
    pub norm: Norm,
    /// Over the elements `[time, mel, padded channels]`.
    pub mask: Option<Mask>,
    /// Time and mel.
    pub pool: [i64; 2],
    /// Of the activations: float32 (on a CPU only) or bfloat16.
    pub kind: Kind,
}

/// What the first half of the backward pass leaves for the second.
pub struct Partial {
    /// Float64 `[2, padded channels]`: the sums of the norm's output gradient, alone and times the normalised input.
    pub sums: Tensor,
    /// That gradient itself for a stored source. For a recomputed one, float64 sums of each tap of the input: times
    /// that gradient and times the source (`[taps, padded channels]` each), then alone.
    rest: Tensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    Statistics,
    Apply,
    Backward,
    Finish,
}

/// What the CUDA kernels are specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub time: usize,
    pub mel: usize,
    pub channels: usize,
    pub pool_time: usize,
    pub pool_mel: usize,
    pub recomputed: bool,
}

impl Shape {
    pub(crate) fn padded(&self) -> usize {
        padded(self.channels as i64) as usize
    }
}

/// Mirrored by `Args` in `cuda/gate.cu`. What a stage does not use is null.
#[repr(C)]
pub(crate) struct Args {
    pub source: *const c_void,
    pub convolution_weight: *const f32,
    pub convolution_bias: *const f32,
    pub running_mean: *mut f32,
    pub running_var: *mut f32,
    pub weights: WeightAddresses,
    pub grads: WeightAddresses,
    pub mask: *const u16,
    pub sums: *mut f64,
    pub grad_sums: *mut f64,
    /// The block's output, or its gradient.
    pub pooled: *mut c_void,
    pub rest: *mut c_void,
    pub grad_convolution_weight: *mut f32,
    /// Positions in the whole batch.
    pub count: f64,
    pub rows: u32,
    pub mask_row_stride: u32,
    pub keep_scale: f32,
    pub momentum: f32,
    pub eps: f32,
}

#[repr(C)]
#[derive(Default)]
pub(crate) struct WeightAddresses {
    pub norm_weight: *mut f32,
    pub norm_bias: *mut f32,
    pub weight: *mut f32,
    pub bias: *mut f32,
}

impl Gate {
    /// Whether the kernels of `device` reach this width.
    pub fn supports(device: Device, channels: i64) -> bool {
        device == Device::Cpu || channels <= cuda::gate::MAX_CHANNELS
    }

    /// Float64 `[2, padded channels]`: the sums of the source and of its square.
    pub fn statistics(&self) -> Tensor {
        let sums = Tensor::zeros([2, self.width()], (Kind::Double, self.device()));
        self.run(Stage::Statistics, &self.args(Some(&sums)));
        sums
    }

    /// The block's output, `[rows, time / pool, mel / pool, padded channels]`. With the batch's `sums` it also
    /// updates the running statistics; without, it normalises by them.
    pub fn apply(&self, sums: Option<&Tensor>) -> Tensor {
        let output = Tensor::empty(self.pooled_size(), (self.kind, self.device()));
        self.run(Stage::Apply, &Args { pooled: output.data_ptr(), ..self.args(sums) });
        output
    }

    /// Adds this rank's share to `grads`, given the gradient of the output.
    pub fn backward(&self, sums: &Tensor, grad_output: &Tensor, grads: &Weights) -> Partial {
        let (device, width, taps) = (self.device(), self.width(), TAPS as i64);
        let partial = Partial {
            sums: sums.zeros_like(),
            rest: match &self.source {
                Source::Stored(source) => source.empty_like(),
                Source::Recomputed { .. } => Tensor::zeros([2 * taps * width + taps], (Kind::Double, device)),
            },
        };
        let args = Args {
            pooled: address(grad_output, device, self.kind, &self.pooled_size()),
            grads: self.addresses(grads),
            ..self.partial_args(sums, &partial)
        };
        self.run(Stage::Backward, &args);
        partial
    }

    /// The gradient of a stored source, or of the weight of a recomputed one.
    pub fn finish(&self, sums: &Tensor, partial: Partial) -> Tensor {
        let args = self.partial_args(sums, &partial);
        match &self.source {
            Source::Stored(_) => {
                self.run(Stage::Finish, &args);
                partial.rest
            }
            Source::Recomputed { weight, .. } => {
                let grad = weight.empty_like();
                self.run(Stage::Finish, &Args { grad_convolution_weight: grad.data_ptr().cast(), ..args });
                grad
            }
        }
    }

    fn run(&self, stage: Stage, args: &Args) {
        // SAFETY: every address in `args` was checked against this shape, and its tensor outlives the call.
        unsafe {
            match (self.device(), self.kind) {
                (Device::Cpu, kind) => {
                    dispatch!(TargetName::best(kind), T => cpu::gate::run::<T>(stage, self.shape(), args))
                }
                (Device::Cuda(_), Kind::BFloat16) => cuda::gate::run(stage, self.shape(), args),
                (device, kind) => panic!("no fused block for {kind:?} on {device:?}"),
            }
        }
    }

    fn input(&self) -> &Tensor {
        let (Source::Stored(input) | Source::Recomputed { input, .. }) = &self.source;
        input
    }

    fn device(&self) -> Device {
        self.input().device()
    }

    fn channels(&self) -> i64 {
        self.weights.bias.size()[0]
    }

    fn width(&self) -> i64 {
        padded(self.channels())
    }

    fn shape(&self) -> Shape {
        let size = self.input().size();
        Shape {
            time: size[1] as usize,
            mel: size[2] as usize,
            channels: self.channels() as usize,
            pool_time: self.pool[0] as usize,
            pool_mel: self.pool[1] as usize,
            recomputed: matches!(self.source, Source::Recomputed { .. }),
        }
    }

    fn pooled_size(&self) -> [i64; 4] {
        let size = self.input().size();
        [size[0], size[1] / self.pool[0], size[2] / self.pool[1], self.width()]
    }

    fn per_channel(&self, tensor: &Tensor) -> *mut f32 {
        address(tensor, self.device(), Kind::Float, &[self.channels()])
    }

    fn addresses(&self, weights: &Weights) -> WeightAddresses {
        WeightAddresses {
            norm_weight: self.per_channel(&weights.norm_weight),
            norm_bias: self.per_channel(&weights.norm_bias),
            weight: address(&weights.weight, self.device(), Kind::Float, &[self.channels(); 2]),
            bias: self.per_channel(&weights.bias),
        }
    }

    fn sums_address(&self, sums: &Tensor) -> *mut f64 {
        address(sums, self.device(), Kind::Double, &[2, self.width()])
    }

    fn partial_args(&self, sums: &Tensor, partial: &Partial) -> Args {
        Args {
            grad_sums: self.sums_address(&partial.sums),
            rest: partial.rest.data_ptr(),
            ..self.args(Some(sums))
        }
    }

    fn args(&self, sums: Option<&Tensor>) -> Args {
        let (device, width) = (self.device(), self.width());
        let (rows, time, mel, _) = self.input().size4().expect("a block's input has four dimensions");
        let (source, convolution_weight) = match &self.source {
            Source::Stored(source) => {
                (address(source, device, self.kind, &[rows, time, mel, width]), null_mut())
            }
            Source::Recomputed { input, weight } => (
                address(input, device, Kind::Float, &[rows, time, mel, 1]),
                address(weight, device, Kind::Float, &[self.channels(), 1, 3, 3]),
            ),
        };
        let words = (time * mel * width + 63) / 64;
        Args {
            source,
            convolution_weight,
            convolution_bias: self.per_channel(&self.norm.convolution_bias),
            running_mean: self.per_channel(&self.norm.running_mean),
            running_var: self.per_channel(&self.norm.running_var),
            weights: self.addresses(&self.weights),
            grads: WeightAddresses::default(),
            mask: self
                .mask
                .as_ref()
                .map_or(null_mut(), |mask| address(&mask.bits, device, Kind::Int64, &[rows, words])),
            sums: sums.map_or(null_mut(), |sums| self.sums_address(sums)),
            grad_sums: null_mut(),
            pooled: null_mut(),
            rest: null_mut(),
            grad_convolution_weight: null_mut(),
            count: (self.norm.batch_rows * time * mel) as f64,
            rows: rows as u32,
            mask_row_stride: 4 * words as u32,
            keep_scale: self.mask.as_ref().map_or(1.0, |mask| mask.scale as f32),
            momentum: self.norm.momentum as f32,
            eps: self.norm.eps as f32,
        }
    }
}
