//! Looks for the files of a sweep's finished tasks.

use std::collections::{HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use sedcoord_proto::Artifact;
use sedcoord_proto::artifact::{MODEL, SCORES};
use sedcoord_proto::task_record::State;

use crate::artifacts::{ArtifactError, Artifacts};
use crate::status::Snapshot;

const CONCURRENT_CHECKS: usize = 64;

/// The files that some finished tasks should have.
#[derive(Default)]
struct Expected {
    /// Models and frame scores.
    files: Vec<Artifact>,
    /// For each file of scores by class, the frame scores of the evaluations that point to it. Training is not
    /// repeated for its scores by class alone, since that could change published results.
    score_files: HashMap<u64, Vec<Artifact>>,
}

/// The models and frame scores of the sweep's jobs, or of the one at index `job`, that have to be made again. A file
/// is not lost merely because the storage does not answer, or is not the one that it was stored in.
pub(super) async fn lost_files(sweep: Snapshot, job: Option<usize>, artifacts: &Artifacts) -> Vec<Artifact> {
    let expected = tokio::task::spawn_blocking(move || Expected::of(&sweep, job)).await.unwrap_or_default();
    let lost = expected.lost(artifacts).await;
    let lost =
        lost.inspect_err(|error| tracing::warn!("cannot look for lost files: {error}")).unwrap_or_default();
    if !lost.is_empty() {
        tracing::warn!("{} of the sweep's tasks have lost their files, and are queued again", lost.len());
    }
    Vec::from_iter(lost)
}

impl Expected {
    fn of(sweep: &Snapshot, job: Option<usize>) -> Self {
        let (sweep, mut expected) = (sweep.view(), Self::default());
        let jobs = job.map_or(sweep.plan.jobs(), |job| &sweep.plan.jobs()[job..=job]);
        let ids = jobs
            .iter()
            .filter(|job| job.stopped.is_none())
            .flat_map(|job| &job.tasks)
            .flat_map(|ids| ids.all());
        let done =
            HashSet::<_>::from_iter(ids).into_iter().filter(|id| sweep.tasks.state(id) == State::Succeeded);
        for record in done.filter_map(|id| sweep.tasks.get(id)) {
            expected.files.extend(record.artifact(MODEL).or_else(|| record.artifact(SCORES)));
            let stored = record.scores().and_then(|scores| scores.stored.as_ref());
            if let Some((stored, frame_scores)) = stored.zip(record.artifact(SCORES)) {
                expected.score_files.entry(stored.file).or_default().push(frame_scores);
            }
        }
        expected
    }

    async fn lost(self, artifacts: &Artifacts) -> Result<HashSet<Artifact>, ArtifactError> {
        let mut files = stream::iter(self.files)
            .map(|file| async move { artifacts.exists(&file).await.map(|exists| (!exists).then_some(file)) })
            .buffer_unordered(CONCURRENT_CHECKS);
        let mut lost = HashSet::new();
        while let Some(file) = files.try_next().await? {
            lost.extend(file);
        }
        let mut score_files = stream::iter(self.score_files)
            .map(|(file, users)| async move {
                artifacts.has_score_file(file).await.map(|exists| (!exists).then_some(users))
            })
            .buffer_unordered(CONCURRENT_CHECKS);
        while let Some(users) = score_files.try_next().await? {
            lost.extend(users.into_iter().flatten());
        }
        Ok(if lost.is_empty() || artifacts.is_marked().await? { lost } else { HashSet::new() })
    }
}
