//! Stories of sweeps, told by the tasks that they start.

use sedcoord_proto::device::Kind::{Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::{Energy, MeterResult, Stopped, task_result};

use crate::scheduler::Event;
use crate::testing::{Lab, device, failure, joined, result};

const INSPECT: &str = "inspect default";
const METER: &str = "meter default-t1";
const TRAIN: &str = "train default-t1-s42";
const EVALUATE: &str = "evaluate default-t1-s42 on dev_test";

fn after_one_run() -> Lab {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    assert_eq!(lab.run(), [INSPECT, TRAIN, METER, EVALUATE]);
    lab
}

#[test]
fn each_job_is_tested_before_the_next_trains_and_an_architecture_is_metered_once() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "space = { 'train.lr' = [0.1, 0.2] }");
    let second = ["train default-t2-s42", "evaluate default-t2-s42 on dev_test"];
    assert_eq!(lab.run(), [&[INSPECT, TRAIN, METER, EVALUATE][..], &second].concat());
    assert_eq!(lab.results("a")["state"], "succeeded");
}

#[test]
fn submitting_again_only_inspects_even_from_another_folder_or_after_a_restart() {
    let mut lab = after_one_run();
    let jobs = lab.results("a")["jobs"].clone();
    lab.restart();
    assert_eq!(lab.results("a")["jobs"], jobs);
    lab.join("w", Cuda, "H100");
    lab.submit_from("/elsewhere", "a", "");
    assert_eq!(lab.run(), [INSPECT]);
    assert_eq!(lab.results("a")["jobs"][0]["tests"], jobs[0]["tests"]);
}

#[test]
fn only_what_a_change_touches_runs_again() {
    let mut lab = after_one_run();
    lab.more_test_digests.insert("extra".into(), "new".into());
    lab.submit("a", "");
    assert_eq!(lab.run(), [INSPECT, "evaluate default-t1-s42 on extra"]);

    lab.more_test_digests.clear();
    lab.submit("a", "seeds = [42, 7]");
    assert_eq!(lab.run(), [INSPECT, "train default-t1-s7", "evaluate default-t1-s7 on dev_test"]);

    lab.training_digest = "a corrected label".into();
    lab.submit("a", "");
    assert_eq!(lab.run(), [INSPECT, TRAIN, EVALUATE]);
}

#[test]
fn another_sweep_reuses_the_training_but_meters_for_itself() {
    let mut lab = after_one_run();
    lab.submit("b", "");
    assert_eq!(lab.run(), [INSPECT, METER]);
    assert_eq!(lab.results("b")["state"], "succeeded");
}

#[test]
fn nothing_trains_unless_every_data_setting_passes_inspection() {
    let mut lab = Lab::with_gpu();
    lab.submit(
        "a",
        "[[variants]]\nname = 'x'\n[[variants]]\nname = 'y'\n[[variants]]\nname = 'z'\ndata.root = 'other'",
    );
    lab.run_until("inspect z");
    lab.end("inspect z", failure(Kind::Input), Energy::default());
    assert_eq!(lab.run(), ["inspect x", "inspect z"]);
    let status = lab.cluster.sweep("a").unwrap().status();
    assert!(status.finished && status.bad_input);
    assert_eq!(lab.results("a")["jobs"][0]["error"], "inspect z: it broke (on worker w)");
}

#[test]
fn a_failed_job_stops_no_other_and_only_a_new_submission_tries_it_again() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "seeds = [42, 7]");
    lab.run_until(TRAIN);
    lab.end(TRAIN, failure(Kind::Job), Energy::default());
    lab.run();
    lab.restart();
    lab.join("w", Cuda, "H100");
    assert!(lab.run().is_empty());
    let results = lab.results("a");
    let states = [&results, &results["jobs"][0], &results["jobs"][1]].map(|value| value["state"].clone());
    assert_eq!(states, ["failed", "failed", "succeeded"]);

    lab.submit("a", "seeds = [42, 7]");
    assert_eq!(lab.run(), [INSPECT, TRAIN, EVALUATE]);
    assert_eq!(lab.results("a")["state"], "succeeded");
}

