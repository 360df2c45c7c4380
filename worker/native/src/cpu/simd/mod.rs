//! SIMD vectors of [`LANES`] floats, so that each kernel is written once for every instruction set.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod buffer;
mod float;
mod portable;
mod target;

use std::ops::{Add, Div, Mul, Sub};

pub use buffer::Buffer;
pub use float::Float;
use half::bf16;
pub(crate) use target::dispatch;
pub use target::{Target, TargetName, targets};

pub const LANES: usize = crate::CHANNEL_GROUP as usize;

/// The values of one group of channels. Kernels count widths and strides in groups.
pub type Group<T> = [T; LANES];

#[inline(always)]
pub fn groups<T>(values: &[T]) -> &[Group<T>] {
    values.as_chunks().0
}

#[inline(always)]
pub fn groups_mut<T>(values: &mut [T]) -> &mut [Group<T>] {
    values.as_chunks_mut().0
}

/// [`LANES`] float32 values in registers. Only code that has checked the CPU may name a type that implements this.
///
/// The methods become single instructions only within [`Vector::vectorize`], so every function and closure between
/// the two must be `#[inline(always)]`.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + 'static
{
    /// How many of these vectors the CPU's registers hold.
    const REGISTERS: usize;

    /// Runs `body` in a function that is compiled for this instruction set.
    fn vectorize<R>(body: impl FnOnce() -> R) -> R;

    fn new(values: Group<f32>) -> Self;
    fn to_array(self) -> Group<f32>;
    fn splat(value: f32) -> Self;
    /// Returns `self × factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Raises each lane to at least `floor`. NaN stays NaN.
    fn at_least(self, floor: Self) -> Self;
    /// Lowers each lane to at most `ceiling`. NaN stays NaN.
    fn at_most(self, ceiling: Self) -> Self;
    /// Zeroes each lane whose bit in `mask` is clear.
    fn masked(self, mask: u16) -> Self;
    /// Shifts each lane's lowest bits up into the place of the exponent.
    fn shift_into_exponent(self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.to_array().iter().sum()
    }

    /// Returns `1 / self`, to at least 14 bits.
    #[inline(always)]
    fn approximate_reciprocal(self) -> Self {
        Self::splat(1.0) / self
    }

    #[inline(always)]
    fn from_bf16(values: &Group<bf16>) -> Self {
        Self::new(from_fn(|lane| Float::to_f32(values[lane])))
    }

    #[inline(always)]
    fn to_bf16(self) -> Group<bf16> {
        let values = self.to_array();
        from_fn(|lane| <bf16 as Float>::from_f32(values[lane]))
    }

    /// Packs a pair of bfloat16 values into the bits of each lane, with `first` in the lower half.
    #[inline(always)]
    fn interleave_bf16(first: &Group<bf16>, second: &Group<bf16>) -> Self {
        let bits = |value: bf16| u32::from(value.to_bits());
        Self::new(from_fn(|lane| f32::from_bits(bits(first[lane]) | bits(second[lane]) << 16)))
    }

    /// Adds to each lane the dot product of the bfloat16 pairs that `left` and `right` hold in that lane.
    #[inline(always)]
    fn add_bf16_dot(self, left: Self, right: Self) -> Self {
        let (sums, left, right) = (self.to_array(), left.to_array(), right.to_array());
        let first = |pair: f32| f32::from_bits(pair.to_bits() << 16);
        let second = |pair: f32| f32::from_bits(pair.to_bits() & 0xFFFF_0000);
        Self::new(from_fn(|lane| {
            sums[lane] + second(left[lane]) * second(right[lane]) + first(left[lane]) * first(right[lane])
        }))
    }
}

/// Does what `std::array::from_fn` does, but is always inlined, so that the compiler can vectorise it.
#[inline(always)]
pub fn from_fn<T: Copy + Default>(value: impl Fn(usize) -> T) -> Group<T> {
    let mut group = [T::default(); LANES];
    for (lane, place) in group.iter_mut().enumerate() {
        *place = value(lane);
    }
    group
}

/// Asks the CPU to start loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Implements the four arithmetic operators for `$vector`. Each `$body` sees the operands as `$left` and `$right`.
macro_rules! operators {
    ([$($generics:tt)*] $vector:ty, |$left:ident, $right:ident| $add:expr, $sub:expr, $mul:expr, $div:expr) => {
        super::operators!(@one [$($generics)*] $vector, Add, add, $left, $right, $add);
        super::operators!(@one [$($generics)*] $vector, Sub, sub, $left, $right, $sub);
        super::operators!(@one [$($generics)*] $vector, Mul, mul, $left, $right, $mul);
        super::operators!(@one [$($generics)*] $vector, Div, div, $left, $right, $div);
    };
    (@one [$($generics:tt)*] $vector:ty, $trait:ident, $method:ident, $left:ident, $right:ident, $body:expr) => {
        impl<$($generics)*> std::ops::$trait for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($left, $right) = (self.0, other.0);
                Self($body)
            }
        }
    };
}
use operators;
