//! Matching files with each other, and checking input given in memory.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_metrics::files::{Durations, Inputs, Request, Source};
use sedcoord_metrics::*;
use sedcoord_tables::Recordings;

use crate::support::*;

fn folder() -> Folder {
    Folder::new(&[
        ("truth.tsv", "filename,onset,offset,event_label|b.wav,1,2,Dog|a.wav,0,1,Cat|quiet.wav,,,"),
        ("durations.tsv", "filename,duration|a.wav,120|b.wav,120|quiet.wav,120"),
        ("scores/a.tsv", "onset,offset,Dog,Cat|0,1,0,0.8|1,2,0,0"),
        ("scores/b.wav.TSV", "onset,offset,cat,DOG|0,1,0,0|1,2,0,0.8"),
        ("scores/quiet.csv", "onset,offset,Dog,Cat|0,1,0.9,0.9"),
        ("scores/._a.tsv", "not a table"),
        (
            "detections/th_0.50.tsv",
            "event_label,onset,offset,filename|cat,0,1,a|Dog,1,2,b.flac|Dog,0,1,quiet.wav",
        ),
        ("detections/th_0.90.tsv", "event_label,onset,offset,filename"),
    ])
}

#[test]
fn clips_and_classes_match_across_spellings_and_orders() {
    let inputs = folder().read_scores().unwrap();
    assert_eq!(inputs.truth.clip_names().collect::<Vec<_>>(), ["a.wav", "b.wav", "quiet.wav"]);
    assert!(matches!(&inputs.notes[..], [note] if note.contains("cover only part")), "{:?}", inputs.notes);
    assert_close(score_inputs(&inputs).overall.psds1, 0.9);
    assert_close(
        score_inputs(&folder().read_detections().unwrap()).overall.collar_f1,
        (1.0 + 2.0 / 3.0) / 2.0,
    );
}

#[test]
fn a_folder_of_detections_has_f1_only_at_a_threshold_in_its_names() {
    let Inputs { truth, systems, .. } = folder().read_detections().unwrap();
    let at = |threshold| {
        Evaluation::new(&truth, systems[0].output(threshold), Options::default()).unwrap().scores()
    };
    assert_eq!(
        [at(0.9).overall.collar_f1, at(0.7).overall.collar_f1, at(0.7).overall.psds1],
        [Some(0.0), None, None]
    );
    assert_close(at(0.7).overall.psds1_op, 0.9);
}

#[test]
fn dropped_eventless_clips_need_no_scores_and_stay_only_in_the_operating_point_total() {
    let folder = folder();
    folder.write("scores/a.tsv", "onset,offset,Dog,Cat|0,1,0.9,0.8|1,2,0,0");
    std::fs::remove_file(folder.path("scores/quiet.csv")).unwrap();
    assert!(folder.read_scores().unwrap_err().to_string().contains("--drop-eventless-clips"));
    let inputs = read(
        &folder.path("truth.tsv"),
        &folder.path("durations.tsv"),
        Source::Scores(&folder.path("scores")),
        true,
    );
    let dog = score_inputs(&inputs.unwrap()).per_class["Dog"];
    assert_close(dog.psds1, 0.85);
    assert_close(dog.psds1_op, 0.9);
}

#[test]
fn durations_can_be_measured() {
    let folder = folder();
    let recordings = Recordings::new(None, ["a.wav", "b.wav", "quiet.wav"].map(String::from).into());
    let read = |measure| {
        let durations = Durations::Measured { recordings: &recordings, measure };
        Inputs::read(Request::new(
            &folder.path("truth.tsv"),
            durations,
            &[Source::Scores(&folder.path("scores"))],
        ))
    };
    assert_close(score_inputs(&read(&|_| Ok(60.0)).unwrap()).overall.psds1, 0.8);
    let error = read(&|_| Err("no such file".into())).unwrap_err().to_string();
    assert!(error.ends_with("truth.tsv:3: \"a.wav\" has no duration: no such file"), "{error}");
}

