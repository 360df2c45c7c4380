//! The fast code against the naive definitions, on random input that is full of ties.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_metrics::*;

use crate::naive::{self, Times};
use crate::support::{assert_close, class_names, frames};

const F1_SCORES: [(Metric, F1Kind); 3] = [
    (Metric::IntersectionF1, F1Kind::Intersection),
    (Metric::CollarF1, F1Kind::Collar),
    (Metric::SegmentF1, F1Kind::Segment),
];

/// Rising times, from steps in tenths of a second.
fn times(steps: impl IntoIterator<Item = u32>) -> Vec<f64> {
    let sums = steps.into_iter().scan(0, |tenths, step| {
        *tenths += step;
        Some(f64::from(*tenths) / 10.0)
    });
    sums.collect()
}

fn any_clip(classes: usize) -> impl Strategy<Value = naive::Clip> {
    let gap_and_length = (prop_oneof![0..2u32, 0..12u32], prop_oneof![1..3u32, 1..25u32]);
    let annotations = prop_oneof![1 => Just(Vec::new()), 2 => vec(gap_and_length, 1..7)].prop_map(|pairs| {
        let edges = times(pairs.into_iter().flat_map(|(gap, length)| [gap, length]));
        edges.chunks(2).map(|pair| (pair[0], pair[1])).collect()
    });
    let score =
        prop_oneof![12 => (-2..=22).prop_map(|step| f64::from(step) / 20.0), 1 => Just(f64::NEG_INFINITY)];
    let frames = vec((prop_oneof![3 => Just(1u32), 1 => 1..8u32], vec(score, classes)), 1..30);
    (10..70u32, vec(annotations, classes), frames).prop_map(move |(tenths, annotations, frames)| {
        naive::Clip {
            duration: f64::from(tenths) / 10.0,
            annotations,
            edges: times([0].into_iter().chain(frames.iter().map(|frame| frame.0))),
            scores: (0..classes).map(|class| frames.iter().map(|frame| frame.1[class]).collect()).collect(),
        }
    })
}

fn any_clips() -> impl Strategy<Value = Vec<naive::Clip>> {
    (1..=3usize).prop_flat_map(|classes| vec(any_clip(classes), 1..7))
}

/// A few seconds of audio make one false positive thousands an hour, so the limits are high.
fn any_criteria() -> impl Strategy<Value = Criteria> {
    let share = || (1..=10).prop_map(|tenths| f64::from(tenths) / 10.0);
    let weight = || prop_oneof![Just(0.0), 0.0..1.5];
    (share(), share(), share(), weight(), weight(), prop_oneof![100.0..1000.0, 1000.0..20_000.0]).prop_map(
        |(dtc, gtc, cttc, alpha_ct, alpha_st, max_efpr)| Criteria {
            dtc,
            gtc,
            cttc,
            alpha_ct,
            alpha_st,
            max_efpr,
        },
    )
}

fn to_events(classes: &[Vec<naive::Span>]) -> Vec<Event> {
    let of_class = |(class, spans): (usize, &Vec<naive::Span>)| {
        spans.iter().map(|&(onset, offset)| Event { class, onset, offset }).collect::<Vec<_>>()
    };
    classes.iter().enumerate().flat_map(of_class).rev().collect()
}

fn to_library(clips: &[naive::Clip]) -> (Truth, Vec<FrameScores>) {
    let annotated = clips.iter().map(|clip| Clip {
        name: "clip".into(),
        duration: clip.duration,
        events: to_events(&clip.annotations),
    });
    let frames = clips
        .iter()
        .map(|clip| FrameScores::from_classes(clip.edges.clone().into(), clip.scores.clone()).unwrap());
    (Truth::new(class_names(clips[0].scores.len()), annotated).unwrap(), frames.collect())
}

fn detections(frames: &[FrameScores], truth: &Truth, threshold: f64) -> Detections {
    Detections::new(truth.classes().len(), frames.iter().map(|clip| clip.decode(threshold))).unwrap()
}

