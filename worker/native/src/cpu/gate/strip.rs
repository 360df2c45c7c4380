//! Cuts a row of the batch into strips of frames that fit the cache, and reads what each needs.

use std::marker::PhantomData;
use std::ops::Range;

use crate::cpu::lanes::{LANES, Lanes, Stored, groups, groups_mut, lanes, vectorised};
use crate::cpu::product::{Left, set_product};
use crate::cpu::{Shared, padded_matrix, view};
use crate::gate::{Args, Shape, TAPS};

/// A strip has about this many values, so that its few buffers stay near the core.
const STRIP_VALUES: usize = 4096;
/// With fewer positions, reading the gate's weights would cost more than using them.
const MIN_POSITIONS: usize = 48;

/// Reads a block's source, stored as `T`.
pub struct Reader<'a, T> {
    pub shape: Shape,
    pub args: Shared<'a, Args>,
    /// `[taps, padded channels]`, for a recomputed source.
    filter: Vec<f32>,
    stored: PhantomData<T>,
}

/// Some frames of one row, from the start of a pooling window.
pub struct Strip<'a> {
    pub row: usize,
    pub frames: Range<usize>,
    /// `[positions, padded channels]`.
    pub source: &'a mut [f32],
    /// `[taps, positions]`, for a recomputed source.
    pub patches: &'a [f32],
    mask: Option<&'a [u16]>,
}

impl<'a, T: Stored> Reader<'a, T> {
    /// # Safety
    /// `args` must be valid for `shape` and `T`.
    pub unsafe fn new(shape: Shape, args: &'a Args) -> Self {
        let mut filter = Vec::new();
        if shape.recomputed {
            // SAFETY: by the caller's promise.
            let weight = unsafe { view::<f32>(args.convolution_weight, 0, shape.channels * TAPS) };
            filter = padded_matrix([TAPS, shape.padded()], [TAPS, shape.channels], |tap, out| {
                weight[out * TAPS + tap]
            });
        }
        Reader { shape, args: Shared(args), filter, stored: PhantomData }
    }

    fn strip_frames(&self) -> usize {
        let positions = (STRIP_VALUES / self.shape.padded()).max(MIN_POSITIONS);
        positions.div_ceil(self.shape.mel).next_multiple_of(self.shape.pool_time)
    }

    /// Room for the values of any strip.
    pub fn buffer(&self) -> Vec<f32> {
        vec![0.0; self.strip_frames() * self.shape.mel * self.shape.padded()]
    }

    /// Where a strip starts in a tensor of the source's shape.
    pub fn offset(&self, row: usize, frames: &Range<usize>) -> usize {
        (row * self.shape.time + frames.start) * self.shape.mel * self.shape.padded()
    }

    pub fn for_each_strip(&self, row: usize, mut body: impl FnMut(Strip)) {
        let (shape, width) = (self.shape, self.shape.padded());
        let (mut source, mut patches) = (self.buffer(), Vec::new());
        for start in (0..shape.time).step_by(self.strip_frames()) {
            let frames = start..shape.time.min(start + self.strip_frames());
            let positions = frames.len() * shape.mel;
            let source = &mut source[..positions * width];
            if shape.recomputed {
                self.gather_patches(row, &frames, &mut patches);
                set_product(source, Left::by_columns(&patches, positions), &self.filter, width);
            } else {
                // SAFETY: within the source, by the promise made to `new`.
                let stored = unsafe { view::<T>(self.args.source, self.offset(row, &frames), source.len()) };
                vectorised(
                    #[inline(always)]
                    || source.iter_mut().zip(stored).for_each(|(wide, stored)| *wide = stored.widen()),
                );
            }
            let mask_offset = row * self.args.mask_row_stride as usize + start * shape.mel * width / LANES;
            // SAFETY: within the mask, likewise.
            let mask = (!self.args.mask.is_null())
                .then(|| unsafe { view(self.args.mask, mask_offset, source.len() / LANES) });
            body(Strip { row, frames, source, patches: &patches, mask });
        }
    }

