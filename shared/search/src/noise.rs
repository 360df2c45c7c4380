//! Whether two trials differ by more than their seeds do.

use special::Beta;

/// Student's two-sided test of two means, each over `count` seeds and given with its sample deviation: the chance of
/// a difference this large if the trials were equally good. `None` with one seed, or if the seeds all agree,
/// since neither says how large their noise is.
pub fn p_value([(mean_a, deviation_a), (mean_b, deviation_b)]: [(f64, f64); 2], count: usize) -> Option<f64> {
    let freedom = 2.0 * (count.checked_sub(1).filter(|less| *less > 0)? as f64);
    let variance = (deviation_a.powi(2) + deviation_b.powi(2)) / count as f64;
    let t_squared = (variance > 0.0).then(|| (mean_a - mean_b).powi(2) / variance)?;
    let (a, b) = (freedom / 2.0, 0.5);
    Some((freedom / (freedom + t_squared)).inc_beta(a, b, a.ln_beta(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_t_table() {
        // With 4 degrees of freedom, t = 2.776445 leaves 5% in the tails.
        let p = p_value([(2.776_445, 1.0), (0.0, 2.0_f64.sqrt())], 3).unwrap();
        assert!((p - 0.05).abs() < 1e-6, "{p}");
        assert_eq!(p_value([(1.0, 0.0), (2.0, 0.0)], 2), None);
        assert_eq!(p_value([(1.0, 0.0), (2.0, 0.0)], 1), None);
    }
}
