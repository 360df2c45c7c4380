//! Activation functions on vectors. Each keeps NaN, so that a diverging job shows in its losses.
//!
//! Those that take a [`Float`] are only as accurate as a result of that type needs.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::simd::{Float, Vector};

/// Evaluates a polynomial whose coefficients run from the highest power down.
#[inline(always)]
fn polynomial<V: Vector>(x: V, coefficients: &[f32]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// Returns 2 to `power` as a factor and a power of two.
#[inline(always)]
fn exp2_factors<F: Float, V: Vector>(power: V) -> (V, V) {
    // Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // Both series give 2^f on [-1/2, 1/2]: the short one to within 1e-4, and the long one to float32's last digit.
    const SHORT: [f32; 4] = [5.500_893e-2, 0.242_210_96, 0.693_282_9, 1.0];
    const LONG: [f32; 6] = [1.339_086_3e-3, 9.676_032e-3, 5.550_357e-2, 0.240_221_07, LN_2, 1.0];
    // The bound keeps products with the result clear of the slow subnormal numbers.
    let power = power.at_least(V::splat(-60.0)).at_most(V::splat(60.0));
    let rounded = power + V::splat(ROUNDER);
    let fraction = power - (rounded - V::splat(ROUNDER));
    (polynomial(fraction, if F::IS_HALF { &SHORT } else { &LONG }), rounded.shift_into_exponent())
}

/// Returns 2 to `power`, which is first clamped to ±60.
#[inline(always)]
pub fn exp2<F: Float, V: Vector>(power: V) -> V {
    let (factor, scale) = exp2_factors::<F, V>(power);
    factor * scale
}

/// The logistic function is within 2e-7 for float32, and 1e-4 for bfloat16.
#[inline(always)]
pub fn sigmoid<F: Float, V: Vector>(x: V) -> V {
    let (factor, scale) = exp2_factors::<F, V>(x * V::splat(-LOG2_E));
    let denominator = factor.mul_add(scale, V::splat(1.0));
    if F::IS_HALF { denominator.approximate_reciprocal() } else { V::splat(1.0) / denominator }
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    sigmoid::<f32, V>(x + x).mul_add(V::splat(2.0), V::splat(-1.0))
}

#[inline(always)]
pub fn relu<V: Vector>(x: V) -> V {
    x.at_least(V::zero())
}

/// Returns `x Φ(x)`, by formula 7.1.26 of Abramowitz and Stegun, which gives Φ to within 1e-7.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    const SERIES: [f32; 6] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
    let magnitude = x.at_least(V::zero() - x);
    let t = V::splat(1.0) / magnitude.mul_add(V::splat(0.327_591_1 * FRAC_1_SQRT_2), V::splat(1.0));
    let tail = V::splat(0.5) * polynomial(t, &SERIES) * exp2::<f32, V>(x * x * V::splat(-0.5 * LOG2_E));
    relu(x) - magnitude * tail
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::{Target, dispatch, groups};
    use crate::cpu::testing::all_targets;

    fn assert_close<V: Vector>(
        ours: impl Fn(V) -> V,
        exact: impl Fn(&tch::Tensor) -> tch::Tensor,
        limit: f32,
    ) {
        let inputs = tch::Tensor::linspace(-200.0, 200.0, 160_000, tch::kind::FLOAT_CPU);
        let exact = exact(&inputs.to_kind(tch::Kind::Double)).to_kind(tch::Kind::Float);
        let results =
            groups(crate::elements(&inputs)).iter().flat_map(|group| ours(V::new(*group)).to_array());
        for (result, exact) in results.zip(crate::elements::<f32>(&exact)) {
            assert!((result - exact).abs() < limit * exact.max(1.0), "{result} for {exact}");
        }
        assert!(ours(V::splat(f32::NAN)).sum().is_nan());
    }

    #[test]
    fn each_is_close_everywhere_and_keeps_nan() {
        fn check<V: Vector>() {
            assert_close::<V>(gelu, |x| x.gelu("none"), 1e-6);
            assert_close::<V>(relu, |x| x.relu(), 1e-30);
            assert_close::<V>(tanh, |x| x.tanh(), 4e-7);
            assert_close::<V>(sigmoid::<f32, V>, |x| x.sigmoid(), 2e-7);
            assert_close::<V>(sigmoid::<half::bf16, V>, |x| x.sigmoid(), 1e-4);
        }
        all_targets().for_each(|(_, name)| dispatch!(name, T => check::<<T as Target>::Vector>()));
    }
}