    fn gather_patches(&self, row: usize, frames: &Range<usize>, patches: &mut Vec<f32>) {
        let Shape { time, mel, .. } = self.shape;
        // SAFETY: within the input, by the promise made to `new`.
        let input = unsafe { view::<f32>(self.args.source, row * time * mel, time * mel) };
        patches.clear();
        for tap in 0..TAPS {
            for frame in frames.clone() {
                let Some(frame) = (frame + tap / 3).checked_sub(1).filter(|&frame| frame < time) else {
                    patches.resize(patches.len() + mel, 0.0);
                    continue;
                };
                let bands = &input[frame * mel..][..mel];
                match tap % 3 {
                    0 => patches.extend([0.0].iter().chain(&bands[..mel - 1])),
                    1 => patches.extend(bands),
                    _ => patches.extend(bands[1..].iter().chain(&[0.0])),
                }
            }
        }
    }

    /// Where a strip's pooled values start in a tensor of the output's shape, and how many there are.
    pub fn pooled_span(&self, strip: &Strip) -> (usize, usize) {
        let Shape { time, mel, pool_time, pool_mel, .. } = self.shape;
        let per_frame = mel / pool_mel * self.shape.padded();
        (
            (strip.row * (time / pool_time) + strip.frames.start / pool_time) * per_frame,
            strip.frames.len() / pool_time * per_frame,
        )
    }

    /// Calls `body(position, window)` for each position of the strip that is in a whole pooling window.
    #[inline(always)]
    pub fn for_each_pooled(&self, strip: &Strip, mut body: impl FnMut(usize, usize)) {
        let Shape { mel, pool_time, pool_mel, .. } = self.shape;
        let bands = mel / pool_mel;
        for frame in 0..strip.frames.len() / pool_time * pool_time {
            let first_window = frame / pool_time * bands;
            for band in 0..bands {
                for within in 0..pool_mel {
                    body(frame * mel + band * pool_mel + within, first_window + band);
                }
            }
        }
    }
}

impl Strip<'_> {
    /// `values`, with zeros where dropout hits the strip's `group`th group of channels.
    #[inline(always)]
    pub fn masked(&self, group: usize, values: Lanes) -> Lanes {
        let bits = u32::from(self.mask.map_or(u16::MAX, |mask| mask[group]));
        lanes(|lane| {
            f32::from_bits(values[lane].to_bits() & if bits & 1 << lane != 0 { u32::MAX } else { 0 })
        })
    }
}

/// Calls `body(group, its index in all, its index within its position)` over `[positions, width]`.
#[inline(always)]
pub fn for_each_group(values: &mut [f32], width: usize, mut body: impl FnMut(&mut Lanes, usize, usize)) {
    let per_position = width / LANES;
    for (position, values) in values.chunks_exact_mut(width).enumerate() {
        for (group, values) in groups_mut(values).iter_mut().enumerate() {
            body(values, position * per_position + group, group);
        }
    }
}

/// Adds, for each channel, the sum of `values` to `sums[0]`, and that of `values` × `factors` to `sums[1]`.
#[inline(always)]
pub fn add_channel_sums(sums: &mut [f64], values: &[f32], factors: &[f32]) {
    let (alone, weighted) = sums.split_at_mut(sums.len() / 2);
    let per_position = alone.len() / LANES;
    for (group, (alone, weighted)) in groups_mut(alone).iter_mut().zip(groups_mut(weighted)).enumerate() {
        let (mut sum, mut products) = ([0.0; LANES], [0.0; LANES]);
        for (values, factors) in
            groups(values).chunks_exact(per_position).zip(groups(factors).chunks_exact(per_position))
        {
            let (values, factors) = (values[group], factors[group]);
            sum = lanes(|lane| sum[lane] + values[lane]);
            products = lanes(|lane| values[lane].mul_add(factors[lane], products[lane]));
        }
        for lane in 0..LANES {
            alone[lane] += f64::from(sum[lane]);
            weighted[lane] += f64::from(products[lane]);
        }
    }
}
