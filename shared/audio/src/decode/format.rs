//! Recognises a file's format by its first bytes, and chooses the demuxer.

use std::path::Path;

use super::source::Source;
use super::stream::Stream;
use super::uncompressed::{aiff, au, caf, wav};
use super::{Cause, flac, matroska, mp4, mpeg, ogg, tags};

/// How far into a file the audio is looked for, when its first bytes are not recognised.
const SEARCH_BYTES: usize = 1 << 20;

const TRANSPORT_PACKET_BYTES: usize = 188;
/// Enough for every signature, of which a transport stream's is the longest.
const SIGNATURE_BYTES: usize = 3 * TRANSPORT_PACKET_BYTES + 8;

/// Formats that are only named. FFmpeg converts them all.
const UNSUPPORTED: [(&[u8], &str); 21] = [
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", "Windows Media audio (WMA)"),
    (b"#!AMR", "AMR audio"),
    (b"wvpk", "WavPack audio"),
    (b"MAC ", "Monkey's Audio (APE)"),
    (b"TTA1", "True Audio (TTA)"),
    (b"tBaK", "TAK audio"),
    (b"ajkg", "Shorten audio"),
    (b"MPCK", "Musepack audio"),
    (b"MP+", "Musepack audio"),
    (b"\x0b\x77", "AC-3 audio"),
    (b"\x7f\xfe\x80\x01", "DTS audio"),
    (b"DSD ", "DSD audio"),
    (b"FRM8", "DSD audio"),
    (b"NIST_1A", "NIST SPHERE audio"),
    (b"Creative Voice", "Creative Voice audio (VOC)"),
    (b"\x02dss", "dictation audio (DSS)"),
    (b"\x03dss", "dictation audio (DSS)"),
    (b".RMF", "RealMedia"),
    (b".ra\xfd", "RealAudio"),
    (b"FLV\x01", "Flash video"),
    (b"\0\0\x01\xba", "an MPEG program stream"),
];

enum Format {
    Readable(fn(Source) -> Result<Stream, Cause>),
    Refused(Cause),
}

fn identify(head: &[u8]) -> Option<Format> {
    let has =
        |offset: usize, signature: &[u8]| head.get(offset..).is_some_and(|at| at.starts_with(signature));
    let unsupported = |kind: &str| Format::Refused(Cause::Unsupported(kind.into()));
    let is_transport_stream =
        |first: usize, step: usize| (0..3).all(|packet| has(first + packet * step, b"G"));
    Some(match head.first_chunk()? {
        b"RIFF" | b"RIFX" | b"RF64" | b"BW64" if has(8, b"WAVE") => Format::Readable(wav::open),
        b"riff" if has(24, b"wave") => Format::Readable(wav::open),
        b"RIFF" if has(8, b"AVI ") => unsupported("AVI video"),
        b"FORM" if has(8, b"AIF") => Format::Readable(aiff::open),
        b".snd" => Format::Readable(au::open),
        b"caff" => Format::Readable(caf::open),
        b"fLaC" => Format::Readable(flac::open),
        b"OggS" => Format::Readable(ogg::open),
        b"\x1a\x45\xdf\xa3" => Format::Readable(matroska::open),
        b"WAac" => Format::Refused(Cause::Proprietary { kind: "WAC audio", program: wav::KALEIDOSCOPE }),
        _ if has(4, b"ftyp") => Format::Readable(mp4::open),
        _ if !head.is_ascii()
            && (is_transport_stream(0, TRANSPORT_PACKET_BYTES)
                || is_transport_stream(4, TRANSPORT_PACKET_BYTES + 4)) =>
        {
            unsupported("an MPEG transport stream")
        }
        _ => unsupported(UNSUPPORTED.iter().find(|(signature, _)| has(0, signature))?.1),
    })
}

/// Opens the first recording in `source`.
pub(super) fn open(source: Source) -> Result<Stream, Cause> {
    if source.len() == 0 {
        return Err(Cause::NotAudio("empty"));
    }
    let mut source = tags::without_leading(source)?;
    if source.len() == 0 {
        return Err(Cause::Incomplete("it ends with its tags, before any audio"));
    }
    let head = source.peek(0, SIGNATURE_BYTES)?;
    match identify(head) {
        Some(Format::Readable(open)) => return open(source),
        Some(Format::Refused(cause)) => return Err(cause),
        None if head.starts_with(b"\0\x05\x16\x07") => {
            return Err(Cause::NotAudio(
                "the metadata that macOS keeps beside a file, and not the file itself",
            ));
        }
        None if head.starts_with(b"version https://git-lfs") => {
            return Err(Cause::NotAudio("a Git LFS pointer; fetch the audio with `git lfs pull`"));
        }
        None => {}
    }
    if mpeg::first_frame(&mut source, 1)?.is_some() {
        return mpeg::open(source);
    }
    // Some taggers pad a tag beyond its stated size, and a recording of a broadcast begins anywhere.
    let start = source.peek(0, SEARCH_BYTES)?;
    let is_text = start.iter().take(SIGNATURE_BYTES).all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
    let is_signature = |bytes: &[u8]| matches!(bytes, b"fLaC" | b"OggS" | b"RIFF");
    let signed =
        start.windows(4).position(is_signature).and_then(|at| Some((at as u64, identify(&start[at..])?)));
    let mpeg_frame =
        mpeg::first_frame(&mut source, signed.as_ref().map_or(SEARCH_BYTES as u64, |found| found.0))?;
    match (mpeg_frame, signed) {
        (Some(_), _) => mpeg::open(source),
        (None, Some((at, Format::Readable(open)))) => open(source.after(at)),
        _ if is_text => Err(Cause::NotAudio("text, such as a web page, and not audio")),
        _ => Err(Cause::Unrecognised),
    }
}

/// Whether a file begins as audio or video does, whatever its name.
pub fn looks_like_audio(path: &Path) -> bool {
    let look = || -> std::io::Result<bool> {
        let mut source = tags::without_leading(Source::open(path)?)?;
        let is_signed = identify(source.peek(0, SIGNATURE_BYTES)?).is_some();
        Ok(is_signed || mpeg::first_frame(&mut source, 1)?.is_some())
    };
    look().unwrap_or(false)
}
