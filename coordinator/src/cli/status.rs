//! `coord status`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use sedcoord_proto::StatusRequest;

use super::files::Files;
use super::read::Source;
use super::{Format, print, status_table};
use crate::BadInput;

const ON_A_TERMINAL: Duration = Duration::from_secs(1);
/// Elsewhere each picture is added to those before.
const IN_A_LOG: Duration = Duration::from_secs(10);
const CHECK_FOR_THE_END: Duration = Duration::from_millis(250);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sweep [default: all]
    name: Option<String>,
    /// Keep it up to date until every sweep shown has finished. With --json, an object a line
    #[arg(long)]
    watch: bool,
    /// List this many of each sweep's waiting jobs, with their reasons [default: 10 for a named sweep, else 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    jobs: Option<u32>,
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(Args { name, watch, jobs, from, format }: Args) -> anyhow::Result<ExitCode> {
    let request = StatusRequest { waiting_jobs: jobs.unwrap_or(if name.is_some() { 10 } else { 0 }), name };
    let redraws = std::io::stdout().is_terminal() && !format.json;
    let mut source = Files::open(&from).await?;
    let mut due = tokio::time::Instant::now();
    loop {
        let (status, is_live) = match &mut source {
            Files::State(cluster, _) => (cluster.status(&request).map_err(BadInput::of)?, false),
            Files::Coordinator(connection) => match connection.status(&request).await {
                // A `coord run` goes as soon as its sweep has finished, and leaves the end in its folder.
                Err(error) if watch && from.state.is_some() && !error.is::<BadInput>() => {
                    tokio::time::sleep(CHECK_FOR_THE_END).await;
                    source = Files::open(&from).await?;
                    continue;
                }
                status => (status?, true),
            },
        };
        let is_last = !watch || !is_live || status.sweeps.iter().all(|sweep| sweep.finished);
        if is_last || due <= tokio::time::Instant::now() {
            due = tokio::time::Instant::now() + if redraws { ON_A_TERMINAL } else { IN_A_LOG };
            match (watch, format.json) {
                (false, _) => format.print(&status, status_table::render)?,
                (true, true) => print(&serde_json::to_string(&status)?)?,
                (true, false) if redraws => {
                    print(&format!("{CLEAR_SCREEN}{}", status_table::render(&status)))?
                }
                (true, false) => print(&format!("{}\n", status_table::render(&status)))?,
            }
        }
        if is_last {
            return Ok(ExitCode::SUCCESS);
        }
        tokio::time::sleep(CHECK_FOR_THE_END).await;
    }
}
