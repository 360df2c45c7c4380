//! `coord run`: the same coordinator and worker as on a cluster, started for one sweep.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::Caller;
use sedcoord_proto::access::{Access, TOKEN_VARIABLE, Token};
use sedcoord_sweep::Sweep;
use tokio::process::{Child, Command};

use super::client::Connection;
use super::signpost::Signpost;
use super::worker::{self, WORKER};
use super::{BAD_INPUT, ResultsFormat, control, interruption, note, serve, submit};
use crate::BadInput;
use crate::server::{Config, Server, token};

/// Longer than the worker gives its tasks to stop.
const WORKER_EXIT_DEADLINE: Duration = Duration::from_secs(30);
const EXIT_DEADLINE_WITHOUT_SERVER: Duration = Duration::from_secs(2);
/// The run ends with its only worker, and there is no other to give that one's tasks to.
const LEASE: Duration = Duration::from_secs(3600);
/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sweep file
    #[arg(value_name = "SWEEP.toml")]
    file: PathBuf,
    /// The folder for the state and the models [default: runs/NAME beside the sweep file]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The slots to use, such as `cpu,cpu` or `cuda:0,cuda:1` [default: every visible GPU, else one CPU slot]
    #[arg(long)]
    devices: Option<String>,
    /// The folder for cached features [default: SEDCOORD_CACHE, else in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Serve /metrics at this address while the sweep runs
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    metrics_listen: Option<SocketAddr>,
    /// The worker program, in place of the one beside `coord` or on PATH
    #[arg(long, hide = true)]
    worker: Option<PathBuf>,
    #[command(flatten)]
    format: ResultsFormat,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sweep = Sweep::load(&args.file).map_err(BadInput::of)?;
    let beside_file = || args.file.parent().unwrap_or(Path::new("")).join("runs").join(&sweep.name);
    let state = args.state.clone().unwrap_or_else(beside_file);
    let interrupted = interruption()?;
    let secret = token::new_secret()?;
    let mut server = Server::start(Config {
        state: state.clone(),
        artifacts: None,
        etcd: None,
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        always_tls: false,
        credentials: Default::default(),
        metrics_listen: args.metrics_listen,
        token: Token::new(&secret)?,
        // What an earlier run left unfinished is taken up only if this file still wants it.
        resume: false,
        lease: LEASE,
    })
    .await?;
    note(&format!("state: {}", state.display()));
    if let Some(address) = server.metrics_address {
        note(&format!("metrics: http://{address}/metrics"));
    }

    let address = server.address.to_string();
    let signpost = Signpost::put_up(&state, &address, &secret).context("cannot write to the state folder")?;
    let mut worker = start_worker(&args, &address, &secret)?;
    // The worker exits when this closes, however this process ends.
    let lifeline = worker.stdin.take();
    let work = async {
        let access = Access::new(&[address], Token::new(&secret)?, &Default::default())?;
        let mut connection = Connection::with(&access).await?;
        // The state folder is private, so whoever can open it may change what is in it.
        let submitted =
            connection.submit(&sweep, Caller { user: control::login_name(), force: true }).await?;
        let status = connection.follow(&submitted, true).await?;
        submit::print_outcome(&mut connection, &status, args.format).await
    };
    let mut has_server = true;
    let outcome = tokio::select! {
        biased;
        () = interrupted => {
            note("interrupted; the same command carries on from here");
            Ok(INTERRUPTED.into())
        }
        outcome = work => outcome,
        error = server.failure() => {
            has_server = false;
            Err(error.context("the run has stopped, and the same command carries on from here"))
        }
        status = worker.wait() => match status? {
            // It has said what is wrong with its options.
            status if status.code() == Some(BAD_INPUT.into()) => Ok(BAD_INPUT.into()),
            // The loader's status for a library that it cannot find.
            status if status.code() == Some(127) => Err(anyhow::anyhow!("{WORKER} cannot start; `coord doctor` says why")),
            status => Err(anyhow::anyhow!("{WORKER} ended ({status}); the same command carries on from here")),
        },
    };
    drop(lifeline);
    // Without a server the worker could store no checkpoint, however long it was given. Its ranks end with it.
    let deadline = if has_server { WORKER_EXIT_DEADLINE } else { EXIT_DEADLINE_WITHOUT_SERVER };
    if tokio::time::timeout(deadline, worker.wait()).await.is_err() {
        worker.kill().await?;
    }
    // Readers that find no signpost open the store, so it must be closed first.
    let stopped = server.stop().await;
    drop(signpost);
    stopped.and(outcome)
}

fn start_worker(args: &Args, address: &str, secret: &str) -> anyhow::Result<Child> {
    let program = args.worker.clone().unwrap_or_else(worker::program);
    let mut command = Command::new(&program);
    command.args(["--coordinator", address, "--exit-with-stdin"]);
    if let Some(devices) = &args.devices {
        command.arg("--devices").arg(devices);
    }
    if let Some(cache) = &args.cache {
        command.arg("--cache").arg(cache);
    }
    command
        .env(TOKEN_VARIABLE, secret)
        // The agent shares this terminal with the progress bars. Its tasks write to their own logs.
        .env("SEDCOORD_LOG", std::env::var_os("SEDCOORD_LOG").unwrap_or("info,sedcoord_agent=warn".into()))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| worker::cannot_start(&program))
}
