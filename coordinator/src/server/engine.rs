//! The one thread that owns the state. Calls are applied in batches, and each batch is committed before any of
//! its commands or answers goes out.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use sedcoord_proto::{Command, SweepStatus};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use super::file_check::lost_files;
use super::storage_health::StorageHealth;
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::scheduler::{Event, Millis, TaskId};
use crate::status::Snapshot;
use crate::store::Store;

/// The most calls that wait.
const QUEUE: usize = 4096;
/// A task's end is stored together with the next one's start.
const WRITES_A_CALL: usize = 2;
/// How often the cluster is told that time has passed.
const TICK: Duration = Duration::from_millis(250);
/// A longer gap means that this process stood still, and no worker could have reached it.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// Deleted tasks are forgotten this many at a time, once their files have gone.
const ERASED_TOGETHER: usize = 256;
const REMOVAL_RETRY: Duration = Duration::from_secs(5);

/// The commands for a worker are bounded by its ranks: a start, a meeting, stops and an acknowledgement for each.
pub(super) type Link = mpsc::UnboundedSender<Result<Command, Status>>;
type AfterCommit = Box<dyn FnOnce() + Send>;
type Call = Box<dyn FnOnce(&mut Core) -> AfterCommit + Send>;
type Read = Box<dyn FnOnce(&Core) + Send>;

/// The time of day.
pub(super) fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis
}

/// What a call can reach.
pub(super) struct Core {
    pub cluster: Cluster,
    /// The current connection of each worker.
    pub links: HashMap<String, Link>,
    pub now: Millis,
    storage: StorageHealth,
    /// The submissions whose earlier results' files are being looked for.
    checking: HashSet<u64>,
    ticked_at: Instant,
    stopping: bool,
}

#[derive(Clone)]
pub(super) struct Engine {
    calls: mpsc::Sender<Call>,
    reads: mpsc::Sender<Read>,
    /// Why a commit failed. Callers are told, since the log may be on the same full disk.
    failure: Arc<OnceLock<String>>,
    pub storage: StorageHealth,
    /// How many sweeps have passed inspection and how many have finished. Watching it spares those who wait for
    /// either any polling delay.
    pub milestones: watch::Receiver<[usize; 2]>,
}

impl Engine {
    /// The handle, and the function to run on a thread of its own.
    pub fn new(
        cluster: Cluster,
        mut store: Box<dyn Store>,
        artifacts: Artifacts,
    ) -> (Self, impl FnOnce() -> anyhow::Result<()> + Send) {
        let ((calls, mut queue), (reads, mut read_queue)) =
            (mpsc::channel(QUEUE), mpsc::channel::<Read>(QUEUE));
        let (reached, milestones) = watch::channel([0; 2]);
        let (runtime, own_calls) = (Handle::current(), calls.downgrade());
        let failure = Arc::new(OnceLock::new());
        let failed = failure.clone();
        let storage = StorageHealth::default();
        let health = storage.clone();
        let run = move || {
            let mut core = Core {
                cluster,
                links: HashMap::new(),
                now: now(),
                storage: health,
                checking: HashSet::new(),
                ticked_at: Instant::now(),
                stopping: false,
            };
            let (mut batch, mut pending_reads) = (Vec::new(), Vec::new());
            loop {
                let after_commit = core.apply(batch.drain(..));
                let writes = core.cluster.take_changes();
                if !writes.is_empty() {
                    let stored = store.commit(&writes).context("cannot store the state");
                    stored.inspect_err(|error| drop(failed.set(format!("{error:#}"))))?;
                }
                after_commit.into_iter().for_each(|action| action());
                let effects = &mut core.cluster.effects;
                effects.obsolete.drain(..).for_each(|artifact| artifacts.remove(&artifact));
                if !effects.doomed.is_empty() {
                    runtime.spawn(erase(
                        std::mem::take(&mut effects.doomed),
                        artifacts.clone(),
                        own_calls.clone(),
                    ));
                }
                if !effects.unused_score_files.is_empty() {
                    runtime.spawn(
                        artifacts.clone().remove_score_files(std::mem::take(&mut effects.unused_score_files)),
                    );
                }
                for name in std::mem::take(&mut core.cluster.sweeps_to_check) {
                    let Ok(sweep) = core.cluster.snapshot(&name, None) else { continue };
                    core.checking.insert(sweep.view().plan.record().submission);
                    runtime.spawn(check_files(sweep, artifacts.clone(), own_calls.clone()));
                }
                let counts = core.milestones();
                reached.send_if_modified(|known| std::mem::replace(known, counts) != counts);
                if core.stopping || queue.is_closed() {
                    return Ok(());
                }
                runtime.block_on(async {
                    tokio::select! {
                        _ = queue.recv_many(&mut batch, store.best_commit_size() / WRITES_A_CALL) => {}
                        _ = read_queue.recv_many(&mut pending_reads, QUEUE) => {}
                        () = tokio::time::sleep_until((core.ticked_at + TICK).into()) => {}
                    }
                });
                // Here all that they can see is stored.
                pending_reads.extend(std::iter::from_fn(|| read_queue.try_recv().ok()).take(QUEUE));
                core.now = now();
                pending_reads.drain(..).for_each(|read| read(&core));
            }
        };
        (Self { calls, reads, failure, storage, milestones }, run)
    }

