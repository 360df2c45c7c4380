//! What the agent knows of a running rank: its progress, energy and power.

use std::time::{Duration, Instant};

use sedcoord_proto::{Allowance, Curve, EnergySource, MeterReading, Phase, Progress, RankId, Report, device};

use crate::Meter;
use crate::devices::Slot;
use crate::ledger::Ledger;

/// Ten of NVML's ticks, so that power is not dominated by where they fall.
const POWER_WINDOW: Duration = Duration::from_secs(1);
/// Every machine has its moments of housekeeping, so a CPU may be shared for this much of an attempt's time.
const CPU_SHARING_TOLERANCE: f64 = 0.05;
/// The meter is read twice a second, so after a longer gap than this the agent was not running.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Gauge {
    /// Where rank 0 of several waits for the others.
    pub listening: Option<String>,
    /// The latest from a train task.
    pub curve: Option<Curve>,
    meter: Option<Meter>,
    /// Why there is no meter.
    unmetered: String,
    /// The meter counts the whole device, and so goes on counting while the rank stands still.
    meters_device: bool,
    /// The rank runs on a GPU, and the meter counts only its host's CPU time.
    misses_gpu: bool,
    /// The agent has been paused since [`Gauge::take_paused`] was last called.
    paused: bool,
    tick: Duration,
    own_processes: u32,
    sampled_at: Option<Instant>,
    ledger: Ledger,
    progress: Progress,
    window_start: Option<(Instant, f64)>,
    watts: Option<f64>,
    /// Since the child last asked for a reading.
    disturbed: bool,
    warned: bool,
}

impl Gauge {
    /// Opens the slot's meter for process `pid`, which has `sharers` fellow ranks on the same hardware.
    pub fn attach(&mut self, slot: &Slot, pid: u32, sharers: u32) {
        self.meter = slot.open_meter(pid).map_err(|error| self.unmetered = error.to_string()).ok();
        self.tick = self.meter.as_ref().map_or(Duration::ZERO, |meter| meter.tick().max(slot.metering.tick));
        self.meters_device = slot.device.source() != EnergySource::Estimated;
        self.misses_gpu = !self.meters_device && slot.device.kind() == device::Kind::Cuda;
        self.own_processes = 1 + sharers;
        self.sampled_at = Some(Instant::now());
        if slot.device.source() == EnergySource::Rapl {
            self.ledger.tolerance = CPU_SHARING_TOLERANCE;
        }
    }

    /// Reads the meter and books the energy so far.
    pub fn sample(&mut self) -> Option<f64> {
        let reading = match &mut self.meter {
            Some(meter) => meter.read().map_err(|error| error.to_string()),
            None => Err(self.unmetered.clone()),
        };
        if let Err(fault) = &reading
            && !std::mem::replace(&mut self.warned, true)
        {
            tracing::warn!("{fault}");
        }
        let (joules, now) = (reading.as_ref().ok().copied(), Instant::now());
        let shared = self.meter.as_mut().is_some_and(|meter| meter.is_shared(self.own_processes));
        self.disturbed |= shared;
        let mut interval = now - self.sampled_at.replace(now).unwrap_or(now);
        if interval > SHORTEST_PAUSE {
            // The rank waits for its agent at its next report of progress, so the pause is no part of its time.
            let pause = std::mem::take(&mut interval);
            self.paused = true;
            if self.meters_device {
                self.disturbed = true;
                self.ledger.add_pause(pause);
            }
        }
        self.ledger.book(reading, interval, shared);
        match (joules, self.window_start) {
            (Some(_), Some((since, _))) if since.elapsed() < POWER_WINDOW => {}
            (_, start) => {
                let used = joules.zip(start);
                self.watts = used.map(|(now, (since, then))| (now - then) / since.elapsed().as_secs_f64());
                self.window_start = joules.map(|joules| (Instant::now(), joules));
            }
        }
        joules
    }

    pub fn advance(&mut self, progress: Progress) {
        if progress.phase() != self.phase() {
            self.sample();
            self.ledger.enter(progress.phase());
        }
        self.progress = progress;
    }

    pub fn phase(&self) -> Phase {
        self.ledger.phase()
    }

    /// Whether the agent has been paused, as by Ctrl-Z, since the last call.
    pub fn take_paused(&mut self) -> bool {
        std::mem::take(&mut self.paused)
    }

    /// Whether the rank has reached either limit.
    pub fn has_used(&self, allowance: &Allowance) -> bool {
        let energy = self.ledger.energy();
        allowance.joules.is_some_and(|limit| energy.joules.values().sum::<f64>() >= limit)
            || allowance.seconds.is_some_and(|limit| energy.seconds.values().sum::<f64>() >= limit)
    }

    /// The answer to the child's `ReadMeter`. CPU time says nothing of what two networks cost on a GPU, so it is
    /// withheld there.
    pub fn reading(&mut self) -> MeterReading {
        MeterReading {
            joules: self.sample().filter(|_| !self.misses_gpu),
            tick_seconds: self.tick.as_secs_f64(),
            disturbed: std::mem::take(&mut self.disturbed),
        }
    }

    pub fn report(&self, id: &RankId) -> Report {
        Report {
            id: Some(id.clone()),
            progress: Some(self.progress),
            energy: Some(self.ledger.energy().clone()),
            watts: self.watts,
            listening: self.listening.clone(),
            curve: self.curve.clone(),
            ..Report::default()
        }
    }
}
