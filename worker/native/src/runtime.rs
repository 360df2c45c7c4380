//! Process-wide settings, and what a device can do.

use std::sync::LazyLock;

use tch::{Device, Kind};

pub use crate::cpu::for_each_chunk;
use crate::cpu::simd::TargetName;
use crate::{cuda, shim};

/// Prepares this thread, and the process, for training. Float32 then means float32: TF32 is off.
pub fn configure(threads: usize) {
    tch::set_num_threads(threads as i32);
    shim::sedcoord_configure().check();
    // glibc would hand each large tensor back to the kernel, and the next step would fault it in again.
    // SAFETY: `mallopt` only sets the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, -1);
        libc::mallopt(libc::M_MMAP_MAX, 0);
    }
}

/// The type in which the fused kernels are fastest on `device`, or `None` if it cannot run them.
pub fn fused_kind(device: Device) -> Option<Kind> {
    match device {
        Device::Cpu if cpu_has_bf16() => Some(Kind::BFloat16),
        Device::Cpu => Some(Kind::Float),
        _ => cuda::has_bf16().then_some(Kind::BFloat16),
    }
}

fn cpu_has_bf16() -> bool {
    TargetName::Avx512Bf16.is_supported()
}

/// Whether a frozen network's products are quickest on `device` in 16-bit integers. AVX-512 is as quick in floats.
pub fn prefers_integers(device: Device) -> bool {
    device == Device::Cpu && TargetName::best(Kind::Float) == TargetName::Avx2
}

/// Whether our CPU kernels' matrix multiplications should replace a library's. Only matrix units are out of their reach.
pub(crate) fn prefers_own_matmul(device: Device, kind: Kind) -> bool {
    device == Device::Cpu && !(kind == Kind::BFloat16 && cpu_has_matrix_units())
}

/// Whether the CPU has AMX for bfloat16, which stable Rust cannot yet be asked for by name.
fn cpu_has_matrix_units() -> bool {
    // It is read once, because a virtual machine traps every `cpuid`.
    static HAS_AMX: LazyLock<bool> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        return cpu_has_bf16() && std::arch::x86_64::__cpuid_count(7, 0).edx & 1 << 22 != 0;
        #[cfg(not(target_arch = "x86_64"))]
        false
    });
    *HAS_AMX
}

/// Waits for the work queued on `device`.
pub fn synchronize(device: Device) {
    if let Device::Cuda(index) = device {
        tch::Cuda::synchronize(index as i64);
    }
}

/// The most memory that this process has had resident.
pub fn peak_rss_bytes() -> u64 {
    // SAFETY: all zeros is a valid `rusage`, and `getrusage` only fills it in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * 1024
}

/// Ends the process without running libtorch's destructors, which take long and may meet threads still at work.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
