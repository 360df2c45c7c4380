//! Which devices a worker offers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::{CudaDevice, CudaDevices, Device, device, read_message};

use crate::health::{self, FailureStreak};
use crate::metering::Metering;
use crate::{BadOptions, DeviceName, Options, child, memory};

/// Each inspects one sweep at a time. There are several, so that one on a hung mount holds up no other sweep.
const HOST_SLOTS: usize = 8;

/// A place where one rank runs at a time.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub device: Device,
    pub gpu_uuid: Option<String>,
    pub threads: u32,
    /// It is the worker's only compute slot.
    pub alone: bool,
    pub metering: Metering,
    /// Locked while a rank's process is on the device.
    pub occupancy: Arc<tokio::sync::Mutex<()>>,
    pub failures: Arc<Mutex<FailureStreak>>,
}

/// The compute slots, followed by the host slots.
pub(crate) async fn choose(options: &Options, program: &Path) -> anyhow::Result<Vec<Slot>> {
    let only_cpus =
        !options.devices.is_empty() && options.devices.iter().all(|name| *name == DeviceName::Cpu);
    let gpus = if only_cpus { Vec::new() } else { list_gpus(program).await? };
    let names = resolve(&options.devices, gpus.len(), || has_visible_gpu(&options.system_root))?;

    let all_threads = options.threads.map_or_else(usable_threads, Ok)?;
    let metering = Metering {
        cpu_watts: options.cpu_watts,
        system_root: options.system_root.clone(),
        tick: Duration::ZERO,
    };
    let memory = memory::usable_bytes(Path::new("/"));
    let slot = |name, kind: device::Kind, (model, memory_bytes), threads| Slot {
        device: Device { name, kind: kind.into(), model, memory_bytes, ..Device::default() },
        gpu_uuid: None,
        threads,
        alone: names.len() == 1,
        metering: metering.clone(),
        occupancy: Arc::default(),
        failures: Arc::default(),
    };
    // Equal shares, so that a job's numbers do not depend on which slot it gets.
    let threads = (all_threads / names.len() as u32).max(1);
    let compute = names.iter().enumerate().map(|(position, name)| match *name {
        DeviceName::Cpu => slot(format!("cpu:{position}"), device::Kind::Cpu, (cpu_model(), memory), threads),
        DeviceName::Cuda(index) => Slot {
            gpu_uuid: Some(gpus[index].uuid.clone()),
            ..slot(
                format!("cuda:{index}"),
                device::Kind::Cuda,
                (gpus[index].model.clone(), gpus[index].memory_bytes),
                threads,
            )
        },
    });
    let host_names =
        (0..HOST_SLOTS).map(|index| if index == 0 { "host".into() } else { format!("host:{index}") });
    let mut slots: Vec<Slot> = compute
        .chain(host_names.map(|name| slot(name, device::Kind::Host, (cpu_model(), memory), all_threads)))
        .collect();
    let choose_sources = move || {
        std::thread::scope(|scope| {
            slots.iter_mut().for_each(|slot| drop(scope.spawn(|| slot.choose_source())))
        });
        slots
    };
    // Idle power is measured first, since a probe wakes its GPU.
    let mut slots = tokio::task::spawn_blocking(choose_sources).await?;
    leave_out_unusable_gpus(&mut slots, options, program).await?;
    let is_compute = |slot: &Slot| slot.device.kind() != device::Kind::Host;
    let threads = (all_threads / slots.iter().filter(|slot| is_compute(slot)).count() as u32).max(1);
    slots.iter_mut().filter(|slot| is_compute(slot)).for_each(|slot| slot.threads = threads);
    Ok(slots)
}

/// CUDA counts GPUs for which libtorch has no kernels, so each must run a real operation. One that cannot is an error
/// if it was asked for by name, or if no other can.
async fn leave_out_unusable_gpus(
    slots: &mut Vec<Slot>,
    options: &Options,
    program: &Path,
) -> anyhow::Result<()> {
    let mut probes = tokio::task::JoinSet::new();
    for slot in slots.iter().filter(|slot| slot.gpu_uuid.is_some()).cloned() {
        let program = program.to_owned();
        probes.spawn(async move { (health::probe(&program, &slot).await, slot.device.name) });
    }
    for (outcome, name) in probes.join_all().await {
        let Err(error) = outcome else { continue };
        slots.retain(|slot| slot.device.name != name);
        if !options.devices.is_empty() || slots.iter().all(|slot| slot.gpu_uuid.is_none()) {
            return Err(
                BadOptions(format!("{name} cannot be used: {error:#}, or give `--devices cpu`")).into()
            );
        }
        tracing::warn!("{name} is left out: {error:#}");
    }
    Ok(())
}

