//! The one thread that owns the state. Calls are applied in batches, and each batch is committed before any of
//! its commands or answers goes out.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use sedcoord_proto::Command;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::artifacts::Artifacts;
use crate::cluster::{Cluster, Records};
use crate::scheduler::Millis;
use crate::store::Store;

/// The most calls that wait, and that share a commit.
const BATCH: usize = 1024;

/// The commands for a worker are bounded by its devices: a start, a meeting and two stops for each.
pub(super) type Link = mpsc::UnboundedSender<Result<Command, Status>>;
type AfterCommit = Box<dyn FnOnce() + Send>;
type Call = Box<dyn FnOnce(&mut Core) -> AfterCommit + Send>;

/// What a call can reach.
pub(super) struct Core {
    pub cluster: Cluster,
    /// The current connection of each worker.
    pub links: HashMap<String, Link>,
    pub now: Millis,
    stopping: bool,
}

#[derive(Clone)]
pub(super) struct Engine {
    calls: mpsc::Sender<Call>,
    /// How many sweeps have finished. Watching it spares those who wait for one any polling delay.
    pub finished_sweeps: watch::Receiver<usize>,
}

impl Engine {
    /// The handle, and the function to run on a thread of its own.
    pub fn new(
        cluster: Cluster,
        mut store: Box<dyn Store>,
        artifacts: Artifacts,
    ) -> (Self, impl FnOnce() -> anyhow::Result<()> + Send) {
        let (calls, mut queue) = mpsc::channel(BATCH);
        let (finished, finished_sweeps) = watch::channel(0);
        let run = move || {
            let mut core = Core { cluster, links: HashMap::new(), now: 0, stopping: false };
            let mut batch = Vec::new();
            while !core.stopping && queue.blocking_recv_many(&mut batch, BATCH) > 0 {
                let after_commit = core.apply(batch.drain(..));
                let changes = core.cluster.take_changes();
                if changes != Records::default() {
                    store.commit(&changes.writes()).context("cannot store the state")?;
                }
                after_commit.into_iter().for_each(|action| action());
                core.cluster.effects.obsolete.drain(..).for_each(|artifact| artifacts.remove(&artifact));
                let count = core.cluster.plans().values().filter(|plan| plan.open().is_empty()).count();
                finished.send_if_modified(|known| std::mem::replace(known, count) != count);
            }
            Ok(())
        };
        (Self { calls, finished_sweeps }, run)
    }

    /// Runs `call`, and answers once what it changed is stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.queue(Box::new(|core| {
            let value = call(core);
            Box::new(|| drop(reply.send(value)))
        }))
        .await?;
        answer.await.map_err(|_| stopped())
    }

    /// Queues `call` and does not wait for it.
    pub async fn tell(&self, call: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Status> {
        self.queue(Box::new(|core| {
            call(core);
            Box::new(|| ())
        }))
        .await
    }

    pub async fn stop(&self) {
        self.tell(|core| core.stopping = true).await.ok();
    }

    async fn queue(&self, call: Call) -> Result<(), Status> {
        self.calls.send(call).await.map_err(|_| stopped())
    }
}

impl Core {
    fn apply(&mut self, calls: impl Iterator<Item = Call>) -> Vec<AfterCommit> {
        self.now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as Millis;
        let mut after_commit = Vec::new();
        for call in calls {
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
}

fn stopped() -> Status {
    Status::unavailable("the coordinator has stopped taking calls; its log says why")
}
