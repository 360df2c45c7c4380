//! libtorch's streams and graphs.

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::shim;

/// A queue of GPU work. libtorch and the fused kernels add to the thread's current one.
#[derive(Clone, Copy)]
pub struct Stream(i64);

impl Stream {
    /// A stream whose work the GPU takes first if it is `urgent`.
    pub fn new(urgent: bool) -> Stream {
        let mut id = 0;
        shim::sedcoord_stream_new(urgent, &mut id).check();
        Stream(id)
    }

    /// Queues `work` here, to run after what the current stream holds now and beside what it gets later.
    ///
    /// Until [`Stream::join`], the caller must keep alive the tensors that `work` reads, and leave its results alone.
    pub fn fork<T>(self, work: impl FnOnce() -> T) -> T {
        let parent = current().0;
        shim::sedcoord_stream_wait(self.0, parent).check();
        shim::sedcoord_stream_use(self.0).check();
        let _restore = Restore(parent);
        work()
    }

    /// Makes the current stream wait for what this one holds.
    pub fn join(self) {
        shim::sedcoord_stream_wait(current().0, self.0).check();
    }
}

struct Restore(i64);

impl Drop for Restore {
    fn drop(&mut self) {
        shim::sedcoord_stream_use(self.0).check();
    }
}

/// The current stream's id in libtorch, and its handle in the driver.
pub(super) fn current() -> (i64, *mut c_void) {
    let (mut id, mut handle) = (0, null_mut());
    shim::sedcoord_stream_current(&mut id, &mut handle).check();
    (id, handle)
}

/// Recorded GPU work, which one launch replays.
pub struct Graph(*mut c_void);

impl Graph {
    /// Records, without running it, what `work` queues on the current stream, which must not be the default one.
    ///
    /// The same work must have run before, so that nothing is left to load. A replay uses the same addresses,
    /// so the tensors that `work` reads or updates must outlive the graph.
    pub fn capture(work: impl FnOnce()) -> Graph {
        let mut graph = Graph(null_mut());
        shim::sedcoord_graph_begin(&mut graph.0).check();
        work();
        // SAFETY: the pointer is the shim's, and is freed only on drop.
        unsafe { shim::sedcoord_graph_end(graph.0) }.check();
        graph
    }

    /// Queues the recorded work on the current stream.
    pub fn replay(&self) {
        // SAFETY: as in `capture`.
        unsafe { shim::sedcoord_graph_replay(self.0) }.check();
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the pointer is null or the shim's. A failure is ignored, as this may run while another unwinds.
        let _ = unsafe { shim::sedcoord_graph_free(self.0) };
    }
}
