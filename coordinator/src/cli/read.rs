//! `coord status` and `coord results`, from a coordinator or from a state folder.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sedcoord_proto::access::Coordinators;

use super::client::Connection;
use super::{Format, results_table, status_table};
use crate::BadInput;
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::results::Results;
use crate::store::RedbStore;

#[derive(Debug, clap::Args)]
pub(super) struct StatusArgs {
    /// The sweep [default: all]
    name: Option<String>,
    #[command(flatten)]
    from: Source,
}

#[derive(Debug, clap::Args)]
pub(super) struct ResultsArgs {
    /// The sweep
    name: String,
    #[command(flatten)]
    from: Source,
}

#[derive(Debug, clap::Args)]
struct Source {
    /// Read the state folder of a `coord run` that has ended, instead of asking a coordinator
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    coordinators: Coordinators,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn status(StatusArgs { name, from }: StatusArgs) -> anyhow::Result<ExitCode> {
    let status = match &from.state {
        Some(state) => restore(state)?.status(name.as_deref()).map_err(BadInput::of)?,
        None => Connection::open(&from.coordinators).await?.status(name).await?,
    };
    from.format.print(&status, status_table::render)?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn results(ResultsArgs { name, from }: ResultsArgs) -> anyhow::Result<ExitCode> {
    let results = match &from.state {
        Some(state) => {
            Results::of(restore(state)?.sweep(&name).map_err(BadInput::of)?, &Artifacts::in_state(state)?)
        }
        None => Connection::open(&from.coordinators).await?.results(&name).await?,
    };
    from.format.print(&results, results_table::render)?;
    Ok(ExitCode::SUCCESS)
}

fn restore(state: &Path) -> anyhow::Result<Cluster> {
    Cluster::restore(RedbStore::read(state)?)
}
