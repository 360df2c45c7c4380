//! `coord doctor`: whether this machine can run jobs and meter them, and what to do if not.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Output, Stdio};

use sedcoord_commands::LIBTORCH_RELEASE;
use sedcoord_commands::finding::{Finding, State};

use super::Format;
use super::worker::{self, WORKER};
use crate::table::table;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let etcd = if cfg!(feature = "etcd") { "with" } else { "without" };
    let mut findings = vec![State::Ok.of("coord", format!("{VERSION}, {etcd} etcd"))];
    findings.extend(examine(&worker::program()));
    args.format.print(&findings, |findings| {
        let row = |Finding { subject, state, detail }: &Finding| {
            vec![subject.clone(), format!("{state:?}").to_lowercase(), detail.clone()]
        };
        table(["Check", "State", "Found"], 3, findings.iter().map(row))
    })?;
    Ok(if findings.iter().any(|finding| finding.state == State::Fault) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// It stops at the first fault that keeps the worker from starting.
fn examine(program: &Path) -> Vec<Finding> {
    let run = |command: &mut Command| command.stdin(Stdio::null()).output();
    // With this variable the loader lists the program's libraries instead of running it.
    let listed = match run(Command::new(program).env("LD_TRACE_LOADED_OBJECTS", "1")) {
        Ok(listed) => listed,
        Err(error) => {
            let without =
                "without it, `coord` can serve, submit, score, export and report, but not train or predict";
            return vec![
                State::Fault.of(WORKER, format!("{}: {error}; {without}", worker::cannot_start(program))),
            ];
        }
    };
    let mut findings = Vec::from_iter(libtorch(&String::from_utf8_lossy(&listed.stdout)));
    if findings.iter().any(|finding| finding.state == State::Fault) {
        return findings;
    }
    let ask = |argument| answer(run(Command::new(program).arg(argument)));
    let worker = match ask("-V") {
        Ok(version) if version.split_whitespace().nth(1) == Some(VERSION) => {
            State::Ok.of(WORKER, format!("{VERSION}, at {}", program.display()))
        }
        Ok(version) => {
            State::Fault.of(WORKER, format!("{} is {}; install {VERSION}", program.display(), version.trim()))
        }
        Err(complaint) => State::Fault.of(WORKER, format!("it does not start: {complaint}; {}", remedy())),
    };
    let starts = worker.state == State::Ok;
    findings.push(worker);
    if starts {
        let found = ask("doctor").and_then(|printed| {
            let answer = printed.lines().find_map(|line| serde_json::from_str(line).ok());
            answer.ok_or_else(|| format!("{WORKER} gave no findings"))
        });
        findings.extend(found.unwrap_or_else(|complaint| vec![State::Fault.of("devices", complaint)]));
    }
    findings
}

/// What a program printed, or its last words.
fn answer(output: std::io::Result<Output>) -> Result<String, String> {
    let Output { status, stdout, stderr } = output.map_err(|error| error.to_string())?;
    let last_words = || {
        format!("{} ({status})", String::from_utf8_lossy(&stderr).trim().lines().last().unwrap_or_default())
    };
    status.success().then(|| String::from_utf8_lossy(&stdout).into()).ok_or_else(last_words)
}

fn remedy() -> String {
    format!(
        "give it libtorch {LIBTORCH_RELEASE} with `sedcoord-libtorch fetch` or `sedcoord-libtorch use DIR` or, if cargo \
         installed it, install it again with LIBTORCH set"
    )
}

/// From the loader's list. `None` if that says nothing of libtorch, as when the worker is started by a script.
fn libtorch(listed: &str) -> Option<Finding> {
    let libraries = || listed.lines().filter_map(|line| line.trim().split_once(" => "));
    let mut missing =
        Vec::from_iter(libraries().filter(|(_, place)| *place == "not found").map(|(name, _)| name));
    missing.sort_unstable();
    missing.dedup();
    let file = libraries().find(|(name, _)| *name == "libtorch_cpu.so")?.1.rsplit_once(" (0x");
    let folder = file.and_then(|(file, _)| fs::canonicalize(Path::new(file).ancestors().nth(2)?).ok());
    let fault = |cause: String| Some(State::Fault.of("libtorch", format!("{cause}; {}", remedy())));
    let Some(folder) = folder else { return fault(format!("{WORKER} finds none")) };
    let (version, place) = (version(&folder), folder.display());
    match version {
        Some(version) if !version.starts_with(&format!("{LIBTORCH_RELEASE}.")) => {
            fault(format!("{place} is {version}"))
        }
        _ if missing.contains(&"libtorch_cuda.so") => {
            fault(format!("{place} has no CUDA, and {WORKER} was built with it"))
        }
        _ if !missing.is_empty() => {
            fault(format!("{place} needs {}, which cannot be found", missing.join(", ")))
        }
        version => Some(State::Ok.of(
            "libtorch",
            format!("{}, at {place}", version.as_deref().unwrap_or("of an unknown version")),
        )),
    }
}

/// The last quoted text of the header, which older releases keep elsewhere.
fn version(libtorch: &Path) -> Option<String> {
    let places = ["include/torch/headeronly/version.h", "include/torch/csrc/api/include/torch/version.h"];
    let header = places.iter().find_map(|place| fs::read_to_string(libtorch.join(place)).ok())?;
    header.rsplit('"').nth(1).map(String::from)
}
