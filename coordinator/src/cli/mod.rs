//! The command line. Results go to standard output, progress and logs to standard error.

mod certs;
mod check;
mod client;
mod control;
mod doctor;
mod dry_run;
mod emissions;
mod export;
mod fetch;
mod files;
mod init;
mod logs;
mod paper_tables;
mod progress;
mod query;
mod read;
mod report;
mod result_stream;
mod results_table;
mod run;
mod search_notes;
mod serve;
mod signpost;
mod status;
mod status_table;
mod submit;
mod synth;
mod worker;

use std::io::{BufWriter, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use sedcoord_proto::JobSelection;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use self::control::Change;
use crate::results::{Results, every_job};
use crate::table::printable;
use crate::{BadInput, score};

const BAD_INPUT: u8 = 2;

/// Run sound event detection sweeps, and see what each scored and what energy it took
#[derive(Debug, Parser)]
#[command(name = "coord", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Write a commented sweep file for a folder of data, or from a configuration of the DESED_task recipe
    Init(init::Args),
    /// Check a sweep file and its data, and list everything that would spoil a run. It trains nothing
    Check(check::Args),
    /// Print the JSON Schema of the sweep file, for an editor's completion and checks
    Schema,
    /// Run a sweep on this machine and print its results. Run again, it carries on
    Run(run::Args),
    /// Run the coordinator
    Serve(serve::Args),
    /// Make the certificates and the token that workers on other machines need
    Certs(certs::Args),
    /// Give a sweep to a running coordinator
    Submit(submit::Args),
    /// Show sweeps, what they are running and what they wait for
    Status(status::Args),
    /// Stop a sweep's unfinished jobs, or one job. Results and checkpoints are kept
    Cancel(control::ChangeArgs),
    /// Run again what failed or has lost its files, in a sweep or in one job
    Retry(control::ChangeArgs),
    /// Forget a finished or cancelled sweep, and free the results and files that no other sweep uses
    Delete(control::ChangeArgs),
    /// List the workers and their devices
    Workers(control::WorkersArgs),
    /// Give a worker no new tasks, so that its machine can be taken down
    Drain(control::DrainArgs),
    /// Print a sweep's scores and energy
    Results(read::ResultsArgs),
    /// Print a sweep's energy by job and phase, as CSV with CodeCarbon's columns
    Emissions(read::EmissionsArgs),
    /// Print what a job's tasks have logged
    Logs(logs::Args),
    /// Copy a job's model, curve, scores or checkpoint to this machine
    Fetch(fetch::Args),
    /// Write a sweep's tables and plots as one page that works offline
    Report(report::Args),
    /// Write a job's model, or a trial's submission to the DCASE challenge
    Export(export::Args),
    Score(Box<score::Args>),
    /// Make a labelled data set of generated sounds, in DESED's layout
    Synth(synth::Args),
    Embed(sedcoord_commands::embed::Args),
    Predict(sedcoord_commands::predict::Args),
    /// Check this machine's worker, libtorch, GPUs and energy meters
    Doctor(doctor::Args),
    Completions(sedcoord_commands::completions::Args),
}

/// The option of every command that prints a table.
#[derive(Debug, Clone, Copy, clap::Args)]
struct Format {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print<T: serde::Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        if self.json { print_json(value) } else { print(&as_text(value)) }
    }
}

/// The options of every command that prints a sweep's results.
#[derive(Debug, Clone, Copy, clap::Args)]
struct ResultsFormat {
    #[command(flatten)]
    plain: Format,
    /// Print two tables for a paper: operating-point PSDS, then kWh and EW-PSDS
    #[arg(long, value_enum, value_name = "MARKUP", ignore_case = true, conflicts_with = "json")]
    tables: Option<paper_tables::Markup>,
    /// Whose scores those tables give
    #[arg(long, value_enum, ignore_case = true, default_value = "student", requires = "tables")]
    network: paper_tables::Network,
}

impl ResultsFormat {
    /// The jobs that are printed. Tables are made from the summary alone.
    fn jobs(self) -> Option<JobSelection> {
        self.plain.json.then(every_job)
    }

    fn tables(self, results: &Results) -> String {
        match self.tables {
            Some(markup) => paper_tables::render(results, markup, self.network),
            None => results_table::render(results),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(args) => init::run(args),
        Command::Schema => print(&format!("{:#}", sedcoord_sweep::schema())).map(|()| ExitCode::SUCCESS),
        Command::Check(args) => check::run(args),
        Command::Run(args) => with_runtime("warn", run::run(args)),
        Command::Serve(args) => with_runtime("info", serve::run(args)),
        Command::Certs(args) => certs::run(args),
        Command::Submit(args) => with_runtime("warn", submit::run(args)),
        Command::Status(args) => with_runtime("warn", status::run(args)),
        Command::Cancel(args) => with_runtime("warn", control::change(Change::Cancel, args)),
        Command::Retry(args) => with_runtime("warn", control::change(Change::Retry, args)),
        Command::Delete(args) => with_runtime("warn", control::change(Change::Delete, args)),
        Command::Workers(args) => with_runtime("warn", control::workers(args)),
        Command::Drain(args) => with_runtime("warn", control::drain(args)),
        Command::Results(args) => with_runtime("warn", read::results(args)),
        Command::Emissions(args) => with_runtime("warn", read::emissions(args)),
        Command::Logs(args) => with_runtime("warn", logs::run(args)),
        Command::Fetch(args) => with_runtime("warn", fetch::run(args)),
        Command::Report(args) => with_runtime("warn", report::run(args)),
        Command::Export(args) => with_runtime("warn", export::run(args)),
        Command::Score(args) => score::run(*args).map(|()| ExitCode::SUCCESS),
        Command::Synth(args) => synth::run(args),
        Command::Embed(_) | Command::Predict(_) => worker::hand_over(),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => print(&args.script::<Cli>()).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        note(&format!("error: {error:#}"));
        if error.is::<BadInput>() { BAD_INPUT.into() } else { ExitCode::FAILURE }
    })
}

fn with_runtime(
    log_level: &str,
    command: impl Future<Output = anyhow::Result<ExitCode>>,
) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Complaining of a log that cannot be written, as on a full disk, would panic.
        .log_internal_errors(false)
        // The audio library logs what it also returns as an error.
        .with_env_filter(
            EnvFilter::try_from_env("SEDCOORD_LOG")
                .unwrap_or_else(|_| format!("{log_level},symphonia=off").into()),
        )
        .init();
    tokio::runtime::Runtime::new()?.block_on(command)
}

/// Completes at SIGINT or SIGTERM, which from this call on no longer end the process.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let [mut interrupt, mut terminate] = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    print_with(|out| Ok(writeln!(out, "{text}")?))
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value).map_err(std::io::Error::from)?;
        Ok(writeln!(out)?)
    })
}

/// Prints what `write` writes as it does so, since that may be more than fits in memory.
fn print_with(
    write: impl FnOnce(&mut BufWriter<std::io::Stdout>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout());
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        // A reader such as `head` has all that it wants.
        Err(error) if is_broken_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// A line on standard error. A closed terminal is no reason to stop a sweep.
pub(crate) fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", printable(text)).ok();
}
