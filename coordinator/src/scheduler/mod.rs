//! Decides which task runs where, and what follows when an attempt ends.
//!
//! It knows tasks and devices and nothing of sound, and it owns no socket, disk or clock: an [`Event`] and the
//! time go in, and [`Effects`] come out. The work for an event grows with the sweeps and the device models, but
//! never with the number of tasks that wait.

mod attempts;
mod energy;
mod fleet;
mod live;
mod placement;
mod queue;
mod retry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use sedcoord_proto::artifact::LOG;
use sedcoord_proto::attempt::End;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{Artifact, Command, Device, Report, Task, TaskRecord, WorkerStatus};

pub use energy::Joules;
use fleet::Fleet;
pub use live::Live;
use live::Verdict;
use queue::Queue;

/// Milliseconds since 1970.
pub type Millis = u64;
/// Every task ever asked for, by its identity.
pub type Tasks = HashMap<String, TaskRecord>;

/// A running task's energy is stored this often; its end and its checkpoints are stored at once.
const ENERGY_SAVE_INTERVAL: Millis = 2_000;

/// Something that the scheduler must react to.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "events are never kept, and most are reports")]
pub enum Event {
    /// A sweep needs this task's result.
    Wanted(Task),
    /// No sweep needs this task any more. Its checkpoint is kept.
    Withdrawn(String),
    /// A worker has registered, with nothing running. Other workers' ranks reach its own at `address`.
    Joined { worker: String, address: IpAddr, devices: Vec<Device> },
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

/// The state of all tasks and devices.
#[derive(Debug, Default)]
pub struct Scheduler {
    tasks: Tasks,
    queue: Queue,
    fleet: Fleet,
    /// By the sweep that pays for the attempt, then by task.
    running: BTreeMap<String, BTreeMap<String, Live>>,
    /// How many devices each sweep's running tasks have.
    shares: HashMap<String, usize>,
    /// Wide tasks that are gathering devices, in the order in which they began to.
    holders: Vec<String>,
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
            Event::Joined { worker, address, devices } => {
                self.lose(&worker, now, effects);
                self.fleet.join(worker, address, devices);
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
            self.end_attempt(id, Verdict::preempted(), now, effects);
        }
        if let Some(record) = self.tasks.get_mut(id).filter(|record| record.state() == State::Queued) {
            self.queue.remove(record);
            record.set_state(State::Idle);
        }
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
        if let Some(attempt) =
            earlier.filter(|earlier| *earlier != artifact.attempt && !artifact.name.ends_with(LOG))
        {
            effects.obsolete.push(Artifact { attempt, ..artifact });
        }
    }
}
