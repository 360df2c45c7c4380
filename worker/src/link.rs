//! A rank's end of the socket to its agent.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{
    MeterReading, Phase, Ping, Progress, RankEvent, RankOrder, ReadMeter, read_message, write_message,
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A rank works on for about this long after its agent has been paused.
const PING_INTERVAL: Duration = Duration::from_secs(1);

static AGENT: OnceLock<Mutex<Agent>> = OnceLock::new();
static SENT: AtomicBool = AtomicBool::new(false);
static LATEST: Mutex<Option<Progress>> = Mutex::new(None);

struct Agent {
    socket: UnixStream,
    answers: Receiver<MeterReading>,
    answered_at: Instant,
    /// The phase to which the agent is known to book energy.
    phase: Phase,
}

impl Agent {
    /// `None` outside a task.
    fn lock() -> Option<MutexGuard<'static, Agent>> {
        Some(AGENT.get()?.lock().expect("no holder panics"))
    }

    /// A failure to write means that the agent is gone, which the reading thread acts on.
    fn tell(&mut self, kind: Kind) {
        write_message(&mut self.socket, &RankEvent { kind: Some(kind) }).ok();
        SENT.store(true, Ordering::Relaxed);
    }

    fn ask(&mut self, kind: Kind) -> Option<MeterReading> {
        self.tell(kind);
        let answer = self.answers.recv().ok();
        self.answered_at = Instant::now();
        answer
    }
}

/// Shows that this process has an agent.
pub struct Link(());

impl Link {
    /// Reads the order. From then on the process ends as soon as the agent is gone.
    pub fn open() -> anyhow::Result<(Link, RankOrder)> {
        let socket = sedcoord_agent::agent_socket()?;
        let mut reader = socket.try_clone()?;
        let order = read_message(&mut reader)?.context("the agent sent no order")?;
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            while let Ok(Some(reading)) = read_message(&mut reader) {
                sender.send(reading).ok();
            }
            sedcoord_native::runtime::exit_now(1);
        });
        AGENT.get_or_init(|| {
            Agent { socket, answers, answered_at: Instant::now(), phase: Phase::Start }.into()
        });
        Ok((Link(()), order))
    }

    pub fn read_meter(&self) -> anyhow::Result<MeterReading> {
        Agent::lock()
            .and_then(|mut agent| agent.ask(Kind::ReadMeter(ReadMeter {})))
            .context("the agent is gone")
    }
}

/// A report of progress waits for the agent when it begins a phase, so that the meter is read before the phase's work
/// starts. It also waits now and then within a phase, so that Ctrl-Z or a paused agent pauses the rank too.
pub fn send(kind: Kind) {
    let Some(mut agent) = Agent::lock() else { return };
    let phase = if let Kind::Progress(progress) = &kind { Some(progress.phase()) } else { None };
    agent.tell(kind);
    if let Some(phase) = phase
        && (std::mem::replace(&mut agent.phase, phase) != phase
            || agent.answered_at.elapsed() >= PING_INTERVAL)
    {
        agent.ask(Kind::Ping(Ping {}));
    }
}

/// Whether the agent has been sent anything since the last call.
pub fn take_sent() -> bool {
    SENT.swap(false, Ordering::Relaxed)
}

/// Shows that work goes on which the phase does not count. Outside a task it does nothing.
pub fn repeat_progress() {
    if let Some(progress) = *LATEST.lock().expect("no holder panics") {
        send(Kind::Progress(progress));
    }
}

/// Enters `phase`, and returns a function that reports what is done of it, out of how much.
pub fn enter(phase: Phase) -> impl FnMut(u64, u64) + Send {
    let report = move |done, total| {
        let progress = Progress { phase: phase.into(), done, total, ..Progress::default() };
        *LATEST.lock().expect("no holder panics") = Some(progress);
        send(Kind::Progress(progress))
    };
    report(0, 0);
    let mut reported = Instant::now();
    move |done, total| {
        if done == total || reported.elapsed() >= PROGRESS_INTERVAL {
            report(done, total);
            reported = Instant::now();
        }
    }
}
