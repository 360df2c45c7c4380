//! Compiles CUDA source with NVRTC, once for each set of sizes, and launches it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};

use cudarc::driver::{result as driver, sys};

use super::{device, nvrtc, stream};

/// A source file and the constants that it is compiled with.
pub(super) struct Program {
    pub name: &'static CStr,
    pub source: &'static str,
    pub defines: Defines,
}

type Defines = Vec<(&'static str, usize)>;

/// A loaded function.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    function: sys::CUfunction,
    threads: u32,
    /// How many blocks the GPU runs at once.
    pub resident_blocks: u32,
}

thread_local! {
    static MODULES: RefCell<HashMap<(&'static CStr, Defines), sys::CUmodule>> = RefCell::default();
    static KERNELS: RefCell<HashMap<(sys::CUmodule, &'static CStr), Kernel>> = RefCell::default();
}

impl Program {
    /// Machine code for a compute capability, which needs no GPU.
    pub fn compile(&self, architecture: u32) -> Vec<u8> {
        let source = CString::new([include_str!("common.cu"), self.source].concat()).expect("source is text");
        let mut options = vec![format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into()];
        options.extend(self.defines.iter().map(|(name, value)| format!("-D{name}={value}")));
        nvrtc::compile(self.name, &source, &options)
            .unwrap_or_else(|error| panic!("compiling {:?} with {options:?}: {error}", self.name))
    }

    /// The function called `name`, to be run with `threads` in a block. libtorch must have used the GPU on this thread.
    pub fn kernel(self, name: &'static CStr, threads: usize) -> Kernel {
        let module = MODULES.with_borrow_mut(|modules| {
            *modules.entry((self.name, self.defines.clone())).or_insert_with(|| {
                let cubin = self.compile(device::architecture());
                // SAFETY: `cubin` is a whole image, which the driver copies.
                unsafe { driver::module::load_data(cubin.as_ptr().cast()) }
                    .expect("the GPU loads our kernels")
            })
        });
        KERNELS.with_borrow_mut(|kernels| {
            *kernels.entry((module, name)).or_insert_with(|| {
                // SAFETY: modules are never unloaded.
                let (function, per_multiprocessor) = unsafe {
                    let function =
                        driver::module::get_function(module, name.into()).expect("the kernel exists");
                    (
                        function,
                        driver::occupancy::max_active_block_per_multiprocessor(function, threads as i32, 0),
                    )
                };
                let per_multiprocessor =
                    per_multiprocessor.expect("the driver knows the kernel's occupancy") as u32;
                Kernel {
                    function,
                    threads: threads as u32,
                    resident_blocks: per_multiprocessor * device::multiprocessors(),
                }
            })
        })
    }
}

impl Kernel {
    /// Queues the kernel on the current stream.
    ///
    /// # Safety
    /// `Args` must mirror the kernel's one parameter, and its addresses must be valid for what the kernel does.
    pub unsafe fn launch<Args>(&self, blocks: [u32; 2], args: &Args) {
        let (grid, block) = ((blocks[0], blocks[1], 1), (self.threads, 1, 1));
        let mut parameters = [std::ptr::from_ref(args).cast_mut().cast()];
        // SAFETY: by the caller's promise.
        unsafe {
            driver::launch_kernel(self.function, grid, block, 0, stream::current().1.cast(), &mut parameters)
        }
        .expect("launching a CUDA kernel");
    }
}
