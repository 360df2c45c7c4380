//! One connection of one worker.

use std::net::IpAddr;
use std::sync::Arc;

use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{Fault, Health, Hello, NUMERICS_VERSION, WorkerMessage};
use tonic::{Status, Streaming};

use super::engine::{Core, Engine, Link};
use super::score_writer::ScoreWriter;
use crate::scheduler::{Capabilities, Event};

/// Why a worker with this numerics version can be given no task, if that is so.
pub(super) fn numerics_mismatch(version: u32) -> Option<String> {
    (version != NUMERICS_VERSION).then(|| {
        format!("its numerics version is {version} and the coordinator's is {NUMERICS_VERSION}; run the same release on both")
    })
}

/// Registers the worker, and passes on its messages for as long as they come.
pub(super) async fn attend(
    engine: Engine,
    scores: ScoreWriter,
    Hello { worker, devices, mut held, leaving, faults, numerics_version, added_settings, .. }: Hello,
    address: IpAddr,
    link: Link,
    mut messages: Streaming<WorkerMessage>,
) -> Result<(), Status> {
    tracing::info!("worker {worker:?} has connected");
    // Only the engine holds the link, so the worker sees its call end when the engine lets go of it.
    let session = link.downgrade();
    let name = worker.clone();
    let in_flight = scores.move_scores(&mut held).await;
    let with_mismatch = |faults: Vec<Fault>| {
        let mismatch = numerics_mismatch(numerics_version).map(|reason| Fault { device: None, reason });
        Vec::from_iter(mismatch.into_iter().chain(faults))
    };
    let capabilities = Capabilities {
        added_settings: Arc::new(added_settings.into_iter().collect()),
        faults: with_mismatch(faults),
    };
    let join = move |core: &mut Core| {
        core.links.insert(name.clone(), link);
        core.cluster
            .handle(Event::Joined { worker: name, address, devices, held, leaving, capabilities }, core.now);
    };
    engine.tell(join).await?;
    drop(in_flight);

    let mut connected = true;
    while connected {
        let mut event = match messages.message().await.map(|message| message.map(|message| message.kind)) {
            Ok(Some(Some(Kind::Report(report)))) => Event::Reported { worker: worker.clone(), report },
            Ok(Some(Some(Kind::Leaving(_)))) => Event::Leaving(worker.clone()),
            Ok(Some(Some(Kind::Health(Health { faults })))) => {
                Event::Health { worker: worker.clone(), faults: with_mismatch(faults) }
            }
            Ok(Some(_)) => continue,
            Ok(None) | Err(_) => Event::Disconnected(worker.clone()),
        };
        let _in_flight = match &mut event {
            Event::Reported { report, .. } => scores.move_scores(std::slice::from_mut(report)).await,
            _ => None,
        };
        connected = !matches!(event, Event::Disconnected(_));
        let (worker, session) = (worker.clone(), session.clone());
        let pass_on = move |core: &mut Core| {
            // The worker may have connected again before this connection was seen to be dead.
            let links = core.links.get(&worker).zip(session.upgrade());
            if links.is_some_and(|(current, own)| current.same_channel(&own)) {
                core.cluster.handle(event, core.now);
                if !connected {
                    tracing::info!("worker {worker:?} has disconnected");
                    core.links.remove(&worker);
                }
            }
        };
        engine.tell(pass_on).await?;
    }
    Ok(())
}
