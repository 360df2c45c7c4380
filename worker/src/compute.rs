//! Where a command computes.

use anyhow::bail;
use sedcoord_commands::DeviceName;
use sedcoord_native::runtime;
use tch::Device;

use crate::failure::BadInput;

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
    Ok(device)
}
