//! Which files a job's tasks have stored.

use sedcoord_proto::task_record::State as TaskState;
use sedcoord_proto::task_spec::Kind;
use sedcoord_proto::{JobFiles, TaskFiles, TaskRecord};

use crate::cluster::Cluster;
use crate::status::{State, SweepView};

/// No job has the id that was asked for.
#[derive(Debug, thiserror::Error)]
#[error(
    "there is no job {0:?}; a job's id reads SWEEP-VARIANT-tTRIAL-sSEED, as `coord results --json` gives it"
)]
pub struct UnknownJob(String);

impl Cluster {
    /// Of the job whose id is `id`.
    pub fn job_files(&self, id: &str) -> Result<JobFiles, UnknownJob> {
        let found = self.plans().iter().find_map(|(sweep, plan)| {
            let name = id.strip_prefix(sweep.as_str())?.strip_prefix('-')?;
            Some((plan, plan.jobs().iter().find(|job| plan.job_name(job) == name)?))
        });
        let (plan, job) = found.ok_or_else(|| UnknownJob(id.into()))?;
        let sweep = SweepView::new(plan, self.scheduler());
        let own = job
            .tasks
            .iter()
            .flat_map(|ids| [&ids.train, &ids.meter].into_iter().chain(ids.evaluations.values()));
        let ids = [&plan.inspections()[job.trial]].into_iter().chain(own);
        Ok(JobFiles {
            tasks: ids.filter_map(|id| sweep.tasks.get(id)).map(task_files).collect(),
            finished: !matches!(sweep.job_state(job), State::Queued | State::Running),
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
