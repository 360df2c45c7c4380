//! The calls that commands make to a coordinator.

use std::io::Write;
use std::time::{Duration, Instant};

use sedcoord_proto::access::{Access, Client, Coordinators, TLS_HINT, Unreachable};
use sedcoord_proto::{
    Artifact, JobFiles, JobId, StatusReply, StatusRequest, SubmitRequest, SweepName, SweepStatus,
};
use sedcoord_sweep::Sweep;
use tonic::{Code, Status};

use super::progress::Display;
use crate::BadInput;
use crate::results::Results;

/// How long following a sweep waits for a coordinator that is restarting.
const RECONNECT_FOR: Duration = Duration::from_secs(60);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Connection(Client);

impl Connection {
    /// With the user's token.
    pub async fn open(coordinators: &Coordinators) -> anyhow::Result<Self> {
        Self::with(&coordinators.access().map_err(BadInput::of)?).await
    }

    pub async fn with(access: &Access) -> anyhow::Result<Self> {
        match access.connect().await {
            Ok(client) => Ok(Self(client)),
            Err(error @ Unreachable::Untrusted(..)) => Err(BadInput::of(error).into()),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn submit(&mut self, sweep: &Sweep) -> anyhow::Result<SweepStatus> {
        let request = SubmitRequest { sweep_json: serde_json::to_string(sweep)? };
        Ok(self.0.submit(request).await.map_err(explain)?.into_inner())
    }

    pub async fn status(&mut self, name: Option<String>) -> anyhow::Result<StatusReply> {
        Ok(self.0.status(StatusRequest { name }).await.map_err(explain)?.into_inner())
    }

    pub async fn results(&mut self, name: &str) -> anyhow::Result<Results> {
        let mut chunks = self.0.results(SweepName { name: name.into() }).await.map_err(explain)?.into_inner();
        let mut json = Vec::new();
        while let Some(chunk) = chunks.message().await.map_err(explain)? {
            json.extend(chunk.data);
        }
        Ok(serde_json::from_slice(&json)?)
    }

    pub async fn files(&mut self, job: &str) -> anyhow::Result<JobFiles> {
        Ok(self.0.files(JobId { id: job.into() }).await.map_err(explain)?.into_inner())
    }

    /// Says whether the artifact is there.
    pub async fn download(&mut self, artifact: &Artifact, sink: &mut impl Write) -> anyhow::Result<bool> {
        let mut chunks = match self.0.download(artifact.clone()).await {
            Err(status) if status.code() == Code::NotFound => return Ok(false),
            reply => reply.map_err(explain)?.into_inner(),
        };
        while let Some(chunk) = chunks.message().await.map_err(explain)? {
            sink.write_all(&chunk.data)?;
        }
        Ok(true)
    }

    /// Shows the sweep's progress, and returns its last status. If `no_more_workers` will come, jobs that are
    /// too wide for those there are make an error once all else has run.
    pub async fn follow(&mut self, name: &str, no_more_workers: bool) -> anyhow::Result<SweepStatus> {
        let mut display = Display::new();
        let mut heard_at = Instant::now();
        loop {
            let watch = async {
                let mut statuses = self.0.watch(SweepName { name: name.into() }).await?.into_inner();
                while let Some(status) = statuses.message().await? {
                    heard_at = Instant::now();
                    display.show(&status);
                    if status.finished {
                        return Ok(status);
                    }
                    let stuck = status.running.is_empty() && status.waiting.iter().all(|lane| lane.too_wide);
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
            match watch.await.map_err(explain) {
                Err(error) if !error.is::<BadInput>() && heard_at.elapsed() < RECONNECT_FOR => {
                    tokio::time::sleep(RECONNECT_EVERY).await;
                }
                outcome => return outcome,
            }
        }
    }
}

fn explain(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unauthenticated | Code::NotFound | Code::InvalidArgument | Code::OutOfRange => {
            BadInput(status.message().into()).into()
        }
        _ => anyhow::anyhow!("the call to the coordinator failed: {} ({TLS_HINT})", status.message()),
    }
}
