//! A rank's end of the pipes to its agent.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Context;
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{
    MeterReading, Phase, Progress, RankEvent, RankOrder, ReadMeter, read_message, write_message,
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

static SENT: AtomicBool = AtomicBool::new(false);
static LATEST: Mutex<Option<Progress>> = Mutex::new(None);

pub struct Link {
    readings: Receiver<MeterReading>,
}

impl Link {
    /// Reads the order. From then on the process ends as soon as the agent is gone.
    pub fn open() -> anyhow::Result<(Link, RankOrder)> {
        let order = read_message(&mut io::stdin())?.context("the agent sent no order")?;
        let (sender, readings) = mpsc::channel();
        std::thread::spawn(move || {
            while let Ok(Some(reading)) = read_message(&mut io::stdin()) {
                sender.send(reading).ok();
            }
            sedcoord_native::runtime::exit_now(1);
        });
        Ok((Link { readings }, order))
    }

    pub fn read_meter(&self) -> anyhow::Result<MeterReading> {
        send(Kind::ReadMeter(ReadMeter {}));
        self.readings.recv().context("the agent is gone")
    }
}

/// A failure to write means that the agent is gone, which the reading thread acts on.
pub fn send(kind: Kind) {
    write_message(&mut io::stdout().lock(), &RankEvent { kind: Some(kind) }).ok();
    SENT.store(true, Ordering::Relaxed);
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
