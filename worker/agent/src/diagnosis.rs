//! What `coord doctor` says of this machine's GPUs, meters and cache.

use std::path::Path;

use nvml_wrapper::Nvml;
use sedcoord_commands::finding::{Finding, State};
use sedcoord_proto::CudaDevice;

use crate::meter::MigSlice;
use crate::{Meter, MeterError, Options, cache_dir, devices};

/// CUDA 13 has dropped the GPUs before Turing, whose compute capability is 7.5.
const LEAST_CAPABILITY_OF_CUDA_13: i32 = 75;

/// What to do about a GPU that is too old for this libtorch, or too new.
pub const NO_KERNELS: &str = "this libtorch has no kernels for it. The usual one needs a GPU from Turing (T4, RTX 20) \
                              on; for an older one, build with a libtorch for CUDA 12.6";

/// What is known of the GPUs when libtorch can use none. Versions of CUDA are 1000 × major + 10 × minor.
struct Symptoms {
    is_expected: bool,
    /// The driver's version and the newest CUDA that it runs, or why they are unknown.
    driver: Result<(String, i64), String>,
    /// That of libtorch, if it has any.
    cuda: Option<i64>,
    /// The compute capability of the newest GPU, without its dot.
    capability: Option<i32>,
}

/// `gpus` are those that libtorch can use, and `cuda` is its version of CUDA.
pub fn diagnose(options: &Options, gpus: &[CudaDevice], cuda: Option<i64>) -> Vec<Finding> {
    let driver = Nvml::init()
        .and_then(|nvml| Ok((nvml.sys_driver_version()?, nvml.sys_cuda_driver_version()?.into())));
    let driver = driver.map_err(|error| error.to_string());
    let mut findings = Vec::new();
    for (index, gpu) in gpus.iter().enumerate() {
        let (name, gigabytes) = (format!("cuda:{index}"), gpu.memory_bytes >> 30);
        let driver = driver.as_ref().map(|(version, _)| format!(", driver {version}")).unwrap_or_default();
        findings.push(State::Ok.of(&name, format!("{}, {gigabytes} GiB{driver}", gpu.model)));
        findings.push(gpu_meter(&format!("{name} meter"), &gpu.uuid));
    }
    if gpus.is_empty() {
        let is_expected = devices::has_visible_gpu(&options.system_root);
        findings.push(Symptoms { is_expected, driver, cuda, capability: best_capability() }.explain());
        findings.push(cpu_meter(&options.system_root, options.cpu_watts));
    }
    findings.push(cache(options));
    findings
}

fn best_capability() -> Option<i32> {
    let nvml = Nvml::init().ok()?;
    let of = |index| nvml.device_by_index(index).ok()?.cuda_compute_capability().ok();
    (0..nvml.device_count().ok()?)
        .filter_map(of)
        .map(|capability| 10 * capability.major + capability.minor)
        .max()
}

impl Symptoms {
    fn explain(&self) -> Finding {
        let name = |cuda: i64| format!("CUDA {}.{}", cuda / 1000, cuda % 1000 / 10);
        let cause = match (&self.driver, self.cuda) {
            _ if !self.is_expected => return State::Ok.of("GPU", "none is visible, so jobs run on the CPU"),
            (_, None) => "this worker was built without CUDA; build it with a libtorch for CUDA".into(),
            (Err(error), _) => format!(
                "NVIDIA's driver does not answer ({error}); reboot if it was just updated. Give a container `--gpus all`, \
                 a pod on k3s `runtimeClassName: nvidia`, and one on GKE LD_LIBRARY_PATH=/usr/local/nvidia/lib64"
            ),
            // A newer driver would not help such a GPU.
            (_, Some(13_000..)) if let Some(old @ ..LEAST_CAPABILITY_OF_CUDA_13) = self.capability => {
                format!("the GPU has compute capability {}.{}, and {NO_KERNELS}", old / 10, old % 10)
            }
            (Ok((driver, runs)), Some(cuda)) if runs / 1000 < cuda / 1000 => format!(
                "driver {driver} runs up to {}, and libtorch needs {}; update the driver",
                name(*runs),
                name(cuda)
            ),
            (Ok((driver, _)), Some(_)) => format!(
                "libtorch finds no GPU under driver {driver}; check CUDA_VISIBLE_DEVICES, and that you may open /dev/nvidia*"
            ),
        };
        State::Fault.of("GPU", format!("{cause}, or give `--devices cpu`"))
    }
}

fn gpu_meter(subject: &str, uuid: &str) -> Finding {
    if MigSlice::find(uuid).is_some() {
        return State::Warning
            .of(subject, format!("{}, so its jobs get no energy figures", MeterError::MigSlice));
    }
    match Meter::nvml(uuid) {
        Ok(meter) if meter.integrates_power() => State::Ok.of(subject, "NVML's readings of power; it has no counter"),
        Ok(_) => State::Ok.of(subject, "NVML's energy counter"),
        Err(error) => State::Warning.of(
            subject,
            format!("{error}, so energy is estimated and leaves the GPU out, and there is no EW-PSDS; a container needs the driver's `utility` capability"),
        ),
    }
}

fn cpu_meter(system_root: &Path, watts: f64) -> Finding {
    let remedy = match Meter::rapl(system_root, std::process::id()) {
        Ok(_) => return State::Ok.of("CPU meter", "RAPL, for a worker with one slot and every thread"),
        Err(MeterError::Rapl(error)) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            "root can allow reading /sys/class/powercap/intel-rapl:*/energy_uj".into()
        }
        Err(error) => format!("{error}; virtual machines and containers seldom have them"),
    };
    State::Warning.of("CPU meter", format!("energy is estimated, at {watts} W a busy thread: {remedy}"))
}

fn cache(options: &Options) -> Finding {
    let check = || {
        let folder = cache_dir(options.cache.clone())?;
        // The worker makes the folder, so here the nearest that exists stands for it.
        let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(&folder);
        let unusable = |error| anyhow::anyhow!("cannot write to {}: {error}", existing.display());
        tempfile::tempfile_in(existing).map_err(unusable)?;
        let disk = nix::sys::statvfs::statvfs(existing)?;
        anyhow::Ok(format!(
            "{}, with {} GiB free",
            folder.display(),
            (disk.blocks_available() * disk.fragment_size()) >> 30
        ))
    };
    match check() {
        Ok(detail) => State::Ok.of("cache", detail),
        Err(error) => State::Fault.of("cache", format!("{error}; set SEDCOORD_CACHE")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_for_an_unusable_gpu_is_told_apart() {
        let driver = |cuda| Ok(("550.54".into(), cuda));
        for (is_expected, driver, cuda, words) in [
            (false, Err("no library".into()), Some(13_000), "run on the CPU"),
            (true, driver(13_000), None, "without CUDA"),
            (true, Err("version mismatch".into()), Some(13_000), "(version mismatch); reboot"),
            (true, driver(12_040), Some(13_000), "up to CUDA 12.4, and libtorch needs CUDA 13.0"),
            (true, driver(12_040), Some(12_080), "CUDA_VISIBLE_DEVICES"),
        ] {
            let found = Symptoms { is_expected, driver, cuda, capability: Some(75) }.explain();
            assert!(
                found.detail.contains(words) && (found.state == State::Fault) == is_expected,
                "{found:?}"
            );
        }
        let volta =
            Symptoms { is_expected: true, driver: driver(12_040), cuda: Some(13_000), capability: Some(70) };
        assert!(volta.explain().detail.contains("capability 7.0, and this libtorch has no kernels"));
    }
}
