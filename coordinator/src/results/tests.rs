//! The arithmetic of the results, on figures that can be checked by eye.

use sedcoord_proto::device::Kind::{Cpu, Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{
    Device, Energy, EnergySource, EvaluateResult, MeterResult, NetworkScores, Phase, TrainResult, task_result,
};
use serde_json::{Value, json};

use crate::scheduler::Event;
use crate::testing::{Lab, device, energy, failure, joined, result};

const TWO_SIZES: &str = "seeds = [1, 3]\nspace = { 'model.gru_hidden' = [128, 256] }";

fn finished(mut lab: Lab) -> Value {
    lab.run();
    lab.results("a")
}

fn submitted(text: &str) -> Lab {
    let mut lab = Lab::with_gpu();
    lab.submit("a", text);
    lab
}

#[test]
fn every_overall_psds_has_a_twin_weighted_by_the_baselines_energy() {
    let results = finished(submitted(TWO_SIZES));
    let [baseline, double] = [0, 2].map(|job| &results["jobs"][job]["tests"]["dev_test"]);
    assert_eq!(baseline["student"]["ew_psds1"], baseline["student"]["psds1"]);
    let expected = json!({
        "psds1": 0.125, "psds2": 0.5, "psds1_op": 0.125, "psds2_op": null, "collar_f1": 0.5,
        "ew_psds1": 0.0625, "ew_psds2": 0.25, "ew_psds1_op": 0.0625, "ew_psds2_op": null,
        "per_class": {"Dog": {"psds1": 0.125}},
        "tuned": {"psds1": 0.25, "ew_psds1": 0.125, "postprocess": {"median": 3}},
    });
    assert_eq!(double["student"], expected);
    assert_eq!(double["teacher"]["ew_psds1"], 0.03125);
    assert_eq!(double["inference_joules"], 6.0);
    assert_eq!(results["jobs"][2]["validation"]["student"]["ew_psds1"], 0.25);
}

#[test]
fn trials_are_ranked_on_validation_although_the_test_set_disagrees() {
    let results = finished(submitted(TWO_SIZES));
    let [best, worst] = [0, 1].map(|rank| &results["summary"][rank]);
    assert_eq!([&best["rank"], &best["trial"], &worst["rank"], &worst["trial"]], [1, 2, 2, 1]);
    assert_eq!(best["objective"], json!({"mean": 4.0, "deviation": 2f64.sqrt(), "count": 2}));
    let on_test = |trial: &Value| trial["tests"]["dev_test"]["student"]["psds1"].clone();
    assert_eq!(on_test(best), json!({"mean": 0.125, "deviation": 0.0, "count": 2}));
    assert_eq!(on_test(worst)["mean"], 0.25);
}

#[test]
fn trials_that_pick_their_epoch_differently_are_ranked_by_psds() {
    let variants = "[[variants]]\nname = 'x'\n[[variants]]\nname = 'y'\nmodel.gru_hidden = 256\ntrain.select.metric = 'psds1'";
    let results = finished(submitted(variants));
    assert_eq!([&results["ranked_by"], &results["summary"][0]["variant"]], ["student psds1 + psds2", "y"]);
}

#[test]
fn an_objective_without_held_out_tags_is_not_compared_with_one_that_has_them() {
    let variants = "[[variants]]\nname = 'x'\n[[variants]]\nname = 'y'\ntrain.batch = [24, 0, 0]";
    assert_eq!(finished(submitted(variants))["ranked_by"], "student psds1 + psds2");
}

#[test]
fn a_disturbed_meter_gives_no_weight_and_is_read_again_at_the_next_submission() {
    let mut lab = submitted("");
    lab.run_until("meter");
    let (joules_per_clip, baseline_joules_per_clip) = (Some(2.0), Some(1.0));
    let shared =
        MeterResult { joules_per_clip, baseline_joules_per_clip, disturbed: true, ..Default::default() };
    lab.end("meter", result(task_result::Kind::Meter(shared)), Energy::default());
    lab.run();
    let job = &lab.results("a")["jobs"][0];
    assert!(
        job["inference"]["disturbed"] == true && job["tests"]["dev_test"]["student"]["ew_psds1"].is_null()
    );

    lab.submit("a", "");
    assert_eq!(lab.run(), ["inspect default", "meter default-t1"]);
    assert!(lab.results("a")["jobs"][0]["tests"]["dev_test"]["student"]["ew_psds1"].is_number());
}

#[test]
fn a_trial_with_a_failed_seed_is_not_ranked() {
    let mut lab = submitted(TWO_SIZES);
    lab.run_until("train default-t2-s3");
    lab.end("train", failure(Kind::Job), energy(&[(Phase::Train, 1.0)]));
    let last = &finished(lab)["summary"][1];
    assert_eq!((&last["trial"], &last["rank"]), (&json!(2), &Value::Null));
    assert_eq!(last["train_joules"], json!({"mean": 120.0, "deviation": null, "count": 1}));
}

#[test]
fn a_failed_attempt_counts_towards_the_jobs_energy() {
    let mut lab = submitted("");
    lab.run_until("train");
    lab.end("train", failure(Kind::Machine), energy(&[(Phase::Start, 2.0), (Phase::Train, 30.0)]));
    let results = finished(lab);
    let job = &results["jobs"][0];
    assert_eq!([&job["energy"]["train_joules"], &job["energy"]["total_joules"]], [150.0, 160.0]);
    assert_eq!(job["attempts"], 2);
    assert_eq!(results["total_joules"], json!({"nvml": 210.0, "estimated": 1.0}));
}

#[test]
fn sources_are_never_added_or_averaged() {
    let mut lab = Lab::default();
    lab.join("cpu", Cpu, "Xeon");
    lab.submit("a", "seeds = [1, 2]");
    lab.run_until("train default-t1-s2");
    lab.end("train", failure(Kind::Machine), energy(&[(Phase::Train, 30.0)]));
    lab.handle(Event::Lost("cpu".into()));
    lab.join("gpu", Cuda, "H100");
    let results = finished(lab);
    let moved = &results["jobs"][1]["energy"];
    assert!(moved["train_joules"].is_null() && moved["total_joules"].is_null());
    assert_eq!(
        [&moved["by_source"]["estimated"]["train"], &moved["by_source"]["nvml"]["train"]],
        [30.0, 100.0]
    );
    assert_eq!(results["jobs"][0]["energy"]["train_joules"], 120.0);
    assert!(results["summary"][0]["train_joules"].is_null());
}

#[test]
fn a_failed_meter_gives_null_and_never_zero() {
    let mut lab = submitted("");
    lab.run_until("train");
    lab.end("train", failure(Kind::Machine), Energy { incomplete: true, ..Energy::default() });
    lab.run_until("meter");
    let unread =
        MeterResult { joules_per_clip: Some(0.0), baseline_joules_per_clip: Some(1.0), ..Default::default() };
    lab.end("meter", result(task_result::Kind::Meter(unread)), Energy::default());
    let job = &finished(lab)["jobs"][0];
    let test = &job["tests"]["dev_test"];
    assert_eq!(test["student"]["psds1"], 0.25);
    for unknown in [&test["student"]["ew_psds1"], &test["inference_joules"], &job["energy"]["train_joules"]] {
        assert_eq!(unknown, &Value::Null);
    }
}

#[test]
fn a_carbon_intensity_gives_co2_and_runs_nothing_again() {
    let mut lab = submitted("");
    lab.run();
    assert!(lab.results("a")["total_co2_kg"].is_null());
    lab.submit("a", "energy.grams_co2_per_kwh = 360");
    assert_eq!(lab.run(), ["inspect default"]);
    let results = lab.results("a");
    let energy = &results["jobs"][0]["energy"];
    for (value, expected) in [
        (&energy["total_kwh"], 128.0 / 3.6e6),
        (&energy["total_co2_kg"], 128e-7),
        (&results["total_co2_kg"]["nvml"], 178e-7),
    ] {
        assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 1e-12, "{value}");
    }
}

