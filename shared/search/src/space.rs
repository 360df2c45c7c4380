//! A search space, its map to the unit cube, and a sequence that covers it evenly.

use std::collections::HashSet;

/// The length of one scrambled Sobol sequence. Another scrambling follows it.
const SEQUENCE_LENGTH: u32 = 1 << 16;

/// A value for each dimension. An integer is whole, and a choice is its index.
pub type Point = Vec<f64>;

/// One thing that is searched. Ranges include both ends, and with `log` they are positive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dimension {
    /// Any number in a range.
    Real {
        /// Below `high`.
        low: f64,
        /// Finite.
        high: f64,
        /// Equal ratios are equally likely, in place of equal differences.
        log: bool,
    },
    /// Any whole number in a range.
    Integer {
        /// At most `high`.
        low: i64,
        /// The largest value.
        high: i64,
        /// As for a real.
        log: bool,
    },
    /// One of this many things, which have no order.
    Choice(usize),
}

impl Dimension {
    /// How many values it has, unless it is a real.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Real { .. } => None,
            Self::Integer { low, high, .. } => Some(high.abs_diff(low) as usize + 1),
            Self::Choice(count) => Some(count),
        }
    }

    /// Its least and its greatest value.
    pub fn ends(self) -> [f64; 2] {
        match self {
            Self::Real { low, high, .. } => [low, high],
            Self::Integer { low, high, .. } => [low as f64, high as f64],
            Self::Choice(count) => [0.0, count as f64 - 1.0],
        }
    }

    /// The value at a position from 0 to 1.
    pub(crate) fn value(self, position: f64) -> f64 {
        let ([start, end], [low, high]) = (self.extent(), self.ends());
        let scaled = start + position * (end - start);
        let value = if self.is_log() { scaled.exp() } else { scaled };
        // Adding zero turns a rounded -0 into 0, so that equal values have equal bits.
        (if self.size().is_some() { value.round() } else { value }).clamp(low, high) + 0.0
    }

    /// The inverse of [`Dimension::value`].
    pub(crate) fn position(self, value: f64) -> f64 {
        let [start, end] = self.extent();
        (self.scale(value) - start) / (end - start)
    }

    /// A whole number owns half a unit on each side, so the ends are as likely as their neighbours.
    fn extent(self) -> [f64; 2] {
        let ([low, high], margin) = (self.ends(), if self.size().is_some() { 0.5 } else { 0.0 });
        [self.scale(low - margin), self.scale(high + margin)]
    }

    fn scale(self, value: f64) -> f64 {
        if self.is_log() { value.ln() } else { value }
    }

    /// Whether it is on a log scale.
    pub fn is_log(self) -> bool {
        matches!(self, Self::Real { log: true, .. } | Self::Integer { log: true, .. })
    }
}

/// Every combination of some dimensions.
#[derive(Clone, Debug, PartialEq)]
pub struct Space {
    dimensions: Vec<Dimension>,
}

impl Space {
    /// The most dimensions that the Sobol sequence has.
    pub const MAX_DIMENSIONS: usize = sobol_burley::NUM_DIMENSIONS as usize;

    /// # Panics
    /// With more than [`Space::MAX_DIMENSIONS`].
    pub fn new(dimensions: Vec<Dimension>) -> Self {
        assert!(dimensions.len() <= Self::MAX_DIMENSIONS);
        Self { dimensions }
    }

    /// In the order of a point's values.
    pub fn dimensions(&self) -> &[Dimension] {
        &self.dimensions
    }

    /// How many points it has; `usize::MAX` if there is no counting them.
    pub fn size(&self) -> usize {
        let sizes = self.dimensions.iter().map(|dimension| dimension.size().unwrap_or(usize::MAX));
        sizes.fold(1, usize::saturating_mul)
    }

    /// Distinct points, of which every prefix covers the space evenly: an Owen-scrambled Sobol sequence. It ends
    /// when it finds no new ones.
    pub fn spread(&self, seed: u64) -> impl Iterator<Item = Point> {
        let scrambling = fastrand::Rng::with_seed(seed).u32(..);
        let mut points = (0..u32::MAX).map(move |index| {
            let scrambling = scrambling.wrapping_add(index / SEQUENCE_LENGTH);
            self.point(
                (0..).map(|axis| sobol_burley::sample(index % SEQUENCE_LENGTH, axis, scrambling).into()),
            )
        });
        let mut seen = HashSet::new();
        let next =
            move || points.by_ref().take(SEQUENCE_LENGTH as usize).find(|point| seen.insert(bits(point)));
        std::iter::from_fn(next).take(self.size())
    }

    pub(crate) fn point(&self, positions: impl IntoIterator<Item = f64>) -> Point {
        self.dimensions.iter().zip(positions).map(|(dimension, position)| dimension.value(position)).collect()
    }

    pub(crate) fn positions(&self, point: &Point) -> Vec<f64> {
        self.dimensions.iter().zip(point).map(|(dimension, &value)| dimension.position(value)).collect()
    }
}

/// A point as something that can be hashed.
pub(crate) fn bits(point: &Point) -> Vec<u64> {
    point.iter().map(|value| value.to_bits()).collect()
}
