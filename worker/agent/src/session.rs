//! The connection to the coordinator, and the attempts that it orders.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::{Access, Client, TLS_HINT, Unreachable};
use sedcoord_proto::report::End;
use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{Command, Hello, Meet, NUMERICS_VERSION, RankId, Report, Start, WorkerMessage, command};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::BadOptions;
use crate::attempt::{Attempt, Host};
use crate::network;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long stopped attempts get to store a checkpoint that is on its way, and the coordinator to say goodbye.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// Registers, works, and registers again whenever the connection breaks.
pub(crate) async fn serve(
    access: &Access,
    host: Arc<Host>,
    address: Option<IpAddr>,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut agent = Agent { name: worker_name(), host, address, last_reports: BTreeMap::new() };
    let mut shutdown = pin!(shutdown);
    let mut pause = Duration::ZERO;
    loop {
        let registered = tokio::select! {
            registered = async { tokio::time::sleep(pause).await; agent.register(access).await } => registered,
            () = &mut shutdown => return Ok(()),
        };
        match registered {
            Ok(link) => match agent.work(link, shutdown.as_mut()).await {
                Ok(()) => return Ok(()),
                Err(error) => {
                    tracing::info!("lost the coordinator ({error:#}); its tasks here were stopped");
                    pause = FIRST_RETRY;
                }
            },
            Err(error) if error.is::<BadOptions>() => return Err(error),
            Err(error) => {
                if pause <= FIRST_RETRY {
                    tracing::info!("{error}; trying again until it does");
                }
                pause = (pause * 2).clamp(2 * FIRST_RETRY, LONGEST_RETRY);
            }
        }
    }
}

struct Agent {
    name: String,
    host: Arc<Host>,
    /// For the ranks, if the user chose it.
    address: Option<IpAddr>,
    /// By device. Replayed at each registration, so that an attempt that was cut off is still paid for.
    last_reports: BTreeMap<String, Report>,
}

struct Link {
    client: Client,
    outbox: mpsc::Sender<WorkerMessage>,
    commands: Streaming<Command>,
}

#[derive(Default)]
struct Running {
    attempts: JoinSet<(Start, Report)>,
    /// Each passes on its rank's rendezvous. Dropping one stops its attempt.
    controls: HashMap<RankId, watch::Sender<Option<String>>>,
}

impl Agent {
    async fn register(&self, access: &Access) -> anyhow::Result<Link> {
        let (mut client, coordinator) = access.reach().await.map_err(|error| match error {
            Unreachable::Untrusted(..) => BadOptions(error.to_string()).into(),
            Unreachable::Silent(_) => anyhow::Error::new(error),
        })?;
        let address = match self.address {
            Some(address) => address,
            None => network::address_towards(&coordinator).await?,
        };
        let (outbox, messages) = mpsc::channel(64);
        let hello = Hello {
            worker: self.name.clone(),
            devices: self.host.slots.iter().map(|slot| slot.device.clone()).collect(),
            numerics_version: NUMERICS_VERSION,
            held: self.last_reports.values().cloned().collect(),
            leaving: false,
            address: address.to_string(),
        };
        outbox.send(WorkerMessage { kind: Some(Kind::Hello(hello)) }).await?;
        let commands = client.work(ReceiverStream::new(messages)).await.map_err(refusal)?.into_inner();
        let devices: Vec<&str> = self.host.slots.iter().map(|slot| slot.device.name.as_str()).collect();
        tracing::info!("registered as {} with {}", self.name, devices.join(", "));
        Ok(Link { client, outbox, commands })
    }

