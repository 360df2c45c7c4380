//! A block of tiles in Winograd's planes, and the way there and back.

use std::ops::Range;

use super::transforms::{MAX_SPAN, Transform};
use super::{Shape, plane_count, tile_size};
use crate::cpu::simd::{Buffer, Float, Group, Target, Vector, prefetch};

/// One matrix of `[tiles, width]` for each plane.
pub struct Planes<F> {
    values: Buffer<F>,
    /// The width in groups.
    width: usize,
    /// This is an odd number of cache lines. At a power of two, a tile's planes would all fall into one set of the cache.
    stride: usize,
}

/// The same group in every plane.
#[derive(Clone, Copy)]
struct Stack<F> {
    first: *mut Group<F>,
    stride: usize,
}

impl<F: Float> Stack<F> {
    #[inline(always)]
    fn offset(self, groups: usize) -> Self {
        Stack { first: self.first.wrapping_add(groups), ..self }
    }

    #[inline(always)]
    fn at<T: Target>(self, row: usize, column: usize) -> *mut Group<F> {
        self.first
            .wrapping_add(row * (tile_size::<T>()[1] + 2) * self.stride)
            .wrapping_add(column * self.stride)
    }

    /// Sets it to the `transform` of what `load` gives. It must be within its planes.
    #[inline(always)]
    unsafe fn set<T: Target>(self, transform: Transform, load: impl Fn(usize, usize) -> T::Vector) {
        transform.apply(
            tile_size::<T>(),
            load,
            #[inline(always)]
            // SAFETY: by the caller's promise.
            move |row, column, values| unsafe { *self.at::<T>(row, column) = F::store(values) },
        );
    }

    /// Hands `store` its `transform`. It must be within its planes.
    #[inline(always)]
    unsafe fn get<T: Target>(self, transform: Transform, store: impl FnMut(usize, usize, T::Vector)) {
        transform.apply(
            tile_size::<T>(),
            #[inline(always)]
            // SAFETY: by the caller's promise.
            move |row, column| F::load(unsafe { &*self.at::<T>(row, column) }),
            store,
        );
    }
}

impl<F: Float> Planes<F> {
    pub fn new<T: Target>(tiles: usize, width: usize) -> Self {
        let stride = ((tiles * width).div_ceil(F::PER_WORD) | 1) * F::PER_WORD;
        Planes { values: Buffer::zeros(plane_count::<T>() * stride), width, stride }
    }

    pub fn plane(&self, plane: usize, tiles: usize) -> &[Group<F>] {
        &self.values[plane * self.stride..][..tiles * self.width]
    }

    pub fn plane_mut(&mut self, plane: usize, tiles: usize) -> &mut [Group<F>] {
        &mut self.values[plane * self.stride..][..tiles * self.width]
    }

    /// Returns the planes' first group, after checking that each plane has `len` of them.
    #[inline(always)]
    fn stack<T: Target>(&mut self, len: usize) -> Stack<F> {
        assert!(len <= self.stride && self.values.len() == plane_count::<T>() * self.stride);
        Stack { first: self.values.as_mut_ptr(), stride: self.stride }
    }

    /// Sets the `index`th group of each plane from a 3×3 filter, which `load` gives by row and column.
    #[inline(always)]
    pub fn set_filter<T: Target>(&mut self, index: usize, load: impl Fn(usize, usize) -> T::Vector) {
        // SAFETY: `stack` checks the index.
        unsafe { self.stack::<T>(index + 1).offset(index).set::<T>(Transform::Filter, load) }
    }

    /// Hands `store` the gradient of a 3×3 filter, from the `index`th group of each plane.
    #[inline(always)]
    pub fn get_grad_filter<T: Target>(&mut self, index: usize, store: impl FnMut(usize, usize, T::Vector)) {
        // SAFETY: `stack` checks the index.
        unsafe { self.stack::<T>(index + 1).offset(index).get::<T>(Transform::GradFilter, store) }
    }

    /// Transforms `tiles` of an input, with their borders, or with `IS_GRAD` those of an output's gradient.
    pub fn read_tiles<T: Target, const IS_GRAD: bool>(
        &mut self,
        shape: Shape,
        tiles: Range<usize>,
        activations: &[Group<T::Stored>],
    ) {
        let (width, stack) = (self.width, self.stack::<T>(tiles.len() * self.width));
        assert!(activations.len() == shape.positions() * width && tiles.end <= shape.tiles::<T>());
        T::Vector::vectorize(
            #[inline(always)]
            move || {
                let (transform, border) =
                    if IS_GRAD { (Transform::GradOutput, 0) } else { (Transform::Input, 1) };
                for_each_group::<T>(
                    shape,
                    tiles,
                    width,
                    border,
                    activations.as_ptr().cast_mut(),
                    #[inline(always)]
                    // SAFETY: the sizes were checked above, and a tile's addresses are all within the image.
                    move |index, tile| unsafe {
                        stack.offset(index).set::<T>(
                            transform,
                            #[inline(always)]
                            |row, column| {
                                T::Stored::load::<T::Vector>(&*tile.at(row, column))
                                    .masked(tile.mask(row, column))
                            },
                        )
                    },
                )
            },
        );
    }

