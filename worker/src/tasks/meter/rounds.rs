//! From the readings of alternating windows to a ratio, and how sure that is.

use sedcoord_proto::MeterResult;
use special::Beta;

/// No smaller share of the ratio is stated as its uncertainty. Repeats minutes apart have a deviation of half this, which
/// one run need not show.
const REPEATABILITY: f64 = 0.03;
/// A machine's speed wanders over tens of seconds, so neighbouring rounds err alike. The run is also judged as this
/// many stretches, which are long enough to differ as repeats would.
pub const STRETCHES: usize = 4;

/// The joules for a clip in at least [`STRETCHES`] rounds, each a window of both networks.
pub struct Rounds<'a> {
    pub system: &'a [f64],
    /// `None` if the system is the baseline.
    pub baseline: Option<&'a [f64]>,
}

impl Rounds<'_> {
    pub fn summary(&self) -> MeterResult {
        let (system, baseline) = (self.system, self.baseline.unwrap_or(self.system));
        let share =
            self.baseline.map_or(0.0, |baseline| relative_uncertainty(system, baseline).max(REPEATABILITY));
        MeterResult {
            joules_per_clip: Some(mean(system)),
            baseline_joules_per_clip: Some(mean(baseline)),
            ratio_uncertainty: Some(share * mean(baseline) / mean(system)),
            ..MeterResult::default()
        }
    }
}

fn mean(readings: &[f64]) -> f64 {
    readings.iter().sum::<f64>() / readings.len() as f64
}

/// Half the 95% interval over the ratio: the wider of those from single rounds and from stretches.
fn relative_uncertainty(system: &[f64], baseline: &[f64]) -> f64 {
    let (rounds, ratio) = (system.len(), mean(baseline) / mean(system));
    let from_parts = |parts: usize| {
        let ranges = (0..parts).map(|part| rounds * part / parts..rounds * (part + 1) / parts);
        let ratios = ranges.map(|range| mean(&baseline[range.clone()]) / mean(&system[range]));
        let freedom = parts as f64 - 1.0;
        let variance = ratios.map(|own| (own / ratio - 1.0).powi(2)).sum::<f64>() / freedom;
        students_t_95(freedom) * (variance / parts as f64).sqrt()
    };
    from_parts(rounds).max(from_parts(STRETCHES))
}

/// How many standard errors a 95% interval reaches to each side.
fn students_t_95(freedom: f64) -> f64 {
    let (a, b) = (freedom / 2.0, 0.5);
    (freedom * (1.0 / 0.05.inv_inc_beta(a, b, a.ln_beta(b)) - 1.0)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a system that takes 2 J.
    fn against(baseline: impl IntoIterator<Item = f64>) -> MeterResult {
        let baseline = Vec::from_iter(baseline);
        let rounds = Rounds { system: &vec![2.0; baseline.len()], baseline: Some(&baseline) };
        rounds.summary()
    }

    #[test]
    fn the_uncertainty_is_the_t_interval_of_the_rounds_ratios() {
        let result = against([0.9, 1.1, 0.9, 1.1]);
        assert_eq!((result.joules_per_clip, result.baseline_joules_per_clip), (Some(2.0), Some(1.0)));
        // The ratios are 0.45 and 0.55 twice, whose sample deviation is 0.057735.
        assert!((result.ratio_uncertainty.unwrap() - 3.182446 * 0.057735 / 2.0).abs() < 1e-6);
        assert!((students_t_95(30.0) - 2.042272).abs() < 1e-6);
    }

    #[test]
    fn many_rounds_average_out_jitter_but_not_a_slow_wander() {
        let jitter = against((0..1000).map(|round| [0.9, 1.1][round % 2]));
        assert!((jitter.ratio_uncertainty.unwrap() - 0.5 * REPEATABILITY).abs() < 1e-9);
        let wander = against((0..1000).map(|round| [0.9, 1.1][round / 250 % 2]));
        assert!((wander.ratio_uncertainty.unwrap() - 3.182446 * 0.057735 / 2.0).abs() < 1e-6);
    }

    #[test]
    fn the_baseline_has_a_ratio_of_exactly_one() {
        let rounds = Rounds { system: &[0.31, 0.29, 0.37, 0.3], baseline: None };
        let result = rounds.summary();
        assert_eq!(
            (result.joules_per_clip, result.ratio_uncertainty),
            (result.baseline_joules_per_clip, Some(0.0))
        );
    }
}
