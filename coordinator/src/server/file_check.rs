//! Looks for the files of a sweep's finished tasks.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use sedcoord_proto::Artifact;
use sedcoord_proto::artifact::{MODEL, SCORES};
use sedcoord_proto::task_record::State;

use crate::artifacts::Artifacts;
use crate::status::Snapshot;

const CONCURRENT_CHECKS: usize = 64;

/// The models and frame scores of the sweep's jobs, or of the one at index `job`, that are no longer among the
/// artifacts. A file is not lost merely because the storage does not answer.
pub(super) async fn lost_files(sweep: Snapshot, job: Option<usize>, artifacts: &Artifacts) -> Vec<Artifact> {
    let list = move || {
        let sweep = sweep.view();
        let jobs = job.map_or(sweep.plan.jobs(), |job| &sweep.plan.jobs()[job..=job]);
        let ids = jobs
            .iter()
            .filter(|job| job.stopped.is_none())
            .flat_map(|job| &job.tasks)
            .flat_map(|ids| ids.all());
        let done =
            HashSet::<_>::from_iter(ids).into_iter().filter(|id| sweep.tasks.state(id) == State::Succeeded);
        let records = done.filter_map(|id| sweep.tasks.get(id));
        Vec::from_iter(
            records.filter_map(|record| record.artifact(MODEL).or_else(|| record.artifact(SCORES))),
        )
    };
    let mut checks = stream::iter(tokio::task::spawn_blocking(list).await.unwrap_or_default())
        .map(|file| async move { (artifacts.exists(&file).await, file) })
        .buffer_unordered(CONCURRENT_CHECKS);
    let mut lost = Vec::new();
    while let Some((exists, file)) = checks.next().await {
        match exists {
            Ok(exists) => lost.extend((!exists).then_some(file)),
            Err(error) => {
                tracing::warn!("cannot look for lost files: {error}");
                break;
            }
        }
    }
    if !lost.is_empty() {
        tracing::warn!(
            "{} of the sweep's files are no longer among the artifacts, and will be made again",
            lost.len()
        );
    }
    lost
}
