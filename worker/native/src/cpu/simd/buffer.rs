//! Scratch memory that starts on a cache line, so that no vector straddles two.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::{Float, Group, LANES};
use crate::cpu::{view, view_mut};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// A slice of groups that is zero when it is made.
pub struct Buffer<T> {
    lines: Vec<CacheLine>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Float> Buffer<T> {
    pub fn zeros(groups: usize) -> Self {
        let lines = (groups * size_of::<Group<T>>()).div_ceil(size_of::<CacheLine>());
        Buffer { lines: vec![CacheLine([0; 64]); lines], len: groups, element: PhantomData }
    }

    /// Makes a matrix whose rows and columns are both padded with zeros to whole groups.
    pub fn padded_matrix(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f32) -> Self {
        let width = columns.div_ceil(LANES);
        let mut matrix = Self::zeros(rows.next_multiple_of(LANES) * width);
        for (row, values) in matrix.chunks_mut(width).take(rows).enumerate() {
            for (column, value) in values.as_flattened_mut()[..columns].iter_mut().enumerate() {
                *value = T::from_f32(entry(row, column));
            }
        }
        matrix
    }

    /// Makes a vector that is padded with zeros to whole groups.
    pub fn padded_vector(len: usize, entry: impl Fn(usize) -> f32) -> Self {
        let mut vector = Self::zeros(len.div_ceil(LANES));
        for (index, value) in vector.as_flattened_mut()[..len].iter_mut().enumerate() {
            *value = T::from_f32(entry(index));
        }
        vector
    }
}

impl<T: Float> Deref for Buffer<T> {
    type Target = [Group<T>];

    #[inline(always)]
    fn deref(&self) -> &[Group<T>] {
        // SAFETY: the lines hold at least `len` groups, and any bits are a valid `T`.
        unsafe { view(self.lines.as_ptr(), 0, self.len) }
    }
}

impl<T: Float> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Group<T>] {
        // SAFETY: as in `deref`.
        unsafe { view_mut(self.lines.as_mut_ptr(), 0, self.len) }
    }
}
