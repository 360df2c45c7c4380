//! The connection to the coordinator, and when the worker leaves.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::{Access, Client, TLS_HINT, Unreachable};
use sedcoord_proto::command::Kind;
use sedcoord_proto::{Allow, Command, Fault, Hello, Meet, NUMERICS_VERSION, Start, device};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::attempt::{Attempt, Host};
use crate::holdings::Holdings;
use crate::transfer::Uplink;
use crate::{BadOptions, Options, health, network};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Short, since the worker's lease is running.
const LONGEST_RETRY: Duration = Duration::from_secs(1);

struct Session<'a> {
    access: &'a Access,
    options: &'a Options,
    host: Arc<Host>,
    holdings: watch::Sender<Holdings>,
    /// Set while the worker is registered.
    client: watch::Sender<Option<Client>>,
}

/// Works until `shutdown`, or until it has been idle for long enough. No rank outlives this call.
pub(crate) async fn serve(
    access: &Access,
    host: Arc<Host>,
    options: &Options,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (holdings, client) = Default::default();
    let session = Session { access, options, host, holdings, client };
    let mut attempts = JoinSet::new();
    let work = async {
        let outcome = tokio::select! {
            () = shutdown => Ok(()),
            idle = session.idleness() => idle,
            // `coord run` has no other worker, and would wait for ever.
            broken = session.breakdown(), if options.exit_with_stdin => broken,
        };
        session.leave().await;
        outcome
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        Err(error) = session.stay_connected(&mut attempts) => Err(error),
    };
    attempts.shutdown().await;
    outcome
}

