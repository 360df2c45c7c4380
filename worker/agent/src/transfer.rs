//! Moves artifacts to and from the coordinator, in chunks.

use std::path::Path;

use anyhow::Context;
use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::{CHUNK_BYTES, is_plain_name};
use sedcoord_proto::upload_part::Kind;
use sedcoord_proto::{Artifact, UploadHeader, UploadPart};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub(crate) async fn download(mut client: Client, artifact: &Artifact, folder: &Path) -> anyhow::Result<()> {
    let fetch = async {
        anyhow::ensure!(is_plain_name(&artifact.name), "it is not a plain file name");
        let mut chunks = client.download(artifact.clone()).await?.into_inner();
        let mut file = File::create(folder.join(&artifact.name)).await?;
        while let Some(chunk) = chunks.message().await? {
            file.write_all(&chunk.data).await?;
        }
        Ok(file.flush().await?)
    };
    fetch.await.with_context(|| format!("cannot fetch {}", artifact.name))
}

/// Sends the file at `path` as it is when opened; a rename over it meanwhile does no harm.
pub(crate) async fn upload(mut client: Client, header: UploadHeader, path: &Path) -> anyhow::Result<()> {
    let (parts, stream) = mpsc::channel(2);
    let read = async move {
        // A failed send means that the call has ended, and the call's own error says why.
        let send = async |kind| parts.send(UploadPart { kind: Some(kind) }).await.is_ok();
        let mut file = File::open(path).await?;
        let mut size = 0;
        let mut open = send(Kind::Header(header)).await;
        while open {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            let length = file.read_buf(&mut data).await?;
            size += length as u64;
            open = send(if length > 0 { Kind::Data(data) } else { Kind::Size(size) }).await && length > 0;
        }
        anyhow::Ok(())
    };
    let call = async { Ok(client.upload(ReceiverStream::new(stream)).await?) };
    let name = path.file_name().unwrap_or_default().display();
    tokio::try_join!(read, call).map(drop).with_context(|| format!("cannot store {name}"))
}
