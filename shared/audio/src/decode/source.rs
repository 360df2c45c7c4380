//! A range of a file's bytes, which a demuxer can read as if it were the whole file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;

use symphonia::core::io::{MediaSource, MediaSourceStream};

/// A read is small at first, since often only a header is wanted, and grows while the reading is sequential.
const READ_BYTES: Range<usize> = 4096..1 << 16;

pub(super) struct Source {
    file: Arc<File>,
    range: Range<u64>,
    /// Where [`Read`] goes on. Like every offset here, it counts from the start of `range`.
    position: u64,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // Most formats cannot be checked without seeking, so a pipe is saved first.
        if metadata.file_type().is_fifo() {
            let mut saved = tempfile::tempfile()?;
            io::copy(&mut file, &mut saved)?;
            metadata = saved.metadata()?;
            file = saved;
        }
        Ok(Self::new(Arc::new(file), 0..metadata.len()))
    }

    fn new(file: Arc<File>, range: Range<u64>) -> Self {
        Self { file, range, position: 0, buffer: Vec::new(), buffer_offset: 0 }
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The part of `range` that exists.
    pub fn slice(&self, range: Range<u64>) -> Self {
        let end = range.end.min(self.len());
        Self::new(self.file.clone(), self.range.start + range.start.min(end)..self.range.start + end)
    }

    /// Everything from `offset` on.
    pub fn after(&self, offset: u64) -> Self {
        self.slice(offset..self.len())
    }

    /// The `count` bytes at `offset`, or fewer at the end.
    pub fn peek(&mut self, offset: u64, count: usize) -> io::Result<&[u8]> {
        let available = self.len().saturating_sub(offset);
        let count = available.min(count as u64) as usize;
        if count == 0 {
            return Ok(&[]);
        }
        let buffered = self.buffer.len() as u64;
        if offset < self.buffer_offset || offset + count as u64 > self.buffer_offset + buffered {
            let is_sequential = (self.buffer_offset..self.buffer_offset + 4 * buffered).contains(&offset);
            let ahead = if is_sequential { 4 * self.buffer.len() } else { 0 };
            let wanted = ahead.clamp(READ_BYTES.start, READ_BYTES.end).max(count);
            self.buffer.resize(available.min(wanted as u64) as usize, 0);
            self.buffer_offset = offset;
            if let Err(error) = self.file.read_exact_at(&mut self.buffer, self.range.start + offset) {
                self.buffer.clear();
                return Err(error);
            }
        }
        Ok(&self.buffer[(offset - self.buffer_offset) as usize..][..count])
    }

    /// Whether `bytes` are at `offset`.
    pub fn has(&mut self, offset: u64, bytes: &[u8]) -> io::Result<bool> {
        Ok(self.peek(offset, bytes.len())? == bytes)
    }

    /// The `N` bytes at `offset`, with zeros for any beyond the end.
    pub fn array<const N: usize>(&mut self, offset: u64) -> io::Result<[u8; N]> {
        let mut array = [0; N];
        let bytes = self.peek(offset, N)?;
        array[..bytes.len()].copy_from_slice(bytes);
        Ok(array)
    }

    /// A few places, in order, at which to look for signs that files were joined. None is a simple fraction of the
    /// length.
    pub fn sample_offsets(&self) -> [u64; 3] {
        [31, 47, 71].map(|percent| self.len() / 100 * percent)
    }

    /// The same bytes for symphonia's readers.
    pub fn stream(&self) -> MediaSourceStream<'static> {
        MediaSourceStream::new(Box::new(self.after(0)), Default::default())
    }
}

impl Read for Source {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let position = self.position.min(self.len());
        let wanted = (self.len() - position).min(bytes.len() as u64) as usize;
        let count = self.file.read_at(&mut bytes[..wanted], self.range.start + position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Source {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.len().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}

impl MediaSource for Source {
    fn is_seekable(&self) -> bool {
        true
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.len())
    }
}

/// The big-endian number in up to eight bytes.
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The little-endian number in up to eight bytes.
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
