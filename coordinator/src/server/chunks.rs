//! Long answers, which a blocking thread writes at the pace of their reader.

use std::io::{self, BufWriter, Write};

use sedcoord_proto::Chunk;
use sedcoord_proto::artifact::CHUNK_BYTES;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

/// What `write` writes, followed by its error if it fails.
pub(crate) fn stream(
    write: impl FnOnce(&mut BufWriter<ChunkWriter>) -> anyhow::Result<()> + Send + 'static,
) -> ReceiverStream<Result<Chunk, Status>> {
    let (sender, chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender.clone()));
        if let Err(error) = write(&mut writer).and_then(|()| Ok(writer.flush()?)) {
            sender.blocking_send(Err(Status::internal(format!("{error:#}")))).ok();
        }
    });
    ReceiverStream::new(chunks)
}

/// Sends each piece that is written as a message.
pub(crate) struct ChunkWriter(mpsc::Sender<Result<Chunk, Status>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.blocking_send(Ok(Chunk { data: data.to_vec() })).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
