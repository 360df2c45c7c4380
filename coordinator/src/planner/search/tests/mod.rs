//! Searches, from their first trial to their results.

mod carrying_on;
mod site;

use proptest::prelude::*;
use sedcoord_proto::device::Kind::Cuda;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::{Energy, Phase, TrainResult};
use serde_json::{Value, json};
use site::Site;

use crate::scheduler::Event;
use crate::testing::{self, Lab, result};

const TPE: &str = "space.'train.lr' = { log_uniform = [1e-5, 1e-1] }\nsearch.method = 'tpe'";
const ASHA: &str = "search.early_stopping = 'asha'";
/// In rising order of merit, which is the worst for early stopping.
const GRID: &str = "space.'train.lr' = { uniform = [5e-5, 1e-3], step = 5e-5 }";

fn each<'a>(results: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    results[list].as_array().unwrap().iter()
}

fn count(results: &Value, state: &str) -> usize {
    each(results, "jobs").filter(|job| job["state"] == state).count()
}

fn decisions(results: &Value) -> Vec<Value> {
    each(results, "jobs")
        .map(|job| json!([job["id"], job["params"], job["state"], job["pruned_at_epoch"]]))
        .collect()
}

fn states(site: &Site) -> Vec<&'static str> {
    site.lab.cluster.plans()["a"].jobs().iter().map(|job| job.state.name()).collect()
}

fn kwh(results: &Value) -> f64 {
    results["total_kwh"]["nvml"].as_f64().unwrap()
}

#[test]
fn tpe_homes_in_one_trial_at_a_time_and_failures_do_not_stall_it() {
    let mut site = Site::new(1, &[TPE, "search.trials = 30"]);
    while site.step() {
        let results = site.lab.cluster.plans()["a"].jobs();
        let untrained = results.iter().filter(|job| job.objective.is_none() && job.state.name() != "failed");
        assert!(results.len() == 10 || untrained.count() <= 1);
    }
    let results = site.finish();
    assert_eq!(each(&results, "summary").count(), 30);
    assert!((1..=4).contains(&count(&results, "failed")));
    assert!((results["summary"][0]["params"]["train.lr"].as_f64().unwrap() / 1e-3 - 1.0).abs() < 0.1);
}

#[test]
fn tpe_fills_the_devices_up_to_its_limit() {
    for (workers, most) in [(12, 12), (20, 15)] {
        let mut site = Site::new(workers, &[TPE, "search.trials = 60"]);
        site.step();
        assert_eq!(site.lab.running.len(), most);
    }
}

#[test]
fn pruning_keeps_the_best_and_spares_a_variant_that_is_not_searched() {
    let variants = "variants = [{ name = 'poor', search = false, train.lr = 1e-9 }, { name = 'grid' }]";
    for (workers, seeds) in [(1, "seeds = [1]"), (1, "seeds = [1, 2]"), (50, "seeds = [1, 2]")] {
        let full = Site::new(workers, &[GRID, seeds, variants]).finish();
        let cut = Site::new(workers, &[GRID, seeds, variants, ASHA]).finish();
        assert_eq!(
            (&cut["state"], &cut["summary"][0]["params"]),
            (&full["state"], &full["summary"][0]["params"])
        );
        assert!(kwh(&cut) < 0.5 * kwh(&full), "{workers} {seeds}: {} of {}", kwh(&cut), kwh(&full));
        assert_eq!(cut["jobs"][0]["state"], "succeeded");
        for trial in each(&cut, "summary").filter(|trial| trial["state"] != "succeeded") {
            assert_eq!(
                json!([trial["state"], trial["succeeded"], trial["rank"]]),
                json!(["pruned", 0, null])
            );
            assert!((1..9).contains(&trial["pruned_at_epoch"].as_u64().unwrap()));
            assert!(trial["train_joules"]["mean"].as_f64() >= Some(3600.0));
        }
    }
}

#[test]
fn a_trial_that_led_and_then_failed_costs_no_other_its_place() {
    let mut site = Site::new(1, &[ASHA, "seeds = [900]", "space.'train.lr' = [0.03, 1e-8]"]);
    let results = site.finish();
    assert!(site.lab.started[1].contains("-t1-"), "the premise: it goes first");
    assert_eq!([count(&results, "failed"), count(&results, "succeeded")], [1, 1]);
}

