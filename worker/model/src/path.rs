//! The ways to compute the network.

use std::fmt;

use sedcoord_native::runtime;
use sedcoord_sweep::Precision;
use tch::{Device, Kind};

/// How the convolution blocks and the GRU are computed. Weights, statistics, heads and losses are always float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// libtorch's operations and autograd, in float32.
    Plain,
    /// The fused kernels, with activations of this type.
    Tuned(Kind),
}

impl Path {
    /// What a `precision` setting means on `device`.
    pub fn choose(precision: Precision, device: Device) -> Path {
        match precision {
            Precision::Auto => runtime::fused_kind(device).map_or(Path::Plain, Path::Tuned),
            Precision::F32 => Path::Plain,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Path::Plain => "plain f32",
            Path::Tuned(Kind::BFloat16) => "tuned bf16",
            Path::Tuned(_) => "tuned f32",
        })
    }
}
