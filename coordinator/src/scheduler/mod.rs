//! Decides which task runs where, and what follows when an attempt ends.
//!
//! It knows tasks and devices and nothing of sound, and it owns no socket, disk or clock: an [`Event`] and the
//! time go in, and [`Effects`] come out. The work for an event grows with the sweeps and the device models, but
//! never with the number of tasks that wait.

mod energy;
mod fleet;
mod placement;
mod queue;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sedcoord_proto::artifact::LOG;
use sedcoord_proto::attempt::End;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{
    Artifact, Command, Device, Failure, Progress, RankId, Report, Task, TaskRecord, WorkerStatus, command,
    failure, report,
};

pub use energy::{Joules, add_attempt};
use fleet::Fleet;
use queue::Queue;

/// Milliseconds since 1970.
pub type Millis = u64;
/// Every task ever asked for, by its identity.
pub type Tasks = HashMap<String, TaskRecord>;

/// A running task's energy is stored this often; its end and its checkpoints are stored at once.
const ENERGY_SAVE_INTERVAL: Millis = 2_000;

/// Something that the scheduler must react to.
#[derive(Debug, Clone)]
pub enum Event {
    /// A sweep needs this task's result.
    Wanted(Task),
    /// No sweep needs this task any more. Its checkpoint is kept.
    Withdrawn(String),
    /// A worker has registered, with nothing running.
    Joined { worker: String, devices: Vec<Device> },
    /// A worker is shutting down, and takes no more tasks.
    Leaving(String),
    /// A worker's connection is gone.
    Lost(String),
    /// A rank has said how it is doing.
    Reported { worker: String, report: Report },
    /// An artifact is on disk.
    Stored { artifact: Artifact, checkpoint_step: Option<u64> },
}

/// What the caller must do, in the order of the fields.
#[derive(Debug, Default)]
pub struct Effects {
    /// Tasks whose records must be stored before anything is sent or acknowledged.
    pub changed: BTreeSet<String>,
    /// Commands, each with the worker that it is for.
    pub commands: Vec<(String, Command)>,
    /// Artifacts that no record points to any more.
    pub obsolete: Vec<Artifact>,
    /// Wanted tasks that have succeeded or failed for good, now or earlier.
    pub settled: Vec<String>,
}

/// What is known of a running task beyond its record.
#[derive(Debug, Default)]
pub struct Live {
    /// The latest that its first rank reported.
    pub progress: Progress,
    /// Absent until measured.
    pub watts: Option<f64>,
    saved_at: Millis,
}

/// The state of all tasks and devices.
#[derive(Debug, Default)]
pub struct Scheduler {
    tasks: Tasks,
    queue: Queue,
    fleet: Fleet,
    /// By the sweep that pays for the attempt, then by task.
    running: BTreeMap<String, BTreeMap<String, Live>>,
    /// For each group, its device model and how many running or succeeded tasks hold it to that.
    group_models: HashMap<String, (String, usize)>,
    joules: BTreeMap<String, Joules>,
}

impl Scheduler {
    /// Carries on from stored records. Attempts that were under way count as preempted, and unfinished tasks
    /// are idle until they are wanted again.
    pub fn restore(records: Vec<TaskRecord>) -> Self {
        let mut scheduler = Self::default();
        for mut record in records {
            match (record.state(), record.attempts.last_mut()) {
                (State::Running, Some(attempt)) => attempt.set_end(End::Preempted),
                (State::Succeeded, _) => scheduler.hold_group(&record),
                _ => {}
            }
            if matches!(record.state(), State::Queued | State::Running) {
                record.set_state(State::Idle);
            }
            for attempt in &record.attempts {
                energy::add_attempt(scheduler.joules.entry(attempt.sweep.clone()).or_default(), attempt);
            }
            scheduler.tasks.insert(record.asked().id.clone(), record);
        }
        scheduler
    }

    /// Takes in an event. No task starts until [`Scheduler::dispatch`], so that the caller can first ask for
    /// the tasks that follow from the settled ones.
    pub fn apply(&mut self, event: Event, now: Millis, effects: &mut Effects) {
        match event {
            Event::Wanted(task) => self.want(task, effects),
            Event::Withdrawn(id) => self.withdraw(&id, now, effects),
            Event::Joined { worker, devices } => {
                self.lose(&worker, now, effects);
                self.fleet.join(worker, devices);
            }
            Event::Leaving(worker) => self.fleet.retire(&worker),
            Event::Lost(worker) => self.lose(&worker, now, effects),
            Event::Reported { worker, report } => self.take_report(&worker, report, now, effects),
            Event::Stored { artifact, checkpoint_step } => {
                self.take_artifact(artifact, checkpoint_step, effects)
            }
        }
    }

    /// Every task's record.
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// The tasks that are running.
    pub fn running(&self) -> impl Iterator<Item = (&TaskRecord, &Live)> {
        self.running.values().flatten().map(|(id, live)| (&self.tasks[id], live))
    }

    /// The energy of all the attempts that were started for `sweep`.
    pub fn joules(&self, sweep: &str) -> Option<&Joules> {
        self.joules.get(sweep)
    }

