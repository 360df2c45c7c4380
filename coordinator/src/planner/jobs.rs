//! A plan's jobs: their names, their states and their tasks.

use sedcoord_proto::InspectResult;
use sedcoord_proto::stop::Reason;
use sedcoord_sweep::Trial;

use super::{Plan, Role};
use crate::scheduler::TaskId;
use crate::status::State;

/// A trial with one seed.
#[derive(Debug, Clone)]
pub struct Job {
    /// Its trial's index in the sweep.
    pub trial: usize,
    /// Its seed.
    pub seed: u64,
    /// Known once the data has been inspected.
    pub tasks: Option<JobTasks>,
    /// Where it stands.
    pub state: State,
    /// Why it was stopped before it had finished.
    pub stopped: Option<Reason>,
    /// What training reached on validation data. A stopped job has none, unless it was to replace a lost model.
    pub objective: Option<f64>,
}

impl Job {
    /// A pruned job is still inspected, since only its tasks' identities lead to its curve and its energy.
    pub(super) fn needs(&self, role: Role) -> bool {
        self.stopped.is_none_or(|reason| (reason, role) == (Reason::Pruned, Role::Inspect))
    }
}

/// The identities of the tasks that make up a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobTasks {
    /// Trains the model.
    pub train: TaskId,
    /// Shared by the jobs of one architecture.
    pub meter: TaskId,
    /// One for each test set, in the order of their names.
    pub evaluations: Box<[TaskId]>,
}

impl JobTasks {
    /// Training, metering and then the evaluations.
    pub fn all(&self) -> impl Iterator<Item = &TaskId> + Clone {
        [&self.train, &self.meter].into_iter().chain(&self.evaluations)
    }
}

impl Plan {
    /// Trial by trial, each with its seeds in order.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// The jobs of the trial at `index`.
    pub fn jobs_of(&self, index: usize) -> &[Job] {
        &self.jobs[self.job_range(index)]
    }

    /// The indexes of those jobs.
    pub fn job_range(&self, trial: usize) -> std::ops::Range<usize> {
        let seeds = self.sweep.seeds.len();
        trial * seeds..(trial + 1) * seeds
    }

    /// How many jobs are in each state.
    pub fn job_counts(&self) -> impl Iterator<Item = (State, u64)> {
        State::ALL.into_iter().zip(self.counts)
    }

    /// How many jobs are in `state`.
    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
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

    /// The sweep's name and the job's.
    pub fn job_id(&self, job: &Job) -> String {
        format!("{}-{}", self.record().name, self.job_name(job))
    }

    /// The index of the job with this [`Plan::job_id`].
    pub fn find_job(&self, id: &str) -> Option<usize> {
        let name = id.strip_prefix(&self.record().name)?.strip_prefix('-')?;
        let (trial, seed) = name.rsplit_once("-s")?;
        let (variant, number) = trial.rsplit_once("-t")?;
        let (number, seed): (u32, u64) = (number.parse().ok()?, seed.parse().ok()?);
        let trial = self.sweep.trials().iter().position(|t| t.number == number && t.variant == variant)?;
        self.job_range(trial).find(|job| self.jobs[*job].seed == seed)
    }

    /// The inspect task of the job's trial.
    pub fn inspection(&self, job: &Job) -> &TaskId {
        &self.trials[job.trial].inspection
    }

    /// What it found.
    pub fn inspected(&self, job: &Job) -> Option<&InspectResult> {
        self.found.get(self.inspection(job)).map(|found| &**found)
    }

    /// What every inspection that has passed found.
    pub fn findings(&self) -> impl Iterator<Item = &InspectResult> {
        self.found.values().map(|found| &**found)
    }

    /// The job's evaluate tasks, each with its test set.
    pub fn evaluations<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (&'a String, &'a TaskId)> {
        let sets = self.inspected(job).into_iter().flat_map(|found| found.tests.keys());
        sets.zip(job.tasks.iter().flat_map(|ids| &ids.evaluations))
    }

    /// Every task that it is known to consist of, some of them several times.
    pub fn task_ids(&self) -> impl Iterator<Item = &TaskId> {
        let of_jobs = self.jobs.iter().flat_map(|job| &job.tasks).flat_map(JobTasks::all);
        self.trials.iter().map(|trial| &trial.inspection).chain(of_jobs)
    }
}
