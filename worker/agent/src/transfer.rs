//! Moves artifacts to and from the coordinator, in chunks, waiting for as long as there is none.

use std::io::Cursor;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::{CHUNK_BYTES, is_plain_name};
use sedcoord_proto::upload_part::Kind;
use sedcoord_proto::{Artifact, UploadHeader, UploadPart};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// The coordinator with which the worker is registered, while there is one.
#[derive(Clone)]
pub(crate) struct Uplink(pub watch::Receiver<Option<Client>>);

impl Uplink {
    pub fn is_up(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn download(&self, artifact: &Artifact, folder: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(is_plain_name(&artifact.name), "{:?} is not a plain file name", artifact.name);
        let download = |mut client: Client| async move {
            let mut chunks = client.download(artifact.clone()).await?.into_inner();
            let mut file = File::create(folder.join(&artifact.name)).await?;
            while let Some(chunk) = chunks.message().await? {
                file.write_all(&chunk.data).await?;
            }
            Ok(file.flush().await?)
        };
        self.persist(format!("cannot fetch {}", artifact.name), download).await
    }

    /// Sends the file at `path` as it is when the last try opens it; a rename over it meanwhile does no harm.
    pub async fn upload_file(&self, header: &UploadHeader, path: &Path) -> anyhow::Result<()> {
        let upload = |client| async move { upload(client, header, File::open(path).await?).await };
        self.persist(cannot_store(header), upload).await
    }

    pub async fn upload_bytes(&self, header: &UploadHeader, bytes: &[u8]) -> anyhow::Result<()> {
        self.persist(cannot_store(header), |client| upload(client, header, Cursor::new(bytes))).await
    }

    /// Tries `call` until it succeeds, is refused, or fails on this machine.
    async fn persist<F>(&self, failure: String, call: impl Fn(Client) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>>,
    {
        let (mut clients, mut pause) = (self.0.clone(), FIRST_RETRY);
        loop {
            let client = clients.wait_for(Option::is_some).await?.clone().expect("it was waited for");
            let outcome = tokio::select! {
                outcome = call(client) => outcome,
                // A call to a coordinator that has been given up may never end.
                _ = clients.changed() => continue,
            };
            match outcome.as_ref().err().and_then(|error| error.downcast_ref::<Status>()) {
                Some(status) if !is_refusal(status.code()) => {
                    if pause == FIRST_RETRY {
                        tracing::warn!("{failure} ({}); trying again until it works", status.message());
                    }
                }
                _ => return outcome.context(failure),
            }
            tokio::time::timeout(pause, clients.changed()).await.ok();
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }
}

/// What the coordinator answered, if it was the one to refuse a transfer.
pub(crate) fn refusal(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref().map(Status::code)
}

fn is_refusal(code: Code) -> bool {
    matches!(code, Code::FailedPrecondition | Code::NotFound | Code::InvalidArgument | Code::OutOfRange)
}

fn cannot_store(header: &UploadHeader) -> String {
    format!("cannot store {}", header.artifact.as_ref().map_or("", |artifact| &artifact.name))
}

async fn upload(
    mut client: Client,
    header: &UploadHeader,
    mut source: impl AsyncRead + Unpin,
) -> anyhow::Result<()> {
    let (parts, stream) = mpsc::channel(2);
    let read = async move {
        let (mut part, mut size) = (Kind::Header(header.clone()), 0);
        loop {
            let last = matches!(part, Kind::Size(_));
            // A failed send means that the call has ended, and the call's own error says why.
            if parts.send(UploadPart { kind: Some(part) }).await.is_err() || last {
                return anyhow::Ok(());
            }
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            size += source.read_buf(&mut data).await? as u64;
            part = if data.is_empty() { Kind::Size(size) } else { Kind::Data(data) };
        }
    };
    let call = async { Ok(client.upload(ReceiverStream::new(stream)).await?) };
    tokio::try_join!(read, call).map(drop)
}