    /// Returns `Ok` after `shutdown`, and an error when the connection breaks. No attempt outlives it.
    async fn work(
        &mut self,
        mut link: Link,
        shutdown: Pin<&mut impl Future<Output = ()>>,
    ) -> anyhow::Result<()> {
        let mut running = Running::default();
        let outcome = self.obey(&mut link, &mut running, shutdown).await;
        running.controls.clear();
        let wind_down = async {
            // Said first, so that the devices about to be freed get no new task.
            link.outbox.send(WorkerMessage { kind: Some(Kind::Leaving(Default::default())) }).await.ok();
            while let Some(finished) = running.attempts.join_next().await {
                if let Ok((start, report)) = finished {
                    self.finish(&link.outbox, start, report).await;
                }
            }
            // The coordinator ends its side once it has read everything from ours.
            drop(link.outbox);
            while let Ok(Some(_)) = link.commands.message().await {}
        };
        tokio::time::timeout(WIND_DOWN, wind_down).await.ok();
        running.attempts.shutdown().await;
        outcome
    }

    async fn obey(
        &mut self,
        link: &mut Link,
        running: &mut Running,
        mut shutdown: Pin<&mut impl Future<Output = ()>>,
    ) -> anyhow::Result<()> {
        loop {
            tokio::select! {
                () = &mut shutdown => return Ok(()),
                Some(finished) = running.attempts.join_next() => {
                    let (start, report) = finished?;
                    running.controls.retain(|id, _| Some(id) != start.id.as_ref());
                    self.finish(&link.outbox, start, report).await;
                }
                command = link.commands.message() => {
                    let command = command.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
                    match command.context("it closed the connection")?.kind {
                        Some(command::Kind::Start(start)) => self.begin(link, running, start)?,
                        Some(command::Kind::Stop(id)) => drop(running.controls.remove(&id)),
                        Some(command::Kind::Meet(Meet { id, rendezvous })) => {
                            if let Some(control) = id.and_then(|id| running.controls.get(&id)) {
                                control.send_replace(Some(rendezvous));
                            }
                        }
                        Some(command::Kind::Ack(_)) => {}
                        None => tracing::warn!("ignoring a command from a newer coordinator"),
                    }
                }
            }
        }
    }

    fn begin(&self, link: &Link, running: &mut Running, start: Start) -> anyhow::Result<()> {
        let id = start.id.clone().context("it ordered a nameless task")?;
        let slot = self.host.slots.iter().find(|slot| slot.device.name == start.device);
        let slot = slot.context("it named an unknown device")?.clone();
        tracing::info!("{}: attempt {} starts on {}", start.label, id.attempt, start.device);
        let (control_sender, control) = watch::channel(None);
        running.controls.insert(id.clone(), control_sender);
        let (host, client, reports) = (self.host.clone(), link.client.clone(), link.outbox.clone());
        let attempt = Attempt { host, client, slot, id, start: start.clone(), reports, control };
        running.attempts.spawn(async move { (start, attempt.run().await) });
        Ok(())
    }

    async fn finish(&mut self, outbox: &mpsc::Sender<WorkerMessage>, start: Start, report: Report) {
        match &report.end {
            Some(End::Result(_)) => tracing::info!("{}: done", start.label),
            Some(End::Failure(failure)) => tracing::info!("{}: failed: {}", start.label, failure.message),
            _ => tracing::info!("{}: stopped", start.label),
        }
        self.last_reports.insert(start.device, report.clone());
        // If the connection is gone, the next registration replays it.
        outbox.send(WorkerMessage { kind: Some(Kind::Report(report)) }).await.ok();
    }
}

/// A wrong token or version stays wrong, so it ends the worker; anything else is tried again.
fn refusal(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unauthenticated | Code::FailedPrecondition | Code::InvalidArgument => {
            BadOptions(format!("the coordinator refused this worker: {}", status.message())).into()
        }
        _ => anyhow::anyhow!("the coordinator does not take workers ({}; {TLS_HINT})", status.message()),
    }
}

/// Containers share host names and process numbers, hence the random part.
fn worker_name() -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}-{:08x}", host.to_string_lossy(), RandomState::new().hash_one(()) as u32)
}
