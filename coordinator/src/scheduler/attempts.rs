//! Follows attempts from their ranks' reports to their ends.

use sedcoord_proto::artifact::LOG;
use sedcoord_proto::attempt::End;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{Allow, Artifact, Curve, Failure, Meet, RankId, Report, command, failure, report};

use super::live::{Live, RankEnd, Verdict};
use super::{Effects, Millis, Scheduler, TaskId, rank_ids, retry};

/// A running task's energy is stored this often; its end and its checkpoints are stored at once.
const ENERGY_SAVE_INTERVAL: Millis = 2_000;
/// On a large cluster it is stored less often, so that all tasks together make one such write in this time. Workers
/// keep the running totals, so energy goes missing only if a worker and the coordinator both die.
const ENERGY_SAVE_SPACING: Millis = 30;

impl Scheduler {
    pub(super) fn take_report(
        &mut self,
        worker: &str,
        mut report: Report,
        now: Millis,
        effects: &mut Effects,
    ) {
        let Some(id) = report.id.clone() else { return };
        let is_own = self.device_of(worker, &id).is_some();
        let counts = is_own && self.take_energy(&id, &report);
        let is_current = is_own && self.live(&id).is_some();
        if let Some(curve) = report.curve.take().filter(|_| is_current) {
            self.take_curve(&id.task, curve, effects);
        }
        if report.end.is_none() {
            if is_current {
                let allowance = self.allowance(self.tasks.running(&id.task), id.rank as usize);
                if allowance.is_some() || report.has_allowance {
                    effects.send(worker, command::Kind::Allow(Allow { id: Some(id.clone()), allowance }));
                }
                self.take_progress(&id, report, counts, now, effects);
            }
            return;
        }
        self.fleet.release(worker, &id);
        if !is_current {
            return effects.send(worker, command::Kind::Ack(id));
        }
        let asked_kind = self.tasks.running(&id.task).asked().spec.as_ref().and_then(|spec| spec.kind_name());
        let live = self.running.get_mut(id.task.as_str()).expect("it is current");
        live.owed_acks.insert(id.rank as usize);
        let end = match report.end.expect("it has ended") {
            report::End::Result(_) if id.rank > 0 => RankEnd::Followed,
            report::End::Result(result) if result.kind_name() == asked_kind => {
                RankEnd::Answered(result.into())
            }
            report::End::Result(_) => RankEnd::Failed {
                failure: Failure::new(failure::Kind::Machine, "it answered another kind of task"),
                maybe_knock_on: false,
            },
            report::End::Failure(failure) => {
                RankEnd::Failed { failure, maybe_knock_on: report.maybe_knock_on }
            }
            report::End::Stopped(_) if live.stopping && !self.fleet.is_leaving(worker) => RankEnd::Followed,
            report::End::Stopped(_) => RankEnd::Preempted,
        };
        self.end_rank(&id, end, now, effects);
    }

    pub(super) fn take_artifact(&mut self, artifact: Artifact, step: Option<u64>, effects: &mut Effects) {
        if !self.is_under_way(&artifact.task, artifact.attempt) {
            return;
        }
        let record = self.tasks.edit(&self.tasks.id(&artifact.task).expect("it is under way"));
        if let Some(step) = step.filter(|step| *step > record.checkpoint_step) {
            record.checkpoint_step = step;
            record.attempts[artifact.attempt as usize - 1].progressed = true;
        }
        let earlier = record.artifacts.insert(artifact.name.clone(), artifact.attempt);
        if let Some(attempt) =
            earlier.filter(|earlier| *earlier != artifact.attempt && !artifact.name.ends_with(LOG))
        {
            effects.obsolete.push(Artifact { attempt, ..artifact });
        }
    }

    /// Tells the task's ranks, if it is running, to stop. The attempt lasts until they have, so that their last
    /// files are taken; those that cannot be told are not waited for.
    pub(super) fn stop_attempt(&mut self, id: &str, now: Millis, effects: &mut Effects) {
        if !self.running.contains_key(id) {
            return;
        }
        self.tell_to_stop(id, effects);
        for rank in self.give_up_absent_ranks(id) {
            self.end_rank(&rank, RankEnd::Preempted, now, effects);
        }
    }

    /// Like [`Scheduler::stop_attempt`], but an absent rank keeps its lease, and is told when it calls again.
    pub(super) fn tell_to_stop(&mut self, id: &str, effects: &mut Effects) {
        if self.running.get_mut(id).is_some_and(|live| !std::mem::replace(&mut live.stopping, true)) {
            self.command_ranks(id, 0, command::Kind::Stop, effects);
        }
    }

    /// The first rank to decide the attempt's fate stops the others. The attempt ends with the last of them,
    /// since only then are its cause and its energy known.
    pub(super) fn end_rank(&mut self, id: &RankId, end: RankEnd, now: Millis, effects: &mut Effects) {
        let index = id.rank as usize;
        if self.live(id).is_none_or(|live| live.has_ended(index)) {
            return;
        }
        let task = self.tasks.id(&id.task).expect("it is running");
        let live = self.running.get_mut(&task).expect("it is running");
        let stops_others = !matches!(end, RankEnd::Followed) && !std::mem::replace(&mut live.stopping, true);
        live.ends.push((index, end));
        live.watts[index] = None;
        match live.verdict(&self.tasks.running(&task).attempts.last().expect("it is running").ranks) {
            Some(verdict) => self.end_attempt(task, verdict, now, effects),
            None if stops_others => self.command_ranks(&task, 0, command::Kind::Stop, effects),
            None => {}
        }
    }

