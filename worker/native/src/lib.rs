//! The libtorch shim and the fused CPU and CUDA kernels, behind a safe interface.
//!
//! Like `tch`'s, these functions panic when libtorch or the device fails, and when a caller breaks a stated shape.

pub mod convolution;
mod cpu;
pub mod cuda;
pub mod dropout;
pub mod errors;
pub mod frozen;
pub mod gate;
pub mod group;
pub mod random;
pub mod recurrence;
pub mod runtime;
mod shim;
pub mod stdio;
mod tensor;

pub use tensor::{Element, elements, elements_mut};

/// The fused kernels work on this many channels at a time, and pad a layer's count to a multiple of it.
pub const CHANNEL_GROUP: i64 = 16;

/// `channels`, rounded up to whole [`CHANNEL_GROUP`]s.
pub fn padded(channels: i64) -> i64 {
    (channels + CHANNEL_GROUP - 1) / CHANNEL_GROUP * CHANNEL_GROUP
}
