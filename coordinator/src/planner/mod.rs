//! Says which tasks a sweep wants, given those that have finished. It is pure.
//!
//! A task's identity is a digest of what decides its result, so work that was done before, by this sweep or
//! another, is found instead of being done again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sedcoord_proto::artifact::{MANIFEST, MODEL};
use sedcoord_proto::task_record::State;
use sedcoord_proto::task_spec::Kind;
use sedcoord_proto::{
    EvaluateSpec, Input, InspectResult, InspectSpec, MeterSpec, Needs, SweepRecord, Task, TaskSpec, TrainSpec,
};
use sedcoord_sweep::{Sweep, TaskKind, Trial};
use serde_json::json;

use crate::scheduler::Tasks;

#[cfg(test)]
mod tests;

/// Short tasks that complete a job go before the next training run.
const FOLLOW_UP_PRIORITY: u32 = 1;

/// A trial with one seed.
#[derive(Debug)]
pub struct Job {
    /// Its trial's index in the sweep.
    pub trial: usize,
    /// Its seed.
    pub seed: u64,
    /// Known once the data has been inspected.
    pub tasks: Option<JobTasks>,
}

/// The identities of the tasks that make up a job.
#[derive(Debug)]
pub struct JobTasks {
    /// Trains the model.
    pub train: String,
    /// Shared by the jobs of one architecture.
    pub meter: String,
    /// By test set.
    pub evaluations: BTreeMap<String, String>,
}

/// One submission of a sweep, and how far it has come.
#[derive(Debug)]
pub struct Plan {
    record: SweepRecord,
    sweep: Sweep,
    jobs: Vec<Job>,
    /// For each trial. Trials with the same data settings share one.
    inspections: Vec<String>,
    /// For each trial, so that its many tasks do not each serialise them.
    settings_json: Vec<String>,
    jobs_by_train: HashMap<String, Vec<usize>>,
    asked: HashSet<String>,
    /// Asked for, and not settled.
    open: BTreeSet<String>,
}

impl Plan {
    /// `sweep` is what `record` holds.
    pub fn new(record: SweepRecord, sweep: Sweep) -> Self {
        let trials = 0..sweep.trials().len();
        let jobs =
            trials.flat_map(|trial| sweep.seeds.iter().map(move |&seed| Job { trial, seed, tasks: None }));
        // Files may change between submissions, so each submission inspects them anew.
        let inspection = |trial: &Trial| {
            digest(json!(["inspect", record.submission, trial.settings.reads(TaskKind::Inspect)]))
        };
        Self {
            jobs: jobs.collect(),
            inspections: sweep.trials().iter().map(inspection).collect(),
            settings_json: sweep.trials().iter().map(|trial| json!(trial.settings).to_string()).collect(),
            record,
            sweep,
            jobs_by_train: HashMap::new(),
            asked: HashSet::new(),
            open: BTreeSet::new(),
        }
    }

    /// The first tasks: an inspection of each distinct data setting.
    pub fn begin(&mut self) -> Vec<Task> {
        let inspect = |(index, (trial, id)): (usize, (&Trial, &String))| Task {
            needs: Some(Needs { host_only: true, ..Needs::default() }),
            ..self.task(id, format!("inspect {}", trial.variant), index, Kind::Inspect(InspectSpec {}))
        };
        let tasks = self.sweep.trials().iter().zip(&self.inspections).enumerate().map(inspect).collect();
        self.ask(tasks)
    }

    /// The tasks that are wanted because task `id` has settled. `is_stranded` says whether a group's device
    /// model has left the cluster.
    pub fn after(&mut self, id: &str, tasks: &Tasks, is_stranded: impl Fn(&str) -> bool) -> Vec<Task> {
        // Another sweep may have revived the task since it failed.
        if !self.asked.contains(id) || !matches!(tasks[id].state(), State::Succeeded | State::Failed) {
            return Vec::new();
        }
        self.open.remove(id);
        let wanted = if self.is_inspected() {
            let trained = self.jobs_by_train.get(id).filter(|_| tasks[id].trained().is_some());
            trained.into_iter().flatten().flat_map(|&job| self.evaluations(&self.jobs[job])).collect()
        } else if self.open.is_empty() && self.inspections.iter().all(|id| tasks[id].inspected().is_some()) {
            self.identify_jobs(tasks);
            let readings =
                || self.jobs.iter().flat_map(|job| &job.tasks).map(|job| tasks.get(&job.meter)?.metered());
            // The device may have a working meter by now, and be free of other processes.
            let is_spoilt =
                readings().flatten().any(|reading| reading.disturbed || reading.joules_per_clip.is_none());
            if is_spoilt || is_stranded(&self.meter_group()) && readings().any(|reading| reading.is_none()) {
                self.record.meter_round += 1;
                self.identify_jobs(tasks);
            }
            self.jobs.iter().flat_map(|job| self.first_tasks(job)).collect()
        } else {
            Vec::new()
        };
        self.ask(wanted)
    }

    /// What is stored of it.
    pub fn record(&self) -> &SweepRecord {
        &self.record
    }

    /// The sweep as submitted.
    pub fn sweep(&self) -> &Sweep {
        &self.sweep
    }

