//! Artifacts on their way in and out, in chunks.

use std::borrow::Cow;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::buffered::BufWriter;
use sedcoord_proto::artifact::{
    CHECKPOINT, CHUNK_BYTES, CURVE, MANIFEST, MODEL, PREVIOUS_CHECKPOINT, log_of,
};
use sedcoord_proto::upload_part::Kind;
use sedcoord_proto::{Artifact, Chunk, TaskRecord, UploadHeader, UploadPart};
use tokio::io::AsyncWriteExt;
use tonic::{Status, Streaming};

use super::api::Replies;
use super::engine::{Core, Engine};
use crate::artifacts::{ArtifactError, Artifacts};
use crate::scheduler::Event;

const MAX_ARTIFACT_BYTES: u64 = 64 << 30;
/// An upload that sends no chunk for this long is ended, since others may be waiting for its turn.
const STALL: Duration = Duration::from_secs(60);

impl From<ArtifactError> for Status {
    fn from(error: ArtifactError) -> Self {
        match error {
            ArtifactError::NotPlain => Self::invalid_argument(error.to_string()),
            ArtifactError::Missing(_) => Self::not_found(error.to_string()),
            // Workers keep their files and try again.
            ArtifactError::Storage(_) => {
                tracing::warn!("{error}");
                Self::unavailable(error.to_string())
            }
        }
    }
}

pub(super) async fn upload(
    engine: &Engine,
    artifacts: &Artifacts,
    parts: Streaming<UploadPart>,
) -> Result<(), Status> {
    // A call is dropped when its caller goes, and a task lives to abort what S3 has received.
    let (engine, artifacts) = (engine.clone(), artifacts.clone());
    let stored = tokio::spawn(async move { store(&engine, &artifacts, parts).await });
    stored.await.map_err(|_| Status::unavailable("the coordinator is shutting down"))?
}

pub(super) async fn download(
    engine: &Engine,
    artifacts: &Artifacts,
    artifact: Artifact,
) -> Result<Replies<Chunk>, Status> {
    match artifacts.read(&artifact).await {
        Ok(chunks) => Ok(Box::pin(chunks.map_ok(|data| Chunk { data }).err_into())),
        Err(error @ ArtifactError::Missing(_)) if artifact.name == CHECKPOINT => {
            if !artifacts.exists(&artifact.named(PREVIOUS_CHECKPOINT)).await? {
                engine.ask(move |core| core.cluster.scheduler_mut().note_lost_checkpoint(&artifact)).await?;
            }
            Err(error.into())
        }
        Err(error @ ArtifactError::Missing(_)) if artifact.name == MODEL => {
            if !artifacts.is_marked().await? {
                return Err(error.into());
            }
            // This comes before the answer, so that the evaluation that asked is not blamed for its failure.
            let train_again = move |core: &mut Core| {
                if core.cluster.needs_model(&artifact.task) {
                    core.cluster.make_again(&[artifact], core.now);
                }
            };
            engine.ask(train_again).await?;
            Err(error.into())
        }
        Err(error @ ArtifactError::Missing(_)) if artifact.name == MANIFEST => {
            Err(Status::not_found(format!("{error}; submit the sweep again, which inspects its data anew")))
        }
        Err(error) => Err(error.into()),
    }
}

