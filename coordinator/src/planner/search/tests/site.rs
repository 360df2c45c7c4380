//! Workers that train an epoch at a time.

use sedcoord_proto::device::Kind::{Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::report::End;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::{Energy, Phase, Report, Start, Stopped, TrainResult, task_spec};
use sedcoord_sweep::Settings;
use serde_json::Value;

use crate::scheduler::Event;
use crate::testing::{Lab, device, failure, result};

const NINE_EPOCHS: &str = "train = { epochs = 9, warmup_epochs = 1 }";

/// An epoch takes a minute and a watt-hour. The best rate is 1e-3, and one above 0.02 diverges in the second epoch.
pub struct Site {
    pub lab: Lab,
    workers: usize,
    /// The latest report of each train attempt that is under way.
    reports: Vec<Report>,
}

impl Site {
    pub fn new(workers: usize, lines: &[&str]) -> Self {
        let mut site = Self { lab: Lab::default(), workers, reports: Vec::new() };
        (0..workers).for_each(|worker| site.lab.join(&worker.to_string(), Cuda, "H100"));
        site.submit(lines);
        site
    }

    pub fn submit(&mut self, lines: &[&str]) {
        self.lab.started.clear();
        self.lab.submit("a", &format!("{NINE_EPOCHS}\n{}", lines.join("\n")));
    }

    /// Takes the task that has waited longest one step further. Returns whether there was one.
    pub fn step(&mut self) -> bool {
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

    pub fn finish(&mut self) -> Value {
        while self.step() {}
        assert!(self.lab.cluster.plans()["a"].is_finished());
        self.lab.results("a")
    }

    /// The workers train on, and call again one by one.
    pub fn restart(&mut self) {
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
            self.lab.handle(Event::Joined {
                worker,
                address,
                devices,
                held,
                leaving: false,
                capabilities: Default::default(),
            });
        }
    }

    pub fn running(&self, job: &str) -> (String, Start) {
        self.lab.running.iter().find(|(_, start)| start.label.ends_with(job)).unwrap().clone()
    }

    pub fn report_first_epoch(&mut self, job: &str, score: f64) {
        let ((worker, start), curve) = (self.running(job), Some([(1, score)].into_iter().collect()));
        let report = Report { id: start.id, device: start.device, curve, ..Report::default() };
        self.lab.handle(Event::Reported { worker, report });
    }

    pub fn trainings_started(&self) -> usize {
        self.lab.started.iter().filter(|label| label.starts_with("train")).count()
    }
}
