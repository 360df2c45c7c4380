//! Finds `coord-worker`, which does whatever needs libtorch.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;

pub(super) const WORKER: &str = "coord-worker";

/// The worker beside this program, else the one on PATH.
pub(super) fn program() -> PathBuf {
    let beside = std::env::current_exe().map(|own| own.with_file_name(WORKER));
    beside.ok().filter(|beside| beside.is_file()).unwrap_or(WORKER.into())
}

pub(super) fn cannot_start(program: &Path) -> String {
    format!("cannot start {}, which must be beside `coord` or on PATH", program.display())
}

/// Becomes the worker with this process's arguments, so that its output, signals and exit status are this command's.
pub(super) fn hand_over() -> anyhow::Result<ExitCode> {
    let program = program();
    Err(Command::new(&program)
        .args(std::env::args_os().skip(1))
        .envs(sedcoord_commands::openmp_environment())
        .exec())
    .with_context(|| cannot_start(&program))
}