impl Session<'_> {
    /// Registers, obeys, and registers again whenever the connection breaks. Attempts run on meanwhile.
    async fn stay_connected(&self, attempts: &mut JoinSet<()>) -> anyhow::Result<Infallible> {
        let mut pause = FIRST_RETRY;
        loop {
            match self.register().await {
                Ok(commands) => {
                    let cause = self.obey(commands, attempts).await?;
                    if !self.holdings.borrow().is_leaving() {
                        tracing::info!("lost the coordinator ({cause}); any tasks here carry on");
                    }
                    pause = FIRST_RETRY;
                }
                Err(error) if error.is::<BadOptions>() => return Err(error),
                Err(error) => {
                    if pause == FIRST_RETRY {
                        tracing::info!("{error}; trying again");
                    }
                    pause = LONGEST_RETRY.min(2 * pause);
                }
            }
            self.holdings.send_modify(Holdings::disconnect);
            self.client.send_replace(None);
            // Spread out, so that a new leader does not meet all of its workers at once.
            tokio::time::sleep(pause / 2 + pause * u32::from(random() as u8) / 512).await;
        }
    }

    async fn register(&self) -> anyhow::Result<Streaming<Command>> {
        let (mut client, coordinator) = self.access.reach().await.map_err(|error| match error {
            Unreachable::Untrusted(..) => BadOptions(error.to_string()).into(),
            _ => anyhow::Error::new(error),
        })?;
        let address: IpAddr = match self.options.collective_address {
            Some(address) => address,
            None => network::address_towards(&coordinator).await?,
        };
        let hello = Hello {
            worker: self.host.name.clone(),
            devices: self.host.slots.iter().map(|slot| slot.device.clone()).collect(),
            numerics_version: NUMERICS_VERSION,
            added_settings: sedcoord_sweep::known_additions().into_iter().collect(),
            address: address.to_string(),
            ..Hello::default()
        };
        let messages = UnboundedReceiverStream::new(self.update(|holdings| holdings.connect(hello)));
        let commands = client.work(messages).await.map_err(refusal)?.into_inner();
        let devices: Vec<&str> = self.host.slots.iter().map(|slot| slot.device.name.as_str()).collect();
        tracing::info!("registered as {} with {}", self.host.name, devices.join(", "));
        self.client.send_replace(Some(client));
        Ok(commands)
    }

    /// Returns why the connection broke.
    async fn obey(
        &self,
        mut commands: Streaming<Command>,
        attempts: &mut JoinSet<()>,
    ) -> anyhow::Result<String> {
        loop {
            let command = tokio::select! {
                command = commands.message() => command,
                Some(ended) = attempts.join_next() => {
                    ended.context("the agent has a bug")?;
                    continue;
                }
            };
            match command.map(|command| command.map(|command| command.kind)) {
                Ok(Some(Some(Kind::Start(start)))) => self.begin(start, attempts)?,
                Ok(Some(Some(Kind::Stop(id)))) => self.update(|holdings| holdings.stop(&id)),
                Ok(Some(Some(Kind::Ack(id)))) => self.update(|holdings| holdings.acknowledge(&id)),
                Ok(Some(Some(Kind::Meet(Meet { id, rendezvous })))) => {
                    self.update(|holdings| holdings.meet(&id.unwrap_or_default(), rendezvous));
                }
                Ok(Some(Some(Kind::Allow(Allow { id, allowance })))) => {
                    self.update(|holdings| holdings.allow(&id.unwrap_or_default(), allowance));
                }
                Ok(Some(None)) => tracing::warn!("ignoring a command from a newer coordinator"),
                Ok(None) => return Ok("it closed the connection".into()),
                Err(status) => return Ok(status.message().into()),
            }
        }
    }

    fn begin(&self, start: Start, attempts: &mut JoinSet<()>) -> anyhow::Result<()> {
        let id = start.id.clone().context("the coordinator ordered a nameless task")?;
        let slot = self.host.slots.iter().find(|slot| slot.device.name == start.device);
        let slot = slot.context("the coordinator named an unknown device")?.clone();
        if let Some(control) = self.update(|holdings| holdings.begin(&id, &start)) {
            tracing::info!("{}: attempt {} starts on {}", start.label, id.attempt, start.device);
            let (host, holdings, uplink) =
                (self.host.clone(), self.holdings.clone(), Uplink(self.client.subscribe()));
            attempts.spawn(Attempt { host, uplink, slot, id, start, holdings, control }.run());
        }
        Ok(())
    }

    /// Completes when the worker has had nothing to do for the time that `--exit-when-idle` gives.
    async fn idleness(&self) -> anyhow::Result<()> {
        let Some(seconds) = self.options.exit_when_idle else { return std::future::pending().await };
        let mut holdings = self.holdings.subscribe();
        loop {
            let begun = holdings.wait_for(Holdings::is_idle).await?.begun;
            let busy = holdings.wait_for(|holdings| holdings.begun != begun);
            if tokio::time::timeout(Duration::from_secs(seconds.into()), busy).await.is_err() {
                break;
            }
        }
        anyhow::ensure!(
            self.client.borrow().is_some(),
            "no task for {seconds} s, and no coordinator answers"
        );
        tracing::info!("no task for {seconds} s");
        self.holdings.borrow().faults().first().map_or(Ok(()), |fault| Err(out_of_service(fault)))
    }

    /// Completes, with the reason, when none of the compute devices takes tasks.
    async fn breakdown(&self) -> anyhow::Result<()> {
        let is_broken = |holdings: &Holdings| {
            let mut compute = self.host.slots.iter().filter(|slot| slot.device.kind() != device::Kind::Host);
            compute.all(|slot| holdings.faults().iter().any(|fault| fault.affects(&slot.device.name)))
        };
        Err(out_of_service(&self.holdings.subscribe().wait_for(is_broken).await?.faults()[0]))
    }

    /// Returns once the coordinator has every rank's checkpoint and last report, or the grace period is over.
    async fn leave(&self) {
        let grace = self.host.grace;
        self.update(|holdings| holdings.leave(grace));
        let (mut holdings, mut client) = (self.holdings.subscribe(), self.client.subscribe());
        let goodbye = async {
            holdings.wait_for(Holdings::is_idle).await.ok();
            // A call that is still being made has yet to deliver its `Hello`.
            if !self.holdings.borrow().is_empty() {
                client.wait_for(Option::is_some).await.ok();
            }
            // The coordinator ends its side once it has read everything from ours.
            self.update(Holdings::disconnect);
            client.wait_for(Option::is_none).await.ok();
        };
        let mut parent = self.client.subscribe();
        let orphaned = async { parent.wait_for(Option::is_none).await.map(drop) };
        tokio::select! {
            () = goodbye => {}
            // The coordinator of `coord run` does not come back.
            _ = orphaned, if self.options.exit_with_stdin => {}
            () = tokio::time::sleep(grace) => tracing::warn!("leaving without the coordinator's answer"),
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Holdings) -> T) -> T {
        let mut answer = None;
        self.holdings.send_modify(|holdings| answer = Some(change(holdings)));
        answer.expect("it has been called")
    }
}

fn out_of_service(fault: &Fault) -> anyhow::Error {
    anyhow::anyhow!("{} can run no tasks: {}", health::scope(fault), fault.reason)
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
pub(crate) fn worker_name() -> String {
    format!("{}-{:08x}", network::host_name(), random() as u32)
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}
