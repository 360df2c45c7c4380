//! Decides which task runs where, and what follows when an attempt ends.
//!
//! It knows tasks and devices and nothing of sound, and it owns no socket, store or clock: an [`Event`] and the
//! time go in, and [`Effects`] come out. The work for an event grows with the sweeps and the device models, but
//! never with the number of tasks.

mod allowance;
mod attempts;
mod fleet;
mod inspections;
mod live;
mod placement;
mod queue;
mod retry;
mod seats;
mod shelf;
mod spans;
mod tally;
mod tasks;
mod terms;
#[cfg(test)]
mod tests;
mod wishes;
mod workers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use prost::Message;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{
    Artifact, Command, Device, Fault, NetworkScores, RankId, Report, TaskRecord, TaskResult, command, device,
};

pub use allowance::Budget;
pub use fleet::Capabilities;
use fleet::Fleet;
pub use live::Live;
pub use placement::Waiting;
use queue::{Queue, Shares};
pub use spans::Spans;
pub use tally::{Joules, Tally, WAIT_BOUNDS_SECONDS};
pub use tasks::{TaskId, Tasks};
pub use terms::{Needs, Order, Terms};
use workers::Absence;

/// Milliseconds since 1970, or a length of time in milliseconds.
pub type Millis = u64;

/// Something that the scheduler must react to.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "events are never kept, and most are reports")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// A sweep needs this task's result, on terms that replace any earlier ones. A failed task stays so.
    Wanted { id: TaskId, terms: Arc<Terms> },
    /// No sweep needs this task any more. If it runs it is told to stop, and its checkpoint is kept.
    Withdrawn(TaskId),
    /// Like [`Event::Withdrawn`], but a worker that is away keeps its lease, in case its rank has finished already.
    WithdrawnUnlessDone(TaskId),
    /// A failed task gets a new allowance of attempts, at the wish of `submission`.
    Revived { id: TaskId, submission: u64 },
    /// The files of these deleted tasks are gone.
    Erased(Vec<TaskId>),
    /// A worker has connected, and `held` has the latest report of each of its ranks. Other workers' ranks reach
    /// its own at `address`.
    Joined {
        worker: String,
        address: IpAddr,
        devices: Vec<Device>,
        held: Vec<Report>,
        leaving: bool,
        capabilities: Capabilities,
    },
    /// A worker is shutting down, and takes no more tasks.
    Leaving(String),
    /// A worker's devices that these faults affect take no tasks, and its others do.
    Health { worker: String, faults: Vec<Fault> },
    /// A worker's connection is gone. Its ranks stay its own until its lease runs out.
    Disconnected(String),
    /// A worker and its ranks are given up.
    Lost(String),
    /// The coordinator has been listening for this much longer. Leases are counted in this time, so neither a
    /// clock that jumps nor a coordinator that was frozen ends one early.
    Elapsed(Millis),
    /// A rank has said how it is doing.
    Reported { worker: String, report: Report },
    /// An artifact is on disk.
    Stored { artifact: Artifact, checkpoint_step: Option<u64> },
}

/// What the caller must do, once it has stored the changed records.
#[derive(Debug, Default)]
pub struct Effects {
    /// Commands, each with the worker that it is for.
    pub commands: Vec<(String, Command)>,
    /// Artifacts that no record points to any more.
    pub obsolete: Vec<Artifact>,
    /// Deleted tasks. Their files are to be removed, and [`Event::Erased`] says when they have been.
    pub doomed: Vec<TaskId>,
    /// Files of scores that no record points to any more.
    pub unused_score_files: Vec<u64>,
    /// Tasks whose state or curve has changed.
    pub touched: Vec<TaskId>,
}

impl Effects {
    fn send(&mut self, worker: &str, command: command::Kind) {
        self.commands.push((worker.to_owned(), Command { kind: Some(command) }));
    }
}

