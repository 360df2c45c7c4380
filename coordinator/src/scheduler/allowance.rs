//! Divides what is left of a sweep's budgets among its training ranks. Workers keep to these shares by themselves, so a
//! budget holds while the coordinator is paused or cut off.

use sedcoord_proto::{Allowance, TaskRecord, task_spec};

use super::{Millis, Scheduler};

/// The limits on a sweep's energy and on the time in which it runs. They are whole numbers so that terms can be sorted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Budget {
    /// Of every source together.
    pub millijoules: Option<u64>,
    /// The time in which at least one of its tasks runs.
    pub millis: Option<Millis>,
}

impl Scheduler {
    /// The allowance of rank `index` of the task's running attempt. Only training has one, since jobs that have trained
    /// are tested and metered whatever the budget.
    pub(super) fn allowance(&self, record: &TaskRecord, index: usize) -> Option<Allowance> {
        let (task, attempt) = (record.asked(), record.attempts.last()?);
        let terms = &self.queue.wish(&task.id)?.lane.terms;
        let trains = matches!(task.spec.as_ref()?.kind, Some(task_spec::Kind::Train(_)));
        // A task that sweeps share is booked to the one that started it, and no other's budget pays for it.
        if terms.budget == Budget::default()
            || !trains
            || attempt.sweep != terms.sweep
            || attempt.repeats_meter(index)
        {
            return None;
        }
        let (tally, used) =
            (self.tally(&terms.sweep)?, attempt.ranks[index].energy.clone().unwrap_or_default());
        let joules = terms.budget.millijoules.map(|limit| {
            let left = (limit as f64 / 1e3 - tally.joules.values().sum::<f64>()).max(0.0);
            used.joules.values().sum::<f64>() + left / self.shares.of_sweep(&terms.sweep).max(1) as f64
        });
        // Ranks that run at the same time use the same hours, so those are not divided.
        let seconds = terms.budget.millis.map(|limit| {
            used.seconds.values().sum::<f64>() + limit.saturating_sub(tally.at_work.millis()) as f64 / 1e3
        });
        Some(Allowance { joules, seconds })
    }
}
