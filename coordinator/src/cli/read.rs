//! `coord status`, `coord results` and `coord emissions`, from a coordinator or from a state folder.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sedcoord_proto::access::Coordinators;

use super::client::Connection;
use super::{Format, ResultsFormat, emissions, note, print, status_table};
use crate::BadInput;
use crate::artifacts::Artifacts;
use crate::cluster::{Cluster, Records};
use crate::results::Results;
use crate::store::RedbStore;

#[derive(Debug, clap::Args)]
pub(super) struct StatusArgs {
    /// The sweep [default: all]
    name: Option<String>,
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(super) struct ResultsArgs {
    /// The sweep
    name: String,
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    format: ResultsFormat,
}

#[derive(Debug, clap::Args)]
pub(super) struct EmissionsArgs {
    /// The sweep
    name: String,
    #[command(flatten)]
    from: Source,
}

#[derive(Debug, clap::Args)]
pub(super) struct Source {
    /// Read the state folder of a `coord run` that has ended, instead of asking a coordinator
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// With --state: where `coord serve --artifacts` kept the files
    #[arg(long, value_name = "URL", requires = "state")]
    artifacts: Option<String>,
    #[command(flatten)]
    pub coordinators: Coordinators,
}

pub(super) async fn status(StatusArgs { name, from, format }: StatusArgs) -> anyhow::Result<ExitCode> {
    let status = match &from.state {
        Some(state) => restore(state)?.status(name.as_deref()).map_err(BadInput::of)?,
        None => Connection::open(&from.coordinators).await?.status(name).await?,
    };
    format.print(&status, status_table::render)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn results(ResultsArgs { name, from, format }: ResultsArgs) -> anyhow::Result<ExitCode> {
    format.print(&from.results(&name).await?)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn emissions(EmissionsArgs { name, from }: EmissionsArgs) -> anyhow::Result<ExitCode> {
    match emissions::render(&from.results(&name).await?)? {
        file if file.is_empty() => note(&format!("no job of {name} has run yet")),
        file => print(&file)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Source {
    pub fn artifacts(&self, state: &Path) -> anyhow::Result<Artifacts> {
        Artifacts::open(self.artifacts.as_deref(), state)
    }

    async fn results(&self, name: &str) -> anyhow::Result<Results> {
        let Some(state) = &self.state else {
            return Connection::open(&self.coordinators).await?.results(name).await;
        };
        Ok(Results::of(restore(state)?.sweep(name).map_err(BadInput::of)?, &self.artifacts(state)?))
    }
}

pub(super) fn restore(state: &Path) -> anyhow::Result<Cluster> {
    Cluster::restore(Records::load(|visit| RedbStore::read(state, visit))?)
}