/// The state of all tasks and devices.
#[derive(Debug, Default)]
pub struct Scheduler {
    tasks: Tasks,
    queue: Queue,
    fleet: Fleet,
    running: BTreeMap<TaskId, Live>,
    shares: Shares,
    /// Wide tasks that are gathering devices, in the order in which they began to.
    holders: Vec<TaskId>,
    /// For each group, its device model and how many running or succeeded tasks hold it to that.
    group_models: HashMap<String, (String, usize)>,
    /// Workers that have ranks under way and no connection.
    away: BTreeMap<String, Absence>,
    lease: Millis,
    lapsed_leases: u64,
    drained: BTreeSet<String>,
    changed_drains: BTreeSet<String>,
    tallies: BTreeMap<String, Tally>,
    /// Loaded tasks whose full scores are still in their records.
    holding_scores: Vec<TaskId>,
    /// The time of the latest event.
    now: Millis,
    /// Something has happened that may let a task start.
    may_start: bool,
}

impl Scheduler {
    /// Takes in a stored task. If it was running, its workers have a whole lease in which to claim it.
    pub fn load_task(&mut self, bytes: &[u8], effects: &mut Effects) -> anyhow::Result<()> {
        let record = TaskRecord::decode(bytes)?;
        let Some(task) = &record.task else { anyhow::bail!("it names no task") };
        let id = TaskId::from(task.id.as_str());
        for (index, attempt) in record.attempts.iter().enumerate() {
            self.tally_of(&attempt.sweep).add_stored(attempt, index);
        }
        match (record.state(), record.attempts.last()) {
            (State::Running, Some(attempt)) => {
                for (rank_id, rank) in rank_ids(&record).zip(&attempt.ranks) {
                    self.away.entry(rank.worker.clone()).or_default().ranks.push(rank_id);
                    self.fleet.awaits_gpu |= rank.on().kind() == device::Kind::Cuda;
                }
                self.running.insert(id.clone(), Live::new(attempt.ranks.len(), attempt.started_at));
                self.hold_group(&record);
            }
            (State::Running, None) => anyhow::bail!("it is running without an attempt"),
            (State::Succeeded, _) => self.hold_group(&record),
            (State::Deleting, _) => effects.doomed.push(id.clone()),
            (State::Waiting | State::Failed, _) => {}
        }
        if record.scores().is_some_and(|scores| scores.stored.is_none()) {
            self.holding_scores.push(id.clone());
        }
        self.tasks.load(id, record, bytes);
        Ok(())
    }

    /// Lets `change` replace the scores of up to `most` loaded tasks that still hold their full scores, as those of
    /// state format 2 do. Each task is offered once. `None` when there is none left.
    pub fn replace_full_scores<T>(
        &mut self,
        most: usize,
        change: impl FnOnce(Vec<&mut NetworkScores>) -> T,
    ) -> Option<T> {
        let ids = self.holding_scores.split_off(self.holding_scores.len().saturating_sub(most));
        let mut results = Vec::from_iter(ids.iter().map(|id| self.tasks.edit(id).result.take()));
        let scores = Vec::from_iter(results.iter_mut().flatten().filter_map(TaskResult::scores_mut));
        let outcome = (!ids.is_empty()).then(|| change(scores));
        ids.iter().zip(results).for_each(|(id, result)| self.tasks.edit(id).result = result);
        outcome
    }

    /// Takes in an event. No task starts until [`Scheduler::dispatch`], so that the caller can first ask for
    /// the tasks that follow from the finished ones.
    pub fn apply(&mut self, event: Event, now: Millis, effects: &mut Effects) {
        self.now = now;
        // Nearly all events are reports of progress, and those free no device.
        self.may_start |= !matches!(&event, Event::Reported { report, .. } if report.end.is_none());
        match event {
            Event::Wanted { id, terms } => self.want(id, terms, now),
            Event::Withdrawn(id) => self.withdraw(&id, now, effects),
            Event::WithdrawnUnlessDone(id) => {
                self.queue.forget(&id);
                self.tell_to_stop(&id, effects);
            }
            Event::Revived { id, submission } => self.revive(id, submission, effects),
            Event::Erased(ids) => ids.into_iter().for_each(|id| self.erase(id, now)),
            Event::Joined { worker, address, devices, held, leaving, capabilities } => {
                let expected = self.part_from(&worker);
                self.fleet.join(
                    &worker,
                    address,
                    devices,
                    capabilities,
                    leaving,
                    self.drained.contains(&worker),
                );
                self.adopt(&worker, expected, held, now, effects);
            }
            Event::Leaving(worker) => self.fleet.set_leaving(&worker),
            Event::Health { worker, faults } => self.fleet.set_faults(&worker, faults),
            Event::Disconnected(worker) => self.disconnect(worker, now, effects),
            Event::Lost(worker) => self.lose(&worker, now, effects),
            Event::Elapsed(time) => self.run_leases(time, now, effects),
            Event::Reported { worker, report } => self.take_report(&worker, report, now, effects),
            Event::Stored { artifact, checkpoint_step } => {
                self.take_artifact(artifact, checkpoint_step, effects)
            }
        }
    }

