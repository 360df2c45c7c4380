//! CPU kernels. Each picks AVX-512, AVX2 or portable code at run time, and runs on libtorch's threads.
//!
//! Each thread's work is fixed beforehand and sums are added in order, so one thread count always gives the same bits.

pub mod attention;
pub mod frozen;
pub mod gate;
pub mod integer;
pub mod lanes;
mod norm;
mod product;
pub mod recurrence;
pub mod winograd;

use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

pub(crate) use lanes::Stored;

use crate::shim;

/// Calls `body` with each of `0..count`. libtorch's own threads do the work, since they spin between its
/// operations and would fight a second pool for the cores.
fn for_each<Body: Fn(usize) + Sync>(count: usize, body: Body) {
    extern "C" fn call<Body: Fn(usize)>(body: *const c_void, index: i64) {
        // SAFETY: the pointer is to `body` below, which outlives the loop.
        unsafe { (*body.cast::<Body>())(index as usize) }
    }
    // SAFETY: `call` matches the context, which may be shared between threads.
    unsafe { shim::sedcoord_parallel_for(count as i64, call::<Body>, std::ptr::from_ref(&body).cast()) }
        .check();
}

/// Like [`for_each`], collecting the results in order.
fn map<T: Send + Sync>(count: usize, body: impl Fn(usize) -> T + Sync) -> impl Iterator<Item = T> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    for_each(count, |index| {
        results[index].get_or_init(|| body(index));
    });
    results.into_iter().map(|result| result.into_inner().expect("every index was visited"))
}

/// Calls `body` with each chunk of `values` and its index, on libtorch's threads.
pub fn for_each_chunk<T: Send>(values: &mut [T], chunk_len: usize, body: impl Fn(usize, &mut [T]) + Sync) {
    let chunks: Vec<Mutex<&mut [T]>> = values.chunks_mut(chunk_len).map(Mutex::new).collect();
    for_each(chunks.len(), |index| body(index, &mut chunks[index].lock().expect("one thread takes a chunk")));
}

/// `len` values of type `T`, starting `offset` of them after `start`.
///
/// # Safety
/// They must exist, and nothing may write to them while the slice is used.
unsafe fn view<'a, T>(start: *const impl Sized, offset: usize, len: usize) -> &'a [T] {
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts(start.cast::<T>().add(offset), len) }
}

/// # Safety
/// As for [`view`], and nothing else may read them either.
unsafe fn view_mut<'a, T>(start: *mut impl Sized, offset: usize, len: usize) -> &'a mut [T] {
    // SAFETY: by the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start.cast::<T>().add(offset), len) }
}

/// Lets threads share a kernel's addresses. Each thread writes only to its own rows.
struct Shared<'a, Args>(&'a Args);

// SAFETY: only the kernels make these, and they keep to the rule above.
unsafe impl<Args> Sync for Shared<'_, Args> {}

impl<Args> std::ops::Deref for Shared<'_, Args> {
    type Target = Args;

    fn deref(&self) -> &Args {
        self.0
    }
}

/// A `[rows, columns]` matrix, zero outside the `real` rows and columns and `entry(row, column)` within.
fn padded_matrix(size: [usize; 2], real: [usize; 2], entry: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    let mut matrix = vec![0.0; size[0] * size[1]];
    for (row, values) in matrix.chunks_mut(size[1]).take(real[0]).enumerate() {
        for (column, value) in values[..real[1]].iter_mut().enumerate() {
            *value = entry(row, column);
        }
    }
    matrix
}
