//! Skips the ID3 and APE tags that tagging programs put around audio of any format.

use std::io;

use super::source::{Source, little_endian};

const ID3V1_BYTES: u64 = 128;
const ID3V2_HEADER_BYTES: u64 = 10;
const APE_HEADER_BYTES: u64 = 32;

/// The size of the tag that starts at `offset`, if one does.
pub(super) fn size_at(source: &mut Source, offset: u64) -> io::Result<Option<u64>> {
    let header: [u8; 24] = source.array(offset)?;
    Ok(match header {
        [b'I', b'D', b'3', ..] => id3v2_size(&header),
        [b'T', b'A', b'G', ..] => Some(ID3V1_BYTES),
        _ if header.starts_with(b"APETAGEX") => {
            let is_header = header[23] & 0x20 != 0;
            Some(APE_HEADER_BYTES + if is_header { little_endian(&header[12..16]) } else { 0 })
        }
        _ => None,
    })
}

/// The size of a whole tag, from its header or its footer.
fn id3v2_size(header: &[u8]) -> Option<u64> {
    let digits = &header[6..10];
    let footer = if header[5] & 0x10 != 0 { ID3V2_HEADER_BYTES } else { 0 };
    let size = digits.iter().fold(0, |size, &digit| size << 7 | u64::from(digit));
    ((2..=4).contains(&header[3]) && digits.is_ascii()).then_some(ID3V2_HEADER_BYTES + size + footer)
}

/// Whether the vendor's name in some Vorbis comments is FFmpeg's.
pub(super) fn is_by_ffmpeg(comments: &[u8]) -> bool {
    [&b"Lavf"[..], b"ffmpeg"].iter().any(|name| memchr::memmem::find(comments, name).is_some())
}

pub(super) fn without_leading(mut source: Source) -> io::Result<Source> {
    let mut start = 0;
    while let Some(size) = size_at(&mut source, start)? {
        start += size;
    }
    Ok(if start == 0 { source } else { source.after(start) })
}

pub(super) fn without_trailing(mut source: Source) -> io::Result<Source> {
    let mut end = source.len();
    while let Some(start) = size_before(&mut source, end)?.and_then(|size| end.checked_sub(size)) {
        end = start;
    }
    Ok(source.slice(0..end))
}

/// The size of the tag that ends at `end`, if one does.
fn size_before(source: &mut Source, end: u64) -> io::Result<Option<u64>> {
    let Some(start) = end.checked_sub(ID3V1_BYTES) else { return Ok(None) };
    let tail: [u8; ID3V1_BYTES as usize] = source.array(start)?;
    let ape_footer = &tail[(ID3V1_BYTES - APE_HEADER_BYTES) as usize..];
    let id3v2_footer = &tail[(ID3V1_BYTES - ID3V2_HEADER_BYTES) as usize..];
    Ok(if ape_footer.starts_with(b"APETAGEX") {
        let header = if ape_footer[23] & 0x80 != 0 { APE_HEADER_BYTES } else { 0 };
        Some(header + little_endian(&ape_footer[12..16]).max(APE_HEADER_BYTES))
    } else if id3v2_footer.starts_with(b"3DI") {
        id3v2_size(id3v2_footer)
    } else {
        tail.starts_with(b"TAG").then_some(ID3V1_BYTES)
    })
}
