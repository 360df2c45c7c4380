//! The process of one rank, and the pipes to it.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use prost::Message;
use sedcoord_proto::access::TOKEN_VARIABLE;
use sedcoord_proto::{RankEvent, read_message};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::mpsc;

/// How long a process that has closed its output may take to exit.
const EXIT_DEADLINE: Duration = Duration::from_secs(10);
/// A process can be stuck in a driver beyond any signal, and the task's other ranks must not wait for it.
const KILL_DEADLINE: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: u64 = 4096;
const LOG_TAIL_LINES: usize = 12;
const SIGKILL: i32 = 9;

/// Killed on drop. If the agent itself is killed, the child finds its input closed and exits.
pub(crate) struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    events: mpsc::Receiver<io::Result<RankEvent>>,
    pub pid: u32,
}

impl Child {
    pub fn spawn(program: &Path, environment: &[(&str, String)], log: &Path) -> io::Result<Self> {
        let (output, childs_output) = io::pipe()?;
        let mut process = Command::new(program)
            .arg("rank")
            .envs(environment.iter().cloned())
            .env_remove(TOKEN_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(childs_output)
            .stderr(File::create(log)?)
            // Ctrl-C must reach the agent alone, or the child's death would be taken for a crash.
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
        Ok(Self { process, input, events, pid })
    }

    /// A child that cannot take the message has died, which [`Child::next_event`] goes on to show.
    pub async fn send(&mut self, message: &impl Message) {
        self.input.write_all(&message.encode_length_delimited_to_vec()).await.ok();
    }

    /// `None` once the child has closed its output. Cancelling this loses nothing.
    pub async fn next_event(&mut self) -> Option<io::Result<RankEvent>> {
        self.events.recv().await
    }

    /// How a child that closed its output without an answer ended.
    pub async fn cause_of_death(&mut self) -> String {
        match tokio::time::timeout(EXIT_DEADLINE, self.process.wait()).await {
            Ok(Ok(status)) => describe(status),
            _ => "the task's process closed its output without an answer".into(),
        }
    }

    /// Returns once the process is gone, and its device with it.
    pub async fn kill(mut self) {
        if let Err(error) = tokio::time::timeout(KILL_DEADLINE, self.process.kill())
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            tracing::warn!("cannot end process {}: {error}", self.pid);
        }
    }
}

fn describe(status: ExitStatus) -> String {
    let hint = if status.signal() == Some(SIGKILL) { ", perhaps for lack of memory" } else { "" };
    format!("the task's process ended without an answer ({status}{hint})")
}

/// The last few lines of a log.
pub(crate) fn log_tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(LOG_TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim().lines().collect();
    Ok(lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"))
}
