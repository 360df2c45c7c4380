//! Each place where the reference packages are wrong or refuse.

use sedcoord_metrics::*;

use crate::support::*;

const EVENTS: &str = "filename,onset,offset,event_label";

#[test]
fn a_class_that_is_never_detected_counts_as_zero() {
    let truth = truth(2, 100.0, &[&[(0, 1.0, 3.0), (1, 5.0, 7.0)]]);
    let scores = score_detections(&truth, &[&[(0, 1.0, 3.0)]]);
    for metric in [Metric::IntersectionF1, Metric::CollarF1, Metric::SegmentF1] {
        assert_eq!(scores.per_class["Dog"].get(metric), Some(&0.0));
        assert_eq!(scores.overall.get(metric), Some(&0.5));
    }
}

#[test]
fn a_class_with_only_false_alarms_counts_as_zero() {
    let truth = truth(2, 100.0, &[&[(0, 1.0, 3.0), (1, 5.0, 7.0)]]);
    assert_eq!(
        score_detections(&truth, &[&[(0, 1.0, 3.0), (1, 20.0, 22.0)]]).overall.intersection_f1,
        Some(0.5)
    );
}

#[test]
fn no_detections_at_all_score_zero() {
    let scores = score_detections(&truth(1, 100.0, &[&[(0, 1.0, 3.0)]]), &[&[]]);
    assert_eq!(
        [scores.overall.intersection_f1, scores.overall.segment_f1, scores.micro.segment_f1],
        [Some(0.0); 3]
    );
}

#[test]
fn one_class_alone_gets_its_true_psds() {
    // One of two events is found, at the price of one false positive in 360 s: 10 an hour.
    let truth = truth(1, 360.0, &[&[(0, 0.0, 1.0), (0, 100.0, 101.0)]]);
    let from_events = score_detections(&truth, &[&[(0, 0.0, 1.0), (0, 2.0, 3.0)]]).overall;
    let from_frames = score(&truth, &[frames(1.0, &[&[0.6, f64::NEG_INFINITY, 0.9]])], 0.5).unwrap().overall;
    for psds in [from_events.psds1_op, from_events.psds2_op, from_frames.psds1, from_frames.psds2] {
        assert_close(psds, 0.5 * 0.9);
    }
}

#[test]
fn overlapping_annotations_are_merged_and_counted() {
    let truth = truth(2, 100.0, &[&[(0, 3.0, 6.0), (0, 1.0, 4.0), (0, 2.0, 2.5), (1, 1.0, 4.0)]]);
    assert_eq!(truth.repairs(), Repairs { merged: 2, empty: 0 });
    assert_eq!(score_detections(&truth, &[&[(0, 1.0, 6.0), (1, 1.0, 4.0)]]).overall.collar_f1, Some(1.0));
}

#[test]
fn repeated_annotations_are_merged_and_counted() {
    let truth = truth(1, 100.0, &[&[(0, 1.0, 2.0), (0, 5.0, 6.0), (0, 1.0, 2.0)]]);
    assert_eq!(truth.repairs().merged, 1);
    assert_close(score_detections(&truth, &[&[(0, 1.0, 2.0)]]).overall.psds1_op, 0.5);
}

#[test]
fn touching_annotations_stay_two_events() {
    let truth = truth(1, 100.0, &[&[(0, 0.0, 1.0), (0, 1.0, 2.0)]]);
    assert_eq!(truth.repairs(), Repairs::default());
    let scores = score(&truth, &[frames(1.0, &[&[0.9, f64::NEG_INFINITY]])], 0.5).unwrap().overall;
    assert_close(scores.psds1, 0.5);
    assert_close(scores.collar_f1, 2.0 / 3.0);
}

#[test]
fn overlapping_detections_are_merged_and_counted() {
    // Counted twice, the repeated 40% would pass for 80% of the annotation.
    let rows = [(0, 0.0, 4.0), (0, 0.0, 4.0), (0, 1.0, 2.0)];
    assert_eq!(Detections::new(1, [events(&rows)]).unwrap().repairs().merged, 2);
    assert_eq!(
        score_detections(&truth(1, 100.0, &[&[(0, 0.0, 10.0)]]), &[&rows]).overall.psds1_op,
        Some(0.0)
    );
}

#[test]
fn events_of_no_length_are_dropped_and_counted() {
    let truth = truth(1, 100.0, &[&[(0, 0.0, 1.0), (0, 5.5, 5.5)]]);
    assert_eq!(truth.repairs(), Repairs { merged: 0, empty: 1 });
    assert_eq!(score(&truth, &[FrameScores::silent(1)], 0.5).unwrap().overall.psds1, Some(0.0));
    assert_eq!(score_detections(&truth, &[&[(0, 0.0, 1.0), (0, 7.5, 7.5)]]).overall.collar_f1, Some(1.0));
}

