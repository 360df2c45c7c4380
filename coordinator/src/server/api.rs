//! The gRPC service: it checks each request and passes it to the engine.

use std::pin::Pin;
use std::time::Duration;

use sedcoord_proto::coordinator_server::Coordinator;
use sedcoord_proto::worker_message::Kind;
use sedcoord_proto::{
    Artifact, Caller, ChangeRequest, Changed, Chunk, Command, DrainRequest, Drained, Estimates, JobFiles,
    JobId, ResultLinesRequest, ResultsRequest, StatusReply, StatusRequest, SubmitRequest, SweepName,
    SweepStatus, UploadPart, Uploaded, WorkerMessage,
};
use sedcoord_sweep::Sweep;
use tokio::sync::mpsc;
use tokio::task::{JoinError, spawn_blocking};
use tokio_stream::Stream;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Code, Request, Response, Status, Streaming};

use super::engine::{Core, Engine};
use super::file_check::lost_files;
use super::score_writer::ScoreWriter;
use super::session::{attend, numerics_mismatch};
use super::{chunks, transfer};
use crate::artifacts::Artifacts;
use crate::cluster::{Cluster, Refusal};
use crate::results::{Document, Results, SelectedJobs, every_job, write_lines};
use crate::scheduler::Millis;
use crate::status::State;

/// How often a watcher is told of progress. It is told of the end at once.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_USER_BYTES: usize = 256;

pub(super) type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;
type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Api {
    pub engine: Engine,
    pub artifacts: Artifacts,
    pub scores: ScoreWriter,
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
        change: impl FnOnce(&mut Cluster, &str, &Caller, Millis) -> Result<Changed, Refusal> + Send + 'static,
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
    type ResultLinesStream = Replies<Chunk>;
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
        let status = move |core: &Core| {
            let mut reply = core.cluster.status(request.get_ref())?;
            reply.sweeps.iter_mut().for_each(|sweep| core.amend(sweep));
            Ok::<_, Refusal>(reply)
        };
        Ok(Response::new(self.engine.read(status).await??))
    }

    async fn watch(&self, request: Request<SweepName>) -> Answer<Self::WatchStream> {
        let (SweepName { name, mut submission }, mut engine) = (request.into_inner(), self.engine.clone());
        let (sender, statuses) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                let name = name.clone();
                let look = move |core: &Core| {
                    let latest = core.cluster.plans().get(&name).map(|plan| plan.record().submission);
                    let mut status = core.cluster.status_for(&name, submission.or(latest).unwrap_or(0))?;
                    core.amend(&mut status);
                    Ok(status)
                };
                let status: Result<SweepStatus, Status> = engine.read(look).await.flatten();
                submission = submission.or(status.as_ref().ok().map(|status| status.submission));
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
        Ok(Response::new(Box::pin(chunks::stream(move |out| {
            let jobs = SelectedJobs::new(snapshot.view(), &artifacts, &every_job());
            Ok(serde_json::to_writer(out, &Document::new(&Results::of(snapshot.view()), jobs))?)
        }))))
    }

    async fn result_lines(&self, request: Request<ResultLinesRequest>) -> Answer<Self::ResultLinesStream> {
        let (request, artifacts) = (request.into_inner(), self.artifacts.clone());
        let (name, revision) = (request.name.clone(), request.revision);
        let snapshot = self.engine.read(move |core| core.cluster.snapshot(&name, revision)).await??;
        let lines = chunks::stream(move |out| write_lines(snapshot.view(), &artifacts, &request, out));
        Ok(Response::new(Box::pin(lines)))
    }

    async fn cancel(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        self.change(request, "cancelled", Cluster::cancel).await
    }

    async fn retry(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        let ChangeRequest { target, caller } = request.get_ref().clone();
        let caller = read_caller(caller)?;
        let look = move |core: &Core| {
            let (name, job) = core.cluster.resolve(&target, &caller)?;
            // The job's index is one in this revision.
            let revision = core.cluster.plan(&name)?.record().revision;
            Ok::<_, Refusal>((core.cluster.snapshot(&name, Some(revision))?, job))
        };
        let (sweep, job) = self.engine.read(look).await??;
        let lost = lost_files(sweep, job, &self.artifacts).await;
        let retry = move |cluster: &mut Cluster, target: &str, caller: &Caller, now| {
            let mut changed = cluster.retry(target, caller, now)?;
            let succeeded = cluster.plan(&changed.sweep)?.count(State::Succeeded);
            cluster.make_again(&lost, now);
            changed.jobs += succeeded.saturating_sub(cluster.plan(&changed.sweep)?.count(State::Succeeded));
            Ok(changed)
        };
        self.change(request, "retried", retry).await
    }

    async fn delete(&self, request: Request<ChangeRequest>) -> Answer<Changed> {
        let _no_new_scores = self.scores.pause().await;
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
        // A worker that holds ranks from before an upgrade may finish them, since refusing it would end them.
        if let Some(mismatch) = numerics_mismatch(hello.numerics_version).filter(|_| hello.held.is_empty()) {
            return Err(Status::failed_precondition(mismatch));
        }
        let address = hello.address.parse().map_err(|_| {
            Status::invalid_argument("it gave no IP address for its ranks; run the same release on both")
        })?;
        let (link, commands) = mpsc::unbounded_channel();
        tokio::spawn(attend(self.engine.clone(), self.scores.clone(), hello, address, link, messages));
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(commands))))
    }

    async fn upload(&self, request: Request<Streaming<UploadPart>>) -> Answer<Uploaded> {
        transfer::upload(&self.engine, &self.artifacts, request.into_inner()).await?;
        Ok(Response::new(Uploaded {}))
    }

    async fn download(&self, request: Request<Artifact>) -> Answer<Self::DownloadStream> {
        transfer::download(&self.engine, &self.artifacts, request.into_inner()).await.map(Response::new)
    }

    async fn files(&self, request: Request<JobId>) -> Answer<JobFiles> {
        let files = self.engine.ask(move |core| core.cluster.job_files(&request.get_ref().id)).await?;
        files.map(Response::new).map_err(|unknown| Status::not_found(unknown.to_string()))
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