    /// Trial by trial, each with its seeds in order.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// The jobs of the trial at `index`.
    pub fn jobs_of(&self, index: usize) -> &[Job] {
        let seeds = self.sweep.seeds.len();
        &self.jobs[index * seeds..][..seeds]
    }

    /// The job's trial.
    pub fn trial(&self, job: &Job) -> &Trial {
        &self.sweep.trials()[job.trial]
    }

    /// The job's name within its sweep, such as `small-t2-s42`.
    pub fn job_name(&self, job: &Job) -> String {
        let trial = self.trial(job);
        format!("{}-t{}-s{}", trial.variant, trial.number, job.seed)
    }

    /// Each trial's inspect task.
    pub fn inspections(&self) -> &[String] {
        &self.inspections
    }

    /// What inspection found in the job's data.
    pub fn inspected<'a>(&self, job: &Job, tasks: &'a Tasks) -> Option<&'a InspectResult> {
        tasks.get(&self.inspections[job.trial])?.inspected()
    }

    /// Whether every inspection has passed.
    pub fn is_inspected(&self) -> bool {
        !self.jobs_by_train.is_empty()
    }

    /// The tasks that the sweep is waiting for. It has finished when there are none.
    pub fn open(&self) -> &BTreeSet<String> {
        &self.open
    }

    fn identify_jobs(&mut self, tasks: &Tasks) {
        let (numerics, group) = (self.record.numerics_version, self.meter_group());
        self.jobs_by_train.clear();
        let mut jobs = self.jobs.iter_mut().enumerate();
        for (trial, inspection) in self.sweep.trials().iter().zip(&self.inspections) {
            let data = tasks[inspection].inspected().expect("every inspection has passed");
            let [trains, evaluates, meters] =
                [TaskKind::Train, TaskKind::Evaluate, TaskKind::Meter].map(|kind| trial.settings.reads(kind));
            let weights = &data.weights_digest;
            let meter = digest(json!(["meter", numerics, meters, weights, data.classes.len(), group]));
            for (index, job) in jobs.by_ref().take(self.sweep.seeds.len()) {
                let train =
                    digest(json!(["train", numerics, trains, weights, data.training_digest, job.seed]));
                let evaluation = |set: &str| digest(json!(["evaluate", train, evaluates, set]));
                let evaluations =
                    data.tests.iter().map(|(name, set)| (name.clone(), evaluation(&set.digest)));
                let evaluations = evaluations.collect();
                self.jobs_by_train.entry(train.clone()).or_default().push(index);
                job.tasks = Some(JobTasks { train, meter: meter.clone(), evaluations });
            }
        }
    }

    /// A ratio is comparable only with others from the same device model, so sweeps share no meter tasks.
    fn meter_group(&self) -> String {
        format!("{} {}", self.record.name, self.record.meter_round)
    }

    fn first_tasks(&self, job: &Job) -> [Task; 2] {
        let (ids, trial) = (job.tasks.as_ref().expect("the jobs are identified"), self.trial(job));
        let train = Kind::Train(TrainSpec { seed: job.seed });
        let meter_label = format!("meter {}-t{}", trial.variant, trial.number);
        [
            Task {
                inputs: vec![self.manifest(job)],
                needs: Some(Needs { model_group: Some(self.meter_group()), ..Needs::default() }),
                priority: FOLLOW_UP_PRIORITY,
                ..self.task(&ids.meter, meter_label, job.trial, Kind::Meter(MeterSpec {}))
            },
            Task {
                inputs: vec![self.manifest(job)],
                needs: Some(Needs { devices: trial.settings.train.devices, ..Needs::default() }),
                ..self.task(&ids.train, format!("train {}", self.job_name(job)), job.trial, train)
            },
        ]
    }

    fn evaluations(&self, job: &Job) -> Vec<Task> {
        let ids = job.tasks.as_ref().expect("the jobs are identified");
        let evaluate = |(set, id): (&String, &String)| {
            let label = format!("evaluate {} on {set}", self.job_name(job));
            Task {
                inputs: vec![self.manifest(job), Input { task: ids.train.clone(), name: MODEL.into() }],
                priority: FOLLOW_UP_PRIORITY,
                ..self.task(id, label, job.trial, Kind::Evaluate(EvaluateSpec { test_set: set.clone() }))
            }
        };
        ids.evaluations.iter().map(evaluate).collect()
    }

    fn manifest(&self, job: &Job) -> Input {
        Input { task: self.inspections[job.trial].clone(), name: MANIFEST.into() }
    }

    fn task(&self, id: &str, label: String, trial: usize, kind: Kind) -> Task {
        let settings_json = self.settings_json[trial].clone();
        Task {
            id: id.to_owned(),
            label,
            sweep: self.record.name.clone(),
            submission: self.record.submission,
            spec: Some(TaskSpec { settings_json, kind: Some(kind) }),
            ..Task::default()
        }
    }

    /// Keeps the tasks that have not been asked for yet.
    fn ask(&mut self, mut tasks: Vec<Task>) -> Vec<Task> {
        tasks.retain(|task| self.asked.insert(task.id.clone()));
        self.open.extend(tasks.iter().map(|task| task.id.clone()));
        tasks
    }
}

/// 128 bits, in hexadecimal.
fn digest(parts: serde_json::Value) -> String {
    blake3::hash(parts.to_string().as_bytes()).to_hex()[..32].to_owned()
}
