//! Searches, run by workers that train an epoch at a time.

use proptest::prelude::*;
use sedcoord_proto::device::Kind::{Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::{Energy, Phase, Report, Start, Stopped, TrainResult, task_spec};
use sedcoord_sweep::Settings;
use serde_json::{Value, json};

use crate::scheduler::Event;
use crate::testing::{self, Lab, device, failure, result};

const NINE_EPOCHS: &str = "train = { epochs = 9, warmup_epochs = 1 }";
const TPE: &str = "space.'train.lr' = { log_uniform = [1e-5, 1e-1] }\nsearch.method = 'tpe'";
const ASHA: &str = "search.early_stopping = 'asha'";
/// In rising order of merit, which is the worst for early stopping.
const GRID: &str = "space.'train.lr' = { uniform = [5e-5, 1e-3], step = 5e-5 }";

/// An epoch takes a minute and a watt-hour. The best rate is 1e-3, and one above 0.02 diverges in the second epoch.
struct Site {
    lab: Lab,
    workers: usize,
    /// The latest report of each train attempt that is under way.
    reports: Vec<Report>,
}

impl Site {
    fn new(workers: usize, lines: &[&str]) -> Self {
        let mut site = Self { lab: Lab::default(), workers, reports: Vec::new() };
        (0..workers).for_each(|worker| site.lab.join(&worker.to_string(), Cuda, "H100"));
        site.submit(lines);
        site
    }

    fn submit(&mut self, lines: &[&str]) {
        self.lab.started.clear();
        self.lab.submit("a", &format!("{NINE_EPOCHS}\n{}", lines.join("\n")));
    }

    /// Takes the task that has waited longest one step further. Returns whether there was one.
    fn step(&mut self) -> bool {
        let Some((worker, start)) = self.lab.running.first().cloned() else { return false };
        let Some(task_spec::Kind::Train(train)) = &start.spec.as_ref().unwrap().kind else {
            self.lab.succeed(&start.label);
            return true;
        };
        let earlier = self.reports.extract_if(.., |report| report.id == start.id).next();
        let report = self.next_report(&start, train.seed, earlier);
        self.lab.running.remove(0);
        if report.end.is_none() {
            self.lab.running.push((worker.clone(), start));
            self.reports.push(report.clone());
        }
        self.lab.now += 60_000;
        self.lab.handle(Event::Reported { worker, report });
        true
    }

    fn next_report(&self, start: &Start, seed: u64, earlier: Option<Report>) -> Report {
        let settings: Settings = serde_json::from_str(&start.spec.as_ref().unwrap().settings_json).unwrap();
        let merit = 1.0 / (1.0 + (settings.train.lr.log10() + 3.0).abs()) + seed as f64 / 1e3;
        let score = |epoch: u32| merit * f64::from(epoch) / 9.0;
        let epoch = earlier.and_then(|report| report.curve).map_or(0, |curve| curve.epoch) + 1;
        let end = if !self.lab.cluster.scheduler().is_wanted(&start.id.as_ref().unwrap().task) {
            Some(End::Stopped(Stopped {}))
        } else if settings.train.lr > 0.02 && epoch == 2 {
            Some(failure(Kind::Job))
        } else {
            (epoch == 9)
                .then(|| result(Answer::Train(TrainResult { objective: score(9), ..Default::default() })))
        };
        // A stop comes at once, but its curve is made to run on, which no decision may depend on.
        let paid = epoch - u32::from(matches!(end, Some(End::Stopped(_))));
        let by_phase = |each: f64| [(Phase::Train.into(), each * f64::from(paid))].into();
        Report {
            id: start.id.clone(),
            device: start.device.clone(),
            curve: Some((1..=epoch).map(|epoch| (epoch, score(epoch))).collect()),
            energy: Some(Energy { joules: by_phase(3600.0), seconds: by_phase(60.0), ..Energy::default() }),
            end,
            ..Report::default()
        }
    }

    fn finish(&mut self) -> Value {
        while self.step() {}
        assert!(self.lab.cluster.plans()["a"].is_finished());
        self.lab.results("a")
    }

    /// The workers train on, and call again one by one.
    fn restart(&mut self) {
        self.lab.cluster = self.lab.disk.restore(self.lab.now);
        for worker in (0..self.workers).map(|worker| worker.to_string()) {
            let held = self.lab.running.iter().filter(|(holder, _)| *holder == worker).map(|(_, start)| {
                let latest = self.reports.iter().find(|report| report.id == start.id).cloned();
                latest.unwrap_or(Report {
                    id: start.id.clone(),
                    device: start.device.clone(),
                    ..Report::default()
                })
            });
            let (held, address) = (held.collect(), std::net::Ipv4Addr::LOCALHOST.into());
            let devices = vec![device("d", Cuda, "H100"), device("host", Host, "CPU")];
            self.lab.handle(Event::Joined { worker, address, devices, held, leaving: false });
        }
    }

    fn trainings_started(&self) -> usize {
        self.lab.started.iter().filter(|label| label.starts_with("train")).count()
    }
}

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
fn submitting_again_repeats_nothing_and_more_trials_carry_on() {
    let mut site = Site::new(2, &[TPE, ASHA, "search.trials = 16"]);
    let first = site.finish();
    site.submit(&[TPE, ASHA, "search.trials = 16"]);
    let again = site.finish();
    assert_eq!((decisions(&again), &again["revision"]), (decisions(&first), &first["revision"]));
    assert_eq!(site.trainings_started(), count(&first, "failed"));

    site.submit(&[TPE, ASHA, "search.trials = 20"]);
    assert_eq!(decisions(&site.finish())[..16], decisions(&first));
    assert_eq!(site.trainings_started(), 4 + count(&first, "failed"));

    site.lab.training_digest = "a corrected label".into();
    site.submit(&[TPE, ASHA, "search.trials = 20"]);
    site.step();
    assert_eq!(
        json!([site.lab.results("a")["trials_to_come"], count(&site.lab.results("a"), "pruned")]),
        json!([10, 0])
    );
}

#[test]
fn without_early_stopping_pruned_trials_finish() {
    let mut site = Site::new(1, &[GRID, ASHA]);
    let pruned = count(&site.finish(), "pruned");
    site.submit(&[GRID]);
    assert_eq!((count(&site.finish(), "succeeded"), site.trainings_started()), (20, pruned));
}

#[test]
fn a_budget_stops_training_with_results_and_a_higher_one_carries_on() {
    for (key, low) in [("budget_kwh", 0.03), ("budget_hours", 0.5)] {
        let budget = |limit| format!("seeds = [1, 2]\nsearch.{key} = {limit}");
        let mut site = Site::new(1, &[GRID, &budget(low)]);
        let stopped = site.finish();
        assert_eq!([&stopped["state"], &stopped["stopped_by"]], ["succeeded", key]);
        assert_eq!([count(&stopped, "succeeded"), count(&stopped, "cancelled")], [3, 37]);
        assert!((0.03..0.032).contains(&kwh(&stopped)));
        assert_eq!(each(&stopped, "summary").filter(|trial| !trial["rank"].is_null()).count(), 1);

        site.restart();
        assert_eq!(site.finish(), stopped);
        site.submit(&[GRID, &budget(low)]);
        assert_eq!((decisions(&site.finish()), site.trainings_started()), (decisions(&stopped), 0));
        site.submit(&[GRID, &budget(99.0)]);
        let done = site.finish();
        assert_eq!(
            (count(&done, "succeeded"), site.trainings_started(), &done["stopped_by"]),
            (40, 37, &Value::Null)
        );
    }
}

#[test]
fn a_warm_up_that_outlasts_training_is_warned_of() {
    let mut lab = Lab::default();
    lab.submit("a", &format!("{GRID}\n{ASHA}\ntrain.epochs = 10"));
    assert!(lab.results("a")["warnings"][0].as_str().unwrap().contains("`search.first_rung`"));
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
