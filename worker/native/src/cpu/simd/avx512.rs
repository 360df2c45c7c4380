//! Vectors as one AVX-512 register.
//!
//! SAFETY: every `unsafe` block here relies on the CPU having AVX-512 F, BW, DQ and VL, and with `BF16` also its
//! bfloat16 instructions, which whoever names the type has checked.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::{Group, Vector};

#[derive(Clone, Copy)]
pub struct Avx512<const BF16: bool>(__m512);

super::operators!(
    [const BF16: bool] Avx512<BF16>,
    |left, right| unsafe { _mm512_add_ps(left, right) },
    unsafe { _mm512_sub_ps(left, right) },
    unsafe { _mm512_mul_ps(left, right) },
    unsafe { _mm512_div_ps(left, right) }
);

#[inline(always)]
fn widen_bits(values: &Group<bf16>) -> __m512i {
    unsafe { _mm512_cvtepu16_epi32(transmute::<Group<bf16>, __m256i>(*values)) }
}

impl<const BF16: bool> Vector for Avx512<BF16> {
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2")]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,avx512bf16")]
        fn with_avx512_bf16<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        unsafe { if BF16 { with_avx512_bf16(body) } else { with_avx512(body) } }
    }

    #[inline(always)]
    fn new(values: Group<f32>) -> Self {
        Self(unsafe { transmute::<Group<f32>, __m512>(values) })
    }

    #[inline(always)]
    fn to_array(self) -> Group<f32> {
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, term.0) })
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        Self(unsafe { _mm512_max_ps(floor.0, self.0) })
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        Self(unsafe { _mm512_min_ps(ceiling.0, self.0) })
    }

    #[inline(always)]
    fn masked(self, mask: u16) -> Self {
        Self(unsafe { _mm512_maskz_mov_ps(mask, self.0) })
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        Self(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))) })
    }

    #[inline(always)]
    fn approximate_reciprocal(self) -> Self {
        Self(unsafe { _mm512_rcp14_ps(self.0) })
    }

    #[inline(always)]
    fn from_bf16(values: &Group<bf16>) -> Self {
        Self(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<16>(widen_bits(values))) })
    }

    #[inline(always)]
    fn to_bf16(self) -> Group<bf16> {
        assert!(BF16);
        unsafe { transmute(_mm512_cvtneps_pbh(self.0)) }
    }

    #[inline(always)]
    fn interleave_bf16(first: &Group<bf16>, second: &Group<bf16>) -> Self {
        let second = Self::from_bf16(second).0;
        Self(unsafe { _mm512_or_ps(_mm512_castsi512_ps(widen_bits(first)), second) })
    }

    #[inline(always)]
    fn add_bf16_dot(self, left: Self, right: Self) -> Self {
        assert!(BF16);
        let [left, right]: [__m512bh; 2] = unsafe { transmute([left.0, right.0]) };
        Self(unsafe { _mm512_dpbf16_ps(self.0, left, right) })
    }
}
