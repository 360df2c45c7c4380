//! Energy meters: a GPU's, the CPU packages', or an estimate from a process's CPU time.

mod idle;
mod nvml;
mod power;
mod rapl;

use std::path::Path;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use nvml_wrapper::error::NvmlError;

pub(crate) use idle::Idle;
pub(crate) use nvml::MigSlice;
pub(crate) use rapl::machine_threads;

/// Why there is no reading.
#[derive(Debug, thiserror::Error)]
pub enum MeterError {
    /// The NVIDIA driver's management library is missing or does not start.
    #[error("NVML is not available ({0})")]
    Unavailable(String),
    /// The GPU is unknown to NVML, has no sensor, or did not answer. A later reading may work.
    #[error("cannot read the GPU's energy ({0})")]
    Nvml(#[from] NvmlError),
    /// The sensor covers the whole GPU, whose other slices may be anyone's.
    #[error("a MIG slice has no meter of its own")]
    MigSlice,
    /// The counter went backwards, as it does when the driver is reloaded. No later reading is valid.
    #[error("the energy counter was reset")]
    Reset,
    /// Too long has passed between two readings to know what was used. No later reading is valid.
    #[error("the meter could not be read for too long")]
    Gap,
    /// The CPU's counters are absent, or only root may read them.
    #[error("cannot read the CPU's energy counters ({0})")]
    Rapl(#[from] std::io::Error),
    /// The process is gone.
    #[error("cannot read the process's CPU time ({0})")]
    Clock(#[from] nix::Error),
}

/// Measures the energy used since it was opened.
pub struct Meter(Source);

enum Source {
    Nvml(nvml::Gpu),
    Rapl { packages: rapl::Packages, others: rapl::OtherLoad, clock: ClockId },
    Estimated { clock: ClockId, watts: f64, tick: Duration },
}

impl Meter {
    /// The whole GPU with this UUID (`GPU-…`). Indices are no use: NVML's need not be CUDA's.
    pub fn nvml(uuid: &str) -> Result<Self, MeterError> {
        Ok(Self(Source::Nvml(nvml::Gpu::open(uuid)?)))
    }

    /// All CPU packages of the machine whose `sys` and `proc` are under `root`, for the use of process `pid`.
    /// It must be read at least once a minute.
    pub fn rapl(root: &Path, pid: u32) -> Result<Self, MeterError> {
        let (clock, now) = (cpu_clock(pid)?, Instant::now());
        let others = rapl::OtherLoad::new(root, clock.now()?.into(), now)?;
        Ok(Self(Source::Rapl { packages: rapl::Packages::open(root, now)?, others, clock }))
    }

    /// `watts` for each second of CPU time that the threads of process `pid` have used since it began.
    pub fn estimated(pid: u32, watts: f64) -> Result<Self, MeterError> {
        // The clock counts nanoseconds, but another process's running threads are added only at each kernel
        // tick, which is the coarse clock's resolution.
        let tick = ClockId::CLOCK_MONOTONIC_COARSE.res()?.into();
        Ok(Self(Source::Estimated { clock: cpu_clock(pid)?, watts, tick }))
    }

    /// Joules so far.
    pub fn read(&mut self) -> Result<f64, MeterError> {
        match &mut self.0 {
            Source::Nvml(gpu) => gpu.joules(),
            Source::Rapl { packages, .. } => packages.joules(Instant::now()),
            Source::Estimated { clock, watts, .. } => Ok(Duration::from(clock.now()?).as_secs_f64() * *watts),
        }
    }

    /// How often the reading changes, on most hardware.
    pub fn tick(&self) -> Duration {
        match &self.0 {
            Source::Nvml(gpu) => gpu.tick(),
            Source::Rapl { .. } => rapl::TICK,
            Source::Estimated { tick, .. } => *tick,
        }
    }

    /// Whether it adds up readings of power, for lack of an energy counter.
    pub fn integrates_power(&self) -> bool {
        matches!(&self.0, Source::Nvml(gpu) if gpu.integrates_power())
    }

    /// Whether others' energy is in the reading now. `own_processes` may be on a GPU without counting as others.
    pub fn is_shared(&mut self, own_processes: u32) -> bool {
        match &mut self.0 {
            Source::Nvml(gpu) => gpu.processes() > own_processes,
            Source::Rapl { others, clock, .. } => {
                clock.now().is_ok_and(|own| others.is_heavy(own.into(), Instant::now()))
            }
            Source::Estimated { .. } => false,
        }
    }
}

fn cpu_clock(pid: u32) -> nix::Result<ClockId> {
    clock_getcpuclockid(Pid::from_raw(pid as i32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_cpu_time_times_the_stated_power() {
        let seconds = || Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap()).as_secs_f64();
        let mut meter = Meter::estimated(std::process::id(), 7.0).unwrap();
        let (before, joules, after) = (seconds(), meter.read().unwrap(), seconds());
        assert!((7.0 * before..=7.0 * after).contains(&joules), "{before} {joules} {after}");
    }

    #[test]
    fn an_unknown_gpu_has_no_meter() {
        assert!(Meter::nvml("GPU-00000000-0000-0000-0000-000000000000").is_err());
    }
}
