//! `coord submit`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use sedcoord_proto::access::Coordinators;
use sedcoord_proto::{ResultLinesRequest, SweepStatus};
use sedcoord_sweep::Sweep;

use super::client::Connection;
use super::control::Identity;
use super::read::Source;
use super::{BAD_INPUT, ResultsFormat, dry_run, print, print_json, results_table, status_table};
use crate::BadInput;
use crate::results::Document;
use crate::status::State;
use crate::table::printable;

/// How long a sweep that is submitted again is watched, to say what is new in it.
const WAIT_FOR_INSPECTION: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sweep file
    #[arg(value_name = "SWEEP.toml")]
    file: PathBuf,
    /// Follow the sweep to its end, and print its results
    #[arg(long)]
    wait: bool,
    /// List the jobs and submit nothing. A coordinator, if there is one, estimates their time and energy
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: estimate from the jobs in this state folder of `coord run`
    #[arg(long, value_name = "DIR", requires = "dry_run")]
    state: Option<PathBuf>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    coordinators: Coordinators,
    #[command(flatten)]
    format: ResultsFormat,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sweep = Sweep::load(&args.file).map_err(BadInput::of)?;
    if args.dry_run {
        dry_run::run(sweep, &Source::new(args.state, args.coordinators), args.format.plain).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut connection = Connection::open(&args.coordinators).await?;
    let mut status = connection.submit(&sweep, args.identity.caller()).await?;
    if args.wait {
        let status = connection.follow(&status, false).await?;
        return print_outcome(&mut connection, &status, args.format).await;
    }
    if status.revision > 1 {
        let inspected = tokio::time::timeout(WAIT_FOR_INSPECTION, connection.inspection(&status)).await;
        status = inspected.ok().transpose()?.unwrap_or(status);
    }
    args.format.plain.print(&status, submitted)?;
    Ok(if status.bad_input { BAD_INPUT.into() } else { ExitCode::SUCCESS })
}

fn submitted(status: &SweepStatus) -> String {
    let jobs = results_table::count(status.jobs.values().sum::<u64>() as usize, "job");
    let next = match (status_table::outlook(status), status.failed.first()) {
        (Some(outlook), _) => outlook,
        (None, Some(failed)) => format!("{} failed: {}", failed.label, failed.message),
        (None, None) if status.revision > 1 => {
            "Once its data has been inspected, `coord status` says what is new.".into()
        }
        (None, None) => "`coord status` shows how it is doing.".into(),
    };
    printable(&format!("Submitted {}: {jobs}. {next}", status.name))
}

/// Prints a finished sweep's results, and gives the exit status that they call for.
pub(super) async fn print_outcome(
    connection: &mut Connection,
    status: &SweepStatus,
    format: ResultsFormat,
) -> anyhow::Result<ExitCode> {
    // A submission that has not passed inspection is read only by its number.
    let revision = status.outlook.is_none().then_some(status.revision);
    let request =
        ResultLinesRequest { name: status.name.clone(), revision, summary: true, jobs: format.jobs() };
    let mut lines = connection.results(&request).await?;
    let results = lines.summary()?;
    if format.plain.json {
        print_json(&Document::new(&results, lines))?;
    } else if !status.bad_input {
        // For bad input a table would be empty, and following the sweep has shown the cause.
        print(&format.tables(&results))?;
    }
    Ok(match results.state {
        State::Succeeded => ExitCode::SUCCESS,
        _ if status.bad_input => BAD_INPUT.into(),
        _ => ExitCode::FAILURE,
    })
}
