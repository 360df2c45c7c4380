//! Energy meters: a GPU's own counter, or an estimate from a process's CPU time.

use std::sync::OnceLock;
use std::time::Duration;

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// How often the driver updates a GPU's energy counter.
const NVML_TICK: Duration = Duration::from_millis(100);

/// Why there is no reading.
#[derive(Debug, thiserror::Error)]
pub enum MeterError {
    /// The NVIDIA driver's management library is missing or does not start.
    #[error("NVML is not available ({0})")]
    Unavailable(String),
    /// The GPU is unknown to NVML, has no energy counter, or did not answer. A later reading may work.
    #[error("cannot read the GPU's energy counter ({0})")]
    Nvml(#[from] NvmlError),
    /// The counter went backwards, as it does when the driver is reloaded. No later reading is valid.
    #[error("the GPU's energy counter was reset")]
    Reset,
    /// The process is gone.
    #[error("cannot read the process's CPU time ({0})")]
    Clock(#[from] nix::Error),
}

/// Measures the energy used since it was opened.
pub struct Meter(Source);

enum Source {
    Nvml { gpu: Device<'static>, counter: Counter },
    Estimated { clock: ClockId, watts: f64, tick: Duration },
}

impl Meter {
    /// The whole GPU with this UUID (`GPU-…`). Indices are no use: NVML's need not be CUDA's.
    pub fn nvml(uuid: &str) -> Result<Self, MeterError> {
        static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
        let nvml = NVML.get_or_init(|| Nvml::init().map_err(|error| error.to_string()));
        let gpu =
            nvml.as_ref().map_err(|error| MeterError::Unavailable(error.clone()))?.device_by_uuid(uuid)?;
        let counter = Counter::starting_at(gpu.total_energy_consumption()?);
        Ok(Self(Source::Nvml { gpu, counter }))
    }

    /// `watts` for each second of CPU time that the threads of process `pid` have used since it began.
    pub fn estimated(pid: u32, watts: f64) -> Result<Self, MeterError> {
        let clock = clock_getcpuclockid(Pid::from_raw(pid as i32))?;
        // The clock counts nanoseconds, but another process's running threads are added only at each kernel
        // tick, which is the coarse clock's resolution.
        let tick = ClockId::CLOCK_MONOTONIC_COARSE.res()?.into();
        Ok(Self(Source::Estimated { clock, watts, tick }))
    }

    /// Joules so far.
    pub fn read(&mut self) -> Result<f64, MeterError> {
        match &mut self.0 {
            Source::Nvml { gpu, counter } => counter.joules(gpu.total_energy_consumption()?),
            Source::Estimated { clock, watts, .. } => Ok(Duration::from(clock.now()?).as_secs_f64() * *watts),
        }
    }

    /// How often the reading changes.
    pub fn tick(&self) -> Duration {
        match self.0 {
            Source::Nvml { .. } => NVML_TICK,
            Source::Estimated { tick, .. } => tick,
        }
    }

    /// Whether more than one process is seen on the GPU now. They are counted, not matched, because a
    /// container may be shown the host's process numbers.
    pub fn is_shared(&self) -> bool {
        match &self.0 {
            Source::Nvml { gpu, .. } => gpu.running_compute_processes().is_ok_and(|list| list.len() > 1),
            Source::Estimated { .. } => false,
        }
    }
}

/// A counter of millijoules that only ever rises, unless it is reset.
struct Counter {
    first: u64,
    /// Absent after a reset.
    latest: Option<u64>,
}

impl Counter {
    fn starting_at(millijoules: u64) -> Self {
        Self { first: millijoules, latest: Some(millijoules) }
    }

    fn joules(&mut self, millijoules: u64) -> Result<f64, MeterError> {
        self.latest = self.latest.filter(|latest| millijoules >= *latest).map(|_| millijoules);
        self.latest.map(|latest| (latest - self.first) as f64 / 1000.0).ok_or(MeterError::Reset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_counter_never_gives_a_number_again() {
        let mut counter = Counter::starting_at(5_000);
        assert_eq!(counter.joules(5_000).unwrap(), 0.0);
        assert_eq!(counter.joules(7_500).unwrap(), 2.5);
        for millijoules in [6_000, 9_000] {
            assert!(matches!(counter.joules(millijoules), Err(MeterError::Reset)));
        }
    }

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
