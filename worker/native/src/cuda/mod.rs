//! CUDA kernels, streams and graphs. A process uses one GPU: the first that it can see.

mod device;
pub(crate) mod dropout;
pub(crate) mod frozen;
pub(crate) mod gate;
mod kernel;
mod mels;
mod nvrtc;
pub(crate) mod recurrence;
mod replay;
mod stream;

pub(crate) use device::has_bf16;
pub use device::{Gpu, free_bytes, gpus, peak_bytes};
pub use mels::FusedMels;
pub use nvrtc::nvrtc_version;
pub use replay::Replay;
pub use stream::{Graph, Stream};

// NVRTC needs no GPU, but a CPU-only libtorch does not bring it.
#[cfg(all(test, with_cuda))]
mod tests {
    use super::*;
    use crate::gate::Shape;

    #[test]
    fn every_kernel_compiles_for_ampere_and_hopper() {
        let block = |channels, [pool_time, pool_mel]: [usize; 2], recomputed| {
            gate::program(Shape { time: 157, mel: 33, channels, pool_time, pool_mel, recomputed })
        };
        let programs = [
            dropout::program(),
            frozen::program(),
            block(16, [2, 2], true),
            block(40, [1, 3], true),
            block(7, [1, 1], false),
            block(128, [1, 2], false),
            block(256, [2, 4], false),
            mels::program(2048),
            mels::program(1024),
            recurrence::program(6),
            recurrence::program(128),
        ];
        for program in programs {
            for architecture in [80, 90] {
                let cubin = program.compile(architecture);
                assert!(cubin.starts_with(b"\x7fELF"), "{:?} gave no binary", program.defines);
            }
        }
    }
}
