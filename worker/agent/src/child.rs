//! The process of one rank, and the connection to it.
//!
//! Messages travel both ways on a socket that is the child's standard input. Libraries print on standard output
//! whenever they like, even before `main`, so that goes to the log with standard error.

use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use sedcoord_proto::access::TOKEN_VARIABLE;
use sedcoord_proto::log::BoundedLog;
use sedcoord_proto::{Failure, RankEvent, failure, read_message, write_message};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::{mpsc, watch};

use crate::memory::oom_kills;

/// Loading the CUDA libraries from a cold network disk can take a minute.
const ANSWER_DEADLINE: Duration = Duration::from_secs(300);
/// How long a process that has closed its socket may take to exit.
const EXIT_DEADLINE: Duration = Duration::from_secs(10);
/// A process can be stuck in a driver beyond any signal, and the task's other ranks must not wait for it.
const KILL_DEADLINE: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: usize = 4096;
const LOG_TAIL_LINES: usize = 12;
const LOG_READ_BYTES: usize = 64 << 10;

/// A child's end of the socket to its agent.
pub fn agent_socket() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// The command, and the agent's end of its socket.
fn command(program: &Path, environment: &[(&str, String)]) -> io::Result<(Command, UnixStream)> {
    let (socket, childs_socket) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.envs(environment.iter().cloned()).env_remove(TOKEN_VARIABLE).stdin(OwnedFd::from(childs_socket));
    command.envs(sedcoord_commands::openmp_environment());
    // Ctrl-C must reach the agent alone, which then ends its ranks in order.
    command.process_group(0).kill_on_drop(true);
    Ok((command, socket))
}

/// Runs one of the program's short commands, and returns what it wrote to its socket. If it fails, the error is its
/// last line of standard error.
pub(crate) async fn ask(
    program: &Path,
    arguments: &[&str],
    environment: &[(&str, String)],
) -> anyhow::Result<Vec<u8>> {
    let (mut command, mut socket) = command(program, environment)?;
    let output = tokio::time::timeout(ANSWER_DEADLINE, command.args(arguments).output())
        .await
        .with_context(|| format!("no answer in {} s", ANSWER_DEADLINE.as_secs()))?
        .with_context(|| format!("cannot run {}", program.display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let last_line = errors.trim().lines().last().unwrap_or_default();
    let crash = || format!("{} ended with {}. {last_line}", program.display(), output.status);
    ensure!(output.status.success(), last_line.strip_prefix("error: ").map_or_else(crash, String::from));
    // The command holds a copy of the child's end, which would keep the read from ending.
    drop(command);
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    Ok(answer)
}

/// Killed on drop. If the agent itself is killed, the child finds its socket closed and exits.
pub(crate) struct Child {
    process: tokio::process::Child,
    socket: Arc<UnixStream>,
    events: mpsc::Receiver<io::Result<RankEvent>>,
    system_root: PathBuf,
    /// How many processes the kernel had killed for lack of memory when this one started.
    earlier_oom_kills: u64,
    pub pid: u32,
    /// Its standard output and error. They are kept in memory, where a full disk cannot cut them short.
    pub log: watch::Receiver<BoundedLog>,
}

impl Child {
    /// `system_root` holds `proc`.
    pub fn spawn(program: &Path, environment: &[(&str, String)], system_root: &Path) -> io::Result<Self> {
        let (mut command, socket) = command(program, environment)?;
        let (output, childs_output) = io::pipe()?;
        let earlier_oom_kills = oom_kills(system_root);
        let process = command.arg("rank").stdout(childs_output.try_clone()?).stderr(childs_output).spawn()?;
        let (sender, events) = mpsc::channel(64);
        let mut reader = BufReader::new(socket.try_clone()?);
        std::thread::Builder::new().name("rank-events".into()).spawn(move || {
            while let Some(event) = read_message(&mut reader).transpose() {
                // A process that dies with a message unread resets its socket instead of closing it.
                let is_reset =
                    event.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset);
                if is_reset || sender.blocking_send(event).is_err() {
                    break;
                }
            }
        })?;
        let pid = process.id().expect("it has not been waited for");
        let (collected, log) = watch::channel(BoundedLog::default());
        tokio::spawn(collect(pipe::Receiver::from_owned_fd(output.into())?, collected));
        let system_root = system_root.into();
        Ok(Self { process, socket: socket.into(), events, system_root, earlier_oom_kills, pid, log })
    }

    /// A child that cannot take the message has died, which [`Child::next_event`] goes on to show.
    pub async fn send(&mut self, message: impl Message + 'static) {
        let socket = self.socket.clone();
        tokio::task::spawn_blocking(move || write_message(&mut &*socket, &message)).await.ok();
    }

    /// `None` once the child has closed its socket. Cancelling this loses nothing.
    pub async fn next_event(&mut self) -> Option<io::Result<RankEvent>> {
        self.events.recv().await
    }

    /// Asks for a last checkpoint.
    pub fn terminate(&self) {
        // There is no number once the process has been waited for, and another may have it.
        if let Some(pid) = self.process.id() {
            kill(Pid::from_raw(pid as i32), Signal::SIGTERM).ok();
        }
    }

    /// How a child that closed its socket without an answer ended. `None` if it was asked to.
    pub async fn cause_of_crash(&mut self) -> Option<Failure> {
        let Ok(Ok(status)) = tokio::time::timeout(EXIT_DEADLINE, self.process.wait()).await else {
            let message = "the task's process closed its socket without an answer";
            return Some(Failure::new(failure::Kind::Machine, message));
        };
        tokio::time::timeout(EXIT_DEADLINE, self.log.wait_for(|_| false)).await.ok();
        let kernel_has_killed = oom_kills(&self.system_root) > self.earlier_oom_kills;
        describe(status, &self.log.borrow().to_file(), kernel_has_killed)
    }

    /// Returns once the process is gone, and its device with it, and its log is whole.
    pub async fn kill(mut self) {
        if let Err(error) = tokio::time::timeout(KILL_DEADLINE, self.process.kill())
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            tracing::warn!("cannot end process {}: {error}", self.pid);
        }
        tokio::time::timeout(EXIT_DEADLINE, self.log.wait_for(|_| false)).await.ok();
    }
}