#[test]
fn a_schedule_that_leaves_no_rung_is_warned_of() {
    for train in ["epochs = 10, warmup_epochs = 10", "epochs = 20, warmup_epochs = 2, validate_every = 20"] {
        let mut lab = Lab::default();
        lab.submit("a", &format!("{GRID}\n{ASHA}\ntrain = {{ {train} }}"));
        assert!(lab.results("a")["warnings"][0].as_str().unwrap().contains("`search.first_rung`"));
    }
}

#[test]
fn a_lucky_first_seed_cannot_have_every_trial_pruned() {
    let mut site = Site::new(4, &[ASHA, "seeds = [1, 2]", "space.'train.lr' = [1e-3, 1e-4]"]);
    site.step();
    for (job, score) in [("t1-s1", 0.5), ("t2-s1", 0.45), ("t2-s2", 0.45), ("t1-s2", 0.3)] {
        site.report_first_epoch(job, score);
    }
    assert_eq!(states(&site), ["pruned", "pruned", "running", "running"]);

    // The leader's second seed has lost its device, so its rival is pruned before that seed is heard from.
    let mut site = Site::new(4, &[ASHA, "seeds = [1, 2]", "space.'train.lr' = [1e-3, 1e-4]"]);
    site.step();
    let (worker, _) = site.running("t1-s2");
    site.lab.handle(Event::Lost(worker));
    for (job, score) in [("t1-s1", 0.5), ("t2-s1", 0.45), ("t2-s2", 0.45)] {
        site.report_first_epoch(job, score);
    }
    site.lab.now += 3_600_000;
    site.lab.join("spare", Cuda, "H100");
    site.report_first_epoch("t1-s2", 0.3);
    assert_eq!(states(&site), ["running", "running", "pruned", "pruned"]);
}

#[test]
fn an_estimate_counts_validations_apart_from_steps() {
    let mut lab = Lab::with_gpu();
    lab.submit("a", "train = { epochs = 2, steps_per_epoch = 5 }");
    let measured = Energy {
        seconds: [(Phase::Train.into(), 1.0)].into(),
        ..testing::energy(&[(Phase::Train, 100.0), (Phase::Validate, 20.0)])
    };
    lab.run_until("train");
    lab.end("train", result(Answer::Train(TrainResult::default())), measured);
    lab.run();
    let longer =
        testing::sweep("/lab", "b", "train = { epochs = 10, steps_per_epoch = 50, validate_every = 4 }");
    let joules = lab.cluster.forecast(&longer).by_device[0].kwh.unwrap() * 3.6e6;
    assert!((joules - (500.0 * 10.0 + 3.0 * 10.0 + 3.0 + 50.0)).abs() < 1e-6, "{joules}");
}

#[test]
fn an_estimate_scales_what_was_measured_and_leaves_out_what_was_not() {
    let mut site = Site::new(1, &[]);
    let forecast = |site: &Site| {
        let text = "seeds = [1, 2]\ntrain.epochs = 90\nspace = { 'train.lr' = [1, 2], 'model.gru_hidden' = [128, 64] }";
        site.lab.cluster.forecast(&testing::sweep("/lab", "b", text)).by_device
    };
    assert!(forecast(&site).is_empty());
    site.finish();
    let [estimate] = &forecast(&site)[..] else { panic!("there is one device model") };
    assert_eq!((&*estimate.device, estimate.jobs, estimate.device_seconds), ("H100", 4, 4.0 * 90.0 * 60.0));
    // Each job is tested for 3 J, and their network is metered once for 50 J.
    assert!((estimate.kwh.unwrap() * 3.6e6 - (4.0 * (90.0 * 3600.0 + 3.0) + 50.0)).abs() < 1e-6);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(12) })]

    #[test]
    fn restarts_change_no_decision(workers in 1..4usize, seeds in 1..3u64, seed in 0..99, every in 3..20) {
        let own = format!("search.trials = 18\nsearch.seed = {seed}\nseeds = {:?}", Vec::from_iter(0..seeds));
        let unbroken = Site::new(workers, &[TPE, ASHA, &own]).finish();
        let mut site = Site::new(workers, &[TPE, ASHA, &own]);
        while (0..every).all(|_| site.step()) {
            site.restart();
        }
        prop_assert!(count(&unbroken, "pruned") > 0);
        prop_assert_eq!(decisions(&site.finish()), decisions(&unbroken));
    }
}
