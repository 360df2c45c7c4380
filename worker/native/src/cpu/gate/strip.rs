//! Cuts the batch into strips of frames that fit the cache, and reads what each needs.

use std::marker::PhantomData;
use std::ops::Range;

use crate::cpu::simd::{Buffer, Float, Group, LANES, Target, Vector, prefetch};
use crate::cpu::single_channel::{Filter, Lines};
use crate::cpu::{Shared, view};
use crate::gate::{Args, Shape, TAPS};

/// A strip has about this many groups of values, so that its few buffers stay near the core.
const STRIP_GROUPS: usize = 192;
/// With fewer positions, reading the gate's weights would cost more than using them.
const MIN_POSITIONS: usize = 48;
/// Rows are cut into parts until each thread has this many, so that no thread is left alone with a long one.
const PARTS_PER_THREAD: usize = 8;
/// Each part has its own copy of the weight's gradient, and one thread adds them up.
const MAX_WANTED_PARTS: usize = 96;

/// Reads a block's source as values of type `S`, which is float32 where the source is recomputed.
pub struct Reader<'a, T, S> {
    pub shape: Shape,
    pub args: Shared<'a, Args>,
    /// The number of groups of channels.
    pub width: usize,
    strip_frames: usize,
    parts_per_row: usize,
    /// The convolution that a recomputed source comes from.
    filter: Option<Filter>,
    /// Where each pooling window starts in a strip, counted in groups.
    window_starts: Vec<usize>,
    /// Where each position of a window lies from its start, counted in groups.
    pub window_offsets: Vec<usize>,
    /// The mask of a strip without dropout.
    keep_all: Vec<u16>,
    types: PhantomData<fn() -> (T, S)>,
}

/// Some frames of one row, from the start of a pooling window. Its slices are `[positions, groups]`.
pub struct Strip<'a, S> {
    pub frames: usize,
    pub source: &'a [Group<S>],
    pub mask: &'a [u16],
    /// The input of a recomputed source.
    pub input: &'a Lines,
    /// Where the strip starts in a tensor of the source's shape, counted in groups.
    pub offset: usize,
    /// Where each of its whole pooling windows starts.
    pub window_starts: &'a [usize],
    /// Its groups in a tensor of the output's shape.
    pub pooled: Range<usize>,
}

/// A thread's space for recomputing a source.
pub struct Scratch<S> {
    input: Lines,
    source: Buffer<S>,
}

impl<'a, T: Target, S: Float> Reader<'a, T, S> {
    /// # Safety
    /// `args` must be valid for `shape` and `T`, and a stored source must be of type `S`.
    pub unsafe fn new(shape: Shape, args: &'a Args) -> Self {
        let Shape { time, mel, channels, pool_time, pool_mel, .. } = shape;
        let width = shape.padded() / LANES;
        let strip_frames =
            (STRIP_GROUPS / width).max(MIN_POSITIONS).div_ceil(mel).next_multiple_of(pool_time);
        let grid = |frames: usize, bands: usize, [down, across]: [usize; 2]| {
            (0..frames * bands)
                .map(|index| (index / bands * down * mel + index % bands * across) * width)
                .collect()
        };
        let wanted_parts = (PARTS_PER_THREAD * tch::get_num_threads() as usize).min(MAX_WANTED_PARTS);
        Reader {
            shape,
            args: Shared(args),
            width,
            strip_frames,
            parts_per_row: wanted_parts.div_ceil(args.rows.max(1) as usize).min(time.div_ceil(strip_frames)),
            filter: shape.recomputed.then(|| {
                // SAFETY: by the caller's promise.
                let weight = unsafe { view::<f32>(args.convolution_weight, 0, channels * TAPS) };
                Filter::new(channels, |channel, tap| weight[channel * TAPS + tap])
            }),
            window_starts: grid(strip_frames / pool_time, mel / pool_mel, [pool_time, pool_mel]),
            window_offsets: grid(pool_time, pool_mel, [1, 1]),
            keep_all: vec![u16::MAX; strip_frames * mel * width],
            types: PhantomData,
        }
    }

    /// The batch is cut into this many parts, each of which is some strips of one row.
    pub fn parts(&self) -> usize {
        self.args.rows as usize * self.parts_per_row
    }

