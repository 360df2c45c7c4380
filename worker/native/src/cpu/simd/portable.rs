//! Vectors as plain arrays, for any CPU.

use super::{Group, Vector, from_fn};

#[derive(Clone, Copy)]
pub struct Portable(Group<f32>);

super::operators!(
    [] Portable,
    |left, right| from_fn(|lane| left[lane] + right[lane]),
    from_fn(|lane| left[lane] - right[lane]),
    from_fn(|lane| left[lane] * right[lane]),
    from_fn(|lane| left[lane] / right[lane])
);

impl Vector for Portable {
    const REGISTERS: usize = 4;

    #[inline(never)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn new(values: Group<f32>) -> Self {
        Self(values)
    }

    #[inline(always)]
    fn to_array(self) -> Group<f32> {
        self.0
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(from_fn(|_| value))
    }

    /// This rounds twice, because a CPU without a fused multiply-add emulates one very slowly.
    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self * factor + term
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        Self(from_fn(|lane| if floor.0[lane] > self.0[lane] { floor.0[lane] } else { self.0[lane] }))
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        Self(from_fn(|lane| if ceiling.0[lane] < self.0[lane] { ceiling.0[lane] } else { self.0[lane] }))
    }

    #[inline(always)]
    fn masked(self, mask: u16) -> Self {
        Self(from_fn(|lane| if mask & 1 << lane != 0 { self.0[lane] } else { 0.0 }))
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        Self(from_fn(|lane| f32::from_bits(self.0[lane].to_bits() << 23)))
    }
}
