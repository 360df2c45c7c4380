//! Against the answers of psds_eval 0.5.3, sed_eval 0.2.1 and sed_scores_eval 0.0.4.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use safetensors::SafeTensors;
use sedcoord_metrics::files::{Inputs, Source, System};
use sedcoord_metrics::*;
use serde_json::{Value, json};

use crate::support::{Folder, assert_close, events, is_close, read, score_inputs};

const SCENARIOS: [(&str, Criteria); 2] = [("psds1", Criteria::SCENARIO_1), ("psds2", Criteria::SCENARIO_2)];
const F1_SCORES: [(&str, Metric, F1Kind); 3] = [
    ("intersection_f1", Metric::IntersectionF1, F1Kind::Intersection),
    ("collar_f1", Metric::CollarF1, F1Kind::Collar),
    ("segment_f1", Metric::SegmentF1, F1Kind::Segment),
];

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/golden/metrics").join(name)
}

fn expected(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(golden(name)).unwrap()).unwrap()
}

fn unpack(name: &str) -> Folder {
    let folder = Folder::new(&[]);
    tar::Archive::new(GzDecoder::new(File::open(golden(name)).unwrap())).unpack(folder.path("")).unwrap();
    folder
}

fn read_set(set: &str, system: Source) -> Inputs {
    read(&golden(set).join("ground_truth.tsv"), &golden(set).join("durations.tsv"), system, false).unwrap()
}

/// The paths at which `actual` differs from `expected`. Every expected value must be there, except a
/// reference's exception, and a best threshold, since any that gives the same counts is as good.
fn differences(path: &str, actual: &Value, expected: &Value) -> Vec<String> {
    match expected {
        Value::Object(fields) if fields.contains_key("error") => Vec::new(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "threshold")
            .flat_map(|(key, value)| differences(&format!("{path}/{key}"), &actual[key], value))
            .collect(),
        Value::Number(number) if is_close(actual.as_f64(), number.as_f64()) => Vec::new(),
        _ if actual == expected => Vec::new(),
        _ => vec![format!("{path}: {actual} is not {expected}")],
    }
}

#[track_caller]
fn assert_matches(actual: &Value, expected: &Value) {
    assert!(expected.is_object());
    assert_eq!(differences("", actual, expected), [""; 0]);
}

fn by_class(truth: &Truth, values: impl Iterator<Item = Value>) -> Value {
    Value::Object(truth.classes().iter().cloned().zip(values).collect())
}

fn psds_json(truth: &Truth, roc: &Roc) -> Value {
    let per_class = by_class(truth, roc.per_class.iter().map(|curve| json!(curve.as_ref().map(Curve::area))));
    json!({"value": roc.overall.as_ref().map(Curve::area), "per_class": per_class})
}

fn f1_json(truth: &Truth, counts: &[Counts]) -> Value {
    let class =
        |counts: &Counts| json!({"f1": counts.f1(), "tp": counts.tp, "fp": counts.fp, "n_ref": counts.n_ref});
    let (macro_f1, per_class) = (Counts::macro_f1(counts), by_class(truth, counts.iter().map(class)));
    json!({"macro": macro_f1, "macro_as_recipe": macro_f1, "micro": Counts::micro_f1(counts), "per_class": per_class})
}

fn from_frames(truth: &Truth, frames: &[FrameScores]) -> Value {
    let evaluation =
        Evaluation::new(truth, Output::Frames { frames, threshold: 0.5 }, Options::default()).unwrap();
    let mut all = json!({});
    for ((name, criteria), metric) in SCENARIOS.into_iter().zip([Metric::Psds1, Metric::Psds2]) {
        all[name] = psds_json(truth, evaluation.curves(metric).unwrap());
        let fewer = truth.clone().drop_eventless_clips(true);
        all[name]["value_without_eventless_clips"] = json!(psds(&fewer, frames, &criteria).unwrap());
    }
    for (name, metric, kind) in F1_SCORES {
        let best: Vec<Counts> =
            best_f1(truth, frames, kind).unwrap().iter().map(|best| best.counts).collect();
        all[name] = json!({"at_0.5": f1_json(truth, evaluation.counts(metric).unwrap()), "best": f1_json(truth, &best)});
    }
    all
}

