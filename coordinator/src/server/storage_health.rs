//! Whether artifacts can be stored. Workers keep what is refused and try again, so nothing else would show it.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, Instant};

use sedcoord_proto::Artifact;
use tokio::sync::watch;

use crate::artifacts::ArtifactError;

/// A worker tries again several times in this long, so an older failure is of a file that nobody is waiting to store.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

struct Failure {
    at: Instant,
    reason: String,
}

/// The uploads that have failed and not succeeded since. They are kept apart because a nearly full disk still
/// takes a log while it refuses a model.
#[derive(Clone, Default)]
pub(super) struct StorageHealth(watch::Sender<HashMap<Artifact, Failure>>);

impl StorageHealth {
    pub fn note_failure(&self, artifact: &Artifact, error: &ArtifactError) {
        if !matches!(error, ArtifactError::Storage(_)) {
            return;
        }
        // The probes show this without the token, and an answer from S3 may name the account.
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let cause =
            causes.find(|cause| cause.downcast_ref().and_then(std::io::Error::raw_os_error).is_some());
        let cause = cause.map_or("the coordinator's log says why".into(), ToString::to_string);
        let failure = Failure { at: Instant::now(), reason: format!("cannot store artifacts: {cause}") };
        self.0.send_modify(|failures| {
            failures.retain(|_, failure| failure.at.elapsed() < FORGOTTEN_AFTER);
            failures.insert(artifact.clone(), failure);
        });
    }

    pub fn note_success(&self, artifact: &Artifact) {
        self.0.send_if_modified(|failures| failures.remove(artifact).is_some());
    }

    /// Why some worker's file cannot be stored, if that is so.
    pub fn fault(&self) -> Option<String> {
        let failures = self.0.borrow();
        let latest = failures.values().max_by_key(|failure| failure.at);
        latest.filter(|failure| failure.at.elapsed() < FORGOTTEN_AFTER).map(|failure| failure.reason.clone())
    }

    /// Completes with the reason once an upload fails.
    pub async fn failure(&self) -> String {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(reason) = self.fault() {
                return reason;
            }
            changes.changed().await.expect("this holds a sender");
        }
    }
}
