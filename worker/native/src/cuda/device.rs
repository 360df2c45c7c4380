//! What the driver says about the GPUs.

use cudarc::driver::result as driver;
use cudarc::driver::sys::CUdevice_attribute::{self, *};

use crate::shim;

/// A GPU that libtorch can use.
pub struct Gpu {
    pub uuid: [u8; 16],
    pub model: String,
    pub memory_bytes: u64,
}

/// The usable GPUs, in CUDA's order.
pub fn gpus() -> Vec<Gpu> {
    let describe = |ordinal| {
        driver::init()?;
        let device = driver::device::get(ordinal)?;
        Ok(Gpu {
            uuid: driver::device::get_uuid(device)?.bytes.map(|byte| byte as u8),
            model: driver::device::get_name(device)?,
            // SAFETY: the driver has just handed out `device`.
            memory_bytes: unsafe { driver::device::total_mem(device) }? as u64,
        })
    };
    (0..tch::Cuda::device_count() as i32)
        .map(describe)
        .collect::<Result<_, driver::DriverError>>()
        .expect("the CUDA driver describes the GPUs that it counts")
}

fn attribute(attribute: CUdevice_attribute) -> u32 {
    driver::init()
        .and_then(|()| driver::device::get(0))
        // SAFETY: the driver has just handed out `device`.
        .and_then(|device| unsafe { driver::device::get_attribute(device, attribute) })
        .expect("the CUDA driver describes the first GPU") as u32
}

/// The compute capability without its dot: 90 for Hopper.
pub(super) fn architecture() -> u32 {
    10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
}

pub(super) fn multiprocessors() -> u32 {
    attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
}

pub(crate) fn has_bf16() -> bool {
    architecture() >= 80
}

/// The device memory that nothing has claimed.
pub fn free_bytes() -> u64 {
    // Has libtorch make its context current on this thread.
    tch::Cuda::synchronize(0);
    driver::mem_get_info().expect("the CUDA driver reports free memory").0 as u64
}

/// The most device memory that this process's tensors have held.
pub fn peak_bytes() -> u64 {
    let mut bytes = 0;
    shim::sedcoord_peak_device_bytes(&mut bytes).check();
    bytes as u64
}