fn resolve(
    asked: &[DeviceName],
    usable_gpus: usize,
    has_gpu: impl Fn() -> bool,
) -> Result<Vec<DeviceName>, BadOptions> {
    let mut seen = BTreeSet::new();
    for name in asked {
        match *name {
            DeviceName::Cuda(index) if index >= usable_gpus => {
                return Err(BadOptions(format!(
                    "there is no cuda:{index}: libtorch finds {usable_gpus} GPUs"
                )));
            }
            DeviceName::Cuda(index) if !seen.insert(index) => {
                return Err(BadOptions(format!("cuda:{index} is listed twice; a task takes a whole GPU")));
            }
            _ => {}
        }
    }
    match (asked, usable_gpus) {
        ([_, ..], _) => Ok(asked.to_vec()),
        ([], 0) if has_gpu() => Err(BadOptions(
            "this machine has a GPU that libtorch cannot use; `coord doctor` says why. Give `--devices cpu` to work \
             without it"
                .into(),
        )),
        ([], 0) => Ok(vec![DeviceName::Cpu]),
        ([], _) => Ok((0..usable_gpus).map(DeviceName::Cuda).collect()),
    }
}

async fn list_gpus(program: &Path) -> anyhow::Result<Vec<CudaDevice>> {
    let answer = child::ask(program, &["devices"], &[]).await.context("cannot list the GPUs")?;
    let listed: Option<CudaDevices> = read_message(&mut answer.as_slice())?;
    Ok(listed.context("listing the GPUs gave no answer")?.devices)
}

/// Whether the user would expect a GPU to be used, whatever libtorch makes of it. `root` holds `dev`.
pub(crate) fn has_visible_gpu(root: &Path) -> bool {
    let hidden = std::env::var("CUDA_VISIBLE_DEVICES")
        .is_ok_and(|list| matches!(list.trim(), "" | "-1" | "none" | "NoDevFiles"));
    // Kubernetes names a pod's GPUs here even if its runtime then brings neither them nor the driver. Images set `all`
    // whether or not there is any.
    let is_allotted = std::env::var("NVIDIA_VISIBLE_DEVICES")
        .is_ok_and(|list| !matches!(list.trim(), "" | "all" | "none" | "void"));
    let count = nvml_wrapper::Nvml::init().and_then(|nvml| nvml.device_count());
    // Without the driver's libraries NVML fails too, but the device files are still there.
    let has_files = || ["dev/nvidiactl", "dev/nvidia0"].iter().any(|file| root.join(file).exists());
    !hidden && count.map_or_else(|_| is_allotted || has_files(), |count| count > 0)
}

/// Unlike libtorch's own count, this honours a container's quota.
fn usable_threads() -> std::io::Result<u32> {
    Ok(std::thread::available_parallelism()?.get() as u32)
}

fn cpu_model() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or("CPU", |(_, model)| model.trim()).to_owned()
}

#[cfg(test)]
mod tests {
    use super::DeviceName::{Cpu, Cuda};
    use super::*;

    #[test]
    fn the_default_is_every_gpu_or_one_cpu_slot() {
        assert_eq!(resolve(&[], 2, || true).unwrap(), [Cuda(0), Cuda(1)]);
        assert_eq!(resolve(&[], 0, || false).unwrap(), [Cpu]);
    }

    #[test]
    fn an_unusable_gpu_is_an_error_unless_the_cpu_is_asked_for() {
        assert!(resolve(&[], 0, || true).unwrap_err().to_string().contains("--devices cpu"));
        assert_eq!(resolve(&[Cpu, Cpu], 0, || true).unwrap(), [Cpu, Cpu]);
    }

    #[test]
    fn a_missing_or_repeated_gpu_is_refused() {
        assert!(resolve(&[Cuda(1)], 1, || true).unwrap_err().to_string().contains("no cuda:1"));
        assert!(resolve(&[Cuda(0), Cuda(0)], 1, || true).unwrap_err().to_string().contains("twice"));
    }

    #[test]
    fn names_are_read_as_people_type_them() {
        assert_eq!([" CPU", "cuda", "CUDA:3"].map(str::parse), [Cpu, Cuda(0), Cuda(3)].map(Ok));
        assert!(["gpu", "cuda:", "cuda:-1", ""].iter().all(|text| text.parse::<DeviceName>().is_err()));
    }
}
