//! The process of one rank, and the pipes to it.

use std::io::{self, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use prost::Message;
use sedcoord_proto::access::TOKEN_VARIABLE;
use sedcoord_proto::log::BoundedLog;
use sedcoord_proto::{RankEvent, read_message};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, Command};
use tokio::sync::{mpsc, watch};

/// How long a process that has closed its output may take to exit.
const EXIT_DEADLINE: Duration = Duration::from_secs(10);
/// A process can be stuck in a driver beyond any signal, and the task's other ranks must not wait for it.
const KILL_DEADLINE: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: usize = 4096;
const LOG_TAIL_LINES: usize = 12;
const LOG_READ_BYTES: usize = 64 << 10;

/// Killed on drop. If the agent itself is killed, the child finds its input closed and exits.
pub(crate) struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    events: mpsc::Receiver<io::Result<RankEvent>>,
    pub pid: u32,
    /// Its standard error. It is kept in memory, where a full disk cannot cut it short.
    pub log: watch::Receiver<BoundedLog>,
}

impl Child {
    pub fn spawn(program: &Path, environment: &[(&str, String)]) -> io::Result<Self> {
        let (output, childs_output) = io::pipe()?;
        let mut process = Command::new(program)
            .arg("rank")
            .envs(environment.iter().cloned())
            .env_remove(TOKEN_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(childs_output)
            .stderr(Stdio::piped())
            // Ctrl-C must reach the agent alone, which then ends its ranks in order.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (sender, events) = mpsc::channel(64);
        std::thread::Builder::new().name("rank-events".into()).spawn(move || {
            let mut output = BufReader::new(output);
            while let Some(event) = read_message(&mut output).transpose() {
                if sender.blocking_send(event).is_err() {
                    break;
                }
            }
        })?;
        let input = process.stdin.take().expect("the input is piped");
        let pid = process.id().expect("it has not been waited for");
        let (collected, log) = watch::channel(BoundedLog::default());
        tokio::spawn(collect(process.stderr.take().expect("the log is piped"), collected));
        Ok(Self { process, input, events, pid, log })
    }

    /// A child that cannot take the message has died, which [`Child::next_event`] goes on to show.
    pub async fn send(&mut self, message: &impl Message) {
        self.input.write_all(&message.encode_length_delimited_to_vec()).await.ok();
    }

    /// `None` once the child has closed its output. Cancelling this loses nothing.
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

    /// How a child that closed its output without an answer ended. `None` if it was asked to.
    pub async fn cause_of_crash(&mut self) -> Option<String> {
        match tokio::time::timeout(EXIT_DEADLINE, self.process.wait()).await {
            Ok(Ok(status)) => describe(status),
            _ => Some("the task's process closed its output without an answer".into()),
        }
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

fn describe(status: ExitStatus) -> Option<String> {
    let hint = match status.signal().and_then(|signal| Signal::try_from(signal).ok()) {
        Some(Signal::SIGTERM | Signal::SIGINT) => return None,
        Some(Signal::SIGKILL) => ", perhaps for lack of memory",
        _ => "",
    };
    Some(format!("the task's process ended without an answer ({status}{hint})"))
}

async fn collect(mut errors: ChildStderr, log: watch::Sender<BoundedLog>) {
    let mut buffer = vec![0; LOG_READ_BYTES];
    while let Ok(length @ 1..) = errors.read(&mut buffer).await {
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
