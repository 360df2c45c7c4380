//! What the agent knows of a running rank: its progress, energy and power.

use std::time::{Duration, Instant};

use sedcoord_proto::{EnergySource, MeterReading, Phase, Progress, RankId, Report};

use crate::Meter;
use crate::devices::Slot;
use crate::ledger::Ledger;

/// Ten of NVML's ticks, so that power is not dominated by where they fall.
const POWER_WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Gauge {
    /// Where rank 0 of several waits for the others.
    pub listening: Option<String>,
    meter: Option<Meter>,
    ledger: Ledger,
    progress: Progress,
    window_start: Option<(Instant, f64)>,
    watts: Option<f64>,
    /// Since the child last asked for a reading.
    disturbed: bool,
    warned: bool,
}

impl Gauge {
    /// Opens the slot's meter for process `pid`. If that fails there is no figure: another source is never
    /// put in its place.
    pub fn attach(&mut self, slot: &Slot, pid: u32) {
        let meter = match (slot.device.source(), &slot.gpu_uuid) {
            (EnergySource::Nvml, Some(uuid)) => Meter::nvml(uuid),
            _ => Meter::estimated(pid, slot.cpu_watts),
        };
        self.meter = meter.inspect_err(|error| tracing::warn!("{}: {error}", slot.device.name)).ok();
    }

    /// Reads the meter and books the energy so far.
    pub fn sample(&mut self) -> Option<f64> {
        let reading = self.meter.as_mut().map(Meter::read);
        if let Some(Err(error)) = &reading
            && !std::mem::replace(&mut self.warned, true)
        {
            tracing::warn!("{error}");
        }
        let joules = reading.and_then(Result::ok);
        let shared = self.meter.as_ref().is_some_and(Meter::is_shared);
        self.disturbed |= shared;
        self.ledger.book(joules, shared);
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

    /// The answer to the child's `ReadMeter`.
    pub fn reading(&mut self) -> MeterReading {
        MeterReading {
            joules: self.sample(),
            tick_seconds: self.meter.as_ref().map_or(0.0, |meter| meter.tick().as_secs_f64()),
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
            ..Report::default()
        }
    }
}
