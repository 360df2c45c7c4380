//! Jobs' files, through a coordinator or from a state folder.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use futures_util::TryStreamExt;
use sedcoord_outputs::Draft;
use sedcoord_proto::{Artifact, JobFiles};

use super::client::Connection;
use super::read::{Source, restore};
use crate::BadInput;
use crate::artifacts::{ArtifactError, Artifacts};
use crate::cluster::Cluster;
use crate::results::Results;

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

    /// The results of one of a sweep's revisions, or else of its latest.
    pub async fn results(&mut self, name: &str, revision: Option<u32>) -> anyhow::Result<Results> {
        match self {
            Self::Coordinator(connection) => connection.results(name, revision).await,
            Self::State(cluster, artifacts) => {
                Ok(Results::of(cluster.snapshot(name, revision).map_err(BadInput::of)?.view(), artifacts))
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
        anyhow::ensure!(found, "{} was stored, but is no longer among the artifacts", artifact.name);
        sink.flush()?;
        Ok(())
    }
}
