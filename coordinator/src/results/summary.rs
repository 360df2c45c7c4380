//! A trial's scores over its seeds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Inference, JobResults, Networks};
use crate::status::State;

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
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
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
    /// That of its jobs, or where they differ the first of: running, queued, pruned, failed, cancelled.
    pub state: State,
    /// The validation score that ranks it; `null` without a rank.
    pub score: Option<Spread>,
    /// The chance of so large a gap to rank 1 if the two were equally good. It needs several seeds.
    pub p_against_best: Option<f64>,
    /// No ranked trial has as high a score for as little inference energy, and is better in one.
    pub on_front: Option<bool>,
    /// The rung at which it was found to be behind.
    pub pruned_at_epoch: Option<u32>,
    /// Its best objective by then.
    pub pruned_with_score: Option<f64>,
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
    /// Over the seeds that finished training, or had begun when it was pruned.
    pub train_joules: Option<Spread>,
    /// Over the seeds that succeeded, or had begun when it was pruned.
    pub total_joules: Option<Spread>,
    /// The same for every seed.
    pub inference: Option<Inference>,
    /// By test set.
    pub tests: BTreeMap<String, Networks>,
    /// For each test set that was scored without some of its clips, how many.
    pub missing_clips: BTreeMap<String, u64>,
}

impl TrialSummary {
    /// `jobs` are one trial's, and at least one.
    pub(super) fn of(jobs: &[JobResults], rank: Option<usize>) -> Self {
        let first = &jobs[0];
        let trained = || jobs.iter().filter(|job| job.objective.is_some() || job.state == State::Pruned);
        let succeeded = || jobs.iter().filter(|job| job.state == State::Succeeded);
        let ended = jobs.iter().filter(|job| matches!(job.state, State::Succeeded | State::Pruned));
        let states = [State::Running, State::Queued, State::Pruned, State::Failed, State::Cancelled];
        let state = states.into_iter().find(|state| jobs.iter().any(|job| job.state == *state));
        let mut sources = trained().flat_map(|job| &job.energy).map(|energy| &energy.source);
        let source = sources.next().filter(|first| sources.all(|source| source == *first));
        let on_test = |set: &String| over_seeds(jobs.iter().map(|job| &job.tests[set].networks));
        let missing = first.tests.iter().map(|(set, test)| (set.clone(), test.missing_clips));
        Self {
            rank,
            variant: first.variant.clone(),
            trial: first.trial,
            params: first.params.clone(),
            state: state.unwrap_or(State::Succeeded),
            score: None,
            p_against_best: None,
            on_front: None,
            pruned_at_epoch: first.pruned_at_epoch,
            pruned_with_score: None,
            seeds: jobs.len(),
            succeeded: succeeded().count(),
            objective: Spread::of(jobs.iter().filter_map(|job| job.objective)),
            validation: over_seeds(jobs.iter().flat_map(|job| &job.validation)),
            energy_source: source.cloned(),
            train_joules: source
                .and(Spread::of(trained().filter_map(|job| job.energy.as_ref()?.train_joules))),
            total_joules: source.and(Spread::of(ended.filter_map(|job| job.energy.as_ref()?.total_joules))),
            inference: first.inference.clone(),
            tests: first.tests.keys().map(|set| (set.clone(), on_test(set))).collect(),
            missing_clips: missing.filter(|(_, clips)| *clips > 0).collect(),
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
