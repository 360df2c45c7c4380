//! Which files a job's tasks have stored.

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::task_spec::Kind;
use sedcoord_proto::{JobFiles, TaskFiles, TaskRecord};

use crate::cluster::Cluster;
use crate::planner::JobTasks;
use crate::status::State;

/// No job has the id that was asked for.
#[derive(Debug, thiserror::Error)]
#[error(
    "there is no job {0:?}; a job's id reads SWEEP-VARIANT-tTRIAL-sSEED, as `coord results --json` gives it"
)]
pub struct UnknownJob(String);

impl Cluster {
    /// Of the job whose id is `id`.
    pub fn job_files(&self, id: &str) -> Result<JobFiles, UnknownJob> {
        let mut plans = self.plans().keys().filter_map(|name| self.plan_to_read(name).ok());
        let found = plans.find_map(|plan| Some((plan, plan.find_job(id)?)));
        let (plan, index) = found.or_else(|| self.find_job(id)).ok_or_else(|| UnknownJob(id.into()))?;
        let job = &plan.jobs()[index];
        let ids = [plan.inspection(job)].into_iter().chain(job.tasks.iter().flat_map(JobTasks::all));
        let records = ids.filter_map(|id| self.scheduler().tasks().get(id));
        Ok(JobFiles {
            tasks: records.map(|record| task_files(&record)).collect(),
            finished: !matches!(job.state, State::Queued | State::Running),
        })
    }
}

fn task_files(record: &TaskRecord) -> TaskFiles {
    let spec = record.asked().spec.as_ref();
    TaskFiles {
        id: record.asked().id.clone(),
        kind: spec.and_then(|spec| spec.kind_name()).unwrap_or_default().into(),
        test_set: match spec.and_then(|spec| spec.kind.as_ref()) {
            Some(Kind::Evaluate(evaluate)) => Some(evaluate.test_set.clone()),
            _ => None,
        },
        succeeded: record.state() == TaskState::Succeeded,
        failed: record.failure.is_some(),
        ranks: record.attempts.iter().map(|attempt| attempt.ranks.len() as u32).collect(),
        artifacts: record.artifacts.clone(),
    }
}
