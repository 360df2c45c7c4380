//! A GPU's energy, through NVIDIA's management library.

use std::sync::OnceLock;
use std::time::Duration;

use nvml_wrapper::enums::device::DeviceArchitecture::{Kepler, Maxwell, Pascal, Turing, Volta};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::MeterError;
use super::power::Integrator;

/// How often the driver updates a GPU's energy counter.
const COUNTER_TICK: Duration = Duration::from_millis(100);
/// From Ampere on, a reading of power is the mean over this long.
const POWER_AVERAGING: Duration = Duration::from_secs(1);

pub(super) struct Gpu {
    device: Device<'static>,
    method: Method,
}

enum Method {
    Counter(Counter),
    Power(Integrator),
}

/// A part of a GPU that is divided by MIG.
pub(crate) struct MigSlice {
    /// What `CUDA_VISIBLE_DEVICES` calls it.
    pub name: String,
    /// The whole GPU's UUID.
    pub parent: String,
}

impl MigSlice {
    /// `None` for a whole GPU. CUDA gives a slice its own UUID or its parent's, depending on the driver, and
    /// does not say which.
    pub fn find(uuid: &str) -> Option<Self> {
        if let Ok(gpu) = device(uuid)
            && !uuid.starts_with("MIG-")
        {
            let divided = gpu.mig_mode().is_ok_and(|mode| mode.current != 0);
            return divided.then(|| Self { name: uuid.into(), parent: uuid.into() });
        }
        let name = uuid.replacen("GPU-", "MIG-", 1);
        let parent = device(&name).ok()?.mig_parent_device().and_then(|parent| parent.uuid());
        Some(Self { parent: parent.unwrap_or_else(|_| name.clone()), name })
    }
}

fn device(uuid: &str) -> Result<Device<'static>, MeterError> {
    static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
    let nvml = NVML.get_or_init(|| Nvml::init().map_err(|error| error.to_string()));
    Ok(nvml.as_ref().map_err(|error| MeterError::Unavailable(error.clone()))?.device_by_uuid(uuid)?)
}

impl Gpu {
    /// Power is used only where there is no counter at all, never because one reading failed: the two can
    /// disagree.
    pub fn open(uuid: &str) -> Result<Self, MeterError> {
        if MigSlice::find(uuid).is_some() {
            return Err(MeterError::MigSlice);
        }
        let (device, sensor) = (device(uuid)?, device(uuid)?);
        let method = match device.total_energy_consumption() {
            Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => {
                Method::Power(Integrator::start(move || Ok(f64::from(sensor.power_usage()?) / 1000.0))?)
            }
            millijoules => Method::Counter(Counter::starting_at(millijoules?)),
        };
        Ok(Self { device, method })
    }

    pub fn joules(&mut self) -> Result<f64, MeterError> {
        match &mut self.method {
            Method::Counter(counter) => counter.joules(self.device.total_energy_consumption()?),
            Method::Power(integrator) => integrator.joules(),
        }
    }

    pub fn tick(&self) -> Duration {
        let instantaneous =
            || matches!(self.device.architecture(), Ok(Kepler | Maxwell | Pascal | Volta | Turing));
        if self.integrates_power() && !instantaneous() { POWER_AVERAGING } else { COUNTER_TICK }
    }

    pub fn integrates_power(&self) -> bool {
        matches!(self.method, Method::Power(_))
    }

    /// They are counted, not matched, because a container may be shown the host's process numbers.
    pub fn processes(&self) -> u32 {
        self.device.running_compute_processes_count().unwrap_or(0)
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
