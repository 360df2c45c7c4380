//! `/metrics`. The series are made from the state at each scrape, so they agree with `coord results`, survive a
//! restart, and are absent when their value is unknown.

use std::cmp::Reverse;

use axum::http::{StatusCode, header};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use sedcoord_proto::device;

use super::standing::Standing;
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::results::{JobResults, Ranking};
use crate::scheduler::Scheduler;
use crate::status::SweepView;

/// Only the latest sweeps and their best jobs are exported, which bounds the number of series.
const MAX_SWEEPS: usize = 20;
const MAX_JOBS_A_SWEEP: usize = 24;

pub(super) fn router(standing: Standing, artifacts: Artifacts) -> axum::Router {
    let scrape = async move || {
        let rendered = match standing.engine() {
            Some(engine) => engine.read(move |core| render(&core.cluster, &artifacts)).await.ok(),
            None => None,
        };
        match rendered.transpose() {
            Ok(text) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text.unwrap_or_default())),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    };
    axum::Router::new().route("/metrics", axum::routing::get(scrape))
}

fn render(cluster: &Cluster, artifacts: &Artifacts) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("sedcoord".into()), None)?;
    let series = Series::register(&registry)?;
    let scheduler = cluster.scheduler();
    let mut plans: Vec<_> = cluster.plans().values().collect();
    plans.sort_by_key(|plan| (plan.is_finished(), Reverse(plan.record().submission)));
    for plan in plans.into_iter().take(MAX_SWEEPS) {
        let sweep = SweepView::new(plan, scheduler);
        series.add_progress(sweep, scheduler);
        series.add_scores(sweep, artifacts);
    }
    series.add_workers(scheduler);
    TextEncoder::new().encode_to_string(&registry.gather())
}

struct Series {
    psds: GaugeVec,
    ew_psds: GaugeVec,
    inference: GaugeVec,
    joules: CounterVec,
    watts: GaugeVec,
    jobs: GaugeVec,
    queued: GaugeVec,
    running: GaugeVec,
    workers: GaugeVec,
    devices: GaugeVec,
}

impl Series {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, help, labels: &[&str]| {
            let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let joules = Opts::new("energy_joules_total", "Energy of all attempts, failed ones included.");
        let joules = CounterVec::new(joules, &["sweep", "phase", "source"])?;
        registry.register(Box::new(joules.clone()))?;
        // Prometheus keeps the label `job` for itself.
        let score = ["sweep", "variant", "trial", "seed", "test_set", "network", "scenario"];
        Ok(Self {
            psds: gauge("psds", "Threshold-independent PSDS on a test set.", &score)?,
            ew_psds: gauge(
                "ew_psds",
                "PSDS times the baseline's inference energy over the system's.",
                &[&score[..], &["source"]].concat(),
            )?,
            inference: gauge(
                "inference_joules",
                "Energy of one network for one clip.",
                &["sweep", "variant", "trial", "source"],
            )?,
            joules,
            watts: gauge(
                "power_watts",
                "Power of a device that runs a task.",
                &["worker", "device", "source"],
            )?,
            jobs: gauge("jobs", "Jobs in each state.", &["sweep", "state"])?,
            queued: gauge("queued_tasks", "Tasks that wait for a device.", &["sweep"])?,
            running: gauge("running_tasks", "Tasks that are running.", &["sweep"])?,
            workers: gauge("workers", "Registered workers.", &[])?,
            devices: gauge("devices", "Compute devices of the registered workers.", &["state"])?,
        })
    }

    fn add_progress(&self, sweep: SweepView, scheduler: &Scheduler) {
        let status = sweep.status();
        let name = status.name.as_str();
        for (state, count) in &status.jobs {
            self.jobs.with_label_values(&[name, state]).set(*count as f64);
        }
        self.queued
            .with_label_values(&[name])
            .set(status.waiting.iter().map(|lane| lane.tasks).sum::<u64>() as f64);
        self.running.with_label_values(&[name]).set(status.running.len() as f64);
        for ((source, phase), joules) in scheduler.joules(name).into_iter().flatten() {
            self.joules.with_label_values(&[name, phase.name(), source.name()]).inc_by(*joules);
        }
    }

    fn add_scores(&self, sweep: SweepView, artifacts: &Artifacts) {
        let name = sweep.plan.record().name.as_str();
        let best_first =
            Ranking::of(sweep).order.into_iter().flat_map(|(trial, _)| sweep.plan.jobs_of(trial));
        let trained = best_first.filter(|job| job.objective.is_some());
        for job in trained.take(MAX_JOBS_A_SWEEP).map(|job| JobResults::of(sweep, job, artifacts)) {
            let (trial, seed) = (job.trial.to_string(), job.seed.to_string());
            let source = job.inference.as_ref().map_or("", |inference| &inference.source);
            let joules = job.inference.as_ref().and_then(|inference| inference.joules_per_clip);
            set_if_known(&self.inference, &[name, &job.variant, &trial, source], joules);
            for (set, test) in &job.tests {
                for ((network, scores), scenario) in
                    test.networks.named().into_iter().flat_map(|n| [(n, "1"), (n, "2")])
                {
                    let labels = [name, &job.variant, &trial, &seed, set, network, scenario, source];
                    set_if_known(
                        &self.psds,
                        &labels[..labels.len() - 1],
                        scores[format!("psds{scenario}")].as_f64(),
                    );
                    set_if_known(&self.ew_psds, &labels, scores[format!("ew_psds{scenario}")].as_f64());
                }
            }
        }
    }

    fn add_workers(&self, scheduler: &Scheduler) {
        let workers = scheduler.workers();
        let all: usize = workers.iter().map(|worker| worker.devices.len()).sum();
        let busy: usize = workers.iter().map(|worker| worker.busy as usize).sum();
        self.workers.with_label_values::<&str>(&[]).set(workers.len() as f64);
        self.devices.with_label_values(&["busy"]).set(busy as f64);
        self.devices.with_label_values(&["free"]).set((all - busy) as f64);
        for (record, live) in scheduler.running() {
            let ranks = record.attempts.last().into_iter().flat_map(|attempt| &attempt.ranks);
            for (rank, watts) in
                ranks.zip(&live.watts).filter(|(rank, _)| rank.on().kind() != device::Kind::Host)
            {
                set_if_known(
                    &self.watts,
                    &[&rank.worker, &rank.on().name, rank.on().source().name()],
                    *watts,
                );
            }
        }
    }
}

fn set_if_known(gauge: &GaugeVec, labels: &[&str], value: Option<f64>) {
    if let Some(value) = value {
        gauge.with_label_values(labels).set(value);
    }
}