#[test]
fn extraction_is_counted_once_for_the_sweep_and_for_no_job() {
    let without = finished(submitted(""));
    let mut lab = submitted("");
    lab.run_until("train");
    lab.end("train", failure(Kind::Machine), energy(&[(Phase::Extract, 700.0)]));
    let with = finished(lab);
    assert_eq!(
        [&without["extraction_joules"], &with["extraction_joules"]],
        [&json!({}), &json!({"nvml": 700.0})]
    );
    for key in ["train_joules", "total_joules", "by_source"] {
        assert_eq!(with["jobs"][0]["energy"][key], without["jobs"][0]["energy"][key]);
    }
    let total = |results: &Value| results["total_joules"]["nvml"].as_f64().unwrap();
    assert_eq!(total(&with) - total(&without), 700.0);
}

#[test]
fn a_reading_that_is_missing_or_nil_is_left_out_of_the_mean_and_never_counts_as_zero() {
    let unread = Energy { seconds: [(Phase::Train.into(), 9.0)].into(), ..Energy::default() };
    let trained = || result(task_result::Kind::Train(Default::default()));
    for (end, used) in [(trained(), energy(&[(Phase::Train, 0.0)])), (failure(Kind::Machine), unread)] {
        let mut lab = submitted("seeds = [1, 2]");
        lab.run_until("train");
        lab.end("train", end, used);
        let results = finished(lab);
        assert_eq!(results["jobs"][0]["energy"]["incomplete"], true);
        assert_eq!(
            results["summary"][0]["train_joules"],
            json!({"mean": 120.0, "deviation": null, "count": 1})
        );
    }
}

#[test]
fn an_estimate_from_a_gpus_host_gives_no_ew_psds() {
    let mut lab = Lab::default();
    let unreadable = Device { source: EnergySource::Estimated.into(), ..device("d", Cuda, "H100") };
    lab.handle(joined("w", vec![unreadable, device("host", Host, "CPU")]));
    lab.submit("a", "");
    let job = &finished(lab)["jobs"][0];
    assert!(job["inference"]["joules_per_clip"].is_null());
    assert!(job["tests"]["dev_test"]["student"]["ew_psds1"].is_null());
}

#[test]
fn a_sweep_whose_scores_are_all_zero_says_so() {
    let warnings_after = |text: &str, label: &str, answer| {
        let mut lab = submitted(text);
        lab.run_until(label);
        lab.end(label, result(answer), Energy::default());
        finished(lab)["warnings"].to_string()
    };
    let untrained = || task_result::Kind::Train(TrainResult::default());
    assert!(warnings_after("", "train", untrained()).contains("every trial scores 0"));
    assert_eq!(warnings_after("seeds = [1, 2]", "train", untrained()), "[]");

    let zeros = json!({"psds1": 0.0, "psds2": 0.0}).to_string();
    let scores = NetworkScores { student_json: zeros.clone(), teacher_json: zeros, ..Default::default() };
    let missed = task_result::Kind::Evaluate(EvaluateResult { scores: Some(scores) });
    assert!(warnings_after("", "evaluate", missed.clone()).contains("every PSDS on `dev_test` is 0"));
    assert_eq!(warnings_after("seeds = [1, 2]", "evaluate", missed), "[]");
}
