//! A sweep's results as they arrive, from a coordinator or from a state folder.

use std::io::{self, BufReader, Cursor, Read};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use sedcoord_proto::Chunk;
use tokio::runtime::Handle;
use tonic::Status;

use super::client::explain;
use crate::results::LineReader;

/// Reading it blocks, since serde and the CSV writer pull their input.
pub(super) type ResultStream = LineReader<BufReader<ChunkReader>>;

pub(super) fn new(chunks: impl Stream<Item = Result<Chunk, Status>> + Send + 'static) -> ResultStream {
    LineReader::new(BufReader::new(ChunkReader { chunks: chunks.fuse().boxed(), current: Cursor::default() }))
}

pub(super) struct ChunkReader {
    chunks: BoxStream<'static, Result<Chunk, Status>>,
    current: Cursor<Vec<u8>>,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            match tokio::task::block_in_place(|| Handle::current().block_on(self.chunks.next())) {
                Some(Ok(chunk)) => self.current = Cursor::new(chunk.data),
                Some(Err(status)) => return Err(io::Error::other(explain(status))),
                None => break,
            }
        }
        self.current.read(buffer)
    }
}
