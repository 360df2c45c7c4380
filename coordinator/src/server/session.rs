//! One connection of one worker.

use std::net::IpAddr;

use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{Health, Hello, WorkerMessage};
use tonic::{Status, Streaming};

use super::engine::{Core, Engine, Link};
use super::score_writer::ScoreWriter;
use crate::scheduler::Event;

/// Registers the worker, and passes on its messages for as long as they come.
pub(super) async fn attend(
    engine: Engine,
    scores: ScoreWriter,
    Hello { worker, devices, mut held, leaving, faults, .. }: Hello,
    address: IpAddr,
    link: Link,
    mut messages: Streaming<WorkerMessage>,
) -> Result<(), Status> {
    tracing::info!("worker {worker:?} has connected");
    // Only the engine holds the link, so the worker sees its call end when the engine lets go of it.
    let session = link.downgrade();
    let name = worker.clone();
    let in_flight = scores.move_scores(&mut held).await;
    let join = move |core: &mut Core| {
        core.links.insert(name.clone(), link);
        core.cluster
            .handle(Event::Joined { worker: name.clone(), address, devices, held, leaving }, core.now);
        if !faults.is_empty() {
            core.cluster.handle(Event::Health { worker: name, faults }, core.now);
        }
    };
    engine.tell(join).await?;
    drop(in_flight);

    let mut connected = true;
    while connected {
        let mut event = match messages.message().await.map(|message| message.map(|message| message.kind)) {
            Ok(Some(Some(Kind::Report(report)))) => Event::Reported { worker: worker.clone(), report },
            Ok(Some(Some(Kind::Leaving(_)))) => Event::Leaving(worker.clone()),
            Ok(Some(Some(Kind::Health(Health { faults })))) => {
                Event::Health { worker: worker.clone(), faults }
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
