//! Tiles and filters in their mapped form.

use std::ops::Range;

use super::maps::{Matrix, OUTPUT, both_ways};
use super::{PLANES, SPAN, Shape, TILE};
use crate::cpu::lanes::{LANES, Lanes, Stored, groups, lanes, vectorised};
use crate::cpu::{view, view_mut};

/// One group of channels, on a cache line of its own.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line(Lanes);

/// [`PLANES`] matrices of one size.
pub struct Planes {
    lines: Vec<Line>,
    /// One more than a plane needs: at a power of two, a tile's planes would all fall into one set of the cache.
    stride: usize,
}

impl Planes {
    pub fn new(len: usize) -> Planes {
        let stride = len / LANES + 1;
        Planes { lines: vec![Line([0.0; LANES]); PLANES * stride], stride }
    }

    pub fn plane(&self, plane: usize) -> &[f32] {
        let lines = &self.lines[plane * self.stride..][..self.stride - 1];
        // SAFETY: a line is `LANES` floats with no padding.
        unsafe { view(lines.as_ptr(), 0, lines.len() * LANES) }
    }

    pub fn plane_mut(&mut self, plane: usize) -> &mut [f32] {
        let lines = &mut self.lines[plane * self.stride..][..self.stride - 1];
        // SAFETY: likewise.
        unsafe { view_mut(lines.as_mut_ptr(), 0, lines.len() * LANES) }
    }

    #[inline(always)]
    pub fn get(&self, plane: usize, group: usize) -> Lanes {
        self.lines[plane * self.stride + group].0
    }

    #[inline(always)]
    pub fn set(&mut self, plane: usize, group: usize, values: Lanes) {
        self.lines[plane * self.stride + group].0 = values;
    }

    /// Makes each plane `[tiles, width]`, from the square of side `SIZE` around each tile. The matrix comes from
    /// a function because a captured value would not be a constant within `vectorised`.
    pub fn read_tiles<T: Stored, const SIZE: usize>(
        &mut self,
        shape: Shape,
        tiles: &Range<usize>,
        matrix: impl Fn() -> Matrix<SPAN, SIZE>,
        activations: &[T],
        width: usize,
    ) {
        let (activations, per_position) = (groups(activations), width / LANES);
        vectorised(
            #[inline(always)]
            || {
                for (index, tile) in tiles.clone().enumerate() {
                    let positions = shape.positions(tile, SIZE);
                    for group in 0..per_position {
                        both_ways(
                            &matrix(),
                            #[inline(always)]
                            |at| match positions[at] {
                                Some(position) => {
                                    let stored = &activations[position * per_position + group];
                                    lanes(|lane| stored[lane].widen())
                                }
                                None => [0.0; LANES],
                            },
                            #[inline(always)]
                            |plane, values| self.set(plane, index * per_position + group, values),
                        );
                    }
                }
            },
        );
    }

    /// # Safety
    /// `output` must have the shape's size, and nothing else may use these tiles of it.
    pub unsafe fn write_tiles<T: Stored>(&self, shape: Shape, tiles: &Range<usize>, output: *mut T) {
        let per_position = shape.outputs / LANES;
        vectorised(
            #[inline(always)]
            || {
                for (index, tile) in tiles.clone().enumerate() {
                    let positions = shape.positions(tile, TILE);
                    for group in 0..per_position {
                        both_ways(
                            &OUTPUT,
                            #[inline(always)]
                            |plane| self.get(plane, index * per_position + group),
                            #[inline(always)]
                            |at, values| {
                                let Some(position) = positions[at] else { return };
                                // SAFETY: by the caller's promise.
                                let stored = unsafe {
                                    view_mut::<T>(output, position * shape.outputs + group * LANES, LANES)
                                };
                                for (stored, value) in stored.iter_mut().zip(values) {
                                    *stored = T::narrow(value);
                                }
                            },
                        );
                    }
                }
            },
        );
    }
}