fn from_detections(inputs: &Inputs, for_f1: &Inputs) -> Value {
    let Inputs { truth, systems, .. } = inputs;
    let System::Detections { points, thresholds } = &systems[0] else { panic!("detections were asked for") };
    let annotated = truth.classes().len() - truth.unannotated_classes().len();
    let psds_under = |criteria| {
        let options = Options { custom: Some(criteria), bootstrap: None };
        psds_json(
            truth,
            Evaluation::new(truth, systems[0].output(0.5), options)
                .unwrap()
                .curves(Metric::PsdsCustomOp)
                .unwrap(),
        )
    };
    let mut all = json!({});
    for (name, criteria) in SCENARIOS {
        all[name] = psds_under(criteria);
        all[name]["classes"] = json!(truth.classes()[..annotated]);
        all[name]["value_alpha_st_0"] = psds_under(Criteria { alpha_st: 0.0, ..criteria })["value"].take();
        let alpha_ct = criteria.alpha_ct * (annotated - 1) as f64 / annotated as f64;
        all[name]["value_psds_eval_0.4.0"] = psds_under(Criteria { alpha_ct, ..criteria })["value"].take();
        for (point, threshold) in points.iter().zip(thresholds) {
            let classes = &confusion(truth, point, &criteria).unwrap()[..annotated];
            all[name]["counts"][format!("{:.2}", threshold.unwrap())] = json!({
                "tp": classes.iter().map(|class| class.tp).collect::<Value>(),
                "fp": classes.iter().map(|class| class.fp).collect::<Value>(),
                "ct": classes.iter().flat_map(|class| class.cross_triggers[..annotated].to_vec()).collect::<Value>(),
            });
        }
    }
    let evaluation =
        Evaluation::new(&for_f1.truth, for_f1.systems[0].output(0.5), Options::default()).unwrap();
    for (name, metric, _) in F1_SCORES {
        all[name] = f1_json(&for_f1.truth, evaluation.counts(metric).unwrap());
    }
    all
}

fn frames_of(mut inputs: Inputs) -> (Truth, Vec<FrameScores>) {
    let System::Frames(frames) = inputs.systems.remove(0) else { panic!("scores were asked for") };
    (inputs.truth, frames)
}

