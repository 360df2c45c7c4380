//! Confidence intervals and paired comparisons.

use sedcoord_metrics::*;

use crate::support::*;

const CLIPS: usize = 400;

/// Scores a system that finds each clip's one event, or not.
fn evaluate<'a>(truth: &'a Truth, bootstrap: &Bootstrap, finds: impl Fn(usize) -> bool) -> Evaluation<'a> {
    let score = |clip| if finds(clip) { 0.9 } else { f64::NEG_INFINITY };
    let frames: Vec<_> = (0..CLIPS).map(|clip| frames(1.0, &[&[score(clip)]])).collect();
    let options = Options { custom: None, bootstrap: Some(bootstrap) };
    Evaluation::new(truth, Output::Frames { frames: &frames, threshold: 0.5 }, options).unwrap()
}

fn set_and_resamples(seed: u64) -> (Truth, Bootstrap) {
    let truth = truth(1, 10.0, &[&[(0, 0.0, 1.0)][..]; CLIPS]);
    let bootstrap = Bootstrap::draw(&truth, 1000, seed).unwrap();
    (truth, bootstrap)
}

#[test]
fn percentiles_interpolate() {
    let interval = Interval::of(&[30.0, 0.0, 10.0]).unwrap();
    assert_close(Some(interval.p5), 1.0);
    assert_close(Some(interval.p95), 28.0);
    assert_eq!(Interval::of(&[]), None);
}

#[test]
fn the_interval_of_a_recall_is_the_binomial_one_and_follows_the_seed() {
    let interval = |seed| {
        let (truth, bootstrap) = set_and_resamples(seed);
        evaluate(&truth, &bootstrap, |clip| clip % 2 == 0).intervals().psds1.unwrap()
    };
    let (Interval { p5, p95, .. }, margin) = (interval(0), 1.645 * (0.25 / CLIPS as f64).sqrt());
    assert!((p5 - (0.5 - margin)).abs() < 0.006 && (p95 - (0.5 + margin)).abs() < 0.006, "{p5} to {p95}");
    assert_eq!(interval(0), interval(0));
    assert_ne!(interval(0), interval(1));
}

#[test]
fn pairing_tells_a_small_steady_gain_from_noise() {
    let (truth, bootstrap) = set_and_resamples(0);
    let baseline = evaluate(&truth, &bootstrap, |clip| clip < 200);
    let steady = evaluate(&truth, &bootstrap, |clip| clip < 208).gain_over(&baseline).psds1.unwrap();
    let different = evaluate(&truth, &bootstrap, |clip| clip >= 192).gain_over(&baseline).psds1.unwrap();
    assert_close(Some(steady.value), 0.02);
    assert_close(Some(different.value), 0.02);
    assert!(steady.is_clear() && steady.share_better > 0.99, "{steady:?}");
    assert!(!different.is_clear(), "{different:?}");
}

#[test]
fn a_bootstrap_needs_clips_to_draw_and_a_sane_count() {
    assert!(Bootstrap::draw(&truth(1, 10.0, &[&[]]), 100, 0).is_err());
    assert!(Bootstrap::draw(&truth(1, 10.0, &[&[], &[]]), MAX_BOOTSTRAP_SAMPLES + 1, 0).is_err());
}
