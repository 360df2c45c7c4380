//! The steps between a frozen network's products, each in one pass over memory.
//!
//! Activations are bfloat16, or on a CPU also float32. Parameters and arithmetic are float32.

use std::ffi::c_void;

use tch::{Device, Kind, Tensor};

use crate::cpu::simd::{TargetName, dispatch};
use crate::tensor::address;
use crate::{CHANNEL_GROUP, cpu, cuda};

/// Mirrored by `Image` in `frozen.cu`. The sizes are the input's, but `channels` is the output's.
#[repr(C)]
pub(crate) struct Image {
    pub input: *const c_void,
    pub weight: *const f32,
    pub bias: *const f32,
    pub output: *mut c_void,
    pub rows: u32,
    pub height: u32,
    pub width: u32,
    pub channels: u32,
    pub pool: u32,
}

/// Mirrored by `Tokens` in `frozen.cu`.
#[repr(C)]
pub(crate) struct Tokens {
    pub sum: *mut f32,
    pub branch: *const c_void,
    pub weight: *const f32,
    pub bias: *const f32,
    pub output: *mut c_void,
    pub count: u32,
    pub width: u32,
    pub epsilon: f32,
}

/// Runs the kernel `$name` for the device and type of `$output`. `$args` must hold the addresses of tensors of the
/// sizes that it states.
macro_rules! run {
    ($name:ident, $output:expr, $args:expr) => {{
        assert!($output.numel() > 0, "a kernel was given an empty tensor");
        match ($output.device(), $output.kind()) {
            (Device::Cpu, kind) => dispatch!(TargetName::best(kind), T => cpu::frozen::$name::<T>($args)),
            (Device::Cuda(_), Kind::BFloat16) => cuda::frozen::$name($args),
            other => panic!("there is no kernel for {other:?}"),
        }
    }};
}

/// A 3×3 convolution of one channel, which the libraries are slow at, and a ReLU. From float32 `[rows, height, width]`
/// to `[rows, height, width, channels]` of `kind`. `weight` is `[3, 3, channels]`, with 16, 32, … or 2 048 channels.
pub fn stem(input: &Tensor, weight: &Tensor, bias: &Tensor, kind: Kind) -> Tensor {
    let (rows, height, width) = input.size3().expect("the input has one channel");
    let (device, channels) = (input.device(), bias.numel() as i64);
    assert!(channels % CHANNEL_GROUP == 0 && 2048 % channels == 0);
    let output = Tensor::empty([rows, height, width, channels], (kind, device));
    let args = Image {
        input: address(input, device, Kind::Float, &[rows, height, width]),
        weight: address(weight, device, Kind::Float, &[3, 3, channels]),
        bias: address(bias, device, Kind::Float, &[channels]),
        output: output.data_ptr(),
        rows: rows as u32,
        height: height as u32,
        width: width as u32,
        channels: channels as u32,
        pool: 1,
    };
    // SAFETY: `address` checked the operands, and the output was made to fit.
    unsafe { run!(stem, output, &args) };
    output
}

/// Adds `bias` to `[rows, height, width, channels]`, applies a ReLU, and averages squares of side `pool`, 1 or 2.
pub fn rectify(input: &Tensor, bias: &Tensor, pool: i64) -> Tensor {
    let (rows, height, width, channels) = input.size4().expect("the input is an image");
    let (device, kind) = (input.device(), input.kind());
    assert!(channels % CHANNEL_GROUP == 0 && matches!(pool, 1 | 2));
    let output = Tensor::empty([rows, height / pool, width / pool, channels], (kind, device));
    let args = Image {
        input: address(input, device, kind, &[rows, height, width, channels]),
        weight: std::ptr::null(),
        bias: address(bias, device, Kind::Float, &[channels]),
        output: output.data_ptr(),
        rows: rows as u32,
        height: height as u32,
        width: width as u32,
        channels: channels as u32,
        pool: pool as u32,
    };
    // SAFETY: as in `stem`.
    unsafe { run!(rectify, output, &args) };
    output
}

/// Adds `branch` to the float32 `sum`, and returns the layer norm of the result in the type of `branch`. The last axis
/// is a multiple of 128, up to 1 024.
pub fn add_and_norm(
    sum: &mut Tensor,
    branch: &Tensor,
    weight: &Tensor,
    bias: &Tensor,
    epsilon: f64,
) -> Tensor {
    let (size, device, width) = (sum.size(), sum.device(), weight.numel() as i64);
    assert!(size.last() == Some(&width) && width % 128 == 0 && width <= 1024);
    let output = Tensor::empty(&size, (branch.kind(), device));
    let args = Tokens {
        sum: address(sum, device, Kind::Float, &size),
        branch: address(branch, device, branch.kind(), &size),
        weight: address(weight, device, Kind::Float, &[width]),
        bias: address(bias, device, Kind::Float, &[width]),
        output: output.data_ptr(),
        count: (sum.numel() / width as usize) as u32,
        width: width as u32,
        epsilon: epsilon as f32,
    };
    // SAFETY: as in `stem`.
    unsafe { run!(add_and_norm, output, &args) };
    output
}
