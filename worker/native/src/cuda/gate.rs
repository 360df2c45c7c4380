//! Launches `gate.cu`.

use super::kernel::Program;
use crate::CHANNEL_GROUP;
use crate::gate::{Args, Shape, Stage};

/// A warp keeps its share of the gate's weights in registers, which sets this limit.
pub const MAX_CHANNELS: i64 = 256;
const TILE_POSITIONS: usize = 16;
/// A team loads weights first and adds up sums last, which a single tile would not repay.
const MIN_TILES: usize = 3;

fn warps_per_team(shape: Shape) -> usize {
    shape.padded() / CHANNEL_GROUP as usize
}

fn teams_per_block(shape: Shape) -> usize {
    (8 / warps_per_team(shape)).max(1)
}

pub(super) fn program(shape: Shape) -> Program {
    Program {
        name: c"gate.cu",
        source: concat!(include_str!("tile.cu"), include_str!("gate.cu")),
        defines: vec![
            ("TIME", shape.time),
            ("MEL", shape.mel),
            ("CHANNELS", shape.channels),
            ("POOL_TIME", shape.pool_time),
            ("POOL_MEL", shape.pool_mel),
            ("RECOMPUTED", shape.recomputed.into()),
            ("WARPS", warps_per_team(shape)),
            ("TEAMS", teams_per_block(shape)),
        ],
    }
}

/// # Safety
/// The addresses that `stage` uses must be on the GPU, with the sizes that `shape` and `args.rows` imply.
pub unsafe fn run(stage: Stage, shape: Shape, args: &Args) {
    let name = match stage {
        Stage::Statistics => c"statistics",
        Stage::Apply => c"apply",
        Stage::Backward => c"backward",
        Stage::Finish => c"finish",
    };
    let positions = args.rows as usize * shape.time * shape.mel;
    assert!(positions < 1 << 30, "a batch of {positions} positions is past the kernels' 32-bit indices");
    let teams = teams_per_block(shape);
    let kernel = program(shape).kernel(name, 32 * warps_per_team(shape) * teams);
    let windows =
        args.rows as usize * shape.time.div_ceil(shape.pool_time) * shape.mel.div_ceil(shape.pool_mel);
    let blocks = match stage {
        Stage::Finish if shape.recomputed => 1,
        _ => kernel.resident_blocks.min(windows.div_ceil(TILE_POSITIONS * teams * MIN_TILES) as u32),
    };
    // SAFETY: by the caller's promise.
    unsafe { kernel.launch([blocks, 1], args) }
}
