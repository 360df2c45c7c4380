//! Element-wise arithmetic in a form that the compiler turns into vector instructions.

use half::bf16;

/// The values of one group of channels.
pub type Lanes = [f32; LANES];
pub const LANES: usize = crate::CHANNEL_GROUP as usize;

/// Runs `body`, which must be `#[inline(always)]`, compiled for the best instructions that this CPU has.
#[inline(always)]
pub fn vectorised<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

#[inline(always)]
pub fn lanes(value: impl Fn(usize) -> f32) -> Lanes {
    let mut lanes = [0.0; LANES];
    for (index, lane) in lanes.iter_mut().enumerate() {
        *lane = value(index);
    }
    lanes
}

#[inline(always)]
pub fn groups<T>(values: &[T]) -> &[[T; LANES]] {
    values.as_chunks().0
}

#[inline(always)]
pub fn groups_mut<T>(values: &mut [T]) -> &mut [[T; LANES]] {
    values.as_chunks_mut().0
}

/// A type that activations are stored in.
pub trait Stored: Copy + Send + Sync {
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> f32 {
        value
    }
}

// `half`'s own conversions branch on NaN, which stops vectorisation.
impl Stored for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    /// Rounds to the nearest, ties to even. The NaNs that arithmetic makes stay NaN.
    #[inline(always)]
    fn narrow(value: f32) -> bf16 {
        let bits = value.to_bits();
        bf16::from_bits((bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16) as u16)
    }
}

/// 2 to a power, as a factor and a power of two. The power is kept within ±60, and NaN stays NaN.
#[inline(always)]
fn exp2_factors(power: f32) -> (f32, f32) {
    // Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    // 2^f on [-1/2, 1/2], from the highest power down.
    const SERIES: [f32; 6] =
        [1.339_086_3e-3, 9.676_032e-3, 5.550_357e-2, 0.240_221_07, std::f32::consts::LN_2, 1.0];
    // The bound keeps products with the result clear of the slow subnormal numbers.
    let power = power.clamp(-60.0, 60.0);
    let rounded = power + ROUNDER;
    let fraction = power - (rounded - ROUNDER);
    let [a, b, c, d, e, f] = SERIES;
    let series = a
        .mul_add(fraction, b)
        .mul_add(fraction, c)
        .mul_add(fraction, d)
        .mul_add(fraction, e)
        .mul_add(fraction, f);
    (series, f32::from_bits(rounded.to_bits() << 23))
}

/// 2 to a power, which is kept within ±60.
#[inline(always)]
pub fn exp2(power: f32) -> f32 {
    let (factor, scale) = exp2_factors(power);
    factor * scale
}

/// The logistic function, to within 2e-7. NaN stays NaN.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let (factor, scale) = exp2_factors(x * -std::f32::consts::LOG2_E);
    1.0 / factor.mul_add(scale, 1.0)
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    sigmoid(2.0 * x).mul_add(2.0, -1.0)
}

/// `x Φ(x)`, by formula 7.1.26 of Abramowitz and Stegun, which gives Φ to within 1e-7. NaN stays NaN.
#[inline(always)]
pub fn gelu(mut values: Lanes) -> Lanes {
    use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
    const SERIES: [f32; 5] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let [a, b, c, d, e] = SERIES;
    for x in &mut values {
        let t = 1.0 / x.abs().mul_add(0.327_591_1 * FRAC_1_SQRT_2, 1.0);
        let series = a.mul_add(t, b).mul_add(t, c).mul_add(t, d).mul_add(t, e) * t;
        let tail = 0.5 * series * exp2(*x * *x * (-0.5 * LOG2_E));
        *x *= if *x > 0.0 { 1.0 - tail } else { tail };
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_is_close_everywhere_and_keeps_nan() {
        let inputs = tch::Tensor::linspace(-40.0, 40.0, 64_000, tch::kind::FLOAT_CPU);
        let exact = inputs.to_kind(tch::Kind::Double).gelu("none").to_kind(tch::Kind::Float);
        let ours = groups(crate::elements(&inputs)).iter().flat_map(|group| gelu(*group));
        for (ours, exact) in ours.zip(crate::elements::<f32>(&exact)) {
            assert!((ours - exact).abs() < 1e-6 * exact.max(1.0), "{ours} for {exact}");
        }
        assert!(gelu([f32::NAN; LANES])[0].is_nan());
    }

    #[test]
    fn sigmoid_is_close_everywhere_and_keeps_nan() {
        for step in -200_000..=200_000 {
            let x = step as f32 / 1000.0;
            let exact = 1.0 / (1.0 + (-f64::from(x)).exp());
            assert!((f64::from(sigmoid(x)) - exact).abs() < 2e-7, "at {x}");
        }
        assert!(sigmoid(f32::NAN).is_nan());
    }

    #[test]
    fn narrowing_agrees_with_the_half_crate() {
        let values = (0..100_000).map(|index| f32::from_bits(crate::random::Key(1).at(index).0 as u32));
        for value in
            values.filter(|value| !value.is_nan()).chain([f32::from_bits(0x3F80_8000), f32::INFINITY])
        {
            assert_eq!(bf16::narrow(value), bf16::from_f32(value));
        }
        assert!(bf16::narrow(f32::NAN).is_nan() && bf16::narrow(-f32::NAN).is_nan());
    }
}