/// Rust and C++ abort on a failed allocation, and Rust does on a panic within a callback. Only the log tells which.
fn describe(status: ExitStatus, log: &[u8], kernel_has_killed: bool) -> Option<Failure> {
    let log = String::from_utf8_lossy(log);
    let line_with = |words: &[&str]| log.lines().rfind(|line| words.iter().any(|words| line.contains(words)));
    let ended = |hint| format!("the task's process ended without an answer ({status}{hint})");
    Some(match status.signal().and_then(|signal| Signal::try_from(signal).ok()) {
        Some(Signal::SIGTERM | Signal::SIGINT) => return None,
        Some(Signal::SIGKILL) if kernel_has_killed => Failure::new(
            failure::Kind::OutOfMemory,
            "the kernel killed the task's process for lack of memory",
        ),
        Some(Signal::SIGKILL) => Failure::new(failure::Kind::Machine, ended(", perhaps for lack of memory")),
        Some(Signal::SIGABRT) if let Some(line) = line_with(&["memory allocation of", "std::bad_alloc"]) => {
            Failure::new(failure::Kind::OutOfMemory, line.trim())
        }
        Some(Signal::SIGABRT) if line_with(&["panic in a function that cannot unwind"]).is_some() => {
            let panic = log.lines().skip_while(|line| !line.contains("panicked at")).take(2);
            Failure::new(failure::Kind::Job, Vec::from_iter(panic).join(" "))
        }
        _ => Failure::new(failure::Kind::Machine, ended("")),
    })
}

async fn collect(mut output: pipe::Receiver, log: watch::Sender<BoundedLog>) {
    let mut buffer = vec![0; LOG_READ_BYTES];
    while let Ok(length @ 1..) = output.read(&mut buffer).await {
        log.send_modify(|log| log.push(&buffer[..length]));
    }
}

/// The last few lines of a log.
pub(crate) fn log_tail(log: &BoundedLog) -> String {
    let file = log.to_file();
    let text = String::from_utf8_lossy(&file[file.len().saturating_sub(LOG_TAIL_BYTES)..]);
    let lines: Vec<&str> = text.trim().lines().collect();
    lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
}
