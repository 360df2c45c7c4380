//! What a sweep would cost, going by the jobs that this cluster has finished.

use std::collections::{BTreeMap, HashMap, HashSet};

use sedcoord_proto::{Energy, Estimate, Estimates, Phase, TaskRecord};
use sedcoord_sweep::{Settings, Sweep, TaskKind};
use serde_json::json;

use crate::cluster::Cluster;
use crate::planner::Job;
use crate::results::JOULES_PER_KWH;
use crate::scheduler::Tasks;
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
    /// Of starting, and of its tests.
    fixed: Cost,
    meter: Cost,
}

impl Cluster {
    /// An estimate for each device model that has trained one of the sweep's networks. It takes every job to be
    /// trained in full, and those that TPE has yet to choose to be like the first.
    pub fn forecast(&self, sweep: &Sweep) -> Estimates {
        let kinds = Vec::from_iter(sweep.trials().iter().map(|trial| kind_of_step(&trial.settings)));
        let wanted: HashSet<&String> = kinds.iter().collect();
        let mut measured: BTreeMap<_, HashMap<String, Vec<Sample>>> = BTreeMap::new();
        for plan in self.plans().values() {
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
                        *total += jobs * (training + sample.fixed[unit]) + meters * sample.meter[unit];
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
    let parts = [&ids.train].into_iter().chain(&ids.evaluations).filter_map(|id| whole(id));
    let sample = Sample {
        rate: cost(&train, &[Phase::Train])?.map(|cost| cost / length(settings)),
        validation: cost(&train, &[Phase::Validate])?.map(|cost| cost / validations(settings)),
        fixed: parts.fold([0.0; 2], |sum, part| [sum[0] + part[0], sum[1] + part[1]]),
        meter: whole(&ids.meter).unwrap_or_default(),
    };
    Some(((device.model.clone(), device.source().name().into()), sample))
}

/// The medians of the known figures.
fn typical(samples: &[Sample]) -> Sample {
    let median = |part: fn(&Sample) -> Cost| {
        [0, 1].map(|unit| {
            let mut known = Vec::from_iter(
                samples.iter().map(|sample| part(sample)[unit]).filter(|cost| cost.is_finite()),
            );
            known.sort_by(f64::total_cmp);
            known.get(known.len() / 2).copied().unwrap_or(f64::NAN)
        })
    };
    Sample {
        rate: median(|sample| sample.rate),
        validation: median(|sample| sample.validation),
        fixed: median(|sample| sample.fixed),
        meter: median(|sample| sample.meter),
    }
}
