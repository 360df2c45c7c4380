//! Stores what a rank makes. It works beside the rank, so that training never waits for the network.

use std::path::Path;
use std::time::{Duration, SystemTime};

use sedcoord_proto::artifact::{CHECKPOINT, CURVE, log_of};
use sedcoord_proto::log::BoundedLog;
use sedcoord_proto::{Artifact, RankId, UploadHeader};
use tokio::sync::watch;

use crate::transfer::Uplink;

/// How far the stored log and curve may lag behind.
const ACCOUNT_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Courier<'a> {
    pub uplink: &'a Uplink,
    pub id: &'a RankId,
    /// The rank's output folder.
    pub output: &'a Path,
}

impl Courier<'_> {
    /// Stores each checkpoint that `steps` announces, or of several that wait the newest, until its sender is gone.
    /// Returns how the last one fared.
    pub async fn store_checkpoints(&self, mut steps: watch::Receiver<u64>) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        while steps.changed().await.is_ok() {
            let header = self.header(CHECKPOINT, Some(*steps.borrow_and_update()));
            outcome = self.uplink.upload_file(&header, &self.output.join(CHECKPOINT)).await;
        }
        outcome
    }

    /// Stores the log and the curve as they grow, and once more when the sender of `running` is gone. Losing them
    /// must not cost a result, so nothing here fails.
    pub async fn store_accounts(&self, log: &watch::Receiver<BoundedLog>, mut running: watch::Receiver<u64>) {
        let curve = self.output.join(CURVE);
        let (mut stored_log, mut stored_curve) = (None, None::<(SystemTime, u64)>);
        let mut ended = false;
        while !ended {
            ended = tokio::time::timeout(ACCOUNT_INTERVAL, running.wait_for(|_| false)).await.is_ok();
            let written = log.borrow().written();
            if stored_log.replace(written) != Some(written) {
                let (header, file) = (self.header(&log_of(self.id.rank), None), log.borrow().to_file());
                self.uplink.upload_bytes(&header, &file).await.unwrap_or_else(note_loss);
            }
            let version = curve.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
            if std::mem::replace(&mut stored_curve, version) != version {
                self.uplink.upload_file(&self.header(CURVE, None), &curve).await.unwrap_or_else(note_loss);
            }
        }
    }

    /// Stores the other files of a rank that has succeeded.
    pub async fn store_outputs(&self) -> anyhow::Result<()> {
        for entry in std::fs::read_dir(self.output)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name != CHECKPOINT && name != CURVE {
                self.uplink.upload_file(&self.header(&name, None), &entry.path()).await?;
            }
        }
        Ok(())
    }

    fn header(&self, name: &str, checkpoint_step: Option<u64>) -> UploadHeader {
        let artifact = Artifact { task: self.id.task.clone(), attempt: self.id.attempt, name: name.into() };
        UploadHeader { artifact: Some(artifact), checkpoint_step }
    }
}

fn note_loss(error: anyhow::Error) {
    tracing::debug!("{error:#}");
}
