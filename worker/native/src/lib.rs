//! The libtorch shim and the fused CPU and CUDA kernels.
