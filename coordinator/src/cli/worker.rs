//! Finds `coord-worker`, which does whatever needs libtorch.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;

pub(super) const WORKER: &str = "coord-worker";

// The worker alone knows its commands' options, so it also answers `--help`.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub(super) struct Arguments {
    /// Give --help for the options
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// The worker beside this program, else the one on PATH.
pub(super) fn program() -> PathBuf {
    let beside = std::env::current_exe().map(|own| own.with_file_name(WORKER));
    beside.ok().filter(|beside| beside.is_file()).unwrap_or(WORKER.into())
}

pub(super) fn cannot_start(program: &Path) -> String {
    format!("cannot start {}, which must be beside `coord` or on PATH", program.display())
}

/// Becomes `coord-worker COMMAND ARGUMENTS`, so that its output, signals and exit status are this command's.
pub(super) fn hand_over(command: &str, Arguments { arguments }: Arguments) -> anyhow::Result<ExitCode> {
    let program = program();
    // Its usage lines take their first word from here.
    Err(Command::new(&program).arg0("coord").arg(command).args(arguments).exec())
        .with_context(|| cannot_start(&program))
}
