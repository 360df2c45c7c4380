//! Follows attempts from their ranks' reports to their ends.

use sedcoord_proto::attempt::End;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{Command, Failure, Meet, RankId, Report, command, failure, report};

use super::live::{Live, RankEnd, Verdict};
use super::{ENERGY_SAVE_INTERVAL, Effects, Millis, Scheduler, energy, retry};

impl Scheduler {
    pub(super) fn lose(&mut self, worker: &str, now: Millis, effects: &mut Effects) {
        let preempted = self.fleet.is_leaving(worker);
        for rank in self.fleet.remove(worker) {
            self.end_rank(&rank, if preempted { RankEnd::Preempted } else { RankEnd::Lost }, now, effects);
        }
    }

    pub(super) fn take_report(&mut self, worker: &str, report: Report, now: Millis, effects: &mut Effects) {
        let Some(id) = &report.id else { return };
        let index = id.rank as usize;
        let Some(record) = self.tasks.get_mut(&id.task) else { return };
        let asked_kind = record.asked().spec.as_ref().and_then(|spec| spec.kind_name());
        let Some(attempt) = record.attempts.get_mut((id.attempt as usize).wrapping_sub(1)) else { return };
        if attempt.ranks.get(index).is_none_or(|rank| rank.worker != worker) {
            return;
        }
        let counts = !attempt.repeats_meter(index);
        let rank = &mut attempt.ranks[index];
        if let Some(totals) = report.energy.as_ref().filter(|_| counts) {
            energy::update(rank, totals, self.joules.entry(attempt.sweep.clone()).or_default());
        }
        if report.end.is_some() {
            self.fleet.release(worker, &rank.on().name, id);
        }
        let leaving = self.fleet.is_leaving(worker);
        let Some(live) = self.live_mut(id) else {
            effects.changed.insert(id.task.clone());
            return;
        };
        let end = match report.end {
            None => {
                live.watts[index] = report.watts.filter(|_| counts);
                if now.abs_diff(live.saved_at) >= ENERGY_SAVE_INTERVAL {
                    live.saved_at = now;
                    effects.changed.insert(id.task.clone());
                }
                if index == 0 {
                    live.progress = report.progress.unwrap_or_default();
                    if let Some(rendezvous) = report.listening.filter(|_| !live.introduced) {
                        live.introduced = true;
                        let meet =
                            |id| command::Kind::Meet(Meet { id: Some(id), rendezvous: rendezvous.clone() });
                        self.command_ranks(&id.task, 1, meet, effects);
                    }
                }
                return;
            }
            Some(report::End::Result(_)) if index > 0 => RankEnd::Followed,
            Some(report::End::Result(result)) if result.kind_name() == asked_kind => {
                RankEnd::Answered(result)
            }
            Some(report::End::Result(_)) => RankEnd::Failed {
                failure: Failure::new(failure::Kind::Machine, "it answered another kind of task"),
                maybe_knock_on: false,
            },
            Some(report::End::Failure(failure)) => {
                RankEnd::Failed { failure, maybe_knock_on: report.maybe_knock_on }
            }
            Some(report::End::Stopped(_)) if live.stopping && !leaving => RankEnd::Followed,
            Some(report::End::Stopped(_)) => RankEnd::Preempted,
        };
        self.end_rank(id, end, now, effects);
    }

    /// Ends a running task's attempt, and settles the task or queues it again. A device stays taken until its
    /// rank's last report.
    pub(super) fn end_attempt(&mut self, id: &str, verdict: Verdict, now: Millis, effects: &mut Effects) {
        self.command_ranks(id, 0, command::Kind::Stop, effects);
        let mut record = self.tasks.remove(id).expect("it is running");
        let attempt = record.attempts.last_mut().expect("it is running");
        attempt.set_end(verdict.end);
        attempt.failure = verdict.failure;
        attempt.failed_rank = verdict.failed_rank as u32;
        attempt.ended_at = now;
        self.running.get_mut(&attempt.sweep).expect("it is running").remove(id);
        *self.shares.get_mut(&attempt.sweep).expect("it is running") -= attempt.ranks.len();
        if verdict.end == End::Succeeded {
            record.result = verdict.result;
            record.set_state(State::Succeeded);
        } else {
            self.release_group(&record);
            record.failure = retry::final_failure(&record, self.can_move(&record));
            record.set_state(if record.failure.is_some() { State::Failed } else { State::Queued });
        }
        match record.state() {
            State::Queued => self.queue.insert(&record),
            _ => {
                self.queue.forget(id);
                effects.settled.push(id.to_owned());
            }
        }
        effects.changed.insert(id.to_owned());
        self.tasks.insert(id.to_owned(), record);
    }

    /// The first rank to decide the attempt's fate stops the others. The attempt ends with the last of them,
    /// since only then are its cause and its energy known.
    fn end_rank(&mut self, id: &RankId, end: RankEnd, now: Millis, effects: &mut Effects) {
        let Some(live) = self.live_mut(id) else { return };
        effects.changed.insert(id.task.clone());
        let index = id.rank as usize;
        if live.ends.iter().any(|(ended, _)| *ended == index) {
            return;
        }
        let stops_others = !matches!(end, RankEnd::Followed) && !std::mem::replace(&mut live.stopping, true);
        live.ends.push((index, end));
        live.watts[index] = None;
        let attempt = self.tasks[&id.task].attempts.last().expect("it is under way");
        match self.running[&attempt.sweep][&id.task].verdict(&attempt.ranks) {
            Some(verdict) => self.end_attempt(&id.task, verdict, now, effects),
            None if stops_others => self.command_ranks(&id.task, 0, command::Kind::Stop, effects),
            None => {}
        }
    }

    /// Sends a command to each rank of the task's latest attempt, from `first` on, that is still running.
    fn command_ranks(
        &self,
        task: &str,
        first: usize,
        command: impl Fn(RankId) -> command::Kind,
        effects: &mut Effects,
    ) {
        let attempts = &self.tasks[task].attempts;
        for (index, rank) in attempts.last().expect("it is running").ranks.iter().enumerate().skip(first) {
            let id = RankId { task: task.to_owned(), attempt: attempts.len() as u32, rank: index as u32 };
            if self.fleet.is_running(&rank.worker, &rank.on().name, &id) {
                effects.commands.push((rank.worker.clone(), Command { kind: Some(command(id)) }));
            }
        }
    }

    /// `None` unless the rank's attempt is under way.
    fn live_mut(&mut self, id: &RankId) -> Option<&mut Live> {
        let record = self.tasks.get(&id.task).filter(|_| self.is_under_way(&id.task, id.attempt))?;
        self.running.get_mut(&record.attempts.last()?.sweep)?.get_mut(&id.task)
    }
}
