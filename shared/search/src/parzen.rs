//! A density over the unit cube: a kernel around each of some points, and a uniform share for what they miss.
//!
//! A kernel spans all dimensions at once, so the density knows which values did well together.

use std::f64::consts::{PI, SQRT_2};

use fastrand::Rng;
use special::Error as _;

use crate::Dimension;

/// Weights are relative to those of the other kernels.
pub(crate) struct Kernel {
    pub centre: Vec<f64>,
    pub weight: f64,
}

pub(crate) struct Parzen<'a> {
    dimensions: &'a [Dimension],
    /// For a number, a Gaussian's deviation. For a choice, the chance that it is drawn afresh.
    widths: &'a [f64],
    kernels: Vec<Kernel>,
    /// Each kernel's weight, times what makes up for the part of it that lies outside the cube.
    heights: Vec<f64>,
    uniform_weight: f64,
    total_weight: f64,
}

impl<'a> Parzen<'a> {
    pub fn new(
        dimensions: &'a [Dimension],
        widths: &'a [f64],
        kernels: Vec<Kernel>,
        uniform_weight: f64,
    ) -> Self {
        let height = |kernel: &Kernel| {
            let axes = dimensions.iter().zip(widths).zip(&kernel.centre);
            let numbers = axes.filter(|((dimension, _), _)| !matches!(dimension, Dimension::Choice(_)));
            let area = |((_, width), centre): ((_, &f64), &f64)| {
                let inside =
                    (centre / (width * SQRT_2)).error() + ((1.0 - centre) / (width * SQRT_2)).error();
                inside * width * (PI / 2.0).sqrt()
            };
            kernel.weight / numbers.map(area).product::<f64>()
        };
        Self {
            heights: kernels.iter().map(height).collect(),
            total_weight: uniform_weight + kernels.iter().map(|kernel| kernel.weight).sum::<f64>(),
            dimensions,
            widths,
            kernels,
            uniform_weight,
        }
    }

    /// Relative to the uniform density.
    pub fn density(&self, positions: &[f64]) -> f64 {
        let of_kernel = |(kernel, &height): (&Kernel, &f64)| {
            let (mut squares, mut height) = (0.0, height);
            let axes = self.dimensions.iter().zip(self.widths);
            for ((dimension, width), (centre, position)) in axes.zip(kernel.centre.iter().zip(positions)) {
                match dimension {
                    Dimension::Choice(count) if centre == position => {
                        height *= width + (1.0 - width) * *count as f64
                    }
                    Dimension::Choice(_) => height *= width,
                    _ => squares += ((position - centre) / width).powi(2),
                }
            }
            height * (-0.5 * squares).exp()
        };
        (self.uniform_weight + self.kernels.iter().zip(&self.heights).map(of_kernel).sum::<f64>())
            / self.total_weight
    }

    pub fn sample(&self, random: &mut Rng) -> Vec<f64> {
        let mut rest = random.f64() * self.total_weight;
        let kernel = self.kernels.iter().find(|kernel| {
            rest -= kernel.weight;
            rest < 0.0
        });
        let draw = |(axis, (dimension, &width)): (usize, (&Dimension, &f64))| match (kernel, dimension) {
            (None, _) => random.f64(),
            (Some(_), Dimension::Choice(_)) if random.f64() < width => random.f64(),
            (Some(kernel), Dimension::Choice(_)) => kernel.centre[axis],
            (Some(kernel), _) => truncated_normal(kernel.centre[axis], width, random),
        };
        self.dimensions.iter().zip(self.widths).enumerate().map(draw).collect()
    }
}

/// A Gaussian draw from 0 to 1, by the inverse of its distribution function.
fn truncated_normal(centre: f64, width: f64, random: &mut Rng) -> f64 {
    let [low, high] = [0.0, 1.0].map(|end| ((end - centre) / (width * SQRT_2)).error());
    (centre + width * SQRT_2 * (low + random.f64() * (high - low)).inv_error()).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Space;

    #[test]
    fn the_density_is_that_of_the_samples() {
        let space =
            Space::new(vec![Dimension::Real { low: 0.0, high: 1.0, log: false }, Dimension::Choice(3)]);
        let kernel = |point, weight| Kernel { centre: space.positions(&point), weight };
        let kernels = vec![kernel(vec![0.05, 0.0], 2.0), kernel(vec![0.6, 2.0], 1.0)];
        let parzen = Parzen::new(space.dimensions(), &[0.15, 0.3], kernels, 0.5);
        let (mut random, mut shares, draws) = (Rng::with_seed(1), [[0.0; 3]; 10], 100_000);
        for _ in 0..draws {
            let point = space.point(parzen.sample(&mut random));
            shares[(point[0] * 10.0).min(9.0) as usize][point[1] as usize] += 1.0 / f64::from(draws);
        }
        for (tenth, by_choice) in shares.iter().enumerate() {
            for (choice, share) in by_choice.iter().enumerate() {
                let middle = space.positions(&vec![(tenth as f64 + 0.5) / 10.0, choice as f64]);
                assert!((parzen.density(&middle) / 30.0 - share).abs() < 0.005, "{tenth} {choice}");
            }
        }
    }
}
