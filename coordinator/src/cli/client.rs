//! The calls that commands make to a coordinator.

use std::error::Error;
use std::io::Write;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use sedcoord_proto::access::{Access, Client, Coordinators, Unreachable, root_cause};
use sedcoord_proto::{
    Artifact, Caller, ChangeRequest, Changed, DrainRequest, Estimates, JobFiles, JobId, ResultLinesRequest,
    StatusReply, StatusRequest, SubmitRequest, SweepName, SweepStatus, WorkerStatus,
};
use sedcoord_sweep::Sweep;
use tonic::{Code, Status};

use super::control::Change;
use super::note;
use super::progress::Display;
use super::result_stream::{self, ResultStream};
use crate::BadInput;

/// How long following a sweep waits while there is no leader.
const RECONNECT_FOR: Duration = Duration::from_secs(600);
const RECONNECT_EVERY: Duration = Duration::from_millis(250);
/// How often any other call is tried, if the leader goes each time.
const TRIES: usize = 3;

pub(super) struct Connection {
    client: Client,
    access: Access,
}

impl Connection {
    /// With the user's token.
    pub async fn open(coordinators: &Coordinators) -> anyhow::Result<Self> {
        Self::with(&coordinators.access().map_err(BadInput::of)?).await
    }

    pub async fn with(access: &Access) -> anyhow::Result<Self> {
        match access.connect().await {
            Ok(client) => Ok(Self { client, access: access.clone() }),
            Err(error @ Unreachable::Untrusted(..)) => Err(BadInput::of(error).into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes `call`, and makes it again at the next leader if this one goes meanwhile. Twice must do no harm.
    async fn persist<T>(
        &mut self,
        mut call: impl AsyncFnMut(&mut Client) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        for _ in 1..TRIES {
            match call(&mut self.client).await {
                Err(status) if is_cut_off(&status) => self.reconnect().await?,
                outcome => return outcome.map_err(explain),
            }
        }
        call(&mut self.client).await.map_err(explain)
    }

    async fn reconnect(&mut self) -> anyhow::Result<()> {
        tokio::time::sleep(RECONNECT_EVERY).await;
        *self = Self::with(&self.access).await?;
        Ok(())
    }

    pub async fn submit(&mut self, sweep: &Sweep, caller: Caller) -> anyhow::Result<SweepStatus> {
        let request = SubmitRequest { sweep_json: serde_json::to_string(sweep)?, caller: Some(caller) };
        Ok(self.persist(async |client| client.submit(request.clone()).await).await?.into_inner())
    }

    pub async fn forecast(&mut self, sweep: &Sweep) -> anyhow::Result<Estimates> {
        let request = SubmitRequest { sweep_json: serde_json::to_string(sweep)?, caller: None };
        Ok(self.persist(async |client| client.forecast(request.clone()).await).await?.into_inner())
    }

    pub async fn status(&mut self, request: &StatusRequest) -> anyhow::Result<StatusReply> {
        Ok(self.persist(async |client| client.status(request.clone()).await).await?.into_inner())
    }

    pub async fn results(&mut self, request: &ResultLinesRequest) -> anyhow::Result<ResultStream> {
        // Until the first chunk has come nothing has been printed, so the call can still go to the next leader.
        let open = async |client: &mut Client| {
            let mut chunks = client.result_lines(request.clone()).await?.into_inner();
            let first = chunks.message().await?;
            Ok(stream::iter(first.map(Ok)).chain(chunks))
        };
        Ok(result_stream::new(self.persist(open).await?))
    }

    pub async fn change(&mut self, change: Change, request: &ChangeRequest) -> anyhow::Result<Changed> {
        let call = async |client: &mut Client| match change {
            Change::Cancel => client.cancel(request.clone()).await,
            Change::Retry => client.retry(request.clone()).await,
            Change::Delete => client.delete(request.clone()).await,
        };
        Ok(self.persist(call).await?.into_inner())
    }

    pub async fn drain(&mut self, request: &DrainRequest) -> anyhow::Result<Vec<WorkerStatus>> {
        Ok(self.persist(async |client| client.drain(request.clone()).await).await?.into_inner().workers)
    }

    /// The sweep's status once its data has been inspected, or at once if no worker is doing that.
    pub async fn inspection(&mut self, submitted: &SweepStatus) -> anyhow::Result<SweepStatus> {
        let watch = async |client: &mut Client| {
            let mut statuses = client.watch(watch_request(submitted)).await?.into_inner();
            while let Some(status) = statuses.message().await? {
                if status.outlook.is_some() || status.running.is_empty() {
                    return Ok(status);
                }
            }
            Err(Status::unavailable("it stopped answering"))
        };
        self.persist(watch).await
    }

    pub async fn files(&mut self, job: &str) -> anyhow::Result<JobFiles> {
        Ok(self.persist(async |client| client.files(JobId { id: job.into() }).await).await?.into_inner())
    }

    /// Says whether the artifact is there.
    pub async fn download(&mut self, artifact: &Artifact, sink: &mut impl Write) -> anyhow::Result<bool> {
        let open = async |client: &mut Client| match client.download(artifact.clone()).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            reply => Ok(Some(reply?.into_inner())),
        };
        let Some(mut chunks) = self.persist(open).await? else { return Ok(false) };
        while let Some(chunk) = chunks.message().await.map_err(explain)? {
            sink.write_all(&chunk.data)?;
        }
        Ok(true)
    }

    /// Shows the sweep's progress, and returns its last status. If `no_more_workers` will come, jobs that
    /// do not fit those there are make an error once all else has run.
    pub async fn follow(
        &mut self,
        submitted: &SweepStatus,
        no_more_workers: bool,
    ) -> anyhow::Result<SweepStatus> {
        let mut display = Display::new();
        let mut heard_at = Instant::now();
        loop {
            let watch = async {
                let mut statuses = self.client.watch(watch_request(submitted)).await?.into_inner();
                while let Some(status) = statuses.message().await? {
                    heard_at = Instant::now();
                    display.show(&status);
                    if status.finished {
                        return Ok(status);
                    }
                    let stuck =
                        status.running.is_empty() && status.waiting.iter().all(|lane| lane.cannot_fit);
                    if let Some(lane) = status.waiting.first().filter(|_| stuck && no_more_workers) {
                        let hint = "--devices lists the slots, such as `cpu,cpu`";
                        return Err(Status::out_of_range(format!(
                            "{}: {} ({hint})",
                            lane.first, lane.reason
                        )));
                    }
                }
                Err(Status::unavailable("it stopped answering"))
            };
            match watch.await {
                Err(status) if is_cut_off(&status) && heard_at.elapsed() < RECONNECT_FOR => {}
                outcome => return outcome.map_err(explain),
            }
            let mut said = false;
            while let Err(error) = self.reconnect().await {
                if error.is::<BadInput>() || heard_at.elapsed() > RECONNECT_FOR {
                    return Err(error);
                } else if !std::mem::replace(&mut said, true) {
                    note(&format!("waiting: {error}"));
                }
            }
        }
    }
}

fn watch_request(submitted: &SweepStatus) -> SweepName {
    SweepName { name: submitted.name.clone(), submission: Some(submitted.submission) }
}

/// The connection broke, or the coordinator no longer leads.
fn is_cut_off(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled) || status.source().is_some()
}

pub(super) fn explain(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unauthenticated
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::NotFound
        | Code::InvalidArgument
        | Code::OutOfRange => BadInput(status.message().into()).into(),
        Code::Unimplemented => anyhow::anyhow!("the coordinator is of an older release; upgrade it first"),
        _ => anyhow::anyhow!("the call to the coordinator failed: {}", root_cause(&status)),
    }
}
