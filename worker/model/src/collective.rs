//! The ranks that share one batch.

use std::ops::Range;

use sedcoord_native::group::Group;
use tch::Tensor;

/// This process's place among the ranks of a job.
pub trait Collective {
    /// From 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn world(&self) -> usize;

    /// Replaces `tensor` by its sum over the ranks, which must all make the same calls in the same order.
    fn sum(&self, tensor: &mut Tensor);

    /// Whether [`Collective::sum`] does nothing, so that a step may use several streams and be recorded.
    fn is_trivial(&self) -> bool {
        false
    }

    /// This rank's rows of a batch.
    fn rows(&self, batch_rows: usize) -> Range<usize> {
        batch_rows * self.rank() / self.world()..batch_rows * (self.rank() + 1) / self.world()
    }
}

/// A job on one device.
pub struct Alone;

impl Collective for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn world(&self) -> usize {
        1
    }

    fn sum(&self, _: &mut Tensor) {}

    fn is_trivial(&self) -> bool {
        true
    }
}

impl Collective for Group {
    fn rank(&self) -> usize {
        self.rank()
    }

    fn world(&self) -> usize {
        self.world()
    }

    fn sum(&self, tensor: &mut Tensor) {
        self.sum(tensor);
    }
}
