//! Jobs' files, through a coordinator or from a state folder.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use futures_util::TryStreamExt;
use sedcoord_outputs::Draft;
use sedcoord_proto::artifact::{MODEL, SCORES};
use sedcoord_proto::{Artifact, JobFiles, JobSelection, ResultLinesRequest};

use super::client::Connection;
use super::read::{Source, restore};
use super::result_stream::{self, ResultStream};
use crate::BadInput;
use crate::artifacts::{ArtifactError, Artifacts};
use crate::cluster::Cluster;
use crate::results::{Results, write_lines};
use crate::server::chunks;

/// Follows the news that a model or its frame scores are lost.
pub(super) const HOW_TO_REMAKE: &str =
    "; `coord retry`, or running or submitting the sweep again, makes it anew";

/// Open one for all the files that a command needs. [`Artifacts::locate`] gives the artifact of a path or URL in
/// the results.
pub(super) enum Files {
    Coordinator(Box<Connection>),
    State(Box<Cluster>, Artifacts),
}

impl Files {
    pub async fn open(source: &Source) -> anyhow::Result<Self> {
        if let Some(connection) = source.connect().await? {
            return Ok(Self::Coordinator(connection.into()));
        }
        let state = source.state.as_deref().expect("only a state folder can lack a coordinator");
        Ok(Self::State(restore(state)?.into(), source.artifacts(state)?))
    }

    /// The summary of one of a sweep's revisions, or else of its latest.
    pub async fn results(&mut self, name: &str, revision: Option<u32>) -> anyhow::Result<Results> {
        Ok(self.results_with(name, revision, None).await?.0)
    }

    /// The same, followed by the selected jobs as they were at the same moment.
    pub async fn results_with(
        &mut self,
        name: &str,
        revision: Option<u32>,
        jobs: Option<JobSelection>,
    ) -> anyhow::Result<(Results, ResultStream)> {
        let mut lines =
            self.stream(ResultLinesRequest { name: name.into(), revision, summary: true, jobs }).await?;
        Ok((lines.summary()?, lines))
    }

    /// Some jobs of the revision that `results` are of.
    pub async fn jobs(&mut self, results: &Results, jobs: JobSelection) -> anyhow::Result<ResultStream> {
        let (name, revision) = (results.name.clone(), Some(results.revision));
        self.stream(ResultLinesRequest { name, revision, summary: false, jobs: Some(jobs) }).await
    }

    async fn stream(&mut self, request: ResultLinesRequest) -> anyhow::Result<ResultStream> {
        match self {
            Self::Coordinator(connection) => connection.results(&request).await,
            Self::State(cluster, artifacts) => {
                let snapshot = cluster.snapshot(&request.name, request.revision).map_err(BadInput::of)?;
                let artifacts = artifacts.clone();
                let lines =
                    chunks::stream(move |out| write_lines(snapshot.view(), &artifacts, &request, out));
                Ok(result_stream::new(lines))
            }
        }
    }

    pub async fn sweep_names(&mut self) -> anyhow::Result<Vec<String>> {
        Ok(match self {
            Self::Coordinator(connection) => connection
                .status(&Default::default())
                .await?
                .sweeps
                .into_iter()
                .map(|sweep| sweep.name)
                .collect(),
            Self::State(cluster, _) => cluster.plans().keys().cloned().collect(),
        })
    }

    /// The tasks of the job whose id is `job`, and what each has stored.
    pub async fn of_job(&mut self, job: &str) -> anyhow::Result<JobFiles> {
        match self {
            Self::Coordinator(connection) => connection.files(job).await,
            Self::State(cluster, _) => Ok(cluster.job_files(job).map_err(BadInput::of)?),
        }
    }

    /// Streams the artifact into `sink`, and says whether it is there.
    pub async fn copy(&mut self, artifact: &Artifact, sink: &mut impl Write) -> anyhow::Result<bool> {
        let mut chunks = match self {
            Self::Coordinator(connection) => return connection.download(artifact, sink).await,
            Self::State(_, artifacts) => match artifacts.read(artifact).await {
                Err(ArtifactError::Missing(_)) => return Ok(false),
                chunks => chunks?,
            },
        };
        while let Some(chunk) = chunks.try_next().await? {
            sink.write_all(&chunk)?;
        }
        Ok(true)
    }

    /// The whole artifact, if it is there.
    pub async fn read(&mut self, artifact: &Artifact) -> anyhow::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        Ok(self.copy(artifact, &mut bytes).await?.then_some(bytes))
    }

    /// The same, given its path or URL in the results.
    pub async fn read_at(&mut self, location: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.read(&Artifacts::locate(location).with_context(|| format!("{location} is no artifact"))?).await
    }

    /// Replaces `path` with the whole artifact, or leaves it as it was.
    pub async fn save(&mut self, artifact: &Artifact, path: &Path) -> anyhow::Result<()> {
        let unwritable = |error| BadInput::of(anyhow::anyhow!("cannot write {}: {error}", path.display()));
        // A pipe or a device is written to, not replaced.
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return self.copy_stored(artifact, &mut File::create(path).map_err(unwritable)?).await;
        }
        let mut draft = Draft::new(path).map_err(BadInput::of)?;
        self.copy_stored(artifact, &mut draft).await?;
        Ok(draft.keep().map_err(BadInput::of)?)
    }

    /// Like [`Files::copy`], for an artifact that must be there.
    pub async fn copy_stored(&mut self, artifact: &Artifact, sink: &mut impl Write) -> anyhow::Result<()> {
        let found =
            self.copy(artifact, sink).await.with_context(|| format!("cannot fetch {}", artifact.name))?;
        anyhow::ensure!(
            found,
            "{} was stored, but is no longer among the artifacts{}",
            artifact.name,
            if [MODEL, SCORES].contains(&&*artifact.name) { HOW_TO_REMAKE } else { "" }
        );
        sink.flush()?;
        Ok(())
    }
}
