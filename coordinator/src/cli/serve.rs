//! `coord serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sedcoord_proto::access::DEFAULT_ADDRESS;
use sedcoord_proto::credentials::Credentials;
use tokio::signal::unix::{SignalKind, signal};

use super::{interruption, print};
use crate::BadInput;
use crate::server::{Config, Server, token};
use crate::store::etcd_options::EtcdOptions;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The API's address. Off loopback it speaks TLS, with the files that `coord certs` makes. Port 0 takes a free one
    #[arg(long, env = "SEDCOORD_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = address)]
    listen: SocketAddr,
    /// Where /metrics, /healthz and /readyz are served, which need no token
    #[arg(long, env = "SEDCOORD_METRICS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7471")]
    #[arg(value_parser = address)]
    metrics_listen: SocketAddr,
    /// The folder for the state and the artifacts [default: sedcoord in the user's state folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Where models, checkpoints and logs go: a folder, or s3://BUCKET/PREFIX [default: artifacts in the state folder]
    #[arg(long, env = "SEDCOORD_ARTIFACTS", value_name = "URL")]
    artifacts: Option<String>,
    /// How long a worker may be without a connection before its tasks go to others
    #[arg(long, env = "SEDCOORD_LEASE_SECONDS", value_name = "N", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    lease_seconds: u64,
    /// Speak TLS on loopback too
    #[arg(long)]
    tls: bool,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    etcd: EtcdOptions,
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost", "127.0.0.1").parse().map_err(|_| "write it as IP:PORT, such as 127.0.0.1:7470")
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state = args.state.or_else(|| Some(dirs::state_dir()?.join("sedcoord")));
    let etcd = Some(args.etcd).filter(|etcd| !etcd.urls.is_empty());
    // With etcd and --artifacts nothing goes to the state folder.
    let state = state.or_else(|| etcd.as_ref().and(args.artifacts.as_ref()).map(|_| PathBuf::new()));
    let state = state.ok_or_else(|| BadInput("there is no home folder; give --state".into()))?;
    // Each worker takes a descriptor, or two on a standby, and the usual soft limit is 1024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let interrupted = interruption()?;
    // Caught, so that a limit on a file's size is an error like a full disk, and does not end the process.
    let _ = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
    let token = token::find_or_create(&args.credentials)?;
    let config = Config {
        state,
        artifacts: args.artifacts,
        etcd,
        listen: args.listen,
        always_tls: args.tls,
        credentials: args.credentials,
        metrics_listen: Some(args.metrics_listen),
        token,
        resume: true,
        lease: Duration::from_secs(args.lease_seconds),
    };
    let mut server = Server::start(config.clone()).await?;
    if config.etcd.is_none() {
        tracing::info!("the state is in {}", config.state.display());
    }
    print(&format!("api: {}://{}", if config.uses_tls() { "https" } else { "http" }, server.address))?;
    if let Some(address) = server.metrics_address {
        print(&format!("metrics: http://{address}/metrics"))?;
    }
    tokio::select! {
        () = interrupted => server.stop().await.map(|()| ExitCode::SUCCESS),
        error = server.failure() => Err(error),
    }
}
