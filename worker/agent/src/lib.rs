//! The worker's agent. It holds the connection to the coordinator and the energy meters, and runs each rank of a
//! task as a child process. It never loads a model, so a crash or a stop frees the device completely.

mod attempt;
mod child;
mod courier;
mod devices;
mod diagnosis;
mod gauge;
mod health;
mod holdings;
mod ledger;
mod memory;
mod meter;
mod metering;
mod network;
mod options;
mod scratch;
mod session;
mod supervision;
mod transfer;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use sedcoord_proto::access::{Access, Token};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub use child::agent_socket;
pub use diagnosis::{NO_KERNELS, diagnose};
pub use meter::{Meter, MeterError};
pub use options::{BadOptions, Options, cache_dir};
pub use scratch::{ROOM_RETRY, is_disk_full};
pub use sedcoord_commands::DeviceName;

/// Works for the coordinator until SIGINT or SIGTERM, or until it is idle if the options say so. Its tasks run
/// on while the connection is broken.
///
/// An error that holds a [`BadOptions`] is the user's to put right, and calls for exit status 2.
pub fn run(options: Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let token = options.coordinators.credentials.token().map_err(BadOptions::from)?;
        let shutdown = shutdown_request(options.exit_with_stdin)?;
        run_until(options, token, shutdown).await
    });
    // A read of standard input cannot be cancelled, so it must not be waited for.
    runtime.shutdown_background();
    result
}

/// Like [`run`], on the caller's runtime and until `shutdown` completes.
pub async fn run_until(
    options: Options,
    token: Token,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let access = Access::new(&options.coordinators.addresses, token, &options.coordinators.credentials)
        .map_err(BadOptions::from)?;
    if let Some(address) = options.collective_address {
        network::interface_of(address)
            .map_err(|error| BadOptions(format!("--collective-address: {error:#}")))?;
    }
    let program = options.rank_program.clone().map_or_else(std::env::current_exe, Ok)?;
    let slots = devices::choose(&options, &program).await?;
    let cache = cache_dir(options.cache.clone())?;
    scratch::remove_abandoned(&cache);
    scratch::Scratch::check(&cache)?;
    let host = attempt::Host {
        name: session::worker_name(),
        program,
        cache,
        slots,
        deadline: options.stall_deadline(),
        grace: Duration::from_secs(options.grace_seconds.into()),
        checkpoint_seconds: options.checkpoint_seconds,
        // The tasks of `coord run` have no other worker to go to.
        rests_devices: !options.exit_with_stdin,
    };
    session::serve(&access, Arc::new(host), &options, shutdown).await
}

/// Sends logs to standard error. `SEDCOORD_LOG` sets the level, as `RUST_LOG` does elsewhere.
pub fn init_logging() {
    let filter =
        EnvFilter::try_from_env("SEDCOORD_LOG").unwrap_or_else(|_| EnvFilter::new("info,symphonia=off"));
    let colour = std::io::stderr().is_terminal();
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_ansi(colour);
    // Complaining of a log that cannot be written, as on a full disk, would panic.
    let logger = logger.log_internal_errors(false);
    // A second call changes nothing.
    logger.with_writer(std::io::stderr).try_init().ok();
}

fn shutdown_request(with_stdin: bool) -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        let (mut stdin, mut sink) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = tokio::io::copy(&mut stdin, &mut sink), if with_stdin => {}
        }
    })
}
