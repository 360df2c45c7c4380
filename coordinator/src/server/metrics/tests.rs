use std::collections::BTreeMap;
use std::path::Path;

use proptest::prelude::*;
use sedcoord_proto::device::Kind;
use sedcoord_proto::{Energy, MeterResult, Phase, Progress, Report, failure, task_result};

use super::*;
use crate::scheduler::Event;
use crate::testing::{Lab, device, energy, failure, joined, result};

/// Values by series, without the prefix.
struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    fn of(lab: &Lab) -> Self {
        Self::with(lab, &mut leaderboards())
    }

    fn with(lab: &Lab, leaderboards: &mut Leaderboards) -> Self {
        let text = gather(&lab.cluster, lab.now, leaderboards).encode().unwrap();
        let samples = text.lines().filter_map(|line| line.strip_prefix("sedcoord_")?.rsplit_once(' '));
        Self(samples.map(|(series, value)| (series.replace('"', ""), value.parse().unwrap())).collect())
    }

    /// Of the metric's series that have all of the space-separated labels after its name.
    fn values(&self, selector: &str) -> Vec<f64> {
        let matches = |series: &str| {
            let words: Vec<_> = series.split(['{', ',', '}']).collect();
            selector.split(' ').all(|word| words.contains(&word))
        };
        self.0.iter().filter(|(series, _)| matches(series)).map(|(_, value)| *value).collect()
    }
}

fn leaderboards() -> Leaderboards {
    Leaderboards::new(Artifacts::in_state(Path::new("/state")).unwrap())
}

/// From the task that started last.
fn report(lab: &mut Lab, report: Report) {
    let (worker, start) = lab.running.last().unwrap().clone();
    lab.handle(Event::Reported { worker, report: Report { id: start.id, ..report } });
}

fn sizes(trials: usize) -> String {
    format!("seeds = [1, 2]\nspace = {{ 'model.gru_hidden' = {:?} }}", Vec::from_iter(1..=trials))
}

#[test]
fn the_leaders_are_chosen_on_validation_and_score_as_in_the_results() {
    let (mut lab, mut kept) = (Lab::with_gpu(), leaderboards());
    lab.submit("s", &sizes(20));
    lab.run_until("train");
    assert_eq!(Scrape::with(&lab, &mut kept).values("psds"), [0.0; 0]);
    lab.run();
    let (scrape, results) = (Scrape::with(&lab, &mut kept), lab.results("s"));

    // The largest network validates best, and tests worst.
    assert_eq!(scrape.values("trial_rank trial=20"), [1.0]);
    assert_eq!(scrape.values("psds network=student scenario=1").len(), scores::MAX_JOBS);
    assert_eq!(scrape.values("psds trial=8"), [0.0; 0]);
    let best = &results["summary"][0]["tests"]["dev_test"]["teacher"];
    for metric in ["psds", "ew_psds"] {
        let mean = best[format!("{metric}1")]["mean"].as_f64().unwrap();
        assert_eq!(scrape.values(&format!("variant_{metric} network=teacher scenario=1")), [mean]);
        assert_eq!(scrape.values(&format!("{metric} trial=20 network=teacher scenario=1")), [mean, mean]);
    }
}

#[test]
fn series_stop_growing_with_jobs_running_tasks_and_sweeps() {
    let finished = |trials| {
        let mut lab = Lab::with_gpu();
        lab.submit("s", &sizes(trials));
        lab.run();
        Scrape::of(&lab).0.len()
    };
    assert_eq!(finished(13), finished(130));

    let mut lab = Lab::with_gpu();
    lab.submit(
        "s",
        "space = { 'train.lr' = { uniform = [0.1, 0.2] } }\nsearch = { method = 'random', trials = 400 }",
    );
    lab.run_until("train");
    lab.handle(joined("big", (0..300).map(|index| device(&index.to_string(), Kind::Cuda, "H100")).collect()));
    let scrape = Scrape::of(&lab);
    assert_eq!(scrape.values("running_tasks"), [301.0]);
    assert_eq!(scrape.values("task_silence_seconds").len(), activity::MAX_TASKS);

    (0..MAX_SWEEPS).for_each(|index| lab.submit(&index.to_string(), ""));
    assert_eq!(Scrape::of(&lab).values("queued_tasks").len(), MAX_SWEEPS);
}

