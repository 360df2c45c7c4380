//! One job's results.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::artifact::{CURVE, LOG, MODEL, SCORES};
use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::{NetworkScores, TaskRecord, TestSetSummary, TrainResult};
use sedcoord_sweep::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::energy::{Inference, JobEnergy, add_weighted_psds};
use super::overall;
use crate::artifacts::Artifacts;
use crate::planner::Job;
use crate::score_files::FullScores;
use crate::status::{State, SweepView};

/// A trial with one seed.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobResults {
    /// The sweep, variant, trial and seed in one name.
    pub id: String,
    /// Its variant's name.
    pub variant: String,
    /// Counted from 1 within the variant.
    pub trial: u32,
    /// Its seed.
    pub seed: u64,
    /// The searched settings.
    pub params: BTreeMap<String, Value>,
    /// Every setting.
    pub settings: Settings,
    /// Its state.
    pub state: State,
    /// Those of the train task.
    pub attempts: usize,
    /// Which task failed, and why.
    pub error: Option<String>,
    /// The best epoch's weights: a path on the coordinator's machine, or a URL.
    pub model: Option<String>,
    /// Losses and validation scores by epoch.
    pub curve: Option<String>,
    /// Of the task that failed, or else of the train task.
    pub log: Option<String>,
    /// The value of `train.select` at the best epoch.
    pub objective: Option<f64>,
    /// Counted from 1.
    pub best_epoch: Option<u32>,
    /// The rung at which its trial was found to be behind.
    pub pruned_at_epoch: Option<u32>,
    /// At the best epoch.
    pub validation: Option<Networks>,
    /// Means over the last epoch.
    pub last_epoch_losses: Option<Value>,
    /// How the network was computed, such as `tuned bf16`.
    pub path: Option<String>,
    /// Why the tuned path was not used although it was asked for.
    pub fallback: Option<String>,
    /// As the trainer timed itself.
    pub training_seconds: Option<f64>,
    /// The part of `training_seconds` spent inside steps.
    pub step_seconds: Option<f64>,
    /// The part of `step_seconds` spent reading features and embeddings that do not stay on the device.
    pub data_seconds: Option<f64>,
    /// Training and validation clips left out because their audio is missing.
    pub missing_clips: Option<u64>,
    /// Of the classes and of all that training and validation read. Jobs that differ in it are not comparable.
    pub data_digest: Option<String>,
    /// The numerics versions of the releases that trained, tested and metered it. An upgrade can make them several.
    #[serde(default)]
    pub numerics: BTreeSet<u32>,
    /// What training and testing used.
    pub energy: Option<JobEnergy>,
    /// What its architecture costs to run.
    pub inference: Option<Inference>,
    /// By test set.
    pub tests: BTreeMap<String, TestResults>,
}

/// Something for each network: by default a scores object, or `null`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Networks<T = Value> {
    /// The network that is trained.
    pub student: T,
    /// Its moving average.
    pub teacher: T,
}

/// A job on one test set.
#[derive(Debug, Serialize, Deserialize)]
pub struct TestResults {
    /// Recordings that were scored.
    pub clips: u64,
    /// Recordings left out because their audio is missing.
    pub missing_clips: u64,
    /// Network inputs: a long recording makes several.
    pub windows: u64,
    /// Whether its events are known.
    pub labelled: bool,
    /// The energy for one clip, times `windows`.
    pub inference_joules: Option<f64>,
    /// The frame scores' file.
    pub scores: Option<String>,
    /// `null` for a set without labels.
    #[serde(flatten)]
    pub networks: Networks,
}

/// The records of a job's own tasks, each decoded once.
pub(super) struct JobRecords<'a> {
    pub job: &'a Job,
    train: Option<Cow<'a, TaskRecord>>,
    failed: Option<Cow<'a, TaskRecord>>,
    /// Each with the name of its test set.
    evaluations: Vec<(&'a String, Cow<'a, TaskRecord>)>,
}

impl<'a> JobRecords<'a> {
    pub fn of(sweep: SweepView<'a>, job: &'a Job) -> Self {
        let evaluations =
            sweep.plan.evaluations(job).filter_map(|(set, id)| Some((set, sweep.tasks.get(id)?)));
        Self {
            job,
            train: sweep.train(job),
            failed: sweep.failed_task(job),
            evaluations: evaluations.collect(),
        }
    }

    pub fn trained(&self) -> Option<&TrainResult> {
        self.train.as_deref()?.trained()
    }

    pub fn validation_scores(&self) -> Option<&NetworkScores> {
        self.trained()?.validation.as_ref()
    }

    pub fn test_scores(&self, set: &str) -> Option<&NetworkScores> {
        self.evaluation(set)?.evaluated()?.scores.as_ref()
    }

    pub fn all_scores(&self) -> impl Iterator<Item = &NetworkScores> {
        let tests = self.evaluations.iter().filter_map(|(set, _)| self.test_scores(set));
        self.validation_scores().into_iter().chain(tests)
    }

    pub fn energy(&self, sweep: SweepView) -> Option<JobEnergy> {
        let evaluations = self.evaluations.iter().map(|(set, task)| (*set, &**task));
        JobEnergy::of(self.train.as_deref()?, evaluations, sweep.plan.sweep().grams_co2_per_kwh)
    }