    /// Returns the most positions that a strip has.
    pub fn strip_positions(&self) -> usize {
        self.strip_frames * self.shape.mel
    }

    /// Makes room for the values of any strip.
    pub fn buffer<F: Float>(&self) -> Buffer<F> {
        Buffer::zeros(self.strip_positions() * self.width)
    }

    pub fn scratch(&self) -> Scratch<S> {
        Scratch {
            input: Lines::default(),
            source: if self.shape.recomputed { self.buffer() } else { Buffer::zeros(0) },
        }
    }

    pub fn for_each_strip(&self, part: usize, scratch: &mut Scratch<S>, mut body: impl FnMut(&Strip<S>)) {
        let (Shape { time, mel, pool_time, pool_mel, .. }, width) = (self.shape, self.width);
        let (row, part) = (part / self.parts_per_row, part % self.parts_per_row);
        let first_strip = |part: usize| time.div_ceil(self.strip_frames) * part / self.parts_per_row;
        for start in (first_strip(part)..first_strip(part + 1)).map(|strip| strip * self.strip_frames) {
            let frames = self.strip_frames.min(time - start);
            let (offset, len) = ((row * time + start) * mel * width, frames * mel * width);
            // SAFETY: each view is within its tensor, by the promise made to `new`.
            let source = match &self.filter {
                None => unsafe { view(self.args.source, offset, len) },
                Some(filter) => {
                    let image = unsafe { view(self.args.source, row * time * mel, time * mel) };
                    scratch.input.load(image, mel, start..start + frames);
                    filter.apply::<T::Vector, S>(
                        &scratch.input,
                        &mut scratch.source[..len],
                        #[inline(always)]
                        |_, values| values,
                    );
                    &scratch.source[..len]
                }
            };
            let mask = if self.args.mask.is_null() {
                &self.keep_all[..len]
            } else {
                // SAFETY: likewise.
                unsafe {
                    view(self.args.mask, row * self.args.mask_row_stride as usize + start * mel * width, len)
                }
            };
            let bands = mel / pool_mel;
            let (first_window, windows) =
                ((row * (time / pool_time) + start / pool_time) * bands, frames / pool_time * bands);
            body(&Strip {
                frames,
                source,
                mask,
                input: &scratch.input,
                offset,
                window_starts: &self.window_starts[..windows],
                pooled: first_window * width..(first_window + windows) * width,
            });
        }
    }
}

/// Starts loading the group that the next strip will have at `index` of `values`.
#[inline(always)]
pub fn prefetch_next<F>(values: &[F], index: usize) {
    prefetch(values.as_ptr_range().end.wrapping_add(index));
}

/// Two sums over positions for each channel: that of some values, and that of those values times others.
pub struct ChannelSums {
    pub plain: Vec<f64>,
    pub weighted: Vec<f64>,
}

impl ChannelSums {
    pub fn zeros(width: usize) -> ChannelSums {
        ChannelSums { plain: vec![0.0; width * LANES], weighted: vec![0.0; width * LANES] }
    }

    /// Adds a strip of `len` groups. `terms(index)` gives the values and their factors.
    #[inline(always)]
    pub fn add_strip<V: Vector>(&mut self, len: usize, mut terms: impl FnMut(usize) -> (V, V)) {
        let width = self.plain.len() / LANES;
        for group in 0..width {
            // The positions take turns between two sets of sums, which halves the wait for a result.
            let (mut plain, mut weighted) = ([V::zero(); 2], [V::zero(); 2]);
            let mut index = group;
            while index < len {
                let (values, factors) = terms(index);
                plain = [plain[1], plain[0] + values];
                weighted = [weighted[1], values.mul_add(factors, weighted[0])];
                index += width;
            }
            add_lanes(&mut self.plain, group, plain[0] + plain[1]);
            add_lanes(&mut self.weighted, group, weighted[0] + weighted[1]);
        }
    }
}

/// Adds `values` to the `group`th group of `totals`.
#[inline(always)]
pub fn add_lanes<V: Vector>(totals: &mut [f64], group: usize, values: V) {
    add_to(&mut totals[group * LANES..][..LANES], &values.to_array());
}

#[inline(always)]
pub fn add_to<F: Copy + Into<f64>>(totals: &mut [f64], values: &[F]) {
    totals.iter_mut().zip(values).for_each(|(total, &value)| *total += value.into());
}
