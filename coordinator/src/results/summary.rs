//! A trial's scores over its seeds.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::TrainResult;
use sedcoord_sweep::Settings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::JobRecords;
use super::spread::Samples;
use super::{Inference, JobNotes, Networks, Spread, Spreads, TestResults};
use crate::status::{State, SweepView};

/// An error can hold kilobytes of a log, so a sweep's trials together list about this many, and at least one each.
const LISTED_ERRORS: usize = 2000;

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
    /// Whether it is on the [`front`](super::front) of score against inference energy.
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
    pub validation: Networks<Spreads>,
    /// `null`, with the three below, if the seeds were metered by different sources or at different stated powers.
    pub energy_source: Option<String>,
    /// What an estimate assumes, such as `4 W a thread`.
    pub stated_power: Option<String>,
    /// Over the seeds that finished training, or had begun when it was pruned.
    pub train_joules: Option<Spread>,
    /// Over the seeds that succeeded, or had begun when it was pruned.
    pub total_joules: Option<Spread>,
    /// The same for every seed.
    pub inference: Option<Inference>,
    /// By test set.
    pub tests: BTreeMap<String, Networks<Spreads>>,
    /// For each test set that was scored without some of its clips, how many.
    pub missing_clips: BTreeMap<String, u64>,
    /// It is no part of the results document, whose jobs say all of this.
    #[serde(skip)]
    pub jobs: AboutJobs,
}

/// What tables need to know of a trial's jobs, so that they can be made without reading each job.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AboutJobs {
    /// The trial's place in the sweep, by which its jobs are asked for.
    pub index: u32,
    /// Every setting.
    pub settings: Settings,
    /// The test sets, without scores. They are boxed since a map makes room for eleven at once.
    pub tests: BTreeMap<String, Box<TestResults>>,
    /// What stands out among them.
    pub notes: JobNotes,
}

impl TrialSummary {
    /// Summarises the sweep's trial at `index`, one job at a time.
    pub(super) fn of(sweep: SweepView, index: usize, rank: Option<usize>) -> Self {
        let (trials, jobs) = (sweep.plan.sweep().trials(), sweep.plan.jobs_of(index));
        let trial = &trials[index];
        let inference = Inference::of_job(sweep, &jobs[0]);
        let sets = || sweep.plan.inspected(&jobs[0]).into_iter().flat_map(|found| &found.tests);

        let most_errors = (LISTED_ERRORS / trials.len()).clamp(1, JobNotes::MAX_ERRORS);
        let mut notes = JobNotes::default();
        let mut validation = Networks::<Samples>::default();
        let mut tests = BTreeMap::from_iter(sets().map(|(name, _)| (name, Networks::<Samples>::default())));
        let (mut objectives, mut train_joules, mut total_joules) = (Vec::new(), Vec::new(), Vec::new());
        let mut bases = BTreeSet::new();
        for job in jobs {
            let records = JobRecords::of(sweep, job);
            notes.add_job(sweep, &records, most_errors);
            validation.add(records.validation_scores());
            tests.iter_mut().for_each(|(set, samples)| samples.add(records.test_scores(set)));
            let objective = records.trained().and_then(TrainResult::validated_objective);
            objectives.extend(objective);
            let Some(energy) = records.energy(sweep) else { continue };
            notes.add_energy(&energy);
            if objective.is_some() || job.state == State::Pruned {
                let basis = energy.basis();
                bases.insert((basis.source.to_owned(), basis.stated_power.map(String::from)));
                train_joules.extend(energy.train_joules);
            }
            if matches!(job.state, State::Succeeded | State::Pruned) {
                total_joules.extend(energy.total_joules);
            }
        }

        let (energy_source, stated_power) = bases.pop_first().filter(|_| bases.is_empty()).unzip();
        let states = [State::Running, State::Queued, State::Pruned, State::Failed, State::Cancelled];
        let state = states.into_iter().find(|state| jobs.iter().any(|job| job.state == *state));
        let missing = sets().map(|(name, set)| (name.clone(), set.missing_clips));
        let tests =
            tests.into_iter().map(|(set, samples)| (set.clone(), samples.spreads(inference.as_ref())));
        let unscored = sets()
            .map(|(name, set)| (name.clone(), Box::new(TestResults::unscored(set, inference.as_ref()))));
        Self {
            rank,
            variant: trial.variant.clone(),
            trial: trial.number,
            params: trial.params.clone(),
            state: state.unwrap_or(State::Succeeded),
            score: None,
            p_against_best: None,
            on_front: None,
            pruned_at_epoch: sweep.plan.pruned_at(index).map(|(epoch, _)| epoch),
            pruned_with_score: None,
            seeds: jobs.len(),
            succeeded: jobs.iter().filter(|job| job.state == State::Succeeded).count(),
            objective: Spread::of(objectives),
            validation: validation.spreads(inference.as_ref()),
            train_joules: Spread::of(train_joules).filter(|_| energy_source.is_some()),
            total_joules: Spread::of(total_joules).filter(|_| energy_source.is_some()),
            energy_source,
            stated_power: stated_power.flatten(),
            tests: tests.collect(),
            missing_clips: missing.filter(|(_, clips)| *clips > 0).collect(),
            jobs: AboutJobs {
                index: index as u32,
                settings: trial.settings.clone(),
                tests: unscored.collect(),
                notes,
            },
            inference,
        }
    }
}
