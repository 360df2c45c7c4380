//! Parallel loops on libtorch's threads, which would otherwise fight a second pool for the cores.
//!
//! Each thread takes the next piece of work when it is free, so one that shares its core with another program holds
//! nobody up. No result depends on which thread did what: the pieces are fixed beforehand, and sums are added in order.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use crate::shim;

/// A thread takes about this many runs of consecutive indices, since the CPU prefetches best along one stream.
const RUNS_PER_THREAD: usize = 24;

/// Calls `body` on each of `threads` threads. A panic there is raised again here, since it cannot unwind through C++.
fn on_threads(threads: usize, body: &(dyn Fn() + Sync)) {
    type Body<'a> = &'a (dyn Fn() + Sync);
    extern "C" fn call(body: *const c_void, _: i64) {
        // SAFETY: the pointer is to `guarded` below, which outlives the loop.
        unsafe { (*body.cast::<Body>())() }
    }
    let panic = Mutex::new(None);
    let guarded: Body = &|| {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(body)) {
            *panic.lock().expect("no thread panics while it holds the lock") = Some(payload);
        }
    };
    // SAFETY: `call` matches the context, which may be shared between threads.
    unsafe { shim::sedcoord_parallel_for(threads as i64, call, std::ptr::from_ref(&guarded).cast()) }.check();
    if let Ok(Some(payload)) = panic.into_inner() {
        resume_unwind(payload);
    }
}

/// Calls `body` with each of `0..count`, and with scratch space that each thread makes once.
pub fn for_each_with<S>(count: usize, scratch: impl Fn() -> S + Sync, body: impl Fn(&mut S, usize) + Sync) {
    let (threads, next) = (count.min(tch::get_num_threads() as usize), AtomicUsize::new(0));
    on_threads(threads, &|| {
        let (run, mut own) = (count.div_ceil(threads * RUNS_PER_THREAD), None);
        while let start = next.fetch_add(run, Ordering::Relaxed)
            && start < count
        {
            let own = own.get_or_insert_with(&scratch);
            (start..count.min(start + run)).for_each(|index| body(own, index));
        }
    });
}

/// Calls `body` with each of `0..count`.
pub fn for_each(count: usize, body: impl Fn(usize) + Sync) {
    for_each_with(count, || (), |(), index| body(index));
}

/// Collects the results of [`for_each_with`] in order.
pub fn map<S, T: Send + Sync>(
    count: usize,
    scratch: impl Fn() -> S + Sync,
    body: impl Fn(&mut S, usize) -> T + Sync,
) -> impl Iterator<Item = T> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    for_each_with(count, scratch, |scratch, index| {
        results[index].get_or_init(|| body(scratch, index));
    });
    results.into_iter().map(|result| result.into_inner().expect("every index was visited"))
}

/// Calls `body` with each chunk of `values` and its index, on libtorch's threads.
pub fn for_each_chunk<T: Send>(values: &mut [T], chunk_len: usize, body: impl Fn(usize, &mut [T]) + Sync) {
    let chunks: Vec<Mutex<&mut [T]>> = values.chunks_mut(chunk_len).map(Mutex::new).collect();
    for_each(chunks.len(), |index| body(index, &mut chunks[index].lock().expect("one thread takes a chunk")));
}

/// Lets threads share a kernel's addresses. Each thread writes only to its own part of the output.
pub struct Shared<'a, Args>(pub(super) &'a Args);

// SAFETY: only the kernels make these, and they keep to the rule above.
unsafe impl<Args> Sync for Shared<'_, Args> {}

impl<Args> std::ops::Deref for Shared<'_, Args> {
    type Target = Args;

    fn deref(&self) -> &Args {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_index_is_visited_once_and_results_keep_their_order() {
        for count in [0, 1, 2, 47, 1000] {
            assert!(map(count, || (), |(), index| index).eq(0..count));
        }
    }

    #[test]
    fn a_panic_in_a_thread_reaches_the_caller() {
        let payload = catch_unwind(|| for_each(8, |index| assert!(index != 5, "the sixth"))).unwrap_err();
        assert_eq!(payload.downcast_ref::<&str>(), Some(&"the sixth"));
    }
}