async fn store(
    engine: &Engine,
    artifacts: &Artifacts,
    mut parts: Streaming<UploadPart>,
) -> Result<(), Status> {
    let Some(Kind::Header(UploadHeader { artifact: Some(artifact), checkpoint_step })) =
        next(&mut parts).await?
    else {
        return Err(Status::invalid_argument("an upload must begin with its header"));
    };
    let note_failure = |error: ArtifactError| {
        engine.storage.note_failure(&artifact, &error);
        Status::from(error)
    };
    let mut writer = artifacts.writer(&artifact).map_err(note_failure)?;
    let latest_checkpoint = async || {
        let asked = artifact.clone();
        engine.read(move |core| Ok::<_, Status>(admit(core, &asked)?.artifact(CHECKPOINT))).await?
    };
    let received = async {
        latest_checkpoint().await?;
        receive(artifacts, &mut parts, &mut writer, note_failure).await?;
        // Asked again, or an upload that was held up past this leader's term would replace a newer file.
        latest_checkpoint().await
    };
    let checkpoint = match received.await {
        Ok(checkpoint) => checkpoint,
        Err(status) => {
            writer.abort().await.ok();
            return Err(status);
        }
    };
    if let Some(latest) = checkpoint.as_ref().filter(|_| artifact.name == CHECKPOINT)
        && let Err(error) = artifacts.copy(latest, &artifact.named(PREVIOUS_CHECKPOINT)).await
    {
        // The new checkpoint is worth more than the spare.
        tracing::warn!("cannot keep the previous checkpoint: {error}");
    }
    writer.shutdown().await.map_err(|error| note_failure(error.into()))?;
    engine.storage.note_success(&artifact);
    let trained = artifact.name == MODEL;
    engine.ask(move |core| record(core, artifact, checkpoint_step)).await??;
    if let Some(checkpoint) = checkpoint.filter(|_| trained) {
        artifacts.remove(&checkpoint.named(PREVIOUS_CHECKPOINT));
    }
    Ok(())
}

async fn receive(
    artifacts: &Artifacts,
    parts: &mut Streaming<UploadPart>,
    writer: &mut BufWriter,
    note_failure: impl Fn(ArtifactError) -> Status,
) -> Result<(), Status> {
    let (mut size, mut turn) = (0, None);
    loop {
        match next(parts).await? {
            Some(Kind::Data(data)) => {
                size += data.len() as u64;
                if size > MAX_ARTIFACT_BYTES {
                    return Err(Status::out_of_range("an artifact may be at most 64 GiB"));
                }
                if size > CHUNK_BYTES as u64 && turn.is_none() {
                    turn = Some(artifacts.turn_for_large_upload().await);
                }
                writer.put(data.into()).await.map_err(|error| note_failure(error.into()))?;
            }
            Some(Kind::Size(whole)) if whole == size => return Ok(()),
            _ => return Err(Status::data_loss("the upload was cut short")),
        }
    }
}

async fn next(parts: &mut Streaming<UploadPart>) -> Result<Option<Kind>, Status> {
    let part = tokio::time::timeout(STALL, parts.message()).await;
    Ok(part.map_err(|_| Status::unavailable("the upload stalled"))??.and_then(|part| part.kind))
}

/// The record of the artifact's task, if the artifact is taken. An attempt that has ended may still say how it
/// went, in its logs and its curve.
fn admit<'a>(
    core: &'a Core,
    Artifact { task, attempt, name }: &Artifact,
) -> Result<Cow<'a, TaskRecord>, Status> {
    let scheduler = core.cluster.scheduler();
    let is_account = |record: &TaskRecord| {
        let ranks =
            record.attempts.get((*attempt as usize).wrapping_sub(1)).map_or(0, |ended| ended.ranks.len());
        (0..ranks as u32).any(|rank| *name == log_of(rank) || name == CURVE)
    };
    let record = scheduler.tasks().get(task);
    record
        .filter(|record| scheduler.is_under_way(task, *attempt) || is_account(record))
        .ok_or_else(|| Status::failed_precondition("the attempt is no longer under way"))
}

/// The attempt may have ended while the file was on its way.
fn record(core: &mut Core, artifact: Artifact, checkpoint_step: Option<u64>) -> Result<(), Status> {
    let task = core.cluster.scheduler().tasks().get(&artifact.task);
    let known = task.and_then(|task| task.artifact(&artifact.name)).as_ref() == Some(&artifact);
    let admitted = admit(core, &artifact).map(drop);
    match admitted {
        // A log is sent again and again, which must not cost a commit each time.
        Ok(()) if !known || checkpoint_step.is_some() => {
            core.cluster.handle(Event::Stored { artifact, checkpoint_step }, core.now);
        }
        Err(_) if !known => core.cluster.effects.obsolete.push(artifact),
        _ => {}
    }
    admitted
}