#[test]
fn a_restarted_coordinator_carries_on_unless_it_is_paused() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    lab.run_until(TRAIN);
    lab.started.clear();
    lab.restart();
    lab.cluster.pause(|_| true, 0);
    lab.join("w", Cuda, "H100");
    assert!(lab.run().is_empty());
    lab.restart();
    lab.join("w", Cuda, "H100");
    assert_eq!(lab.run(), [TRAIN, METER, EVALUATE]);
    assert_eq!(lab.results("a")["jobs"][0]["attempts"], 2);
}

#[test]
fn a_running_job_survives_a_new_submission_that_wants_it_or_fails_inspection() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    lab.run_until(TRAIN);
    lab.submit("a", "seeds = [1]");
    lab.end(INSPECT, failure(Kind::Input), Energy::default());
    lab.submit("a", "seeds = [42, 7]");
    lab.succeed(INSPECT);
    assert_eq!(lab.stopped, 0);

    lab.submit("a", "seeds = [1]");
    lab.succeed(INSPECT);
    assert_eq!(lab.stopped, 1);
    lab.started.clear();
    lab.end(TRAIN, End::Stopped(Stopped {}), Energy::default());
    assert_eq!(lab.run(), ["train default-t1-s1", METER, "evaluate default-t1-s1 on dev_test"]);
}

#[test]
fn a_sweep_whose_metering_device_is_gone_is_metered_afresh_when_it_grows() {
    let mut lab = after_one_run();
    lab.handle(Event::Lost("w".into()));
    lab.join("v", Cuda, "A100");
    lab.submit("a", "");
    assert_eq!(lab.run(), [INSPECT]);

    lab.submit("a", "space = { 'model.gru_hidden' = [128, 64] }");
    assert_eq!(lab.run()[..4], [INSPECT, METER, "train default-t2-s42", "meter default-t2"]);
    lab.restart();
    let results = lab.results("a");
    assert_eq!([0, 1].map(|job| results["jobs"][job]["inference"]["device"].clone()), ["A100", "A100"]);
}

#[test]
fn an_extractor_is_known_by_its_weights_and_not_by_their_path() {
    let mut lab = Lab::with_gpu();
    let mut submit = |path: &str, digest: &str| {
        lab.weights_digest = digest.into();
        lab.submit(
            "a",
            &format!(
                "extractors.ast.weights = '{path}'\nembedding = {{ extractor = 'ast', fusion = 'frame' }}"
            ),
        );
        lab.run()
    };
    assert_eq!(submit("here", "1"), [INSPECT, TRAIN, METER, EVALUATE]);
    assert_eq!(submit("there", "1"), [INSPECT]);
    assert_eq!(submit("there", "2"), [INSPECT, TRAIN, METER, EVALUATE]);
}

#[test]
fn a_disturbed_reading_is_not_taken_again_by_a_restart() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "");
    lab.run_until(METER);
    let disturbed = MeterResult { disturbed: true, ..MeterResult::default() };
    lab.end(METER, result(task_result::Kind::Meter(disturbed)), Energy::default());
    lab.run();
    let before = lab.results("a");
    lab.restart();
    assert_eq!(lab.results("a"), before);
}

#[test]
fn a_task_with_a_newer_setting_waits_for_a_worker_that_can_read_it() {
    // The lab's workers know only the first release's settings.
    let mut lab = Lab::with_gpu();
    lab.submit("new", "data.split_by = 'classes'");
    lab.submit("plain", "train.lr = 0.5");
    assert!(!lab.running[0].1.spec.as_ref().unwrap().settings_json.contains("split_by"));
    lab.run();
    assert_eq!([&lab.results("new")["state"], &lab.results("plain")["state"]], ["queued", "succeeded"]);
    let status = lab.cluster.sweep("new").unwrap().status();
    assert!(status.waiting[0].reason.starts_with("it uses `data.split_by`"), "{status:?}");

    let devices = vec![device("d", Cuda, "H100"), device("host", Host, "CPU")];
    let mut upgraded = joined("upgraded", devices);
    if let Event::Joined { capabilities, .. } = &mut upgraded {
        capabilities.added_settings = sedcoord_sweep::known_additions().into();
    }
    lab.handle(upgraded);
    while let [(worker, start)] = &lab.running.clone()[..] {
        assert_eq!(worker, "upgraded");
        lab.succeed(&start.label);
    }
    assert_eq!(lab.results("new")["state"], "succeeded");
}
