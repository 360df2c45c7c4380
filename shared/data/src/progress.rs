//! Counting work that several threads do.

use std::sync::{Mutex, PoisonError};

/// Calls a `report(done, total)` function from any thread, one call at a time and with `done` rising.
pub struct Progress<'a> {
    total: u64,
    state: Mutex<(u64, Report<'a>)>,
}

type Report<'a> = Box<dyn FnMut(u64, u64) + Send + 'a>;

impl<'a> Progress<'a> {
    /// Starts at 0 of `total`, and reports that.
    pub fn new(total: usize, mut report: impl FnMut(u64, u64) + Send + 'a) -> Self {
        report(0, total as u64);
        Self { total: total as u64, state: Mutex::new((0, Box::new(report))) }
    }

    /// Counts `items` more as done.
    pub fn advance(&self, items: usize) {
        let (done, report) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        *done += items as u64;
        report(*done, self.total);
    }
}