#[test]
fn files_that_do_not_belong_together_are_refused() {
    for (name, rows, cause) in [
        ("truth.tsv", "filename,onset,offset,event_label|a.wav,,,", "has no events"),
        ("truth.tsv", "filename,onset,offset,event_label|a.wav,0,1,Bird", "class \"Bird\" has no column"),
        (
            "truth.tsv",
            "filename,onset,offset,event_label|a.wav,0,1,Cat|a.ogg,0,1,Cat",
            "only in their extension",
        ),
        ("scores/quiet.csv", "onset,offset,Dog|0,1,0", "quiet.csv: its classes are"),
        ("scores/quiet.tsv", "onset,offset,Dog,Cat|0,1,0,0", "another table for the same clip"),
    ] {
        let folder = folder();
        folder.write(name, rows);
        let error = folder.read_scores().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let folder = folder();
    folder.write("detections/th_0.50.tsv", "event_label,onset,offset,filename|Cat,0,1,other.wav");
    assert!(folder.read_detections().unwrap_err().to_string().contains("no detection is in a clip of"));
}

#[test]
fn bad_values_in_memory_are_errors() {
    assert!(FrameScores::new([0.0, 1.0].into(), &[f32::NAN]).is_err());
    assert!(FrameScores::new([0.0, 1.0, 2.0].into(), &[0.1, 0.2, 0.3]).is_err());
    assert!(FrameScores::new([1.0, 1.0].into(), &[0.1]).is_err());
    assert!(FrameScores::new([].into(), &[0.1]).is_err());
    for (duration, row) in
        [(0.0, (0, 0.0, 1.0)), (9.0, (1, 0.0, 1.0)), (9.0, (0, 2.0, 1.0)), (9.0, (0, f64::NAN, 1.0))]
    {
        assert!(
            Truth::new(class_names(1), [Clip { name: "a".into(), duration, events: events(&[row]) }])
                .is_err()
        );
    }
    let truth = truth(1, 10.0, &[&[(0, 0.0, 1.0)]]);
    assert!(score(&truth, &[], 0.5).is_err());
    assert!(score(&truth, &[FrameScores::silent(2)], 0.5).is_err());
    assert!(score(&truth, &[FrameScores::silent(1)], f64::NAN).is_err());
    assert!(psds(&truth, &[FrameScores::silent(1)], &Criteria { dtc: 0.0, ..Criteria::SCENARIO_1 }).is_err());
}

#[test]
fn what_cannot_be_computed_is_null_and_scores_survive_json() {
    let nothing =
        serde_json::to_value(score(&truth(1, 10.0, &[&[]]), &[frames(1.0, &[&[0.9]])], 0.5).unwrap())
            .unwrap();
    for key in ["psds1", "psds2", "psds1_op", "psds2_op", "intersection_f1", "collar_f1", "segment_f1"] {
        assert_eq!(nothing.get(key), Some(&serde_json::Value::Null), "{key}");
    }
    let scores = score_inputs(&folder().read_scores().unwrap());
    assert_eq!(serde_json::from_str::<Scores>(&serde_json::to_string(&scores).unwrap()).unwrap(), scores);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Whole seconds make many detections touch or overlap, and keep the two conventions from differing on a tie.
    #[test]
    fn sweeping_confidences_gives_what_a_table_for_each_threshold_does(
        rows in proptest::collection::vec((0..2_usize, 0..2_usize, 0..14, 1..5, 1..10), 1..25),
    ) {
        let folder = Folder::new(&[
            ("truth.tsv", "filename,onset,offset,event_label|a,1,4,Cat|a,4,7,Cat|a,6,13,Dog|b,2,9,Dog|b,11,12,Cat"),
            ("durations.tsv", "filename,duration|a,300|b,300"),
        ]);
        let table = |above: i32, confidence: &str| {
            let kept = rows.iter().filter(|row| row.4 > above).map(|&(clip, class, onset, length, tenths)| {
                format!("|{},{onset},{},{},0.{tenths}", ["a", "b"][clip], onset + length, ["Cat", "Dog"][class])
            });
            format!("filename,onset,offset,event_label,{confidence}{}", String::from_iter(kept))
        };
        folder.write("ranked.tsv", &table(0, "confidence"));
        (0..10).for_each(|tenths| folder.write(&format!("detections/th_0.{tenths}.tsv"), &table(tenths, "unused")));
        let (truth, durations, ranked) = (folder.path("truth.tsv"), folder.path("durations.tsv"), folder.path("ranked.tsv"));
        let systems = [Source::Detections(&ranked)];
        let request = Request { threshold: Some(0.5), ..Request::new(&truth, Durations::Table(&durations), &systems) };
        let swept = score_inputs(&Inputs::read(request).unwrap()).overall;
        let points = score_inputs(&folder.read_detections().unwrap()).overall;
        for psds in [swept.psds1, swept.psds1_op] {
            assert_close(psds, points.psds1_op);
        }
        for psds in [swept.psds2, swept.psds2_op] {
            assert_close(psds, points.psds2_op);
        }
        let f1 = |scores: Metrics<f64>| [scores.intersection_f1, scores.collar_f1, scores.segment_f1];
        prop_assert_eq!(f1(swept), f1(points));
    }
}