    /// The registered workers.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.fleet.describe()
    }

    /// Whether results and artifacts from this attempt are taken.
    pub fn is_under_way(&self, task: &str, attempt: u32) -> bool {
        let record = self.tasks.get(task);
        record.is_some_and(|record| {
            record.state() == State::Running && record.attempts.len() == attempt as usize
        })
    }

    fn want(&mut self, task: Task, effects: &mut Effects) {
        let id = task.id.clone();
        let record = self.tasks.entry(id.clone()).or_default();
        match record.state() {
            State::Succeeded => return effects.settled.push(id),
            State::Failed if task.submission <= record.asked().submission => return effects.settled.push(id),
            State::Queued => self.queue.remove(record),
            State::Running => {}
            State::Idle | State::Failed => {
                if record.failure.take().is_some() {
                    record.forgiven_attempts = record.attempts.len() as u32;
                }
                record.set_state(State::Queued);
            }
        }
        // The same task may come with other paths, and those of the latest submission are the ones to trust.
        if record.task.as_ref().is_none_or(|known| known.submission < task.submission) {
            record.task = Some(task);
            effects.changed.insert(id);
        }
        if record.state() == State::Queued {
            self.queue.insert(record);
        }
    }

    fn withdraw(&mut self, id: &str, now: Millis, effects: &mut Effects) {
        if self.tasks.get(id).is_some_and(|record| record.state() == State::Running) {
            self.end_attempt(id, End::Preempted, None, now, effects);
        }
        if let Some(record) = self.tasks.get_mut(id).filter(|record| record.state() == State::Queued) {
            self.queue.remove(record);
            record.set_state(State::Idle);
        }
    }

    fn lose(&mut self, worker: &str, now: Millis, effects: &mut Effects) {
        let preempted = self.fleet.is_leaving(worker);
        for rank in self.fleet.remove(worker) {
            if !self.is_under_way(&rank.task, rank.attempt) {
                continue;
            }
            let lost = Failure::new(failure::Kind::Machine, format!("worker {worker} was lost"));
            let (end, failure) =
                if preempted { (End::Preempted, None) } else { (End::WorkerLost, Some(lost)) };
            self.end_attempt(&rank.task, end, failure, now, effects);
        }
    }

    fn take_report(&mut self, worker: &str, report: Report, now: Millis, effects: &mut Effects) {
        let Some(id) = &report.id else { return };
        let under_way = self.is_under_way(&id.task, id.attempt);
        let Some(record) = self.tasks.get_mut(&id.task) else { return };
        let asked_kind = record.asked().spec.as_ref().and_then(|spec| spec.kind_name());
        let Some(attempt) = record.attempts.get_mut((id.attempt as usize).wrapping_sub(1)) else { return };
        let Some(rank) = attempt.ranks.get_mut(id.rank as usize).filter(|rank| rank.worker == worker) else {
            return;
        };
        if let Some(totals) = &report.energy {
            energy::update(rank, totals, self.joules.entry(attempt.sweep.clone()).or_default());
        }
        if report.end.is_some() {
            self.fleet.release(worker, &rank.on().name, id);
        }
        let live = self.running.get_mut(&attempt.sweep).and_then(|running| running.get_mut(&id.task));
        let Some(live) = live.filter(|_| under_way) else {
            effects.changed.insert(id.task.clone());
            return;
        };
        let (end, failure) = match report.end {
            None => {
                live.progress = report.progress.unwrap_or_default();
                live.watts = report.watts;
                if now.abs_diff(live.saved_at) >= ENERGY_SAVE_INTERVAL {
                    live.saved_at = now;
                    effects.changed.insert(id.task.clone());
                }
                return;
            }
            Some(report::End::Result(result)) if result.kind_name() == asked_kind => {
                record.result = Some(result);
                (End::Succeeded, None)
            }
            Some(report::End::Result(_)) => {
                (End::Failed, Some(Failure::new(failure::Kind::Machine, "it answered another kind of task")))
            }
            Some(report::End::Failure(failure)) => (End::Failed, Some(failure)),
            Some(report::End::Stopped(_)) => (End::Preempted, None),
        };
        self.end_attempt(&id.task, end, failure, now, effects);
    }

    fn take_artifact(&mut self, artifact: Artifact, checkpoint_step: Option<u64>, effects: &mut Effects) {
        if !self.is_under_way(&artifact.task, artifact.attempt) {
            return;
        }
        let record = self.tasks.get_mut(&artifact.task).expect("it is under way");
        if let Some(step) = checkpoint_step.filter(|step| *step > record.checkpoint_step) {
            record.checkpoint_step = step;
            record.attempts[artifact.attempt as usize - 1].progressed = true;
        }
        effects.changed.insert(artifact.task.clone());
        let earlier = record.artifacts.insert(artifact.name.clone(), artifact.attempt);
        if let Some(attempt) = earlier.filter(|earlier| *earlier != artifact.attempt && artifact.name != LOG)
        {
            effects.obsolete.push(Artifact { attempt, ..artifact });
        }
    }

    /// Ends a running task's attempt, and settles the task or queues it again. A device stays taken until its
    /// rank's last report.
    fn end_attempt(
        &mut self,
        id: &str,
        end: End,
        failure: Option<Failure>,
        now: Millis,
        effects: &mut Effects,
    ) {
        let mut record = self.tasks.remove(id).expect("it is running");
        let number = record.attempts.len() as u32;
        let attempt = record.attempts.last_mut().expect("it is running");
        attempt.set_end(end);
        attempt.failure = failure;
        attempt.ended_at = now;
        if let Some(running) = self.running.get_mut(&attempt.sweep) {
            running.remove(id);
        }
        for (index, rank) in attempt.ranks.iter().enumerate() {
            let rank_id = RankId { task: id.to_owned(), attempt: number, rank: index as u32 };
            if self.fleet.is_running(&rank.worker, &rank.on().name, &rank_id) {
                effects
                    .commands
                    .push((rank.worker.clone(), Command { kind: Some(command::Kind::Stop(rank_id)) }));
            }
        }
        if end == End::Succeeded {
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
}
