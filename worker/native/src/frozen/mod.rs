//! Layers for networks that are never trained, and so need no gradients and can have their weights rearranged.

mod attention;
mod fused;
mod integer;
mod packed;

pub use attention::{attention, plain_attention};
pub(crate) use fused::{Image, Tokens};
pub use fused::{add_and_norm, rectify, stem};
pub use integer::IntegerLinear;
pub use packed::{PackedConvolution, PackedLinear};
use tch::Tensor;

/// `[rows, height, width, channels]` as libtorch wants it named: the same memory, with channels second.
pub fn channels_first(tensor: &Tensor) -> Tensor {
    tensor.permute([0, 3, 1, 2])
}

/// The reverse of [`channels_first`].
pub fn channels_last(tensor: &Tensor) -> Tensor {
    tensor.permute([0, 2, 3, 1]).contiguous()
}
