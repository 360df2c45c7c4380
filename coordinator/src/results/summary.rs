//! Trials: their ranking, which looks at validation data alone, and their scores over seeds.

use std::collections::BTreeMap;

use sedcoord_sweep::{SelectMetric, Settings};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Inference, JobResults, Networks};
use crate::planner::Job;
use crate::status::{State, SweepView};

/// A figure over a trial's seeds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// The mean.
    pub mean: f64,
    /// The sample standard deviation; `null` for one seed.
    pub deviation: Option<f64>,
    /// The seeds that have the figure.
    pub count: usize,
}

impl Spread {
    pub(super) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
        let count = values.len();
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (count > 0).then(|| Self {
            mean,
            deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            count,
        })
    }
}

/// A sweep's trials from best to worst.
pub struct Ranking {
    /// The score that decides.
    pub by: String,
    /// Each trial's index and rank. One that has not trained with every seed has no rank, and comes last.
    pub order: Vec<(usize, Option<usize>)>,
}

impl Ranking {
    /// Ranks by the mean over seeds of the score that picks the best epoch.
    pub fn of(sweep: SweepView) -> Self {
        let trials = sweep.plan.sweep().trials();
        // The recipe's objective has a second term only where weak clips are held out.
        let mut selects = trials.iter().map(|trial| {
            let Settings { train, data, .. } = &trial.settings;
            let held_out = train.batch[1] > 0 && data.weak_validation_share > 0.0;
            (train.select, train.select.metric == SelectMetric::Recipe && held_out)
        });
        // Objectives of different kinds cannot be compared, but every job has the student's PSDS.
        let shared = selects.next().filter(|first| selects.all(|select| select == *first));
        let score = |job: &Job| match (shared, job.objective?) {
            (Some(_), objective) => Some(objective),
            (None, _) => {
                let student = Networks::of(sweep.train(job)?.trained()?.validation.as_ref()?, None).student;
                Some(student["psds1"].as_f64()? + student["psds2"].as_f64()?)
            }
        };
        let mean = |trial| {
            let jobs = sweep.plan.jobs_of(trial);
            let spread = Spread::of(jobs.iter().filter_map(score))?;
            (spread.count == jobs.len()).then_some(spread.mean)
        };
        let mut means: Vec<(usize, Option<f64>)> =
            (0..trials.len()).map(|trial| (trial, mean(trial))).collect();
        means.sort_by(|(_, a), (_, b)| b.partial_cmp(a).expect("means are finite"));
        let by = if shared.is_some() { "objective" } else { "student psds1 + psds2" };
        let ranked = means.into_iter().zip(1..).map(|((trial, mean), rank)| (trial, mean.map(|_| rank)));
        Self { by: by.into(), order: ranked.collect() }
    }
}

/// One trial over its seeds. Each score is a [`Spread`].
#[derive(Debug, Serialize, Deserialize)]
pub struct TrialSummary {
    /// From 1; `null` until every seed has trained.
    pub rank: Option<usize>,
    /// Its variant's name.
    pub variant: String,
    /// Counted from 1 within the variant.
    pub trial: u32,
    /// The searched settings.
    pub params: BTreeMap<String, Value>,
    /// How many jobs it has.
    pub seeds: usize,
    /// How many of them have succeeded.
    pub succeeded: usize,
    /// On validation data.
    pub objective: Option<Spread>,
    /// At the best epochs.
    pub validation: Networks,
    /// `null`, with the two below, if the seeds were metered by different sources.
    pub energy_source: Option<String>,
    /// Over the seeds that finished training.
    pub train_joules: Option<Spread>,
    /// Over the seeds that succeeded.
    pub total_joules: Option<Spread>,
    /// The same for every seed.
    pub inference: Option<Inference>,
    /// By test set.
    pub tests: BTreeMap<String, Networks>,
}

impl TrialSummary {
    /// `jobs` are one trial's, and at least one.
    pub(super) fn of(jobs: &[JobResults], rank: Option<usize>) -> Self {
        let first = &jobs[0];
        let trained = || jobs.iter().filter(|job| job.objective.is_some());
        let succeeded = || jobs.iter().filter(|job| job.state == State::Succeeded);
        let mut sources = trained().flat_map(|job| &job.energy).map(|energy| &energy.source);
        let source = sources.next().filter(|first| sources.all(|source| source == *first));
        let on_test = |set: &String| over_seeds(jobs.iter().map(|job| &job.tests[set].networks));
        Self {
            rank,
            variant: first.variant.clone(),
            trial: first.trial,
            params: first.params.clone(),
            seeds: jobs.len(),
            succeeded: succeeded().count(),
            objective: Spread::of(jobs.iter().filter_map(|job| job.objective)),
            validation: over_seeds(jobs.iter().flat_map(|job| &job.validation)),
            energy_source: source.cloned(),
            train_joules: source
                .and(Spread::of(trained().filter_map(|job| job.energy.as_ref()?.train_joules))),
            total_joules: source
                .and(Spread::of(succeeded().filter_map(|job| job.energy.as_ref()?.total_joules))),
            inference: first.inference.clone(),
            tests: first.tests.keys().map(|set| (set.clone(), on_test(set))).collect(),
        }
    }
}

fn over_seeds<'a>(seeds: impl Iterator<Item = &'a Networks>) -> Networks {
    let (students, teachers): (Vec<_>, Vec<_>) = seeds.map(|seed| (&seed.student, &seed.teacher)).unzip();
    Networks { student: spreads(&students), teacher: spreads(&teachers) }
}

/// The shape of the seeds' scores objects, with a spread for each number. What is by class or is not a score
/// stays with the jobs.
fn spreads(seeds: &[&Value]) -> Value {
    let Some(shape) = seeds.iter().find_map(|seed| seed.as_object()) else {
        return json!(Spread::of(seeds.iter().filter_map(|seed| seed.as_f64())));
    };
    let keys = shape.keys().filter(|key| !matches!(key.as_str(), "per_class" | "postprocess"));
    let spread =
        |key: &String| (key.clone(), spreads(&seeds.iter().map(|seed| &seed[key]).collect::<Vec<_>>()));
    keys.map(spread).collect::<Map<_, _>>().into()
}
