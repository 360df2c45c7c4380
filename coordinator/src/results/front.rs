//! The Pareto front of quality against inference energy.

use std::collections::HashMap;

use super::Inference;

/// A trial's score and its cost.
///
/// The cost is the ratio to the baseline, since each meter task takes the two in turn. Joules from separate meter
/// tasks also differ by how warm and how busy the machine was at the time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tradeoff<'a> {
    /// How the baseline was computed. Ratios to different baselines cannot be compared.
    pub baseline: &'a str,
    /// The baseline's energy over the system's, so a higher one is cheaper.
    pub ratio: f64,
    /// Half the width of the ratio's 95% interval.
    pub uncertainty: f64,
    /// A higher one is better.
    pub score: f64,
}

impl<'a> Tradeoff<'a> {
    /// `None` if the meter gave no ratio.
    pub fn of(inference: &'a Inference, score: f64) -> Option<Self> {
        Some(Self {
            // An extractor's own path follows the comma, and the baseline has no extractor.
            baseline: inference.path.split(',').next()?,
            ratio: inference.weight()?,
            uncertainty: inference.ratio_uncertainty.unwrap_or(0.0),
            score,
        })
    }

    /// The ends of the ratio's interval.
    pub fn interval(&self) -> std::ops::RangeInclusive<f64> {
        self.ratio - self.uncertainty..=self.ratio + self.uncertainty
    }
}

/// Says of each trial whether it is on the front of those with its baseline.
///
/// One trial counts as cheaper than another only if their intervals do not overlap. A trial is on the front if it
/// is cheaper than every trial there with a higher score, and no trial there with the same score is cheaper.
pub fn front(trials: &[Tradeoff]) -> Vec<bool> {
    let mut order = Vec::from_iter(0..trials.len());
    order.sort_by(|&a, &b| {
        trials[a].baseline.cmp(trials[b].baseline).then(trials[b].score.total_cmp(&trials[a].score))
    });
    let mut is_on = vec![false; trials.len()];
    let mut ratio_to_beat = HashMap::new();
    let is_tied = |a: &usize, b: &usize| {
        (trials[*a].baseline, trials[*a].score) == (trials[*b].baseline, trials[*b].score)
    };
    for tied in order.chunk_by(is_tied) {
        let to_beat = ratio_to_beat.entry(trials[tied[0]].baseline).or_insert(f64::NEG_INFINITY);
        let cheaper =
            Vec::from_iter(tied.iter().filter(|index| trials[**index].interval().start() > to_beat));
        let lows = cheaper.iter().map(|index| *trials[**index].interval().start());
        let highest_low = lows.fold(f64::NEG_INFINITY, f64::max);
        for &index in cheaper {
            let high = *trials[index].interval().end();
            if high >= highest_low {
                is_on[index] = true;
                *to_beat = to_beat.max(high);
            }
        }
    }
    is_on
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn trial(ratio: f64, uncertainty: f64, score: f64) -> Tradeoff<'static> {
        Tradeoff { baseline: "tuned f32", ratio, uncertainty, score }
    }

    #[test]
    fn meter_noise_neither_separates_equal_networks_nor_hides_a_real_saving() {
        assert_eq!(front(&[trial(1.0, 0.03, 0.5), trial(1.02, 0.03, 0.5)]), [true, true]);
        assert_eq!(front(&[trial(1.0, 0.03, 0.5), trial(1.02, 0.03, 0.4)]), [true, false]);
        let steps = [trial(1.0, 0.03, 0.5), trial(1.05, 0.03, 0.4), trial(1.1, 0.03, 0.3)];
        assert_eq!(front(&steps), [true, false, true]);
        let other_precision = Tradeoff { baseline: "tuned bf16", ..trial(1.0, 0.0, 0.4) };
        assert_eq!(front(&[trial(1.0, 0.0, 0.5), other_precision]), [true, true]);
    }

    proptest! {
        #[test]
        fn a_trial_is_off_the_front_exactly_when_one_on_it_beats_it(
            figures in prop::collection::vec((1..9u8, 0..3u8, 0..5u8), 0..12)
        ) {
            let trials = Vec::from_iter(
                figures.iter().map(|&(ratio, uncertainty, score)| trial(ratio.into(), uncertainty.into(), score.into())),
            );
            let is_cheaper = |one: &Tradeoff, other: &Tradeoff| one.interval().start() > other.interval().end();
            let beats = |one: &Tradeoff, other: &Tradeoff| {
                one.score > other.score && !is_cheaper(other, one) || one.score == other.score && is_cheaper(one, other)
            };
            let marks = front(&trials);
            for (own, is_on) in trials.iter().zip(&marks) {
                prop_assert_eq!(!is_on, trials.iter().zip(&marks).any(|(other, leads)| *leads && beats(other, own)));
            }
        }
    }
}