#[test]
fn what_is_unknown_is_absent() {
    let mut lab = Lab::with_gpu();
    lab.submit("s", "");
    lab.run_until("train");
    let progress = Progress { loss: Some(f64::NAN), ..Progress::default() };
    report(&mut lab, Report { progress: Some(progress), ..Report::default() });
    let scrape = Scrape::of(&lab);
    for metric in ["task_loss", "task_progress_ratio", "power_watts", "meter_working", "longest_wait_seconds"]
    {
        assert_eq!(scrape.values(metric), [0.0; 0], "{metric}");
    }
    lab.run_until("meter");
    lab.end("meter", result(task_result::Kind::Meter(MeterResult::default())), Energy::default());
    lab.run();
    let scrape = Scrape::of(&lab);
    assert_eq!(scrape.values("psds").len(), 4);
    for metric in ["ew_psds", "variant_ew_psds", "inference_joules", "energy_joules_total phase=meter"] {
        assert_eq!(scrape.values(metric), [0.0; 0], "{metric}");
    }
}

#[test]
fn each_trouble_that_has_an_alert_shows() {
    let mut lab = Lab::with_gpu();
    lab.submit("s", "seeds = [1, 2]");
    lab.run_until("train");
    lab.end("train", failure(failure::Kind::Machine), Energy::default());
    let energy = Some(Energy { incomplete: true, ..Energy::default() });
    let progress = Some(Progress { done: 1, total: 4, ..Progress::default() });
    let stuck = Report { energy, progress, watts: Some(70.0), ..Report::default() };
    report(&mut lab, stuck.clone());
    lab.now += 700_000;
    report(&mut lab, stuck);
    let shows = |lab: &Lab, expected: &[(&str, &[f64])]| {
        let scrape = Scrape::of(lab);
        expected
            .iter()
            .for_each(|(selector, values)| assert_eq!(scrape.values(selector), *values, "{selector}"));
    };
    shows(&lab, &[("task_silence_seconds", &[700.0]), ("task_progress_ratio", &[0.25])]);
    shows(&lab, &[("meter_working", &[0.0]), ("power_watts", &[70.0]), ("devices state=busy", &[1.0])]);
    shows(&lab, &[("queued_tasks", &[1.0]), ("longest_wait_seconds", &[700.0])]);
    shows(&lab, &[("attempts_total outcome=failed", &[1.0]), ("workers state=ready", &[1.0])]);

    lab.handle(Event::Disconnected("w".into()));
    shows(&lab, &[("workers state=away", &[1.0]), ("power_watts", &[]), ("workers_lost_total", &[0.0])]);
    lab.handle(Event::Elapsed(1_000_000));
    shows(&lab, &[("workers_lost_total", &[1.0]), ("attempts_total outcome=worker_lost", &[1.0])]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    /// Prometheus takes any step back, even in the last bit, for a reset, and counts the whole total again.
    #[test]
    fn a_restart_changes_no_counter(steps in prop::collection::vec((0.0..1e6, 0..1500u64, 0..8), 1..40)) {
        let mut lab = Lab::with_gpu();
        lab.submit("s", &sizes(20));
        let (mut joules, mut exported) = (0.0, 0.0);
        for (more, millis, fate) in steps {
            lab.run_until("train");
            (joules, lab.now) = (joules + more, lab.now + millis);
            let energy = energy(&[(Phase::Train, joules)]);
            if fate == 0 {
                lab.end("train", failure(failure::Kind::Job), energy);
                joules = 0.0;
            } else {
                report(&mut lab, Report { energy: Some(energy), ..Report::default() });
            }
            let now = Scrape::of(&lab).values("energy_joules_total phase=train").iter().sum();
            prop_assert!(now >= exported);
            exported = now;
        }
        let counters = |lab: &Lab| {
            let mut series = Scrape::of(lab).0;
            series.retain(|name, _| name.contains("_total{") || name.starts_with("queue_wait"));
            series
        };
        let before = counters(&lab);
        lab.restart();
        prop_assert_eq!(counters(&lab), before);
        let stored = lab.cluster.sweep("s").unwrap().joules_in(|phase| phase == Phase::Train);
        prop_assert!((exported - stored.values().sum::<f64>()).abs() < 1e-6);
    }
}
