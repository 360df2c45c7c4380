//! Moves the full scores in workers' results to [files](crate::score_files), before the engine sees the results.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sedcoord_proto::report::End;
use sedcoord_proto::{NetworkScores, Report};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, mpsc, oneshot};

use crate::artifacts::Artifacts;
use crate::score_files;

/// The most results that share a file.
const BATCH: usize = 512;
/// A worker's other messages wait behind its scores, so this must be far shorter than its lease.
const MAX_WAIT: Duration = Duration::from_secs(3);

struct Request {
    scores: NetworkScores,
    reply: oneshot::Sender<NetworkScores>,
}

/// Writes one file at a time, each with all the scores that arrived while the one before was being written.
#[derive(Clone)]
pub(super) struct ScoreWriter {
    requests: mpsc::Sender<Request>,
    in_flight: Arc<RwLock<()>>,
}

impl ScoreWriter {
    pub fn start(artifacts: Artifacts) -> Self {
        let (requests, mut queue) = mpsc::channel::<Request>(BATCH);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                batch.retain(|request| !request.reply.is_closed());
                if batch.is_empty() {
                    continue;
                }
                let scores = batch.iter_mut().map(|request| &mut request.scores).collect();
                if let Err(error) = score_files::store(&artifacts, scores).await {
                    tracing::warn!("some scores stay in the state until the next restart: {error}");
                }
                batch.drain(..).for_each(|Request { scores, reply }| drop(reply.send(scores)));
            }
        });
        Self { requests, in_flight: Arc::default() }
    }

    /// Leaves only the overall scores in `reports`, if the rest can be stored in time. The guard is to be held until the
    /// reports are in the engine's queue.
    pub async fn move_scores(&self, reports: &mut [Report]) -> Option<RwLockReadGuard<'_, ()>> {
        let results = reports.iter_mut().filter_map(|report| match &mut report.end {
            Some(End::Result(result)) => result.scores_mut(),
            _ => None,
        });
        let all_scores = Vec::from_iter(results);
        if all_scores.is_empty() {
            return None;
        }
        let guard = self.in_flight.read().await;
        let moves = all_scores.into_iter().map(|scores| async move {
            let (reply, answer) = oneshot::channel();
            self.requests.send(Request { scores: scores.clone(), reply }).await.ok()?;
            *scores = answer.await.ok()?;
            Some(())
        });
        if tokio::time::timeout(MAX_WAIT, join_all(moves)).await.is_err() {
            tracing::warn!(
                "some scores stay in the state until the next restart: the artifact storage is slow"
            );
        }
        Some(guard)
    }

    /// While this is held, every record that points to a file is known to the engine or ahead in its queue. Only
    /// then can a file be judged unused.
    pub async fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        self.in_flight.write().await
    }
}
