//! Vectors as two AVX2 registers.
//!
//! SAFETY: every `unsafe` block here relies on the CPU having AVX2 and FMA, which whoever names the type has checked.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Group, Vector};

#[derive(Clone, Copy)]
pub struct Avx2([__m256; 2]);

/// Applies an intrinsic to both halves of its operands.
macro_rules! on_halves {
    ($intrinsic:ident($($operand:expr),*)) => {
        unsafe { [$intrinsic($($operand[0]),*), $intrinsic($($operand[1]),*)] }
    };
}

super::operators!(
    [] Avx2,
    |left, right| on_halves!(_mm256_add_ps(left, right)),
    on_halves!(_mm256_sub_ps(left, right)),
    on_halves!(_mm256_mul_ps(left, right)),
    on_halves!(_mm256_div_ps(left, right))
);

impl Vector for Avx2 {
    const REGISTERS: usize = 8;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        unsafe { with_avx2(body) }
    }

    #[inline(always)]
    fn new(values: Group<f32>) -> Self {
        Self(unsafe { transmute::<Group<f32>, [__m256; 2]>(values) })
    }

    #[inline(always)]
    fn to_array(self) -> Group<f32> {
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([unsafe { _mm256_set1_ps(value) }; 2])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(on_halves!(_mm256_fmadd_ps(self.0, factor.0, term.0)))
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        Self(on_halves!(_mm256_max_ps(floor.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        Self(on_halves!(_mm256_min_ps(ceiling.0, self.0)))
    }

    #[inline(always)]
    fn masked(self, mask: u16) -> Self {
        let bits: [__m256i; 2] = unsafe { transmute(super::from_fn(|lane| 1i32 << lane)) };
        let mask = [unsafe { _mm256_set1_epi32(i32::from(mask)) }; 2];
        let set = on_halves!(_mm256_and_si256(mask, bits));
        let kept = on_halves!(_mm256_cmpeq_epi32(set, bits));
        let kept = on_halves!(_mm256_castsi256_ps(kept));
        Self(on_halves!(_mm256_and_ps(self.0, kept)))
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        let (bits, places) = (on_halves!(_mm256_castps_si256(self.0)), [unsafe { _mm256_set1_epi32(23) }; 2]);
        let shifted = on_halves!(_mm256_sllv_epi32(bits, places));
        Self(on_halves!(_mm256_castsi256_ps(shifted)))
    }
}
