//! Decoding, filters and their tuning.

use sedcoord_metrics::*;

use crate::support::*;

fn apply(process: &PostProcess, classes: &[&[f64]]) -> Result<FrameScores> {
    Ok(process.apply(&class_names(classes.len()), vec![frames(0.25, classes)])?.remove(0))
}

#[test]
fn a_frame_is_active_only_above_the_threshold() {
    let clip = FrameScores::new([0.0, 1.0, 2.0, 4.0].into(), &[0.75, 0.5, 0.75, 0.25, 0.75, 0.75]).unwrap();
    assert_eq!(clip.decode(0.5), events(&[(0, 0.0, 1.0), (0, 2.0, 4.0), (1, 1.0, 4.0)]));
}

#[test]
fn cutting_at_the_duration_removes_detections_in_the_padding() {
    let clip = || frames(1.0, &[&[0.1, 0.9, 0.1, 0.9]]);
    assert_eq!(clip().cut_at(1.5).decode(0.5), events(&[(0, 1.0, 1.5)]));
    assert_eq!(clip().cut_at(3.0).decode(0.5), events(&[(0, 1.0, 2.0)]));
    assert_eq!(clip().cut_at(0.0).decode(0.5), []);
    assert_eq!(clip().cut_at(9.0), clip());
}

#[test]
fn each_class_can_have_its_own_median_width() {
    let scores: &[f64] = &[3.0, 9.0, 1.0, 7.0, 5.0, 8.0, 2.0];
    let filtered = apply(&PostProcess::median(&class_names(2), &[5, 4]), &[scores, scores]).unwrap();
    assert_eq!(filtered.class(0).1, [3.0, 3.0, 5.0, 7.0, 5.0, 5.0, 5.0]);
    assert_eq!(filtered.class(1).1, [9.0, 3.0, 7.0, 7.0, 7.0, 7.0, 5.0]);
}

#[test]
fn csebb_bridges_a_shallow_dip_but_not_a_deep_one() {
    let csebb = PostProcess::Csebb(PerClass::all(Csebb::default()));
    let boxes =
        apply(&csebb, &[&[0.75, 0.75, 0.5, 0.5, 0.75, 0.75], &[0.75, 0.75, 0.25, 0.25, 0.75, 0.75]]).unwrap();
    assert_eq!(boxes.class(0), (&[0.0, 1.5][..], &[2.0 / 3.0][..]));
    assert_eq!(boxes.class(1), (&[0.0, 0.5, 1.0, 1.5][..], &[0.75, f64::NEG_INFINITY, 0.75][..]));
}

#[test]
fn unusable_parameters_and_scores_are_errors() {
    let csebb = |step_seconds| PostProcess::Csebb(PerClass::all(Csebb { step_seconds, ..Csebb::default() }));
    for (process, score, cause) in [
        (PostProcess::Median(PerClass::all(0)), 0.5, "from 1 to 999"),
        (PostProcess::median(&["Cat".into(), "Dgo".into()], &[3, 5]), 0.5, "\"Dgo\""),
        (csebb(0.0), 0.5, "step_seconds"),
        (csebb(0.5), -0.5, "sigmoid"),
    ] {
        let error = apply(&process, &[&[score]]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Cat is two frames long, which only a narrow filter keeps. Dog is long with holes, which only a wide one fills.
fn validation_data() -> (Truth, Vec<FrameScores>) {
    let cat: Vec<f64> = (0..100).map(|frame| if (10..12).contains(&frame) { 0.9 } else { 0.1 }).collect();
    let dog: Vec<f64> =
        (0..100).map(|frame| if (20..80).contains(&frame) && frame % 20 < 12 { 0.9 } else { 0.1 }).collect();
    (truth(3, 10.0, &[&[(0, 1.0, 1.2), (1, 2.0, 7.2)]]), vec![frames(0.1, &[&cat, &dog, &cat])])
}

#[test]
fn tuning_gives_each_class_the_median_width_that_it_needs() {
    let (truth, frames) = validation_data();
    let tuned = tune(&truth, &frames, TuneMethod::Median, &Criteria::SCENARIO_1).unwrap();
    let PostProcess::Median(widths) = &tuned else { panic!("{tuned:?}") };
    assert_eq!(widths.resolve(truth.classes()).unwrap(), [3, 19, 7]);
    let psds1 = |process: &PostProcess| {
        psds(&truth, &process.apply(truth.classes(), frames.clone()).unwrap(), &Criteria::SCENARIO_1).unwrap()
    };
    assert_eq!([psds1(&PostProcess::Median(PerClass::all(7))), psds1(&tuned)], [Some(0.0), Some(1.0)]);
}

#[test]
fn tuning_csebb_finds_the_limit_that_bridges_a_dip() {
    // The dip to 0.35 is within a factor of 3 of the peaks, but not of 2; the pieces alone cover under 70%.
    let scores = [[0.0; 10], [0.9; 10], [0.35; 10], [0.35; 10], [0.9; 10], [0.0; 10]].concat();
    let (truth, frames) = (truth(2, 6.0, &[&[(0, 1.0, 5.0)]]), vec![frames(0.1, &[&scores, &scores])]);
    let tuned = tune(&truth, &frames, TuneMethod::Csebb, &Criteria::SCENARIO_1).unwrap();
    let PostProcess::Csebb(parameters) = &tuned else { panic!("{tuned:?}") };
    let bridging = Csebb { step_seconds: 0.48, merge_abs: None, merge_rel: Some(3.0) };
    assert_eq!(parameters.resolve(truth.classes()).unwrap(), [bridging, Csebb::default()]);
    assert_eq!(serde_json::from_str::<PostProcess>(&serde_json::to_string(&tuned).unwrap()).unwrap(), tuned);
}
