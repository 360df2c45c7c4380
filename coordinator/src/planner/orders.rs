//! What the scheduler is told of a plan's tasks: their terms when they are queued, and their orders when they start.

use std::sync::Arc;

use sedcoord_proto::artifact::{MANIFEST, MODEL};
use sedcoord_proto::task_spec::Kind;
use sedcoord_proto::{EvaluateSpec, InspectSpec, MeterSpec, TaskSpec, TrainSpec};

use super::search::MILLIS_PER_HOUR;
use super::{Job, Plan, Role, TrialTasks};
use crate::results::JOULES_PER_KWH;
use crate::scheduler::{Budget, Needs, Order, Terms};
use crate::status::State;

impl Plan {
    /// The terms on which it wants the task, if it does.
    pub fn wants(&self, id: &str) -> Option<&Arc<Terms>> {
        let watch = self.watched.get(id).filter(|_| !self.paused)?;
        let trial = &self.trials[self.jobs[watch.jobs[0] as usize].trial];
        Some(match watch.role {
            Role::Inspect => &self.inspect_terms,
            Role::Train => &trial.train_terms,
            Role::Evaluate => &trial.evaluate_terms,
            Role::Meter => &self.meter_terms,
        })
    }

    /// The order for a task that it wants.
    pub fn order(&self, id: &str) -> Order {
        let job = self.first_job_of(id);
        let settings_json = self.trial(job).settings.to_compatible_json().to_string();
        let manifest = (self.inspection(job).clone(), MANIFEST);
        let (kind, inputs) = match self.watched[id].role {
            Role::Inspect => (Kind::Inspect(InspectSpec {}), Vec::new()),
            Role::Train => (Kind::Train(TrainSpec { seed: job.seed }), vec![manifest]),
            Role::Meter => (Kind::Meter(MeterSpec {}), vec![manifest]),
            Role::Evaluate => {
                let model = (job.tasks.as_ref().expect("it has trained").train.clone(), MODEL);
                (
                    Kind::Evaluate(EvaluateSpec { test_set: self.test_set(job, id).into() }),
                    vec![manifest, model],
                )
            }
        };
        Order { label: self.label(id), spec: TaskSpec { settings_json, kind: Some(kind) }, inputs }
    }

    /// What people call a task that it wants.
    pub fn label(&self, id: &str) -> String {
        let job = self.first_job_of(id);
        let trial = self.trial(job);
        match self.watched[id].role {
            Role::Inspect => format!("inspect {}", trial.variant),
            Role::Train => format!("train {}", self.job_name(job)),
            Role::Evaluate => format!("evaluate {} on {}", self.job_name(job), self.test_set(job, id)),
            Role::Meter => format!("meter {}-t{}", trial.variant, trial.number),
        }
    }

    /// Makes room for the jobs of the sweep's trial at `index`, which is the first that has none.
    pub(super) fn add_jobs(&mut self, index: usize) {
        self.steering.enter(&self.sweep, index);
        let trial = &self.sweep.trials()[index];
        self.settings_warnings.extend(trial.settings.warnings());
        let added_settings = trial.settings.additions();
        let is_new = !added_settings.is_subset(&self.added_settings);
        self.added_settings.extend(added_settings.iter().cloned());
        let needs = Needs { requires: trial.settings.requires.clone(), added_settings, ..Needs::default() };
        let train_terms = self.terms(false, Needs { devices: trial.settings.train.devices, ..needs.clone() });
        let evaluate_terms = self.terms(true, needs);
        let inspection = self.inspection_id(trial);
        self.trials.push(TrialTasks { inspection, identity: None, train_terms, evaluate_terms });
        self.unstored_identities.insert(index);
        let job = |&seed| Job {
            trial: index,
            seed,
            tasks: None,
            state: State::Queued,
            stopped: None,
            objective: None,
        };
        self.jobs.extend(self.sweep.seeds.iter().map(job));
        self.counts[State::Queued as usize] += self.sweep.seeds.len() as u64;
        if is_new {
            self.set_sweep_terms();
        }
    }

    /// All architectures are metered on one device model, so it must be one that the most demanding trial fits.
    pub(super) fn set_sweep_terms(&mut self) {
        let requires = self.sweep.trials().iter().map(|trial| &trial.settings.requires).max();
        let requires = requires.cloned().unwrap_or_default();
        // Trials share these tasks, and the order for one has the settings of any of them.
        let shared = Needs { added_settings: self.added_settings.clone(), ..Needs::default() };
        self.meter_terms =
            self.terms(true, Needs { model_group: Some(self.meter_group()), requires, ..shared.clone() });
        self.inspect_terms = self.terms(false, Needs { host_only: true, ..shared });
    }

    fn terms(&self, follows_up: bool, needs: Needs) -> Arc<Terms> {
        let (record, scheduling) = (self.record(), self.sweep.scheduling);
        let search = &self.sweep.search;
        Arc::new(Terms {
            sweep: record.name.clone(),
            submission: record.submission,
            owner: record.owner.clone(),
            priority: scheduling.priority,
            share: scheduling.share,
            follows_up,
            budget: Budget {
                millijoules: search.budget_kwh.map(|kwh| (kwh * JOULES_PER_KWH * 1e3).ceil() as u64),
                millis: search.budget_hours.map(|hours| (hours * MILLIS_PER_HOUR).ceil() as u64),
            },
            needs,
        })
    }

    fn first_job_of(&self, id: &str) -> &Job {
        &self.jobs[self.watched[id].jobs[0] as usize]
    }

    fn test_set<'a>(&'a self, job: &'a Job, id: &str) -> &'a str {
        self.evaluations(job).find(|(_, task)| ***task == *id).expect("it is one of the job's").0
    }
}
