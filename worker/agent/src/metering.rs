//! Decides how each slot is metered, once, when the worker starts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sedcoord_proto::{EnergySource, device};

use crate::devices::Slot;
use crate::meter::{Idle, MigSlice, machine_threads};
use crate::{Meter, MeterError};

/// What a slot's meter is opened with.
#[derive(Debug, Clone)]
pub(crate) struct Metering {
    /// Of one busy thread, for an estimate.
    pub cpu_watts: f64,
    /// Holds `sys` and `proc`.
    pub system_root: PathBuf,
    /// As seen while the device was idle, or zero.
    pub tick: Duration,
}

impl Slot {
    /// Gives the slot the best source that it has, and notes in its model what sets its figures apart. Blocks
    /// while idle power is measured.
    pub fn choose_source(&mut self) {
        let estimate = format!("{} W a thread", self.metering.cpu_watts);
        let (source, note) = match self.gpu_uuid.clone() {
            Some(uuid) => self.choose_for_gpu(&uuid, &estimate),
            None => match self.whole_machine_meter() {
                Some(meter) => {
                    self.device.hardware = boot_id(&self.metering.system_root);
                    self.calibrate(meter);
                    (EnergySource::Rapl, None)
                }
                None => (EnergySource::Estimated, Some(estimate)),
            },
        };
        self.device.set_source(source);
        if let Some(note) = note {
            self.device.model += &format!(" ({note})");
        }
    }

    /// The slot's meter, for process `pid`. If it fails there is no figure: another source is never put in its
    /// place.
    pub fn open_meter(&self, pid: u32) -> Result<Meter, MeterError> {
        match self.device.source() {
            EnergySource::Nvml => Meter::nvml(self.gpu_uuid.as_deref().unwrap_or_default()),
            EnergySource::Rapl => Meter::rapl(&self.metering.system_root, pid),
            EnergySource::Estimated => Meter::estimated(pid, self.metering.cpu_watts),
        }
    }

    fn choose_for_gpu(&mut self, uuid: &str, estimate: &str) -> (EnergySource, Option<String>) {
        if let Some(MigSlice { name, parent }) = MigSlice::find(uuid) {
            tracing::warn!(
                "{}: {}, so its tasks get no energy figures",
                self.device.name,
                MeterError::MigSlice
            );
            (self.gpu_uuid, self.device.hardware) = (Some(name), parent);
            return (EnergySource::Nvml, Some("MIG slice".into()));
        }
        self.device.hardware = uuid.into();
        match Meter::nvml(uuid) {
            Ok(meter) => {
                self.calibrate(meter);
                (EnergySource::Nvml, self.device.integrated_power.then(|| "integrated power".into()))
            }
            Err(error) => {
                tracing::warn!(
                    "{}: {error}; its energy is estimated and leaves the GPU out, and it gives no EW-PSDS",
                    self.device.name
                );
                (EnergySource::Estimated, Some(format!("host CPU only, {estimate}")))
            }
        }
    }

    /// The packages' counters cover every thread, so they are only for a slot that has them all.
    fn whole_machine_meter(&self) -> Option<Meter> {
        let root = &self.metering.system_root;
        if self.device.kind() != device::Kind::Cpu
            || !self.alone
            || (self.threads as usize) < machine_threads(root).ok()?
        {
            return None;
        }
        let meter = Meter::rapl(root, std::process::id());
        meter
            .inspect_err(|error| tracing::info!("{}: {error}, so its energy is estimated", self.device.name))
            .ok()
    }

    fn calibrate(&mut self, mut meter: Meter) {
        self.device.integrated_power = meter.integrates_power();
        if let Some(Idle { watts, tick }) = Idle::measure(&mut meter) {
            (self.device.idle_watts, self.metering.tick) = (watts, tick);
        }
    }
}

/// The same for every container on a machine.
fn boot_id(root: &Path) -> String {
    std::fs::read_to_string(root.join("proc/sys/kernel/random/boot_id")).unwrap_or_default().trim().into()
}
