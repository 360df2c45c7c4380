//! Artifacts on their way in and out, in chunks.

use sedcoord_proto::artifact::CHUNK_BYTES;
use sedcoord_proto::upload_part::Kind;
use sedcoord_proto::{Artifact, Chunk, UploadHeader, UploadPart};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::api::Replies;
use super::engine::Engine;
use crate::artifacts::Artifacts;
use crate::scheduler::Event;

const MAX_ARTIFACT_BYTES: u64 = 64 << 30;

pub(super) async fn upload(
    engine: &Engine,
    artifacts: &Artifacts,
    mut parts: Streaming<UploadPart>,
) -> Result<(), Status> {
    let mut next = async || Ok::<_, Status>(parts.message().await?.and_then(|part| part.kind));
    let Some(Kind::Header(UploadHeader { artifact: Some(artifact), checkpoint_step })) = next().await? else {
        return Err(Status::invalid_argument("an upload must begin with its header"));
    };
    let path = artifacts.path(&artifact).ok_or_else(not_plain)?;
    let Artifact { task, attempt, .. } = artifact.clone();
    if !engine.ask(move |core| core.cluster.scheduler().is_under_way(&task, attempt)).await? {
        return Err(stale());
    }

    let draft = artifacts.receive().map_err(unwritable)?;
    let mut file = File::from_std(draft.as_file().try_clone().map_err(unwritable)?);
    let mut size = 0;
    loop {
        match next().await? {
            Some(Kind::Data(data)) if size + data.len() as u64 <= MAX_ARTIFACT_BYTES => {
                size += data.len() as u64;
                file.write_all(&data).await.map_err(unwritable)?;
            }
            Some(Kind::Data(_)) => return Err(Status::out_of_range("an artifact may be at most 64 GiB")),
            Some(Kind::Size(whole)) if whole == size => break,
            _ => return Err(Status::data_loss("the upload was cut short")),
        }
    }
    file.flush().await.map_err(unwritable)?;
    let folder = artifacts.clone();
    tokio::task::spawn_blocking(move || folder.keep(draft, &path))
        .await
        .map_err(unwritable)?
        .map_err(unwritable)?;

    // The attempt may have ended while the file was on its way.
    let recorded = engine.ask(move |core| {
        let scheduler = core.cluster.scheduler();
        let under_way = scheduler.is_under_way(&artifact.task, artifact.attempt);
        if under_way {
            core.cluster.handle(Event::Stored { artifact, checkpoint_step }, core.now);
        } else if scheduler.tasks()[&artifact.task].artifact(&artifact.name).as_ref() != Some(&artifact) {
            core.cluster.effects.obsolete.push(artifact);
        }
        under_way
    });
    if recorded.await? { Ok(()) } else { Err(stale()) }
}

pub(super) async fn download(artifacts: &Artifacts, artifact: &Artifact) -> Result<Replies<Chunk>, Status> {
    let opened = File::open(artifacts.path(artifact).ok_or_else(not_plain)?).await;
    let mut file =
        opened.map_err(|error| Status::not_found(format!("the coordinator cannot open it: {error}")))?;
    let (sender, chunks) = mpsc::channel(2);
    tokio::spawn(async move {
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            let chunk = match file.read_buf(&mut data).await {
                Ok(0) => break,
                read => read.map(|_| Chunk { data }).map_err(Status::from),
            };
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
    });
    Ok(Box::pin(ReceiverStream::new(chunks)))
}

fn not_plain() -> Status {
    Status::invalid_argument("an artifact's name must be a plain file name")
}

fn stale() -> Status {
    Status::failed_precondition("the attempt is no longer under way")
}

fn unwritable(error: impl std::fmt::Display) -> Status {
    Status::internal(format!("the coordinator cannot write it: {error:#}"))
}
