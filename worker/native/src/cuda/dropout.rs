//! Launches `dropout.cu`.

use super::kernel::Program;
use crate::dropout::PLACES;

const THREADS: usize = 256;

/// Mirrored by `Args` in `dropout.cu`.
#[repr(C)]
pub struct Args {
    pub key: *const u64,
    pub bits: *mut u64,
    pub site: u64,
    pub first_row: u32,
    pub rows: u32,
    pub words: u32,
    pub keep: u32,
}

pub(super) fn program() -> Program {
    Program {
        name: c"dropout.cu",
        source: include_str!("dropout.cu"),
        defines: vec![("PLACES", PLACES as usize)],
    }
}

/// # Safety
/// `key` must be a word on the GPU, and `bits` must have room there for `rows × words`.
pub unsafe fn draw(args: &Args) {
    // SAFETY: by the caller's promise.
    unsafe {
        program().kernel(c"draw", THREADS).launch([args.words.div_ceil(THREADS as u32), args.rows], args)
    }
}
