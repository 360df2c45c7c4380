//! Where tasks that only read files run. Such a task can hang on a dead mount, and must then hold up no other sweep.

use sedcoord_proto::TaskRecord;

use super::fleet::Seat;
use super::seats::Demand;
use super::{Live, Millis, Scheduler, Terms};

/// An inspection reports each file that it has read, so one that is silent for this long is stuck.
const LONG_SILENCE: Millis = 60_000;

impl Scheduler {
    /// A free host slot on the worker with the fewest inspections. A submission takes one slot of a worker at a
    /// time, so it cannot fill them all, and its inspections find what the one before has cached.
    pub(super) fn host_seat(&self, demand: &Demand, terms: &Terms) -> Option<Seat<'_>> {
        let inspections = |worker| {
            let running = self.fleet.ranks_on(worker).filter_map(|rank| self.live(rank)?.charged.as_deref());
            running.filter(|terms| terms.needs.host_only)
        };
        let open = self.fleet.one_free_seat_each(demand).into_iter();
        open.filter(|(worker, _)| inspections(worker).all(|other| other.submission != terms.submission))
            .min_by_key(|(worker, _)| inspections(worker).count())
    }

    /// Why a task for a host slot waits, if some worker could run it.
    pub(super) fn why_no_host_seat(&self, demand: &Demand) -> Option<&'static str> {
        if self.fleet.pools.is_empty() || self.fleet.cannot_fit(demand) {
            None
        } else if !demand.avoid.is_empty() && self.fleet.has_alternative(demand) {
            Some("it failed on one worker, and waits for another that is busy with an inspection")
        } else if self.fleet.one_free_seat_each(demand).is_empty() {
            Some("every worker is running as many inspections as it can")
        } else {
            Some("every worker is inspecting other data of this sweep")
        }
    }

    /// A warning if this running task is an inspection that seems to hang.
    pub fn silence_warning(&self, record: &TaskRecord, live: &Live) -> Option<String> {
        let is_silent = self.now.saturating_sub(live.progressed_at) >= LONG_SILENCE;
        let rank = record
            .last_rank()
            .filter(|_| is_silent && live.charged.as_ref().is_some_and(|terms| terms.needs.host_only))?;
        Some(format!(
            "{} has made no progress for over a minute on worker {}; check that the data's disk answers there",
            record.asked().label,
            rank.worker
        ))
    }
}
