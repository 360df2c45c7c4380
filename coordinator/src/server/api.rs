//! The gRPC service: it checks each request and passes it to the engine.

use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use sedcoord_proto::artifact::CHUNK_BYTES;
use sedcoord_proto::coordinator_server::Coordinator;
use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{
    Artifact, Chunk, Command, Hello, JobFiles, JobId, NUMERICS_VERSION, StatusReply, StatusRequest,
    SubmitRequest, SweepName, SweepStatus, UploadPart, Uploaded, WorkerMessage,
};
use sedcoord_sweep::Sweep;
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::engine::{Core, Engine, Link};
use super::transfer;
use crate::artifacts::Artifacts;
use crate::results::Results;
use crate::scheduler::Event;
use crate::status::UnknownSweep;

/// How often a watcher is told of progress. It is told of the end at once.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Api {
    pub engine: Engine,
    pub artifacts: Artifacts,
}

impl From<UnknownSweep> for Status {
    fn from(error: UnknownSweep) -> Self {
        Self::not_found(error.to_string())
    }
}

#[tonic::async_trait]
impl Coordinator for Api {
    type WatchStream = Replies<SweepStatus>;
    type ResultsStream = Replies<Chunk>;
    type WorkStream = Replies<Command>;
    type DownloadStream = Replies<Chunk>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SweepStatus> {
        let sweep = read_sweep(&request.get_ref().sweep_json)
            .map_err(|error| Status::invalid_argument(format!("the sweep is not valid: {error}")))?;
        let name = sweep.name.clone();
        tracing::info!("{name:?} was submitted");
        let submit = move |core: &mut Core| {
            core.cluster.submit(sweep, core.now);
            core.cluster.sweep(&name).map(|sweep| sweep.status())
        };
        Ok(Response::new(self.engine.ask(submit).await??))
    }

    async fn status(&self, request: Request<StatusRequest>) -> Answer<StatusReply> {
        let name = request.into_inner().name;
        Ok(Response::new(self.engine.ask(move |core| core.cluster.status(name.as_deref())).await??))
    }

    async fn watch(&self, request: Request<SweepName>) -> Answer<Self::WatchStream> {
        let (name, mut engine) = (request.into_inner().name, self.engine.clone());
        let (sender, statuses) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                let name = name.clone();
                let status = engine.ask(move |core| Ok(core.cluster.sweep(&name)?.status())).await.flatten();
                let goes_on = status.as_ref().is_ok_and(|status| !status.finished);
                if sender.send(status).await.is_err() || !goes_on {
                    break;
                }
                tokio::time::timeout(WATCH_INTERVAL, engine.finished_sweeps.changed()).await.ok();
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(statuses))))
    }

    async fn results(&self, request: Request<SweepName>) -> Answer<Self::ResultsStream> {
        let (name, artifacts) = (request.into_inner().name, self.artifacts.clone());
        let gather =
            move |core: &mut Core| core.cluster.sweep(&name).map(|sweep| Results::of(sweep, &artifacts));
        let json = serde_json::to_vec(&self.engine.ask(gather).await??).expect("results are plain data");
        let chunks: Vec<_> = json.chunks(CHUNK_BYTES).map(|data| Ok(Chunk { data: data.to_vec() })).collect();
        Ok(Response::new(Box::pin(tokio_stream::iter(chunks))))
    }

    async fn work(&self, request: Request<Streaming<WorkerMessage>>) -> Answer<Self::WorkStream> {
        let mut messages = request.into_inner();
        let Some(Kind::Hello(hello)) = messages.message().await?.and_then(|message| message.kind) else {
            return Err(Status::invalid_argument("a worker must begin with its name and devices"));
        };
        if hello.numerics_version != NUMERICS_VERSION {
            return Err(Status::failed_precondition(format!(
                "its numerics version is {} and the coordinator's is {NUMERICS_VERSION}; run the same release on both",
                hello.numerics_version
            )));
        }
        let address = hello.address.parse().map_err(|_| {
            Status::invalid_argument("it gave no IP address for its ranks; run the same release on both")
        })?;
        let (link, commands) = mpsc::unbounded_channel();
        tokio::spawn(attend(self.engine.clone(), hello, address, link, messages));
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(commands))))
    }

    async fn upload(&self, request: Request<Streaming<UploadPart>>) -> Answer<Uploaded> {
        transfer::upload(&self.engine, &self.artifacts, request.into_inner()).await?;
        Ok(Response::new(Uploaded {}))
    }

    async fn download(&self, request: Request<Artifact>) -> Answer<Self::DownloadStream> {
        transfer::download(&self.artifacts, request.get_ref()).await.map(Response::new)
    }

    async fn files(&self, request: Request<JobId>) -> Answer<JobFiles> {
        let files = self.engine.ask(move |core| core.cluster.job_files(&request.get_ref().id)).await?;
        files.map(Response::new).map_err(|unknown| Status::not_found(unknown.to_string()))
    }
}

/// Clients check a sweep as they read it, but the engine must not depend on that.
fn read_sweep(json: &str) -> anyhow::Result<Sweep> {
    let sweep: Sweep = serde_json::from_str(json)?;
    anyhow::ensure!(!sweep.seeds.is_empty() && !sweep.trials().is_empty(), "it has no jobs");
    sweep.trials().iter().try_for_each(|trial| trial.settings.validate())?;
    Ok(sweep)
}

/// Keeps a worker registered for as long as its messages come.
async fn attend(
    engine: Engine,
    hello: Hello,
    address: IpAddr,
    link: Link,
    mut messages: Streaming<WorkerMessage>,
) -> Result<(), Status> {
    let Hello { worker, devices, held: replayed, .. } = hello;
    tracing::info!("worker {worker:?} has registered");
    // Only the engine holds the link, so the worker sees its call end when the engine lets go of it.
    let session = link.downgrade();
    let name = worker.clone();
    let join = move |core: &mut Core| {
        // Replayed before the worker joins, so that no report can be taken for one about a new attempt.
        let replayed = replayed.into_iter().map(|report| Event::Reported { worker: name.clone(), report });
        core.cluster.handle(Event::Leaving(name.clone()), core.now);
        replayed.for_each(|event| core.cluster.handle(event, core.now));
        core.links.insert(name.clone(), link);
        core.cluster.handle(Event::Joined { worker: name, address, devices }, core.now);
    };
    engine.tell(join).await?;

    let mut connected = true;
    while connected {
        let event = match messages.message().await.map(|message| message.map(|message| message.kind)) {
            Ok(Some(Some(Kind::Report(report)))) => Event::Reported { worker: worker.clone(), report },
            Ok(Some(Some(Kind::Leaving(_)))) => Event::Leaving(worker.clone()),
            Ok(Some(_)) => continue,
            Ok(None) | Err(_) => Event::Lost(worker.clone()),
        };
        connected = !matches!(event, Event::Lost(_));
        let (worker, session) = (worker.clone(), session.clone());
        let pass_on = move |core: &mut Core| {
            // The worker may have connected again before this connection was seen to be dead.
            let links = core.links.get(&worker).zip(session.upgrade());
            if links.is_some_and(|(current, own)| current.same_channel(&own)) {
                core.cluster.handle(event, core.now);
                if !connected {
                    tracing::info!("worker {worker:?} has gone");
                    core.links.remove(&worker);
                }
            }
        };
        engine.tell(pass_on).await?;
    }
    Ok(())
}
