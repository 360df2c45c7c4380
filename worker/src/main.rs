//! `coord-worker`: takes tasks from a coordinator, and runs each in a child process of its own.

mod bench;
mod cache;
mod compute;
mod detector;
mod doctor;
mod embed;
mod embedder;
mod failure;
mod inference;
mod link;
mod model_file;
mod output;
mod predict;
mod pulse;
mod ranks;
mod scoring;
mod tasks;
mod tensor_file;
mod trained;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use sedcoord_agent::BadOptions;
use sedcoord_proto::{CudaDevice, CudaDevices};

/// Trains, evaluates and meters sound event detectors for a coordinator.
#[derive(Parser)]
#[command(name = "coord-worker", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    agent: sedcoord_agent::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Time the recipe's network on random input
    #[command(subcommand)]
    Bench(bench::Command),
    Embed(sedcoord_commands::embed::Args),
    Predict(sedcoord_commands::predict::Args),
    /// List or prune the cached features and embeddings
    Cache(cache::Args),
    Completions(sedcoord_commands::completions::Args),
    /// Tell `coord doctor` about this machine
    #[command(hide = true)]
    Doctor,
    /// Run one rank of a task for the agent
    #[command(hide = true)]
    Rank,
    /// Tell the agent which GPUs libtorch can use
    #[command(hide = true)]
    Devices,
    /// Show the agent that a device can run an operation
    #[command(hide = true)]
    Probe {
        device: sedcoord_agent::DeviceName,
    },
}

fn main() -> ExitCode {
    sedcoord_native::stdio::flush_each_line();
    let cli = Cli::parse();
    sedcoord_agent::init_logging();
    let is_brief = matches!(cli.command, Some(Command::Predict(_) | Command::Embed(_)));
    if is_brief || matches!(cli.command, Some(Command::Bench(_))) {
        compute::restart_for_openmp();
    }
    let outcome = match cli.command {
        None => sedcoord_agent::run(cli.agent),
        Some(Command::Bench(command)) => bench::run(command),
        Some(Command::Embed(args)) => embed::run(args),
        Some(Command::Predict(args)) => predict::run(args),
        Some(Command::Cache(args)) => cache::run(args),
        Some(Command::Completions(args)) => output::print(&args.script::<Cli>()),
        Some(Command::Doctor) => doctor::run(&cli.agent, &cuda_devices()),
        Some(Command::Rank) => tasks::serve_agent(),
        Some(Command::Devices) => {
            let devices = CudaDevices { devices: cuda_devices() };
            let socket = sedcoord_agent::agent_socket();
            socket
                .and_then(|mut socket| sedcoord_proto::write_message(&mut socket, &devices))
                .map_err(Into::into)
        }
        Some(Command::Probe { device }) => compute::start(Some(device), Some(1)).map(drop),
    };
    let status = outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            if error.is::<BadOptions>() || failure::is_bad_input(&error) { 2 } else { 1 }
        },
        |()| 0,
    );
    // libtorch takes a fifth of a short command's time to unregister its operators at exit, which nothing needs.
    if is_brief && std::io::stdout().flush().is_ok() {
        signal_hook::low_level::exit(status.into());
    }
    ExitCode::from(status)
}

fn cuda_devices() -> Vec<CudaDevice> {
    let describe = |gpu: sedcoord_native::cuda::Gpu| CudaDevice {
        uuid: format!("GPU-{}", uuid::Uuid::from_bytes(gpu.uuid)),
        model: gpu.model,
        memory_bytes: gpu.memory_bytes,
    };
    sedcoord_native::cuda::gpus().into_iter().map(describe).collect()
}
