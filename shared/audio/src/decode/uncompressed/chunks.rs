//! The chunks of a WAV, AIFF or CAF file, and where its audio really ends.

use std::io;
use std::ops::Range;

use crate::decode::source::{Source, big_endian, little_endian};
use crate::decode::{Cause, tags};

/// Real files have a dozen. The limit ends the search in a file of zeros.
const MAX_CHUNKS: usize = 10_000;

/// A size may exceed the audio by any amount up to that of a usual header.
const USUAL_HEADER_BYTES: u64 = 512;

/// Fewer unknown bytes than this after the audio are a writer's leavings, and not more audio.
const LEFTOVER_BYTES: u64 = 4096;

/// How a format writes a chunk's header.
#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub id_bytes: u64,
    pub size_bytes: u64,
    pub size_includes_header: bool,
    pub is_big_endian: bool,
    /// Chunks start at multiples of this.
    pub alignment: u64,
}

pub(super) struct Chunk {
    /// Wave64's IDs are longer, but begin with the usual four letters.
    pub id: [u8; 4],
    /// Where its body starts.
    pub start: u64,
    pub size: u64,
}

/// Where the audio is.
pub(super) struct Extent {
    pub audio: Range<u64>,
    pub is_cut_short: bool,
    /// Where another WAV file starts, if one was appended to this one.
    pub next_file: Option<u64>,
}

impl Chunk {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }
}

impl Syntax {
    pub const RIFF: Self =
        Self { id_bytes: 4, size_bytes: 4, size_includes_header: false, is_big_endian: false, alignment: 2 };
    /// AIFF's, and that of big-endian WAV.
    pub const IFF: Self = Self { is_big_endian: true, ..Self::RIFF };
    pub const WAVE64: Self =
        Self { id_bytes: 16, size_bytes: 8, size_includes_header: true, is_big_endian: false, alignment: 8 };
    pub const CAF: Self = Self { size_bytes: 8, alignment: 1, ..Self::IFF };

    pub fn number(&self, bytes: &[u8]) -> u64 {
        if self.is_big_endian { big_endian(bytes) } else { little_endian(bytes) }
    }

    fn chunk_at(&self, source: &mut Source, offset: u64) -> io::Result<Option<Chunk>> {
        let header_bytes = self.id_bytes + self.size_bytes;
        if offset.saturating_add(header_bytes) > source.len() {
            return Ok(None);
        }
        let size = self.number(source.peek(offset + self.id_bytes, self.size_bytes as usize)?);
        let size = size.saturating_sub(if self.size_includes_header { header_bytes } else { 0 });
        Ok(Some(Chunk { id: source.array(offset)?, start: offset + header_bytes, size }))
    }

    /// The chunk at `offset`, unless its header is more likely some other bytes.
    fn plausible_chunk_at(&self, source: &mut Source, offset: u64) -> io::Result<Option<Chunk>> {
        Ok(self.chunk_at(source, offset)?.filter(|chunk| {
            let is_text = chunk.id.iter().all(|byte| (b' '..=b'~').contains(byte));
            let is_well_known =
                matches!(&chunk.id, b"data" | b"SSND" | b"LIST" | b"RIFF" | b"id3 " | b"ID3 ");
            is_well_known || (is_text && chunk.end() <= source.len())
        }))
    }

    /// Where the chunk after one that ends at `end` starts. Some writers leave out the padding between them.
    fn next_offset(&self, source: &mut Source, end: u64) -> io::Result<u64> {
        let padded = end.checked_next_multiple_of(self.alignment).unwrap_or(u64::MAX);
        let lacks_padding = padded != end
            && self.plausible_chunk_at(source, padded)?.is_none()
            && self.plausible_chunk_at(source, end)?.is_some();
        Ok(if lacks_padding { end } else { padded })
    }

    /// The first chunk with this `id` from `offset` on. The size of the whole file is not consulted, as it is often
    /// wrong.
    pub fn find(&self, source: &mut Source, mut offset: u64, id: &[u8; 4]) -> Result<Chunk, Cause> {
        for _ in 0..MAX_CHUNKS {
            match self.chunk_at(source, offset)? {
                Some(chunk) if chunk.id == *id => return Ok(chunk),
                Some(chunk) => offset = self.next_offset(source, chunk.end())?,
                None => return Err(Cause::Incomplete("it ends within its header")),
            }
        }
        Err(Cause::malformed(format_args!("it has no `{}` chunk", id.escape_ascii())))
    }

    /// Decides how much of what follows `start` is audio, given the size that the header states.
    pub fn extent(&self, source: &mut Source, start: u64, stated: u64) -> io::Result<Extent> {
        let mut extent = Extent { audio: start..source.len(), is_cut_short: false, next_file: None };
        let available = source.len().saturating_sub(start);
        if stated > available {
            // Some recorders state the size of the whole file, with or without its first eight bytes.
            let excess = stated - available;
            let counts_header = excess <= start && (excess <= USUAL_HEADER_BYTES || excess + 8 >= start);
            extent.is_cut_short = !counts_header && !is_placeholder(stated);
            return Ok(extent);
        }
        let end = start + stated;
        let mut offset = self.next_offset(source, end)?;
        if self.is_audio(source, offset, stated)? {
            return Ok(extent);
        }
        extent.audio.end = end;
        for _ in 0..MAX_CHUNKS {
            let Some(chunk) = self.plausible_chunk_at(source, offset)? else { break };
            if &chunk.id == b"RIFF" && source.has(chunk.start, b"WAVE")? {
                extent.next_file = Some(offset);
                break;
            }
            offset = self.next_offset(source, chunk.end())?;
        }
        Ok(extent)
    }

    /// Whether the audio goes on at `offset`, past its `stated` size. It does when a recorder lost power before it
    /// could bring the header up to date, and when a size has wrapped round at 4 GiB.
    fn is_audio(&self, source: &mut Source, offset: u64, stated: u64) -> io::Result<bool> {
        if offset >= source.len() || self.is_metadata(source, offset)? {
            return Ok(false);
        }
        if stated == 0 {
            return Ok(true);
        }
        // A recorder that reserves space leaves it blank, and may put its metadata after that.
        let mut filled = offset;
        loop {
            let bytes = source.peek(filled, LEFTOVER_BYTES as usize)?;
            let blank = bytes.iter().take_while(|byte| matches!(byte, 0 | 0xff)).count() as u64;
            filled += blank;
            if blank < LEFTOVER_BYTES {
                break;
            }
        }
        Ok(source.len() - filled >= LEFTOVER_BYTES && !self.is_metadata(source, filled)?)
    }

    fn is_metadata(&self, source: &mut Source, offset: u64) -> io::Result<bool> {
        Ok(self.plausible_chunk_at(source, offset)?.is_some() || tags::size_at(source, offset)?.is_some())
    }
}

/// A program that writes to a pipe cannot know the size, and states about the largest that the field holds.
fn is_placeholder(size: u64) -> bool {
    const SOX_AIFF: u64 = 0x7f00_0000;
    const GSTREAMER: u64 = 0x7fff_0000;
    // The range is narrow, since a recorder that splits its files at 2 or 4 GiB states true sizes a little below those.
    let is_near = |largest: u64| (largest - 0x2000..=largest).contains(&size);
    [SOX_AIFF, 1 << 31, 1 << 32].into_iter().any(is_near) || size == GSTREAMER || size >= 1 << 62
}
