//! The layers that the networks are made of, each by libtorch's plain operations and by faster means.

use std::fmt;

use sedcoord_native::convolution::winograd;
use sedcoord_native::frozen::{
    self, IntegerLinear, PackedConvolution, PackedLinear, channels_first, channels_last,
};
use sedcoord_native::runtime;
use sedcoord_sweep::Precision;
use tch::{Device, Kind, Tensor};

/// Where and how a network computes.
#[derive(Clone, Copy)]
pub struct Backend {
    pub device: Device,
    /// The type in which activations are stored. Front ends, norms and AST's running sum are float32.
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

    fn in_integers(self) -> bool {
        self.tuned && runtime::prefers_integers(self.device)
    }

    /// See [`frozen::plain_attention`].
    pub fn attend(self, joined: &Tensor, heads: i64, queries: i64) -> Tensor {
        if self.tuned {
            frozen::attention(joined, heads, queries, self.in_integers())
        } else {
            frozen::plain_attention(joined, heads, queries)
        }
    }

    fn operand(self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).contiguous().to(self.device)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            _ if self.in_integers() => "i16",
            Kind::Float => "f32",
            _ => "bf16",
        };
        write!(formatter, "{} {kind}", if self.tuned { "tuned" } else { "plain" })
    }
}

/// A dense layer.
pub enum Linear {
    Plain { weight: Tensor, bias: Tensor },
    Packed(PackedLinear),
    Integer(IntegerLinear),
}

impl Linear {
    pub fn new([weight, bias]: [Tensor; 2], backend: Backend) -> Linear {
        let (weight, bias) = (backend.operand(&weight), backend.operand(&bias));
        if backend.in_integers() {
            Linear::Integer(IntegerLinear::new(&weight, &bias))
        } else if backend.packs() {
            Linear::Packed(PackedLinear::new(weight, bias))
        } else {
            Linear::Plain { weight, bias }
        }
    }

    pub fn apply(&self, input: &Tensor) -> Tensor {
        match self {
            Linear::Plain { weight, bias } => input.linear(weight, Some(bias)),
            Linear::Packed(layer) => layer.apply(input, false),
            Linear::Integer(layer) => layer.apply(input, false),
        }
    }

    /// Followed by the exact GELU.
    pub fn apply_gelu(&self, input: &Tensor) -> Tensor {
        match self {
            Linear::Plain { .. } => self.apply(input).gelu_("none"),
            Linear::Packed(layer) => layer.apply(input, true),
            Linear::Integer(layer) => layer.apply(input, true),
        }
    }
}

/// A 3×3 convolution and a ReLU, on `[rows, height, width, channels]`.
pub enum Convolution {
    Plain {
        weight: Tensor,
        bias: Tensor,
    },
    /// Of one channel, by our own kernel.
    Stem {
        weight: Tensor,
        bias: Tensor,
        kind: Kind,
    },
    /// oneDNN adds the bias, so pooling is given zeros.
    Packed {
        layer: PackedConvolution,
        zeros: Tensor,
    },
    /// Winograd's algorithm needs fewer products, and suits a filter that is small enough.
    Winograd {
        filter: winograd::Filter,
        bias: Tensor,
    },
    /// A dense layer on each place's neighbourhood. It adds the bias too.
    Integer {
        layer: IntegerLinear,
        zeros: Tensor,
    },
    /// cuDNN's product, then one kernel for the rest.
    Fused {
        weight: Tensor,
        bias: Tensor,
    },
}

impl Convolution {
    /// `weight` is `[out, 3, 3, in]`.
    pub fn new(weight: &Tensor, bias: &Tensor, backend: Backend) -> Convolution {
        let exact = |tensor| backend.exact().operand(tensor);
        let (outputs, inputs) = (weight.size()[0], weight.size()[3]);
        if !backend.tuned {
            Convolution::Plain { weight: backend.operand(weight), bias: backend.operand(bias) }
        } else if inputs == 1 {
            let by_tap = weight.squeeze_dim(3).permute([1, 2, 0]);
            Convolution::Stem { weight: exact(&by_tap), bias: exact(bias), kind: backend.kind }
        } else if winograd::suits(inputs, outputs, backend.device, backend.kind) {
            Convolution::Winograd {
                filter: winograd::Filter::new(&exact(&channels_first(weight)), backend.kind),
                bias: exact(bias),
            }
        } else if backend.in_integers() {
            let layer = IntegerLinear::new(&exact(weight).flatten(1, 3), &exact(bias));
            Convolution::Integer { layer, zeros: bias.zeros_like() }
        } else if backend.packs() {
            let layer = PackedConvolution::new(&backend.operand(weight), backend.operand(bias));
            Convolution::Packed { layer, zeros: bias.zeros_like() }
        } else {
            Convolution::Fused { weight: backend.operand(weight), bias: exact(bias) }
        }
    }

    /// Then averages squares of side `pool`, which is 1 or 2. One channel comes as float32 and is never pooled.
    pub fn apply(&self, input: &Tensor, pool: i64) -> Tensor {
        let convolve = |weight: &Tensor, bias: Option<&Tensor>| {
            channels_first(&input.to_kind(weight.kind())).conv2d(&channels_first(weight), bias, 1, 1, 1, 1)
        };
        match self {
            Convolution::Plain { weight, bias } if pool == 1 => {
                channels_last(&convolve(weight, Some(bias)).relu_())
            }
            Convolution::Plain { weight, bias } => channels_last(
                &convolve(weight, Some(bias)).relu_().avg_pool2d(pool, pool, 0, false, true, None),
            ),
            Convolution::Stem { weight, bias, kind } => {
                frozen::stem(&input.squeeze_dim(3), weight, bias, *kind)
            }
            Convolution::Packed { layer, .. } if pool == 1 => layer.apply(input),
            Convolution::Packed { layer, zeros } => frozen::rectify(&layer.apply(input), zeros, pool),
            Convolution::Winograd { filter, bias } => frozen::rectify(&filter.convolve(input), bias, pool),
            Convolution::Integer { layer, zeros } => {
                let squares = input.constant_pad_nd([0, 0, 1, 1, 1, 1]).unfold(1, 3, 1).unfold(2, 3, 1);
                frozen::rectify(
                    &layer.apply(&squares.permute([0, 1, 2, 4, 5, 3]).flatten(3, 5), false),
                    zeros,
                    pool,
                )
            }
            Convolution::Fused { weight, bias } => {
                frozen::rectify(&channels_last(&convolve(weight, None)), bias, pool)
            }
        }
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
        if self.backend.tuned {
            return frozen::add_and_norm(sum, branch, &self.weight, &self.bias, self.epsilon);
        }
        self.apply(&sum.g_add_(branch))
    }
}
