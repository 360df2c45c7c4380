//! `coord cancel`, `retry`, `delete`, `drain` and `workers`.

use std::process::ExitCode;

use sedcoord_proto::drain_request::Mode;
use sedcoord_proto::{Caller, ChangeRequest, Changed, DrainRequest, StatusRequest};

use super::read::Source;
use super::results_table::count;
use super::{Format, status_table};
use crate::table::printable;

/// Who a command is run by.
#[derive(Debug, clap::Args)]
pub(super) struct Identity {
    /// The name that sweeps are owned by [default: your login name]
    #[arg(long, env = "SEDCOORD_USER", value_name = "NAME")]
    user: Option<String>,
    /// Change the sweep even if it is someone else's
    #[arg(long)]
    force: bool,
}

impl Identity {
    pub fn caller(&self) -> Caller {
        let user = self.user.as_deref().map(str::trim).filter(|user| !user.is_empty());
        Caller { user: user.map_or_else(login_name, str::to_owned), force: self.force }
    }
}

/// A container's user may have a number and no name.
pub(super) fn login_name() -> String {
    let id = nix::unistd::getuid();
    nix::unistd::User::from_uid(id).ok().flatten().map_or(format!("uid {id}"), |user| user.name)
}

#[derive(Debug, clap::Args)]
pub(super) struct ChangeArgs {
    /// The sweep's name or, to cancel or retry one job, its id
    #[arg(value_name = "NAME")]
    target: String,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    at: Source,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(super) struct DrainArgs {
    /// A worker's name, or a host's for all of its workers
    worker: String,
    /// Stop its running tasks too; they carry on elsewhere from their checkpoints
    #[arg(long)]
    now: bool,
    /// Let it take tasks again
    #[arg(long, conflicts_with = "now")]
    undo: bool,
    #[command(flatten)]
    at: Source,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(super) struct WorkersArgs {
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    format: Format,
}

/// What can be done to a sweep.
#[derive(Debug, Clone, Copy)]
pub(super) enum Change {
    Cancel,
    Retry,
    Delete,
}

pub(super) async fn change(change: Change, args: ChangeArgs) -> anyhow::Result<ExitCode> {
    let request = ChangeRequest { target: args.target, caller: Some(args.identity.caller()) };
    let changed = args.at.running().await?.change(change, &request).await?;
    args.format.print(&changed, |changed| printable(&describe(change, changed)))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn drain(args: DrainArgs) -> anyhow::Result<ExitCode> {
    let mode = match (args.undo, args.now) {
        (true, _) => Mode::Undo,
        (_, true) => Mode::Evict,
        _ => Mode::Finish,
    };
    let request = DrainRequest { worker: args.worker, mode: mode.into() };
    let workers = args.at.running().await?.drain(&request).await?;
    args.format.print(&workers, |workers| status_table::workers(workers))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn workers(WorkersArgs { from, format }: WorkersArgs) -> anyhow::Result<ExitCode> {
    let workers = from.running().await?.status(&StatusRequest::default()).await?.workers;
    format.print(&workers, |workers| status_table::workers(workers))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(change: Change, Changed { sweep, jobs, tasks_freed, tasks_shared }: &Changed) -> String {
    let (none, jobs) = (*jobs == 0, count(*jobs as usize, "job"));
    match change {
        Change::Cancel if none => format!("Nothing to cancel in {sweep}: that has finished."),
        Change::Cancel => {
            format!("Cancelled {jobs} of {sweep}. Submitting it again carries on from their checkpoints.")
        }
        Change::Retry if none => {
            format!("Nothing to retry in {sweep}: that has not failed, and has lost no file.")
        }
        Change::Retry => format!("Queued {jobs} of {sweep} again."),
        Change::Delete => format!(
            "Deleted {sweep} ({jobs}). The files of {} are being removed; {tasks_shared} that other sweeps use stay.",
            count(*tasks_freed as usize, "task")
        ),
    }
}
