//! `coord results` and `coord emissions`, from a coordinator or from a state folder.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sedcoord_proto::JobSelection;
use sedcoord_proto::access::Coordinators;

use super::client::Connection;
use super::files::Files;
use super::query::{Answer, Query, WithGroups};
use super::signpost::Signpost;
use super::{ResultsFormat, emissions, note, print, print_json, print_with};
use crate::BadInput;
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::results::{Document, every_job};
use crate::store::RedbStore;

#[derive(Debug, clap::Args)]
pub(super) struct ResultsArgs {
    #[command(flatten)]
    sweep: Revision,
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    query: Query,
    #[command(flatten)]
    format: ResultsFormat,
}

#[derive(Debug, clap::Args)]
pub(super) struct EmissionsArgs {
    #[command(flatten)]
    sweep: Revision,
    #[command(flatten)]
    from: Source,
}

#[derive(Debug, clap::Args)]
pub(super) struct Revision {
    /// The sweep
    pub name: String,
    /// An earlier revision of it, from before its file or its data changed [default: the latest]
    #[arg(long, value_name = "N")]
    pub revision: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub(super) struct Source {
    /// The state folder of a `coord run`, running or ended, or of a stopped `coord serve`
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// With --state: where `coord serve --artifacts` kept the files
    #[arg(long, value_name = "URL", requires = "state")]
    artifacts: Option<String>,
    #[command(flatten)]
    pub coordinators: Coordinators,
}

pub(super) async fn results(
    ResultsArgs { sweep, from, query, format }: ResultsArgs,
) -> anyhow::Result<ExitCode> {
    let mut files = Files::open(&from).await?;
    let all_jobs = format.jobs().filter(|_| !query.drops_trials());
    let (mut results, mut jobs) = files.results_with(&sweep.name, sweep.revision, all_jobs).await?;
    match query.answer(&mut results, format)? {
        Answer::Text(text) => print(&text)?,
        Answer::Json { groups } => {
            if query.drops_trials() {
                let trials = results.summary.iter().map(|trial| trial.jobs.index).collect();
                jobs =
                    files.jobs(&results, JobSelection { all_trials: false, trials, ..every_job() }).await?;
            }
            print_json(&WithGroups { document: Document::new(&results, jobs), groups })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn emissions(EmissionsArgs { sweep, from }: EmissionsArgs) -> anyhow::Result<ExitCode> {
    let selection = JobSelection { by_class: false, ..every_job() };
    let (results, jobs) =
        Files::open(&from).await?.results_with(&sweep.name, sweep.revision, Some(selection)).await?;
    print_with(|out| {
        if emissions::write(&results, jobs, out)? == 0 {
            note(&format!("no job of {} has run yet", sweep.name));
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Source {
    pub fn new(state: Option<PathBuf>, coordinators: Coordinators) -> Self {
        Self { state, artifacts: None, coordinators }
    }

    pub fn artifacts(&self, state: &Path) -> anyhow::Result<Artifacts> {
        Artifacts::open(self.artifacts.as_deref(), state)
    }

    /// `None` for a state folder that no `coord run` is using.
    pub async fn connect(&self) -> anyhow::Result<Option<Connection>> {
        match self.state.as_deref().map(Signpost::read).transpose()? {
            None => Connection::open(&self.coordinators).await.map(Some),
            Some(Some(access)) => Connection::with(&access).await.map(Some),
            Some(None) => Ok(None),
        }
    }

    /// For the commands that need a running coordinator.
    pub async fn running(&self) -> anyhow::Result<Connection> {
        let idle = "no `coord run` is using that state folder; for a `coord serve`, leave out --state";
        Ok(self.connect().await?.ok_or_else(|| BadInput(idle.into()))?)
    }
}

/// Nothing runs in it, whatever was running when its coordinator stopped.
pub(super) fn restore(state: &Path) -> anyhow::Result<Cluster> {
    let mut cluster = Cluster::restore(|visit| RedbStore::read(state, visit), 0)?;
    cluster.pause(|_| true, 0);
    Ok(cluster)
}
