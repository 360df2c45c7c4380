//! Workers coming and going: leases, the adoption of what they hold, and draining.

use sedcoord_proto::drain_request::Mode;
use sedcoord_proto::{Meet, RankId, Report, WorkerStatus, command};

use super::live::RankEnd;
use super::{Effects, Millis, Scheduler};

/// A worker that has ranks under way and no connection.
#[derive(Debug, Default)]
pub(super) struct Absence {
    waited: Millis,
    pub ranks: Vec<RankId>,
}

impl Scheduler {
    /// Sets how long a worker may be without a connection before its tasks go to others.
    pub fn set_lease(&mut self, lease: Millis) {
        self.lease = lease;
    }

    /// How many workers have been given up for that, since this coordinator took over.
    pub fn lapsed_leases(&self) -> u64 {
        self.lapsed_leases
    }

    /// The connected workers, and then those within their leases.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        let away = self.away.keys().map(|name| WorkerStatus {
            name: name.clone(),
            state: "away".into(),
            ..WorkerStatus::default()
        });
        self.fleet.describe().chain(away).collect()
    }

    /// Takes in the stored fact that a worker was drained.
    pub fn load_drained(&mut self, worker: &str) {
        self.drained.insert(worker.to_owned());
    }

    /// The workers that have been drained, or are so no longer, since the last call.
    pub fn take_changed_drains(&mut self) -> Vec<(String, bool)> {
        let changed = std::mem::take(&mut self.changed_drains).into_iter();
        changed.map(|worker| (worker.clone(), self.drained.contains(&worker))).collect()
    }

    /// Keeps new tasks from the worker, or lets it have them again.
    pub fn drain(&mut self, worker: &str, mode: Mode, now: Millis, effects: &mut Effects) {
        self.set_drained(worker, mode != Mode::Undo);
        self.may_start = true;
        if mode == Mode::Evict {
            let away = self.away.get(worker).into_iter().flat_map(|absence| &absence.ranks);
            let ranks = self.fleet.ranks_on(worker).chain(away).filter(|rank| self.live(rank).is_some());
            for task in ranks.filter_map(|rank| self.tasks.id(&rank.task)).collect::<Vec<_>>() {
                self.stop_attempt(&task, now, effects);
            }
        }
    }

    /// Forgets the worker's connection or absence, and returns the ranks under way that it was thought to run.
    pub(super) fn part_from(&mut self, worker: &str) -> Vec<RankId> {
        let mut ranks = self.fleet.remove(worker);
        ranks.extend(self.away.remove(worker).into_iter().flat_map(|absence| absence.ranks));
        ranks.retain(|rank| self.live(rank).is_some_and(|live| !live.has_ended(rank.rank as usize)));
        ranks
    }

    /// Squares what a worker that has just joined holds with what was `expected` of it.
    pub(super) fn adopt(
        &mut self,
        worker: &str,
        mut expected: Vec<RankId>,
        held: Vec<Report>,
        now: Millis,
        effects: &mut Effects,
    ) {
        expected.retain(|rank| held.iter().all(|report| report.id.as_ref() != Some(rank)));
        // Stale ranks keep their devices too, until they are gone.
        let mut running = Vec::new();
        for (id, report) in held.iter().filter_map(|report| Some((report.id.as_ref()?, report))) {
            if report.end.is_none() {
                let device = self.device_of(worker, id).unwrap_or_else(|| report.device.clone());
                self.fleet.occupy(worker, &device, id.clone());
                running.push(id.clone());
            }
        }
        // Whatever was last said to them may have been lost with the connection.
        for id in running {
            let rank = id.rank as usize;
            let live = self.live(&id).filter(|_| self.device_of(worker, &id).is_some());
            match live.filter(|live| !live.stopping && !live.has_ended(rank)).map(|live| &live.rendezvous) {
                None => effects.send(worker, command::Kind::Stop(id)),
                Some(Some(rendezvous)) if rank > 0 => {
                    let rendezvous = rendezvous.clone();
                    effects.send(worker, command::Kind::Meet(Meet { id: Some(id), rendezvous }));
                }
                Some(_) => {}
            }
        }
        held.into_iter().for_each(|report| self.take_report(worker, report, now, effects));
        expected.iter().for_each(|rank| self.end_rank(rank, RankEnd::Preempted, now, effects));
    }

    pub(super) fn disconnect(&mut self, worker: String, now: Millis, effects: &mut Effects) {
        if self.fleet.is_leaving(&worker) {
            return self.lose(&worker, now, effects);
        }
        let ranks = self.part_from(&worker);
        if !ranks.is_empty() {
            self.away.insert(worker, Absence { waited: 0, ranks });
        }
    }

    pub(super) fn lose(&mut self, worker: &str, now: Millis, effects: &mut Effects) {
        let left = self.fleet.is_leaving(worker);
        for rank in self.part_from(worker) {
            self.end_rank(&rank, if left { RankEnd::Preempted } else { RankEnd::Lost }, now, effects);
        }
        // One that was only cut off may come back, and must then still be drained.
        if left {
            self.set_drained(worker, false);
        }
    }

    pub(super) fn run_leases(&mut self, time: Millis, now: Millis, effects: &mut Effects) {
        self.away.values_mut().for_each(|absence| absence.waited += time);
        let lapsed = self.away.iter().filter(|(_, absence)| absence.waited >= self.lease);
        for worker in lapsed.map(|(worker, _)| worker.clone()).collect::<Vec<_>>() {
            self.lapsed_leases += 1;
            self.lose(&worker, now, effects);
        }
    }

    /// Stops waiting for the task's ranks on workers that are away, and returns them.
    pub(super) fn give_up_absent_ranks(&mut self, task: &str) -> Vec<RankId> {
        let mut ranks = Vec::new();
        for rank in &self.tasks.running(task).attempts.last().expect("it is running").ranks {
            let Some(absence) = self.away.get_mut(&rank.worker) else { continue };
            ranks.extend(absence.ranks.extract_if(.., |rank| rank.task == task));
            if absence.ranks.is_empty() {
                self.away.remove(&rank.worker);
            }
        }
        ranks
    }

    fn set_drained(&mut self, worker: &str, drained: bool) {
        self.fleet.set_drained(worker, drained);
        if if drained { self.drained.insert(worker.to_owned()) } else { self.drained.remove(worker) } {
            self.changed_drains.insert(worker.to_owned());
        }
    }
}
