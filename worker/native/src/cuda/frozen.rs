//! Launches `frozen.cu`. Each function is unsafe because its arguments must be as their sizes say.

use super::kernel::Program;
use crate::frozen::{Image, Tokens};

const THREADS: usize = 256;

pub(super) fn program() -> Program {
    Program { name: c"frozen.cu", source: include_str!("frozen.cu"), defines: vec![("THREADS", THREADS)] }
}

pub unsafe fn stem(args: &Image) {
    // SAFETY: by the caller's promise.
    unsafe { program().kernel(c"stem", THREADS).launch([args.rows * args.height, 1], args) }
}

pub unsafe fn rectify(args: &Image) {
    // SAFETY: by the caller's promise.
    unsafe { program().kernel(c"rectify", THREADS).launch([args.rows * (args.height / args.pool), 1], args) }
}

pub unsafe fn add_and_norm(args: &Tokens) {
    // SAFETY: by the caller's promise.
    unsafe {
        program().kernel(c"add_and_norm", THREADS).launch([args.count.div_ceil(THREADS as u32 / 32), 1], args)
    }
}
