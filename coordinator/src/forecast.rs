//! What a sweep would cost, going by the jobs that this cluster has finished.

use std::collections::{BTreeMap, HashMap, HashSet};

use sedcoord_proto::{Energy, Estimate, Estimates, Phase, TaskRecord};
use sedcoord_sweep::{Settings, Sweep, TaskKind};
use serde_json::json;

use crate::cluster::Cluster;
use crate::planner::Job;
use crate::results::JOULES_PER_KWH;
use crate::scheduler::{TaskId, Tasks};
use crate::status::State;

/// Seconds on a device, and joules. These are NaN where the meter failed or was disturbed.
type Cost = [f64; 2];

/// One finished job.
#[derive(Clone, Copy)]
struct Sample {
    /// Of training, for each unit of [`length`].
    rate: Cost,
    /// Of one validation.
    validation: Cost,
    /// Of starting its training.
    start: Cost,
    /// Of its tests. `None` if one of them ran on another model of device.
    tests: Option<Cost>,
    /// Of its meter task, on the same terms.
    meter: Option<Cost>,
}

impl Cluster {
    /// An estimate for each device model that has trained one of the sweep's networks. It takes every job to be
    /// trained in full, and those that TPE has yet to choose to be like the first.
    pub fn forecast(&self, sweep: &Sweep) -> Estimates {
        let kinds = Vec::from_iter(sweep.trials().iter().map(|trial| kind_of_step(&trial.settings)));
        let wanted: HashSet<&String> = kinds.iter().collect();
        let mut measured: BTreeMap<_, HashMap<String, Vec<Sample>>> = BTreeMap::new();
        for plan in self.current_plans() {
            for (index, trial) in plan.sweep().trials().iter().enumerate() {
                let Some(job) = plan.jobs_of(index).iter().find(|job| job.state == State::Succeeded) else {
                    continue;
                };
                let kind = kind_of_step(&trial.settings);
                let found =
                    wanted.contains(&kind).then(|| sample(job, &trial.settings, self.scheduler().tasks()));
                if let Some((device, sample)) = found.flatten() {
                    measured.entry(device).or_default().entry(kind).or_default().push(sample);
                }
            }
        }
        let estimate = |((device, source), samples): (_, HashMap<String, Vec<Sample>>)| {
            let samples: HashMap<_, _> =
                samples.iter().map(|(kind, samples)| (kind, typical(samples))).collect();
            let (mut total, mut trials, mut metered) = ([0.0; 2], 0.0, HashSet::new());
            for variant in sweep.variants() {
                let stands_for = variant.most_trials as f64 / variant.first_trials.len() as f64;
                for index in variant.first_trials.clone() {
                    let Some(sample) = samples.get(&kinds[index]) else { continue };
                    let (settings, jobs) =
                        (&sweep.trials()[index].settings, stands_for * sweep.seeds.len() as f64);
                    let meters = f64::from(metered.insert(settings.reads(TaskKind::Meter)));
                    for (unit, total) in total.iter_mut().enumerate() {
                        let training = sample.rate[unit] * length(settings)
                            + sample.validation[unit] * validations(settings);
                        let [tests, meter] =
                            [sample.tests, sample.meter].map(|cost| cost.unwrap_or_default()[unit]);
                        *total += jobs * (training + sample.start[unit] + tests) + meters * meter;
                    }
                    trials += stands_for;
                }
            }
            Estimate {
                device,
                source,
                jobs: trials.round() as u64 * sweep.seeds.len() as u64,
                device_seconds: total[0],
                kwh: Some(total[1] / JOULES_PER_KWH).filter(|kwh| kwh.is_finite()),
            }
        };
        Estimates { by_device: measured.into_iter().map(estimate).collect() }
    }
}

/// Jobs for which this is equal cost the same for each unit of [`length`].
fn kind_of_step(settings: &Settings) -> String {
    let train = &settings.train;
    // The data decides how long an epoch is, unless that is set.
    let epoch = train.steps_per_epoch.is_none().then(|| settings.reads(TaskKind::Inspect));
    json!([settings.reads(TaskKind::Meter), train.batch, train.devices, epoch]).to_string()
}

fn length(settings: &Settings) -> f64 {
    f64::from(settings.train.epochs) * f64::from(settings.train.steps_per_epoch.unwrap_or(1))
}

fn validations(settings: &Settings) -> f64 {
    settings.train.epochs.div_ceil(settings.train.validate_every).into()
}

/// With its device's model and energy source. `None` unless it ran in one attempt, and on that model alone.
fn sample(job: &Job, settings: &Settings, tasks: &Tasks) -> Option<((String, String), Sample)> {
    let ids = job.tasks.as_ref()?;
    let train = tasks.get(&ids.train).filter(|train| train.attempts.len() == 1 && length(settings) > 0.0)?;
    let device = train.last_rank()?.on();
    let cost = |record: &TaskRecord, phases: &[Phase]| {
        let attempt = record.attempts.last()?;
        let mut total = [0.0; 2];
        for (index, rank) in attempt.ranks.iter().enumerate() {
            (rank.on().model == device.model && rank.on().source == device.source).then_some(())?;
            // Ranks that share a meter leave their energy with the first of them.
            let Energy { seconds, .. } = attempt.ranks[0].energy.as_ref()?;
            let sum = |by_phase: &BTreeMap<i32, f64>| {
                phases.iter().filter_map(|phase| by_phase.get(&(*phase).into())).sum::<f64>()
            };
            total[0] += sum(seconds);
            total[1] += match &rank.energy {
                _ if attempt.repeats_meter(index) => 0.0,
                Some(energy) if !energy.incomplete && !energy.disturbed => sum(&energy.joules),
                _ => f64::NAN,
            };
        }
        Some(total)
    };
    // Features and embeddings are left out, since they are in the cache by now.
    let whole = |id: &str| cost(&*tasks.get(id)?, &[Phase::Start, Phase::Infer, Phase::Score, Phase::Meter]);
    let add_test = |sum: Cost, id: &TaskId| whole(id).map(|test| [sum[0] + test[0], sum[1] + test[1]]);
    let sample = Sample {
        rate: cost(&train, &[Phase::Train])?.map(|cost| cost / length(settings)),
        validation: cost(&train, &[Phase::Validate])?.map(|cost| cost / validations(settings)),
        start: whole(&ids.train)?,
        tests: ids.evaluations.iter().try_fold([0.0; 2], add_test),
        meter: whole(&ids.meter),
    };
    Some(((device.model.clone(), device.source().name().into()), sample))
}

/// The medians of the known figures.
fn typical(samples: &[Sample]) -> Sample {
    let median = |part: fn(&Sample) -> Option<Cost>| {
        let costs = Vec::from_iter(samples.iter().filter_map(part));
        let median_of = |unit: usize| {
            let mut known =
                Vec::from_iter(costs.iter().map(|cost| cost[unit]).filter(|cost| cost.is_finite()));
            known.sort_by(f64::total_cmp);
            known.get(known.len() / 2).copied().unwrap_or(f64::NAN)
        };
        (!costs.is_empty()).then(|| [0, 1].map(median_of))
    };
    Sample {
        rate: median(|sample| Some(sample.rate)).unwrap_or_default(),
        validation: median(|sample| Some(sample.validation)).unwrap_or_default(),
        start: median(|sample| Some(sample.start)).unwrap_or_default(),
        tests: median(|sample| sample.tests),
        meter: median(|sample| sample.meter),
    }
}
