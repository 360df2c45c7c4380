//! The layers that the networks are made of, each by libtorch's plain operations and by faster means.

use std::fmt;

use sedcoord_native::frozen::{PackedConvolution, PackedLinear, channels_first, channels_last};
use sedcoord_native::runtime;
use sedcoord_sweep::Precision;
use tch::{Device, Kind, Tensor};

/// Where and how a network computes.
#[derive(Clone, Copy)]
pub struct Backend {
    pub device: Device,
    /// The type of the products' operands. Front ends, norms and AST's running sum are float32.
    pub kind: Kind,
    /// Whether to use packed weights and the fused kernels.
    pub tuned: bool,
}

impl Backend {
    pub fn choose(precision: Precision, device: Device) -> Backend {
        let fused = runtime::fused_kind(device).filter(|_| precision == Precision::Auto);
        Backend { device, kind: fused.unwrap_or(Kind::Float), tuned: fused.is_some() }
    }

    /// For the small products that follow pooling.
    pub fn exact(self) -> Backend {
        Backend { kind: Kind::Float, tuned: false, ..self }
    }

    fn packs(self) -> bool {
        self.tuned && self.device == Device::Cpu
    }

    fn operand(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).contiguous().to(self.device)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.kind == Kind::Float { "f32" } else { "bf16" };
        write!(formatter, "{} {kind}", if self.tuned { "tuned" } else { "plain" })
    }
}

/// A dense layer.
pub enum Linear {
    Plain { weight: Tensor, bias: Tensor },
    Packed(PackedLinear),
}

impl Linear {
    pub fn new([weight, bias]: [Tensor; 2], backend: Backend) -> Linear {
        let (weight, bias) = (backend.operand(&weight), backend.operand(&bias));
        if backend.packs() {
            Linear::Packed(PackedLinear::new(&weight, bias))
        } else {
            Linear::Plain { weight, bias }
        }
    }

    pub fn apply(&self, input: &Tensor) -> Tensor {
        match self {
            Linear::Plain { weight, bias } => input.linear(weight, Some(bias)),
            Linear::Packed(layer) => layer.apply(input, false),
        }
    }

    /// Followed by the exact GELU.
    pub fn apply_gelu(&self, input: &Tensor) -> Tensor {
        match self {
            Linear::Plain { .. } => self.apply(input).gelu_("none"),
            Linear::Packed(layer) => layer.apply(input, true),
        }
    }
}

/// A 3×3 convolution and a ReLU, on `[rows, height, width, channels]`.
pub enum Convolution {
    Plain { weight: Tensor, bias: Tensor },
    Packed(PackedConvolution),
}

impl Convolution {
    /// `weight` is `[out, 3, 3, in]`, and `usual_input` the size for which to arrange it.
    pub fn new(weight: &Tensor, bias: &Tensor, usual_input: [i64; 4], backend: Backend) -> Convolution {
        let weight = backend.operand(weight);
        if backend.packs() {
            return Convolution::Packed(PackedConvolution::new(&weight, backend.operand(bias), usual_input));
        }
        Convolution::Plain { weight, bias: backend.operand(bias) }
    }

    /// With `pool`, a 2×2 average follows.
    pub fn apply(&self, input: &Tensor, pool: bool) -> Tensor {
        let output = match self {
            Convolution::Plain { weight, bias } => channels_last(
                &channels_first(input).conv2d(&channels_first(weight), Some(bias), 1, 1, 1, 1).relu_(),
            ),
            Convolution::Packed(layer) => layer.apply(input),
        };
        if !pool {
            return output;
        }
        channels_last(&channels_first(&output).avg_pool2d(2, 2, 0, false, true, None))
    }
}

/// A layer norm of float32 input.
pub struct Norm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
    backend: Backend,
}

impl Norm {
    pub fn new([weight, bias]: [Tensor; 2], epsilon: f64, backend: Backend) -> Norm {
        Norm { weight: weight.to(backend.device), bias: bias.to(backend.device), epsilon, backend }
    }

    pub fn apply(&self, input: &Tensor) -> Tensor {
        let normed =
            input.layer_norm(self.weight.size(), Some(&self.weight), Some(&self.bias), self.epsilon, false);
        normed.to_kind(self.backend.kind)
    }

    /// Adds `branch` to `sum`, and normalises the result.
    pub fn add_and_apply(&self, sum: &mut Tensor, branch: &Tensor) -> Tensor {
        self.apply(&sum.g_add_(branch))
    }
}