    /// `None` unless the rank's attempt is under way.
    pub(super) fn live(&self, id: &RankId) -> Option<&Live> {
        let live = self.running.get(id.task.as_str())?;
        let attempts = &self.tasks.running(&id.task).attempts;
        (attempts.len() == id.attempt as usize && attempts.last()?.started_at == id.started_at)
            .then_some(live)
    }

    /// The name of the rank's device, if the records have that rank on `worker`.
    pub(super) fn device_of(&self, worker: &str, id: &RankId) -> Option<String> {
        let record = self.tasks.get(&id.task)?;
        let attempt = record.attempts.get((id.attempt as usize).checked_sub(1)?)?;
        let rank = attempt.ranks.get(id.rank as usize)?;
        (attempt.started_at == id.started_at && rank.worker == worker).then(|| rank.on().name.clone())
    }

    /// Returns whether the rank's meter counts, which it does not if it repeats another's.
    fn take_energy(&mut self, id: &RankId, report: &Report) -> bool {
        let is_quiet = report.end.is_none() && self.live(id).is_some();
        let record = if is_quiet {
            self.tasks.edit_quietly(&id.task)
        } else {
            self.tasks.edit(&self.tasks.id(&id.task).expect("the rank is known"))
        };
        let attempt = &mut record.attempts[id.attempt as usize - 1];
        let counts = !attempt.repeats_meter(id.rank as usize);
        if let Some(totals) = report.energy.as_ref().filter(|_| counts) {
            let tally = self.tallies.entry(attempt.sweep.clone()).or_default();
            let live = self.running.get_mut(id.task.as_str()).filter(|_| is_quiet);
            let rank = &mut attempt.ranks[id.rank as usize];
            tally.raise_energy(rank, totals, live.map_or(&mut Default::default(), |live| &mut live.unstored));
            tally.add_work(attempt);
        }
        counts
    }

    /// An attempt that resumes from a checkpoint goes over some epochs again.
    fn take_curve(&mut self, task: &str, curve: Curve, effects: &mut Effects) {
        let known = &mut self.tasks.edit_quietly(task).curve;
        if curve.epoch > known.as_ref().map_or(0, |known| known.epoch) {
            *known = Some(curve);
            effects.touched.extend(self.tasks.id(task));
        }
    }

    fn take_progress(
        &mut self,
        id: &RankId,
        report: Report,
        counts: bool,
        now: Millis,
        effects: &mut Effects,
    ) {
        let interval = ENERGY_SAVE_INTERVAL.max(self.running.len() as Millis * ENERGY_SAVE_SPACING);
        let live = self.running.get_mut(id.task.as_str()).expect("it is current");
        live.watts[id.rank as usize] = report.watts.filter(|_| counts);
        if now.abs_diff(live.saved_at) >= interval {
            live.saved_at = now;
            self.tasks.edit(&self.tasks.id(&id.task).expect("it is running"));
        }
        if id.rank > 0 {
            return;
        }
        live.advance(report.progress.unwrap_or_default(), now);
        if let Some(rendezvous) = report.listening.filter(|_| live.rendezvous.is_none()) {
            live.rendezvous = Some(rendezvous.clone());
            let meet = |id| command::Kind::Meet(Meet { id: Some(id), rendezvous: rendezvous.clone() });
            self.command_ranks(&id.task, 1, meet, effects);
        }
    }

    /// Settles the task or queues it again.
    fn end_attempt(&mut self, id: TaskId, verdict: Verdict, now: Millis, effects: &mut Effects) {
        self.charge(&id, None);
        let live = self.running.remove(&id).expect("it is running");
        let mut record = std::mem::take(self.tasks.edit(&id));
        // How each rank ended is stored only with the verdict, so no worker could be let forget it sooner.
        for (index, rank) in rank_ids(&record).enumerate().filter(|(index, _)| live.owed_acks.contains(index))
        {
            let worker = &record.attempts.last().expect("it was running").ranks[index].worker;
            effects.send(worker, command::Kind::Ack(rank));
        }
        let attempt = record.attempts.last_mut().expect("it was running");
        attempt.set_end(verdict.end);
        attempt.failure = verdict.failure;
        attempt.failed_rank = verdict.failed_rank as u32;
        attempt.ended_at = now;
        self.tally_of(&attempt.sweep).add_end(attempt);
        if verdict.end == End::Succeeded {
            record.result = verdict.result;
            record.set_state(State::Succeeded);
        } else {
            self.release_group(&record);
            record.failure = retry::final_failure(&record, || self.can_move(&record));
            record.set_state(if record.failure.is_some() { State::Failed } else { State::Waiting });
        }
        match record.state() {
            State::Waiting => self.queue.enter(&id, retry::workers_to_avoid(&record), now),
            _ => self.queue.forget(&id),
        }
        *self.tasks.edit(&id) = record;
        effects.touched.push(id);
    }

    /// Sends a command to each connected rank of the task's attempt, from `first` on, that is still running.
    fn command_ranks(
        &self,
        task: &str,
        first: usize,
        command: impl Fn(RankId) -> command::Kind,
        effects: &mut Effects,
    ) {
        let record = self.tasks.running(task);
        let ranks = &record.attempts.last().expect("it is running").ranks;
        for (id, rank) in rank_ids(record).zip(ranks).skip(first) {
            if self.fleet.ranks_on(&rank.worker).any(|running| *running == id) {
                effects.send(&rank.worker, command(id));
            }
        }
    }
}
