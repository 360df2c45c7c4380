//! Keeps a worker that cannot run tasks from taking them. It is always free, so it would otherwise fail them all.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use sedcoord_proto::report::End;
use sedcoord_proto::{Fault, failure};

use crate::attempt::{Attempt, Host};
use crate::child;
use crate::devices::Slot;
use crate::scratch::Scratch;
use crate::supervision::Ending;

/// How often a check that has failed is made again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// One task that crashes is more likely at fault than its machine. This many in a row are not.
const MAX_FAILED_TASKS: usize = 3;
/// The tasks may still be the cause, so such a device only rests, for twice as long after each further failure.
const FIRST_REST: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// The tasks that have ended in a machine's failure on one slot, since it last ran one to its end.
#[derive(Debug, Default)]
pub(crate) struct FailureStreak {
    tasks: BTreeSet<String>,
}

impl FailureStreak {
    /// Returns how long the slot should rest, if `task` is one failure too many.
    fn add(&mut self, task: &str) -> Option<Duration> {
        let is_new = self.tasks.insert(task.into());
        let doublings = self.tasks.len().checked_sub(MAX_FAILED_TASKS).filter(|_| is_new)?;
        Some(LONGEST_REST.min(FIRST_REST * 2u32.pow(doublings.min(8) as u32)))
    }
}

/// Why a device takes no tasks, and when it takes them again.
pub(crate) struct Outage {
    fault: Fault,
    /// If this is `None`, the outage lasts until the checks pass.
    rest: Option<Duration>,
}

/// Has a new process run an operation on the slot's device.
pub(crate) async fn probe(program: &Path, slot: &Slot) -> anyhow::Result<()> {
    let device = if slot.gpu_uuid.is_some() { "cuda:0" } else { "cpu" };
    let visible = [("CUDA_VISIBLE_DEVICES", slot.gpu_uuid.clone().unwrap_or_default())];
    child::ask(program, &["probe", device], &visible).await.map(drop)
}

impl Host {
    /// Tries what every task on the slot needs.
    async fn find_fault(&self, slot: &Slot) -> Option<Fault> {
        let cache = self.cache.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || Scratch::check(&cache)).await {
            return Some(Fault { device: None, reason: format!("{error:#}") });
        }
        let error = probe(&self.program, slot).await.err()?;
        let device = slot.gpu_uuid.is_some().then(|| slot.device.name.clone());
        Some(Fault { device, reason: format!("{error:#}") })
    }
}

impl Attempt {
    /// Decides whether the way that this attempt ended puts its device, or the whole worker, out of service. That is
    /// announced before the attempt's end is, so that the device gets no other task meanwhile. A task is not
    /// charged with a failure that the checks show to be the worker's.
    pub async fn judge_health(&self, ending: &mut Ending) -> Option<Outage> {
        let streak = || self.slot.failures.lock().expect("no holder panics");
        let message = match &ending.end {
            End::Failure(failure) if failure.kind() == failure::Kind::Machine => failure.message.clone(),
            End::Stopped(_) => return None,
            End::Failure(_) | End::Result(_) => {
                *streak() = FailureStreak::default();
                return None;
            }
        };
        let found = tokio::select! {
            biased;
            _ = self.notice() => None,
            found = self.host.find_fault(&self.slot) => found,
        };
        let outage = match found {
            Some(fault) => {
                *ending = Ending::stopped();
                Outage { fault, rest: None }
            }
            None if ending.maybe_knock_on || !self.host.rests_devices => return None,
            None => {
                let rest = streak().add(&self.id.task)?;
                let reason = format!(
                    "{} tasks in a row failed here, so it rests for {} s; the last: {}",
                    streak().tasks.len(),
                    rest.as_secs(),
                    message.lines().next().unwrap_or_default().trim_end_matches("; its log ends:")
                );
                Outage {
                    fault: Fault { device: Some(self.slot.device.name.clone()), reason },
                    rest: Some(rest),
                }
            }
        };
        tracing::warn!("{} takes no tasks: {}", scope(&outage.fault), outage.fault.reason);
        self.holdings.send_modify(|holdings| holdings.add_fault(outage.fault.clone()));
        Some(outage)
    }

    /// Returns once the outage is over and the coordinator has been told.
    pub async fn recover(&self, outage: Outage) {
        loop {
            tokio::time::sleep(outage.rest.unwrap_or(RECHECK_INTERVAL)).await;
            if outage.rest.is_some() || self.host.find_fault(&self.slot).await.is_none() {
                break;
            }
        }
        tracing::info!("{} takes tasks again", scope(&outage.fault));
        self.holdings.send_modify(|holdings| holdings.remove_fault(&outage.fault));
    }
}

/// What the fault has put out of service.
pub(crate) fn scope(fault: &Fault) -> &str {
    fault.device.as_deref().unwrap_or("this worker")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_rests_from_its_third_failed_task_on_and_longer_each_time() {
        let mut streak = FailureStreak::default();
        let rests = "aabbcccdefghi"
            .chars()
            .map(|task| streak.add(&task.to_string()).map_or(0, |rest| rest.as_secs()));
        assert_eq!(Vec::from_iter(rests), [0, 0, 0, 0, 30, 0, 0, 60, 120, 240, 480, 600, 600]);
    }
}