    /// The records of the tasks that have ever started.
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// The encoded records that have changed since the last call; `None` for one that is gone.
    pub fn take_changed_tasks(&mut self) -> Vec<(TaskId, Option<Vec<u8>>)> {
        let changes = self.tasks.take_changes();
        for (id, _) in &changes {
            if let Some(live) = self.running.get_mut(id) {
                live.unstored.clear();
            }
        }
        changes
    }

    /// The tasks that are running.
    pub fn running(&self) -> impl Iterator<Item = (&TaskRecord, &Live)> {
        self.running.iter().map(|(id, live)| (self.tasks.running(id), live))
    }

    /// The totals of all the attempts that were started for `sweep`.
    pub fn tally(&self, sweep: &str) -> Option<&Tally> {
        self.tallies.get(sweep)
    }

    /// The energy of those attempts, running ones included.
    pub fn joules(&self, sweep: &str) -> Option<&Joules> {
        self.tally(sweep).map(|tally| &tally.joules)
    }

    /// Whether anything has happened since the last dispatch that may let a task start.
    pub fn may_start(&self) -> bool {
        self.may_start
    }

    /// The devices that take a task without requirements, with those that absent workers are using.
    pub fn compute_devices(&self) -> usize {
        let is_compute = |rank: &&RankId| {
            let attempt = self.tasks.get(&rank.task).and_then(|record| record.attempts.last().cloned());
            attempt.is_some_and(|attempt| {
                attempt.ranks.iter().all(|rank| rank.on().kind() != device::Kind::Host)
            })
        };
        let absent = self.away.values().flat_map(|absence| &absence.ranks).filter(is_compute);
        self.fleet.devices_for(&Needs::default()) + absent.count()
    }

    /// Has a running task's record stored now. Reports of progress alone are stored only now and then.
    pub fn save(&mut self, id: &TaskId) {
        if self.running.contains_key(id) {
            self.tasks.edit(id);
        }
    }

    /// Whether results and artifacts from this attempt are taken.
    pub fn is_under_way(&self, task: &str, attempt: u32) -> bool {
        self.running.contains_key(task) && self.tasks.running(task).attempts.len() == attempt as usize
    }

    /// A copy of the records of `ids` and of the sweep's totals, from which to gather results on another thread.
    pub fn excerpt<'a>(&self, sweep: &str, ids: impl Iterator<Item = &'a TaskId>) -> Self {
        let tallies = self.tally(sweep).map(|tally| (sweep.to_owned(), tally.clone())).into_iter().collect();
        Self { tasks: self.tasks.excerpt(ids), tallies, ..Self::default() }
    }

    fn tally_of(&mut self, sweep: &str) -> &mut Tally {
        self.tallies.entry(sweep.to_owned()).or_default()
    }
}

/// Of the task's latest attempt.
fn rank_ids(record: &TaskRecord) -> impl Iterator<Item = RankId> {
    let attempt = record.attempts.last().expect("it has started");
    (0..attempt.ranks.len() as u32).map(|rank| RankId {
        task: record.asked().id.clone(),
        attempt: record.attempts.len() as u32,
        rank,
        started_at: attempt.started_at,
    })
}
