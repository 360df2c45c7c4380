//! The types that kernels store and multiply.

use half::bf16;

use super::{Group, Vector};
use crate::Element;

/// Float32 or bfloat16. Arithmetic outside matrix multiplications is always float32.
pub trait Float: Element + Copy + Default + Send + Sync + 'static {
    /// How many values fit a 32-bit word. A matrix multiplication takes a word of each operand at a time.
    const PER_WORD: usize = 4 / size_of::<Self>();
    /// Whether this type keeps so few digits that cheaper approximations do not show in it.
    const IS_HALF: bool = Self::PER_WORD == 2;

    fn to_f32(self) -> f32;
    fn from_f32(value: f32) -> Self;
    fn load<V: Vector>(values: &Group<Self>) -> V;
    fn store<V: Vector>(values: V) -> Group<Self>;
    /// Packs the same columns of [`Float::PER_WORD`] consecutive rows into one word each.
    fn to_words<V: Vector>(first: &Group<Self>, second: &Group<Self>) -> V;
    /// Adds the dot products of the words in `left` and `right` to `sums`.
    fn add_dot<V: Vector>(sums: V, left: V, right: V) -> V;
}

impl Float for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn from_f32(value: f32) -> f32 {
        value
    }

    #[inline(always)]
    fn load<V: Vector>(values: &Group<f32>) -> V {
        V::new(*values)
    }

    #[inline(always)]
    fn store<V: Vector>(values: V) -> Group<f32> {
        values.to_array()
    }

    #[inline(always)]
    fn to_words<V: Vector>(first: &Group<f32>, _: &Group<f32>) -> V {
        V::new(*first)
    }

    #[inline(always)]
    fn add_dot<V: Vector>(sums: V, left: V, right: V) -> V {
        left.mul_add(right, sums)
    }
}

// The `half` crate's own conversions branch on NaN, which stops vectorisation.
impl Float for bf16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    /// Rounds to the nearest, with ties to even. The NaNs that arithmetic makes stay NaN.
    #[inline(always)]
    fn from_f32(value: f32) -> bf16 {
        let bits = value.to_bits();
        bf16::from_bits((bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16) as u16)
    }

    #[inline(always)]
    fn load<V: Vector>(values: &Group<bf16>) -> V {
        V::from_bf16(values)
    }

    #[inline(always)]
    fn store<V: Vector>(values: V) -> Group<bf16> {
        values.to_bf16()
    }

    #[inline(always)]
    fn to_words<V: Vector>(first: &Group<bf16>, second: &Group<bf16>) -> V {
        V::interleave_bf16(first, second)
    }

    #[inline(always)]
    fn add_dot<V: Vector>(sums: V, left: V, right: V) -> V {
        sums.add_bf16_dot(left, right)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_agrees_with_the_half_crate() {
        let round = <bf16 as Float>::from_f32;
        let values = (0..100_000).map(|index| f32::from_bits(crate::random::Key(1).at(index).0 as u32));
        for value in
            values.filter(|value| !value.is_nan()).chain([f32::from_bits(0x3F80_8000), f32::INFINITY])
        {
            assert_eq!(round(value), bf16::from_f32(value));
        }
        assert!(round(f32::NAN).is_nan() && round(-f32::NAN).is_nan());
    }
}
