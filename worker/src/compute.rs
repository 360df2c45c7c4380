//! Where a command computes.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::bail;
use sedcoord_commands::DeviceName;
use sedcoord_native::errors::Cause;
use sedcoord_native::runtime;
use tch::{Device, Kind, Tensor};

use crate::failure::{BadInput, catching};

/// Starts this program again if it lacks [`sedcoord_commands::openmp_environment`], which `coord` and the agent pass.
pub fn restart_for_openmp() {
    if let (Some((name, value)), Ok(program)) =
        (sedcoord_commands::openmp_environment(), std::env::current_exe())
    {
        let error = Command::new(program).args(std::env::args_os().skip(1)).env(name, value).exec();
        tracing::warn!("idle threads will spin, because the worker cannot start itself again: {error}");
    }
}

/// Prepares libtorch. With no device named it takes the GPU if there is one, and with no count every thread.
pub fn start(device: Option<DeviceName>, threads: Option<u16>) -> anyhow::Result<Device> {
    let device = match device {
        None => Device::cuda_if_available(),
        Some(DeviceName::Cpu) => Device::Cpu,
        Some(DeviceName::Cuda(0)) if tch::Cuda::is_available() => Device::Cuda(0),
        Some(DeviceName::Cuda(0)) => bail!(BadInput("libtorch finds no usable GPU".into())),
        Some(DeviceName::Cuda(_)) => {
            bail!(BadInput("use cuda:0, and choose the GPU with CUDA_VISIBLE_DEVICES".into()))
        }
    };
    runtime::configure(threads.map_or(std::thread::available_parallelism()?.get(), usize::from));
    probe(device)?;
    Ok(device)
}

/// Runs one real operation on `device`. CUDA counts a GPU whether or not libtorch has kernels for it.
pub fn probe(device: Device) -> anyhow::Result<()> {
    let sum = catching(|| Tensor::ones([8], (Kind::Float, device)).sum(Kind::Float).double_value(&[]));
    sum.map(drop).or_else(|error| explain(&error.to_string()))
}

fn explain(failure: &str) -> anyhow::Result<()> {
    match Cause::of(failure) {
        // The device works, and its memory may be free by the time that a task needs it.
        Cause::OutOfMemory => Ok(()),
        _ if failure.contains("no kernel image") => {
            bail!("the GPU is counted, but {}", sedcoord_agent::NO_KERNELS)
        }
        _ => bail!("a small operation fails on the device: {}", failure.lines().next().unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_without_kernels_is_told_from_one_that_is_only_full() {
        let old = explain("CUDA error: no kernel image is available for execution on the device\nSearch for");
        assert!(old.unwrap_err().to_string().contains("Turing"));
        assert!(
            explain("CUDA error: out of memory").is_ok() && explain("CUDA error: unknown error").is_err()
        );
    }
}