    /// # Safety
    /// `output` must have the shape's positions and this width, and nothing else may use these tiles of it.
    pub unsafe fn write_tiles<T: Target>(
        &mut self,
        shape: Shape,
        tiles: Range<usize>,
        output: *mut Group<T::Stored>,
    ) {
        let (width, stack) = (self.width, self.stack::<T>(tiles.len() * self.width));
        T::Vector::vectorize(
            #[inline(always)]
            move || {
                for_each_group::<T>(
                    shape,
                    tiles,
                    width,
                    0,
                    output,
                    #[inline(always)]
                    // SAFETY: by the caller's promise.
                    move |index, tile| unsafe {
                        stack.offset(index).get::<T>(
                            Transform::Output,
                            #[inline(always)]
                            |row, column, values| {
                                if tile.mask(row, column) != 0 {
                                    *tile.at(row, column) = Float::store(values);
                                }
                            },
                        )
                    },
                )
            },
        );
    }
}

/// Where a tile lies along one axis of the image.
#[derive(Clone, Copy)]
struct Span {
    /// The offset of each of its places, in groups. A place past an edge has that of the tile's first output.
    offsets: [usize; MAX_SPAN],
    /// All ones for each place that is within the image.
    masks: [u16; MAX_SPAN],
}

impl Span {
    /// The tile's places start `border` before `first`, on an axis of `len` places that lie `stride` apart.
    #[inline(always)]
    fn new(first: usize, border: usize, len: usize, stride: usize) -> Span {
        let mut span = Span { offsets: [0; MAX_SPAN], masks: [0; MAX_SPAN] };
        for index in 0..MAX_SPAN {
            let place = (first + index).wrapping_sub(border);
            let is_within = index == border || place < len;
            span.offsets[index] = if is_within { place } else { first } * stride;
            span.masks[index] = if is_within { u16::MAX } else { 0 };
        }
        span
    }
}

/// One group of channels of one tile.
struct Tile<'a, F> {
    image: *mut Group<F>,
    frames: &'a Span,
    bands: &'a Span,
}

impl<F> Tile<'_, F> {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> *mut Group<F> {
        self.image.wrapping_add(self.frames.offsets[row]).wrapping_add(self.bands.offsets[column])
    }

    #[inline(always)]
    fn mask(&self, row: usize, column: usize) -> u16 {
        self.frames.masks[row] & self.bands.masks[column]
    }
}

/// Calls `body` with each group of each of `tiles`, and with its number among them. Tiles are numbered along the
/// bands, then the frames, then the rows of the batch.
#[inline(always)]
fn for_each_group<T: Target>(
    shape: Shape,
    tiles: Range<usize>,
    width: usize,
    border: usize,
    activations: *mut Group<T::Stored>,
    body: impl Fn(usize, Tile<T::Stored>),
) {
    let [height, breadth] = tile_size::<T>();
    let (down, across, per_frame) =
        (shape.time.div_ceil(height), shape.mel.div_ceil(breadth), shape.mel * width);
    let (mut row, mut frame) = (tiles.start / (down * across), tiles.start / across % down * height);
    let (mut band, mut index) = (tiles.start % across * breadth, 0);
    // What the next block will need is prefetched, and then arrives during this block's multiplications.
    let ahead = (tiles.len().div_ceil(across) * height + border) * per_frame;
    while index < tiles.len() * width {
        let (image, frames) = (
            activations.wrapping_add(row * shape.time * per_frame),
            Span::new(frame, border, shape.time, per_frame),
        );
        while band < shape.mel && index < tiles.len() * width {
            let bands = Span::new(band, border, shape.mel, width);
            // Left to itself, the compiler works out and spills every address of the tile before the loop below,
            // which takes longer than that loop where there are few groups.
            let (frames, bands) = std::hint::black_box((&frames, &bands));
            let next = image.wrapping_add(frame * per_frame + band * width + ahead);
            for group in 0..width {
                for row in 0..height {
                    for column in (0..breadth).step_by(T::Stored::PER_WORD) {
                        prefetch(next.wrapping_add(row * per_frame + group * breadth + column));
                    }
                }
                body(index + group, Tile { image: image.wrapping_add(group), frames, bands });
            }
            (band, index) = (band + breadth, index + width);
        }
        (row, frame, band) =
            if frame + height < shape.time { (row, frame + height, 0) } else { (row + 1, 0, 0) };
    }
}
