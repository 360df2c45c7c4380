//! Launches `recurrence.cu`.

use std::ffi::CStr;

use super::kernel::Program;
use crate::recurrence::Args;

const ROWS_PER_BLOCK: usize = 4;

/// A lane owns two adjacent units, and a block keeps one direction's weights in its registers.
pub fn supports(hidden: i64) -> bool {
    hidden % 2 == 0 && hidden <= 256
}

fn padded(hidden: i64) -> usize {
    (hidden as usize).next_multiple_of(32)
}

/// How many 16-bit values the kernel saves of the gates.
pub fn gates_len(rows: i64, frames: i64, hidden: i64) -> i64 {
    (2 * (rows as usize).next_multiple_of(ROWS_PER_BLOCK) * frames as usize * 4 * padded(hidden)) as i64
}

pub(super) fn program(hidden: i64) -> Program {
    Program {
        name: c"recurrence.cu",
        source: include_str!("recurrence.cu"),
        defines: vec![("HIDDEN", hidden as usize), ("PADDED", padded(hidden))],
    }
}

/// # Safety
/// The addresses that `pass` uses must be on the GPU, with the sizes that `hidden` and `args` imply.
pub unsafe fn run(pass: &'static CStr, hidden: i64, args: &Args) {
    assert!(supports(hidden));
    let kernel = program(hidden).kernel(pass, 2 * padded(hidden));
    // SAFETY: by the caller's promise.
    unsafe { kernel.launch([args.rows.div_ceil(ROWS_PER_BLOCK as u32), 2], args) }
}
