//! CPU kernels. Each is written once, for any [`simd::Target`], and runs on libtorch's threads.

pub mod activation;
pub mod attention;
pub mod frozen;
pub mod gate;
pub mod integer;
mod matmul;
mod norm;
mod parallel;
pub mod recurrence;
pub mod simd;
mod single_channel;
pub mod winograd;

pub use parallel::for_each_chunk;
use parallel::{Shared, for_each, for_each_with, map};

/// Returns `len` values of type `T`, starting `offset` of them after `start`.
///
/// # Safety
/// They must exist, and nothing may write to them while the slice is used.
#[inline(always)]
unsafe fn view<'a, T>(start: *const impl Sized, offset: usize, len: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast::<T>().add(offset), len) }
}

/// # Safety
/// As for [`view`], and nothing else may read them either.
#[inline(always)]
unsafe fn view_mut<'a, T>(start: *mut impl Sized, offset: usize, len: usize) -> &'a mut [T] {
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start.cast::<T>().add(offset), len) }
}

#[cfg(test)]
pub mod testing;
