//! The gRPC service: it checks each request and passes it to the engine.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::time::Duration;

use sedcoord_proto::artifact::CHUNK_BYTES;
use sedcoord_proto::coordinator_server::Coordinator;
use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{
    Artifact, Caller, ChangeRequest, Changed, Chunk, Command, DrainRequest, Drained, Estimates, JobFiles,
    JobId, NUMERICS_VERSION, ResultsRequest, StatusReply, StatusRequest, SubmitRequest, SweepName,
    SweepStatus, UploadPart, Uploaded, WorkerMessage,
};
use sedcoord_sweep::Sweep;
use tokio::sync::mpsc;
use tokio::task::{JoinError, spawn_blocking};
use tokio_stream::Stream;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Code, Request, Response, Status, Streaming};

use super::engine::{Core, Engine};
use super::session::attend;
use super::transfer;
use crate::artifacts::Artifacts;
use crate::cluster::{Cluster, Refusal};
use crate::results::Results;
use crate::scheduler::Millis;

/// How often a watcher is told of progress. It is told of the end at once.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_USER_BYTES: usize = 256;

pub(super) type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Api {
    pub engine: Engine,
    pub artifacts: Artifacts,
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::UnknownSweep { .. }
            | Refusal::UnknownTarget { .. }
            | Refusal::UnknownRevision { .. }
            | Refusal::UnknownWorker { .. } => Code::NotFound,
            Refusal::NotOwner { .. } => Code::PermissionDenied,
            Refusal::Unfinished(_) | Refusal::SameJobIds { .. } => Code::FailedPrecondition,
            Refusal::Damaged(_) => Code::DataLoss,
        };
        Self::new(code, refusal.to_string())
    }
}

impl Api {
    async fn change(
        &self,
        request: Request<ChangeRequest>,
        verb: &str,
        change: fn(&mut Cluster, &str, &Caller, Millis) -> Result<Changed, Refusal>,
    ) -> Answer<Changed> {
        let ChangeRequest { target, caller } = request.into_inner();
        let caller = read_caller(caller)?;
        let deed = format!("{:?} has {verb} {target:?}", caller.user);
        let changed =
            self.engine.ask(move |core| change(&mut core.cluster, &target, &caller, core.now)).await??;
        tracing::info!("{deed}");
        Ok(Response::new(changed))
    }
}

#[tonic::async_trait]
impl Coordinator for Api {
    type WatchStream = Replies<SweepStatus>;
    type ResultsStream = Replies<Chunk>;
    type WorkStream = Replies<Command>;
    type DownloadStream = Replies<Chunk>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Answer<SweepStatus> {
        let SubmitRequest { sweep_json, caller } = request.into_inner();
        let sweep = read_sweep(sweep_json).await?;
        let (name, caller) = (sweep.name.clone(), read_caller(caller)?);
        let deed = format!("{:?} has submitted {name:?}", caller.user);
        let submit = move |core: &mut Core| {
            core.cluster.submit(sweep, &caller, core.now)?;
            core.cluster.sweep(&name).map(|sweep| sweep.status())
        };
        let status = self.engine.ask(submit).await??;
        tracing::info!("{deed}");
        Ok(Response::new(status))
    }

    async fn forecast(&self, request: Request<SubmitRequest>) -> Answer<Estimates> {
        let sweep = read_sweep(request.into_inner().sweep_json).await?;
        Ok(Response::new(self.engine.read(move |core| core.cluster.forecast(&sweep)).await?))
    }

    async fn status(&self, request: Request<StatusRequest>) -> Answer<StatusReply> {
        Ok(Response::new(self.engine.read(move |core| core.cluster.status(request.get_ref())).await??))
    }

    async fn watch(&self, request: Request<SweepName>) -> Answer<Self::WatchStream> {
        let (name, mut engine) = (request.into_inner().name, self.engine.clone());
        let (sender, statuses) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                let name = name.clone();
                let status = engine.read(move |core| Ok(core.cluster.sweep(&name)?.status())).await.flatten();
                let goes_on = status.as_ref().is_ok_and(|status| !status.finished);
                if sender.send(status).await.is_err() || !goes_on {
                    break;
                }
                tokio::time::timeout(WATCH_INTERVAL, engine.milestones.changed()).await.ok();
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(statuses))))
    }

    async fn results(&self, request: Request<ResultsRequest>) -> Answer<Self::ResultsStream> {
        let (ResultsRequest { name, revision }, artifacts) = (request.into_inner(), self.artifacts.clone());
        let snapshot = self.engine.read(move |core| core.cluster.snapshot(&name, revision)).await??;
        let (sender, chunks) = mpsc::channel(1);
        spawn_blocking(move || {
            let mut writer = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender));
            // It fails only when the caller has gone.
            serde_json::to_writer(&mut writer, &Results::streamed(snapshot.view(), &artifacts)).ok()?;
            writer.flush().ok()
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(chunks))))
    }

    async fn cancel(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        self.change(request, "cancelled", Cluster::cancel).await
    }

    async fn retry(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        self.change(request, "retried", Cluster::retry).await
    }

    async fn delete(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        self.change(request, "deleted", Cluster::delete).await
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Drained> {
        let request = request.into_inner();
        let drain = move |core: &mut Core| core.cluster.drain(&request.worker, request.mode(), core.now);
        Ok(Response::new(Drained { workers: self.engine.ask(drain).await?? }))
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

/// Sends each piece that is written as a message, at the pace of its reader.
struct ChunkWriter(mpsc::Sender<Result<Chunk, Status>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.blocking_send(Ok(Chunk { data: data.to_vec() })).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Clients check a sweep as they read it, but the engine must not depend on that.
async fn read_sweep(json: String) -> Result<Sweep, Status> {
    let read = move || {
        let sweep: Sweep = serde_json::from_str(&json).map_err(|error| error.to_string())?;
        sweep.validate().map(|()| sweep)
    };
    let sweep = spawn_blocking(read).await.map_err(internal)?;
    sweep.map_err(|error| Status::invalid_argument(format!("the sweep is not valid: {error}")))
}

fn read_caller(caller: Option<Caller>) -> Result<Caller, Status> {
    let caller = Some(caller.unwrap_or_default()).filter(|caller| caller.user.len() <= MAX_USER_BYTES);
    caller
        .ok_or_else(|| Status::invalid_argument(format!("a user's name may be {MAX_USER_BYTES} bytes long")))
}

fn internal(error: JoinError) -> Status {
    Status::internal(error.to_string())
}