    /// Which task failed, and why.
    pub fn error(&self) -> Option<String> {
        let task = self.failed.as_deref()?;
        Some(format!("{}: {}", task.asked().label, task.failure.as_ref()?.message))
    }

    /// The evaluation on `set`, if it has a result. One that is to run again keeps its earlier result only until
    /// there is a new model, which that result would not describe.
    fn evaluation(&self, set: &str) -> Option<&TaskRecord> {
        let (_, task) = self.evaluations.iter().find(|(name, _)| *name == set)?;
        let is_current =
            task.state() == TaskState::Succeeded || self.train.as_ref()?.state() != TaskState::Succeeded;
        (is_current && task.evaluated().is_some()).then_some(task)
    }
}

impl TestResults {
    /// What a trial's seeds have in common, without any scores.
    pub(super) fn unscored(set: &TestSetSummary, inference: Option<&Inference>) -> Self {
        let joules_per_clip = inference.and_then(|inference| inference.joules_per_clip);
        Self {
            clips: set.clips,
            missing_clips: set.missing_clips,
            windows: set.windows,
            labelled: set.labelled,
            inference_joules: joules_per_clip.map(|joules| joules * set.windows as f64),
            scores: None,
            networks: Networks::default(),
        }
    }
}

impl JobResults {
    /// Gathers them from the records of the job's tasks. It reads no file, so scores by class may be `null`.
    pub fn of<'a>(sweep: SweepView<'a>, job: &'a Job, artifacts: &Artifacts) -> Self {
        Self::with(sweep, &JobRecords::of(sweep, job), &FullScores::default(), artifacts)
    }

    pub(super) fn with(
        sweep: SweepView,
        records: &JobRecords,
        full: &FullScores,
        artifacts: &Artifacts,
    ) -> Self {
        let job = records.job;
        let trial = sweep.plan.trial(job);
        let file = |task: Option<&TaskRecord>, name| artifacts.location(&task?.artifact(name)?);
        let (train, failed) = (records.train.as_deref(), records.failed.as_deref());
        let trained = records.trained();
        let inspected = sweep.plan.inspected(job);
        let inference = Inference::of_job(sweep, job);
        let networks = |scores| Networks::of(scores, full, inference.as_ref());

        let tests = inspected.iter().flat_map(|data| &data.tests).map(|(name, set)| {
            let results = TestResults {
                scores: file(records.evaluation(name), SCORES),
                networks: records.test_scores(name).map(networks).unwrap_or_default(),
                ..TestResults::unscored(set, inference.as_ref())
            };
            (name.clone(), results)
        });
        let tests = tests.collect();
        let meter = job.tasks.as_ref().and_then(|ids| sweep.tasks.get(&ids.meter));
        let evaluations = records.evaluations.iter().map(|(_, task)| &**task);
        let tasks = train.into_iter().chain(meter.as_deref()).chain(evaluations);
        let losses = trained.and_then(|trained| trained.last_epoch_losses);
        Self {
            id: sweep.plan.job_id(job),
            variant: trial.variant.clone(),
            trial: trial.number,
            seed: job.seed,
            params: trial.params.clone(),
            settings: trial.settings.clone(),
            state: job.state,
            attempts: train.map_or(0, |train| train.attempts.len()),
            error: records.error(),
            model: file(trained.and(train), MODEL),
            curve: file(train, CURVE),
            log: file(failed.or(train), LOG),
            objective: trained.and_then(TrainResult::validated_objective),
            pruned_at_epoch: sweep.plan.pruned_at(job.trial).map(|(epoch, _)| epoch),
            best_epoch: trained.map(|trained| trained.best_epoch),
            validation: records.validation_scores().map(networks),
            last_epoch_losses: losses.map(|losses| json!(losses)),
            path: trained.map(|trained| trained.path.clone()),
            fallback: trained.and_then(|trained| trained.fallback.clone()),
            training_seconds: trained.map(|trained| trained.training_seconds),
            step_seconds: trained.map(|trained| trained.step_seconds),
            data_seconds: trained.map(|trained| trained.data_seconds),
            missing_clips: inspected.map(|data| data.missing_clips),
            data_digest: inspected.map(|data| data.training_digest.clone()),
            numerics: tasks.flat_map(TaskRecord::numerics_versions).collect(),
            energy: records.energy(sweep),
            inference,
            tests,
        }
    }
}

impl Networks {
    fn of(scores: &NetworkScores, full: &FullScores, inference: Option<&Inference>) -> Self {
        let mut networks = match &scores.stored {
            None => {
                let read = |json: &str| serde_json::from_str(json).unwrap_or_default();
                Self { student: read(&scores.student_json), teacher: read(&scores.teacher_json) }
            }
            Some(stored) => full.get(stored).unwrap_or_else(|| {
                overall::of(scores).map(|scores| scores.as_deref().map(overall::to_json).unwrap_or_default())
            }),
        };
        for scores in [&mut networks.student, &mut networks.teacher] {
            add_weighted_psds(scores, inference.and_then(Inference::weight));
        }
        networks
    }
}

impl<T> Networks<T> {
    /// Each network's name and what it has.
    pub fn named(&self) -> [(&'static str, &T); 2] {
        [("student", &self.student), ("teacher", &self.teacher)]
    }

    pub(super) fn map<U>(self, convert: impl Fn(T) -> U) -> Networks<U> {
        Networks { student: convert(self.student), teacher: convert(self.teacher) }
    }
}
