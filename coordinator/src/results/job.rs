//! One job's results.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_proto::artifact::{CURVE, LOG, MODEL, SCORES};
use sedcoord_proto::{NetworkScores, TaskRecord, TrainResult};
use sedcoord_sweep::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::energy::{Inference, JobEnergy, add_weighted_psds};
use crate::artifacts::Artifacts;
use crate::planner::Job;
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

/// A scores object for each network, or `null`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Networks {
    /// The network that is trained.
    pub student: Value,
    /// Its moving average.
    pub teacher: Value,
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

impl JobResults {
    /// Gathers them from the records of the job's tasks.
    pub fn of<'a>(sweep: SweepView<'a>, job: &'a Job, artifacts: &Artifacts) -> Self {
        let trial = sweep.plan.trial(job);
        let file = |task: Option<&TaskRecord>, name| artifacts.location(&task?.artifact(name)?);
        let (train, failed) = (sweep.train(job), sweep.failed_task(job));
        let (train, failed) = (train.as_deref(), failed.as_deref());
        let trained = train.and_then(TaskRecord::trained);
        let inspected = sweep.plan.inspected(job);
        let meter = job.tasks.as_ref().and_then(|ids| sweep.tasks.get(&ids.meter));
        let inference = meter.as_deref().and_then(Inference::of);
        let evaluations =
            sweep.plan.evaluations(job).filter_map(|(set, id)| Some((set.as_str(), sweep.tasks.get(id)?)));
        let evaluations: BTreeMap<_, _> = evaluations.collect();
        let evaluation = |set: &str| evaluations.get(set).map(|task| &**task);

        let tests = inspected.iter().flat_map(|data| &data.tests).map(|(name, set)| {
            let task = evaluation(name).filter(|task| task.evaluated().is_some());
            let scores = task.and_then(|task| task.evaluated()?.scores.as_ref());
            let joules_per_clip = inference.as_ref().and_then(|inference| inference.joules_per_clip);
            let results = TestResults {
                clips: set.clips,
                missing_clips: set.missing_clips,
                windows: set.windows,
                labelled: set.labelled,
                inference_joules: joules_per_clip.map(|joules| joules * set.windows as f64),
                scores: file(task, SCORES),
                networks: scores.map(|scores| Networks::of(scores, inference.as_ref())).unwrap_or_default(),
            };
            (name.clone(), results)
        });
        let tests: BTreeMap<_, _> = tests.collect();
        let tasks = train.into_iter().chain(meter.iter().chain(evaluations.values()).map(|task| &**task));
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
            error: failed
                .and_then(|task| Some(format!("{}: {}", task.asked().label, task.failure.as_ref()?.message))),
            model: file(trained.and(train), MODEL),
            curve: file(train, CURVE),
            log: file(failed.or(train), LOG),
            objective: trained.and_then(TrainResult::validated_objective),
            pruned_at_epoch: sweep.plan.pruned_at(job.trial).map(|(epoch, _)| epoch),
            best_epoch: trained.map(|trained| trained.best_epoch),
            validation: trained
                .and_then(|trained| Some(Networks::of(trained.validation.as_ref()?, inference.as_ref()))),
            last_epoch_losses: losses.map(|losses| json!(losses)),
            path: trained.map(|trained| trained.path.clone()),
            fallback: trained.and_then(|trained| trained.fallback.clone()),
            training_seconds: trained.map(|trained| trained.training_seconds),
            step_seconds: trained.map(|trained| trained.step_seconds),
            data_seconds: trained.map(|trained| trained.data_seconds),
            missing_clips: inspected.map(|data| data.missing_clips),
            data_digest: inspected.map(|data| data.training_digest.clone()),
            numerics: tasks.flat_map(TaskRecord::numerics_versions).collect(),
            energy: train.and_then(|train| {
                let evaluations = tests.keys().filter_map(|set| Some((set, evaluation(set)?)));
                JobEnergy::of(train, evaluations, sweep.plan.sweep().grams_co2_per_kwh)
            }),
            inference,
            tests,
        }
    }
}

impl Networks {
    pub(super) fn of(scores: &NetworkScores, inference: Option<&Inference>) -> Self {
        let read = |json: &str| {
            let mut scores = serde_json::from_str(json).unwrap_or_default();
            add_weighted_psds(&mut scores, inference.and_then(Inference::weight));
            scores
        };
        Self { student: read(&scores.student_json), teacher: read(&scores.teacher_json) }
    }

    /// Each network's name and scores.
    pub fn named(&self) -> [(&'static str, &Value); 2] {
        [("student", &self.student), ("teacher", &self.teacher)]
    }
}