fn median(truth: &Truth, frames: &[FrameScores], width: usize) -> Vec<FrameScores> {
    PostProcess::Median(PerClass::all(width)).apply(truth.classes(), frames.to_vec()).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn real_detections() {
    let folder = unpack("validation/operating_points.tar.gz");
    let points = read_set("validation", Source::Detections(&folder.path("operating_points")));
    let at_half = read_set("validation", Source::Detections(&golden("validation/detections_th_0.50.tsv")));
    let expected = expected("validation/expected_from_detections.json");
    assert_matches(&from_detections(&points, &at_half), &expected);
    assert_close(score_inputs(&points).overall.psds1_op, expected["psds1"]["value"].as_f64());
    assert_close(score_inputs(&points).overall.psds2_op, expected["psds2"]["value"].as_f64());
}

#[test]
#[ignore = "needs ../shared"]
fn validation_scores() {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(golden("validation/scores.safetensors.gz")).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    let metadata = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
    let [ids, classes] =
        ["clip_ids", "classes"].map(|key| serde_json::from_str::<Vec<String>>(&metadata[key]).unwrap());
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let [edges, scores] = ["timestamps", "scores"].map(|name| tensors.tensor(name).unwrap().data());
    let edges: std::sync::Arc<[f64]> = edges.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
    let scores: Vec<f32> = scores.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();

    let truth =
        read_set("validation", Source::Detections(&golden("validation/detections_th_0.50.tsv"))).truth;
    assert_eq!(truth.classes(), classes);
    let clip_frames = |name: &str| {
        let place = ids.iter().position(|id| *id == sedcoord_tables::clip_id(name)).unwrap();
        let clip = scores.chunks(scores.len() / ids.len()).nth(place).unwrap();
        let by_class =
            (0..classes.len()).flat_map(|class| clip[class..].iter().step_by(classes.len()).copied());
        FrameScores::new(edges.clone(), &by_class.collect::<Vec<_>>()).unwrap()
    };
    let frames: Vec<_> = truth.clip_names().map(clip_frames).collect();
    let actual = json!({"unfiltered": from_frames(&truth, &frames), "median_7": from_frames(&truth, &median(&truth, &frames, 7))});
    assert_matches(&actual, &expected("validation/expected_from_scores.json"));

    // These scores give back the real detections at the 50 thresholds.
    let (scores, from_files) =
        (score(&truth, &frames, 0.5).unwrap(), expected("validation/expected_from_detections.json"));
    assert_close(scores.overall.psds1_op, from_files["psds1"]["value"].as_f64());
    assert_close(scores.overall.psds2_op, from_files["psds2"]["value"].as_f64());
}

fn real_scores() -> (Truth, Vec<FrameScores>, Value) {
    let folder = unpack("real_scores_20/scores.tar.gz");
    let (truth, frames) = frames_of(read_set("real_scores_20", Source::Scores(&folder.path("scores"))));
    (truth, frames, expected("real_scores_20/expected.json"))
}

#[test]
#[ignore = "needs ../shared"]
fn real_scores_with_median_filters() {
    let (truth, frames, expected) = real_scores();
    for (name, width) in [("unfiltered", 1), ("median_7", 7), ("median_4", 4)] {
        assert_matches(&from_frames(&truth, &median(&truth, &frames, width)), &expected[name]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_scores_with_csebb() {
    let (truth, frames, expected) = real_scores();
    let parameters = Csebb { step_seconds: 0.48, merge_abs: None, merge_rel: Some(2.0) };
    let frames = PostProcess::Csebb(PerClass::all(parameters)).apply(truth.classes(), frames).unwrap();

    let text = std::fs::read_to_string(golden("real_scores_20/expected_csebb_boxes.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = text.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    for row in &rows {
        let [onset, offset, confidence] = [1, 2, 4].map(|column| row[column].parse::<f64>().unwrap());
        let clip = &frames[truth.clip_names().position(|name| name == row[0]).unwrap()];
        let (edges, scores) = clip.class(truth.classes().iter().position(|class| class == row[3]).unwrap());
        let found = edges.windows(2).zip(scores).any(|(span, score)| {
            (span[0] - onset).abs() < 1e-6
                && (span[1] - offset).abs() < 1e-6
                && (score - confidence).abs() < 1e-4
        });
        assert!(found, "{row:?} is not among {edges:?} {scores:?}");
    }
    let boxes: usize = frames.iter().map(|clip| clip.decode(-1.0).len()).sum();
    assert_eq!([json!(boxes), json!(rows.len())], [(); 2].map(|()| expected["csebb"]["n_boxes"].clone()));
    for (name, _) in SCENARIOS {
        assert_matches(&from_frames(&truth, &frames)[name], &expected["csebb"][name]);
    }
}

/// Six of these samples draw no annotation of some class. We leave such a class out, and the reference gives it a
/// recall of 0. To compare those too, they get an extra clip of no duration in which that class is missed.
#[test]
#[ignore = "needs ../shared"]
fn real_scores_on_the_reference_resamples() {
    let (truth, frames, mut expected) = real_scores();
    let expected = expected["bootstrap_median_7"].take();
    let table = sedcoord_tables::read_events(&golden("real_scores_20/ground_truth.tsv")).unwrap();
    let durations = sedcoord_tables::read_durations(&golden("real_scores_20/durations.tsv")).unwrap();
    let real = truth.clip_names().map(|name| {
        let rows = &table.clips.iter().find(|clip| clip.filename == name).unwrap().events;
        let duration = durations.iter().find(|clip| clip.filename == name).unwrap().seconds;
        (duration, rows.iter().map(|event| (event.label, event.onset, event.offset)).collect())
    });
    let (real_clips, classes) = (frames.len(), truth.classes().len());
    let clips: Vec<_> = real.chain((0..classes).map(|class| (1e-12, vec![(class, 0.0, 1.0)]))).collect();

    let place = |id: &str| truth.clip_names().position(|name| sedcoord_tables::clip_id(name) == id).unwrap();
    let completed = |ids: &Value| {
        let drawn: Vec<usize> = ids.as_str().unwrap().split(' ').map(place).collect();
        let absent = |class: &usize| drawn.iter().flat_map(|&clip| &clips[clip].1).all(|row| row.0 != *class);
        drawn.iter().copied().chain((0..classes).filter(absent).map(|class| real_clips + class)).collect()
    };
    let samples: Vec<Vec<usize>> = expected["samples"].as_array().unwrap().iter().map(completed).collect();
    assert_eq!(samples.iter().filter(|sample| sample.len() > real_clips).count(), 6);

    let frames = [median(&truth, &frames, 7), vec![FrameScores::silent(classes); classes]].concat();
    let clips = clips.iter().map(|(duration, rows)| Clip {
        name: String::new(),
        duration: *duration,
        events: events(rows),
    });
    let truth = Truth::new(truth.classes().to_vec(), clips).unwrap();
    let bootstrap = Bootstrap::from_clips(&truth, samples).unwrap();
    let options = Options { custom: None, bootstrap: Some(&bootstrap) };
    let evaluation =
        Evaluation::new(&truth, Output::Frames { frames: &frames, threshold: 0.5 }, options).unwrap();
    let (values, intervals) = (json!(evaluation.resampled()), json!(evaluation.intervals()));
    for (name, _) in SCENARIOS {
        for (sample, value) in expected[name]["values"].as_array().unwrap().iter().enumerate() {
            assert_close(values[name][sample].as_f64(), value.as_f64());
        }
        for key in ["mean", "p5", "p95"] {
            assert_close(intervals[name][key].as_f64(), expected[name][key].as_f64());
        }
    }
}

/// The start of each path at which a case departs from the references on purpose. `departures` has the values.
fn departures(case: &str) -> &'static [&'static str] {
    match &case[..2] {
        "02" => &["collar_f1"],
        "04" => &["psds1", "psds2", "intersection_f1", "collar_f1"],
        "07" => &[
            "intersection_f1/macro",
            "intersection_f1/per_class/Dog/f1",
            "segment_f1/macro",
            "segment_f1/per_class/Dog/f1",
        ],
        "08" => &["intersection_f1/macro", "intersection_f1/per_class/Dog/f1"],
        "10" => &["psds1/value", "psds1/per_class", "psds2/value", "psds2/per_class"],
        "17" => &[
            "intersection_f1/macro:",
            "intersection_f1/per_class/Cat/f1",
            "intersection_f1/per_class/Dog/f1",
            "intersection_f1/per_class/Speech/f1",
            "segment_f1/m",
            "segment_f1/per_class/Cat/f1",
            "segment_f1/per_class/Dog/f1",
            "segment_f1/per_class/Speech/f1",
        ],
        _ => &[],
    }
}

#[test]
#[ignore = "needs ../shared"]
fn edge_cases() {
    let cases = golden("edge_cases")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let cases: Vec<String> = cases.collect();
    assert_eq!(cases.len(), 17);
    for case in cases {
        let set = format!("edge_cases/{case}");
        let expected = expected(&format!("{set}/expected.json"));
        let (truth, frames) = frames_of(read_set(&set, Source::Scores(&golden(&set).join("scores"))));
        assert_eq!(
            differences("", &from_frames(&truth, &frames), &expected["from_scores"]),
            [""; 0],
            "{case}"
        );

        let points = read_set(&set, Source::Detections(&golden(&set).join("detections")));
        let mut found = differences("", &from_detections(&points, &points), &expected["from_detections"]);
        for departure in departures(&case) {
            let before = found.len();
            found.retain(|difference| !difference[1..].starts_with(departure));
            assert!(found.len() < before, "{case} no longer departs at {departure}");
        }
        assert_eq!(found, [""; 0], "{case}");
    }
}