#[track_caller]
fn assert_psds(
    evaluation: &Evaluation,
    metric: Metric,
    (overall, per_class): (Option<f64>, Vec<Option<f64>>),
) {
    let scores = evaluation.scores();
    assert_close(scores.overall.get(metric).copied(), overall);
    for (class, expected) in scores.per_class.values().zip(per_class) {
        assert_close(class.get(metric).copied(), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn psds_from_frames(clips in any_clips(), criteria in any_criteria()) {
        let (truth, frames) = to_library(&clips);
        let options = Options { custom: Some(criteria), bootstrap: None };
        let evaluation = Evaluation::new(&truth, Output::Frames { frames: &frames, threshold: 0.5 }, options).unwrap();
        let expected = naive::psds(&clips, Times::Rounded, &naive::every_threshold(&clips), &criteria);
        assert_close(psds(&truth, &frames, &criteria).unwrap(), expected.0);
        assert_psds(&evaluation, Metric::PsdsCustom, expected);
        let standard: Vec<f64> = (1..100).step_by(2).map(|percent| f64::from(percent) / 100.0).collect();
        assert_psds(&evaluation, Metric::PsdsCustomOp, naive::psds(&clips, Times::Exact, &standard, &criteria));
    }

    #[test]
    fn psds_from_detections_in_any_order(clips in any_clips(), criteria in any_criteria(), thresholds in vec(-0.2..1.2, 1..6)) {
        let (truth, frames) = to_library(&clips);
        let points: Vec<_> = thresholds.iter().map(|&threshold| detections(&frames, &truth, threshold)).collect();
        let options = Options { custom: Some(criteria), bootstrap: None };
        let evaluation = Evaluation::new(&truth, Output::Detections { points: &points, for_f1: None }, options).unwrap();
        assert_psds(&evaluation, Metric::PsdsCustomOp, naive::psds(&clips, Times::Exact, &thresholds, &criteria));
    }

    #[test]
    fn f1_at_a_threshold(clips in any_clips(), threshold in (-1..10).prop_map(|tenths| f64::from(tenths) / 10.0)) {
        let (truth, frames) = to_library(&clips);
        let decoded = detections(&frames, &truth, threshold);
        for (output, times) in [
            (Output::Frames { frames: &frames, threshold }, Times::Rounded),
            (Output::Detections { points: &[], for_f1: Some(&decoded) }, Times::Exact),
        ] {
            let evaluation = Evaluation::new(&truth, output, Options::default()).unwrap();
            for (metric, kind) in F1_SCORES {
                let classes = 0..truth.classes().len();
                let expected: Vec<_> = classes.map(|class| naive::f1_counts(&clips, kind, times, class, threshold)).collect();
                prop_assert_eq!(evaluation.counts(metric).unwrap(), &expected, "{:?} {:?}", kind, times);
            }
        }
        let whole = score(&truth, &frames, threshold).unwrap();
        prop_assert_eq!(intersection_f1(&truth, &frames, threshold).unwrap(), whole.overall.intersection_f1);
    }

    #[test]
    fn f1_at_the_best_thresholds(clips in any_clips()) {
        let (truth, frames) = to_library(&clips);
        for (_, kind) in F1_SCORES {
            for (class, best) in best_f1(&truth, &frames, kind).unwrap().into_iter().enumerate() {
                let at = |threshold| naive::f1_counts(&clips, kind, Times::Rounded, class, threshold);
                let better = |best: Counts, next: Counts| if next.f1() > best.f1() { next } else { best };
                let expected = naive::every_threshold(&clips).into_iter().map(at).fold(at(f64::INFINITY), better);
                prop_assert_eq!(best.counts, expected, "{:?}", kind);
                prop_assert_eq!(at(best.threshold.unwrap_or(f64::INFINITY)), expected, "{:?}", kind);
            }
        }
    }

    #[test]
    fn a_resample_scores_as_its_list_of_clips_would(
        clips in any_clips(), criteria in any_criteria(), picks in vec(vec(0..60usize, 1..9), 3)
    ) {
        let (truth, frames) = to_library(&clips);
        let samples: Vec<Vec<usize>> = picks.iter().map(|picks| picks.iter().map(|pick| pick % clips.len()).collect()).collect();
        let evaluate = |truth: &Truth, frames: &[FrameScores], bootstrap| {
            let options = Options { custom: Some(criteria), bootstrap };
            let evaluation = Evaluation::new(truth, Output::Frames { frames, threshold: 0.5 }, options).unwrap();
            (evaluation.scores().overall, evaluation.resampled())
        };
        let bootstrap = Bootstrap::from_clips(&truth, samples.clone()).unwrap();
        let (_, resampled) = evaluate(&truth, &frames, Some(&bootstrap));
        let rescore = |sample: &Vec<usize>| {
            let (truth, frames) = to_library(&sample.iter().map(|&clip| clips[clip].clone()).collect::<Vec<_>>());
            evaluate(&truth, &frames, None).0
        };
        let rescored: Vec<_> = samples.iter().map(rescore).collect();
        for metric in Metric::ALL {
            let expected: Vec<f64> = rescored.iter().filter_map(|scores| scores.get(metric).copied()).collect();
            let actual = resampled.get(metric).unwrap();
            prop_assert_eq!(actual.len(), expected.len());
            actual.iter().zip(expected).for_each(|(&actual, expected)| assert_close(Some(actual), expected));
        }
    }

    #[test]
    fn median_filter(clip in any_clip(1), width in prop_oneof![1..10usize, 1..100usize]) {
        let filtered = PostProcess::Median(PerClass::all(width)).apply(&class_names(1), to_library(std::slice::from_ref(&clip)).1).unwrap();
        prop_assert_eq!(filtered[0].class(0).1, naive::median(&clip.scores[0], width));
    }

    #[test]
    fn csebb(
        eighths in vec(prop_oneof![Just(0), 0..=8], 1..40),
        quarters in 1..30,
        merge_abs in prop_oneof![Just(None), (0.05..1.0).prop_map(Some)],
        merge_rel in prop_oneof![Just(None), (1.0..4.0).prop_map(Some)],
    ) {
        let scores: Vec<f64> = eighths.into_iter().map(|eighths| f64::from(eighths) / 8.0).collect();
        let parameters = Csebb { step_seconds: f64::from(quarters) / 4.0, merge_abs, merge_rel };
        let boxes = PostProcess::Csebb(PerClass::all(parameters)).apply(&class_names(1), vec![frames(1.0, &[&scores])]).unwrap();
        let (edges, confidences) = boxes[0].class(0);
        let actual: Vec<_> = edges.windows(2).zip(confidences).step_by(2).map(|(span, &score)| ((span[0], span[1]), score)).collect();
        prop_assert_eq!(actual, naive::csebb(&scores, &parameters));
    }
}