    /// Runs `call`, and answers once what it changed is stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let call: Call = Box::new(|core| {
            let value = call(core);
            Box::new(|| drop(reply.send(value)))
        });
        self.calls.send(call).await.map_err(|_| self.stopped())?;
        answer.await.map_err(|_| self.stopped())
    }

    /// Looks at the state as it was last stored, ahead of the calls that wait.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.reads.send(Box::new(|core| drop(reply.send(read(core))))).await.map_err(|_| self.stopped())?;
        answer.await.map_err(|_| self.stopped())
    }

    /// Queues `call` and does not wait for it.
    pub async fn tell(&self, call: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Status> {
        self.calls.send(unanswered(call)).await.map_err(|_| self.stopped())
    }

    pub async fn stop(&self) {
        self.tell(|core| core.stopping = true).await.ok();
    }

    fn stopped(&self) -> Status {
        Status::unavailable(
            self.failure.get().map_or("the coordinator has stopped taking calls", String::as_str),
        )
    }
}

impl Core {
    /// Adds to a sweep's status what the cluster cannot know, since it does no I/O.
    pub fn amend(&self, status: &mut SweepStatus) {
        if status.finished && self.checking.contains(&status.submission) {
            status.finished = false;
            status.state = "running".into();
        }
        if let Some(fault) = self.storage.fault().filter(|_| !status.finished) {
            status.state = "blocked".into();
            status
                .warnings
                .insert(0, format!("the coordinator {fault}; workers keep their files until it can"));
        }
    }

    fn apply(&mut self, calls: impl Iterator<Item = Call>) -> Vec<AfterCommit> {
        let elapsed = self.ticked_at.elapsed();
        let tick = (elapsed >= TICK).then(|| {
            self.ticked_at += elapsed;
            let event = Event::Elapsed(elapsed.min(LONGEST_TICK).as_millis() as Millis);
            unanswered(|core| core.cluster.handle(event, core.now))
        });
        let mut after_commit = Vec::new();
        for call in calls.chain(tick) {
            after_commit.push(call(self));
            // Addressed now, so that a worker that reconnects within the batch gets none of its old commands.
            for (worker, command) in self.cluster.effects.commands.drain(..) {
                if let Some(link) = self.links.get(&worker).cloned() {
                    after_commit.push(Box::new(move || drop(link.send(Ok(command)))));
                }
            }
        }
        after_commit
    }

    fn milestones(&self) -> [usize; 2] {
        let plans = || self.cluster.current_plans();
        [
            plans().filter(|plan| plan.is_inspected()).count(),
            plans()
                .filter(|plan| plan.is_finished() && !self.checking.contains(&plan.record().submission))
                .count(),
        ]
    }
}

fn unanswered(call: impl FnOnce(&mut Core) + Send + 'static) -> Call {
    Box::new(|core| {
        call(core);
        Box::new(|| ())
    })
}

/// Has the sweep's lost files made again. Until this returns, the sweep does not show as finished.
async fn check_files(sweep: Snapshot, artifacts: Artifacts, calls: mpsc::WeakSender<Call>) -> Option<()> {
    let submission = sweep.view().plan.record().submission;
    let lost = lost_files(sweep, None, &artifacts).await;
    let finish = move |core: &mut Core| {
        core.checking.remove(&submission);
        core.cluster.make_again(&lost, core.now);
    };
    calls.upgrade()?.send(unanswered(finish)).await.ok()
}

/// Removes deleted tasks' files. If the engine stops first, the next one finds the tasks and starts again.
async fn erase(tasks: Vec<TaskId>, artifacts: Artifacts, calls: mpsc::WeakSender<Call>) -> Option<()> {
    let engine = || calls.upgrade().filter(|calls| !calls.is_closed());
    for tasks in tasks.chunks(ERASED_TOGETHER) {
        for task in tasks {
            engine()?;
            while let Err(error) = artifacts.remove_task(task).await {
                tracing::warn!("cannot remove the files of a deleted task, and will try again: {error:#}");
                tokio::time::sleep(REMOVAL_RETRY).await;
                engine()?;
            }
        }
        let event = Event::Erased(tasks.to_vec());
        engine()?.send(unanswered(|core| core.cluster.handle(event, core.now))).await.ok()?;
    }
    Some(())
}