#[test]
fn a_class_that_is_never_annotated_counts_only_in_micro_f1() {
    let rows: &[Row] = &[(0, 0.0, 1.0), (1, 2.0, 3.0)];
    let classes: [&[f64]; 3] = [&[0.6, 0.0, 0.9, 0.0], &[0.0, 0.0, 0.9, 0.0], &[0.9, 0.0, 0.0, 0.0]];
    let with = score(&truth(3, 3600.0, &[rows]), &[frames(1.0, &classes)], 0.5).unwrap();
    let without = score(&truth(2, 3600.0, &[rows]), &[frames(1.0, &classes[..2])], 0.5).unwrap();
    assert_eq!(with.overall, without.overall);
    assert_eq!(with.per_class["Speech"], Metrics::default());
    assert_close(without.micro.collar_f1, 4.0 / 5.0);
    assert_close(with.micro.collar_f1, 4.0 / 6.0);
    assert_eq!(truth(3, 3600.0, &[rows]).unannotated_classes(), ["Speech"]);
}

#[test]
fn a_class_that_a_resample_misses_does_not_lower_a_perfect_score() {
    let truth = truth(2, 1.0, &[&[(0, 0.0, 1.0)], &[(1, 0.0, 1.0)]]);
    let frames = [frames(1.0, &[&[0.9], &[0.1]]), frames(1.0, &[&[0.1], &[0.9]])];
    let bootstrap = Bootstrap::from_clips(&truth, [vec![0, 0], vec![0, 1]]).unwrap();
    let options = Options { custom: None, bootstrap: Some(&bootstrap) };
    let evaluation =
        Evaluation::new(&truth, Output::Frames { frames: &frames, threshold: 0.5 }, options).unwrap();
    assert_eq!(evaluation.resampled().psds1, Some(vec![1.0, 1.0]));
}

#[test]
fn a_segment_that_no_frame_reaches_is_never_active() {
    let truth = truth(1, 3.0, &[&[(0, 0.0, 1.0)]]);
    let best = best_f1(&truth, &[frames(1.0, &[&[-2.0]])], F1Kind::Segment).unwrap();
    assert_eq!(best[0].counts, Counts { tp: 1, fp: 0, n_ref: 1 });
}

#[test]
fn a_cttc_with_no_weight_is_ignored() {
    let (truth, frames) = (
        truth(2, 3600.0, &[&[(0, 0.0, 1.0), (1, 2.0, 3.0)]]),
        [frames(1.0, &[&[0.6, 0.0, 0.9], &[0.0, 0.0, 0.9]])],
    );
    for cttc in [0.1, 1.0] {
        assert_close(psds(&truth, &frames, &Criteria { cttc, ..Criteria::SCENARIO_1 }).unwrap(), 0.99);
    }
}

fn one_scored_clip(truth: &str, durations: &str) -> Folder {
    Folder::new(&[
        ("truth.tsv", &format!("{EVENTS}|a.wav,0,1,Cat|{truth}")),
        ("durations.tsv", &format!("filename,duration|a.wav,180|{durations}")),
        ("scores/a.tsv", "onset,offset,Cat|0,1,0.6|1,2,0|2,3,0.9|3,180,0"),
    ])
}

#[test]
fn a_clip_with_no_scores_is_an_error_that_names_it() {
    let error = one_scored_clip("b.wav,0,1,Cat", "b.wav,180").read_scores().unwrap_err().to_string();
    assert!(error.contains("truth.tsv:3: \"b.wav\" has no scores"), "{error}");
}

#[test]
fn a_clip_with_no_duration_is_an_error_that_names_it() {
    let error = one_scored_clip("b.wav,0,1,Cat", "").read_scores().unwrap_err().to_string();
    assert!(error.contains("truth.tsv:3: \"b.wav\" has no duration"), "{error}");
}

#[test]
fn a_clip_with_two_durations_is_an_error_unless_they_agree() {
    let error = one_scored_clip("", "a.wav,90").read_scores().unwrap_err().to_string();
    assert!(error.contains("durations.tsv:3: \"a.wav\" lasts 90 s here but 180 s on line 2"), "{error}");
    assert_close(score_inputs(&one_scored_clip("", "a.wav,180").read_scores().unwrap()).overall.psds1, 0.8);
}

#[test]
fn a_clip_that_only_the_durations_name_counts_if_it_has_scores() {
    let folder = one_scored_clip("", "b.wav,180");
    let inputs = folder.read_scores().unwrap();
    assert_eq!(inputs.notes, ["clips with a duration but neither ground truth nor scores, left out: 1 (b)"]);
    assert_close(score_inputs(&inputs).overall.psds1, 0.8);

    folder.write("scores/b.tsv", "onset,offset,Cat|0,180,0");
    let inputs = folder.read_scores().unwrap();
    assert_eq!(inputs.notes, ["clips with a duration but no ground truth, taken to have no events: 1 (b)"]);
    assert_close(score_inputs(&inputs).overall.psds1, 0.9);
}

#[test]
fn scores_for_an_unknown_clip_are_ignored_with_a_note() {
    let folder = one_scored_clip("", "");
    folder.write("scores/z.tsv", "onset,offset,Cat|0,1,1");
    let inputs = folder.read_scores().unwrap();
    assert!(inputs.notes[0].ends_with("outside the ground truth, ignored: 1 (z)"), "{:?}", inputs.notes);
    assert_close(score_inputs(&inputs).overall.psds1, 0.8);
}

#[test]
fn an_onset_after_its_offset_is_an_error() {
    let error = one_scored_clip("a.wav,9,8,Cat", "").read_scores().unwrap_err().to_string();
    assert!(error.ends_with("truth.tsv:3: the onset 9 is after the offset 8"), "{error}");
}
