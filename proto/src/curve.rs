//! Making and reading a [`Curve`].

use crate::{Curve, Peak};

/// From each validated epoch and its objective, in order.
impl FromIterator<(u32, f64)> for Curve {
    fn from_iter<I: IntoIterator<Item = (u32, f64)>>(validated: I) -> Self {
        let mut curve = Self::default();
        for (epoch, objective) in validated {
            curve.epoch = epoch;
            if curve.peaks.last().is_none_or(|peak| objective > peak.objective) {
                curve.peaks.push(Peak { epoch, objective });
            }
        }
        curve
    }
}

impl Curve {
    /// The best objective up to `epoch`, once training has got that far.
    pub fn best_by(&self, epoch: u32) -> Option<f64> {
        let peak = self.peaks.iter().rev().find(|peak| peak.epoch <= epoch && peak.objective.is_finite());
        peak.filter(|_| self.epoch >= epoch).map(|peak| peak.objective)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_best_so_far_and_nothing_beyond_its_end() {
        let curve = Curve::from_iter([(2, 0.1), (4, 0.3), (6, 0.2)]);
        let best = [1, 2, 3, 4, 6, 7].map(|epoch| curve.best_by(epoch));
        assert_eq!(best, [None, Some(0.1), Some(0.1), Some(0.3), Some(0.3), None]);
    }
}
