//! MP4, M4A and QuickTime files.
//!
//! symphonia's reader ignores the edit list, which says where in the packets the recording starts and ends. Without it
//! every event would be late by the encoder's delay, or by seconds in a piece that was cut from a longer recording.

use std::io;
use std::ops::Range;

use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::io::ReadBytes;
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;
use symphonia::default::formats::IsoMp4Reader;

use super::container::Container;
use super::source::{Source, big_endian};
use super::stream::{Demuxer, Stream};
use super::{Cause, aac, opus, tags};

/// How much of the user's metadata is searched for iTunes' note of the delay.
const METADATA_BYTES: usize = 1 << 24;

pub(super) fn open(source: Source) -> Result<Stream, Cause> {
    let mut source = tags::without_trailing(source)?;
    let whole = 0..source.len();
    let boxes = children(&mut source, whole.clone())?;
    if boxes
        .iter()
        .any(|child| child.body.end > whole.end && matches!(&child.kind, b"mdat" | b"moov" | b"moof"))
    {
        return Err(Cause::ENDS_EARLY);
    }
    let movie = find(&mut source, whole, &[b"moov"])?
        .ok_or(Cause::Incomplete("it lacks its index, which a recorder writes last"))?;
    let mut bytes = source.stream();
    // The reader expects to be just past the first box's size.
    bytes.read_quad_bytes()?;
    let container = Container::new("MP4", IsoMp4Reader::try_new(bytes, Default::default()))?;
    let parameters = container.parameters.clone();
    // The reader takes all wider samples for little-endian, which they mostly are not.
    let wide = [CODEC_ID_PCM_S24LE, CODEC_ID_PCM_S32LE, CODEC_ID_PCM_F32LE, CODEC_ID_PCM_F64LE];
    if wide.contains(&parameters.codec) {
        return Err(Cause::Unsupported("QuickTime with PCM audio of more than 16 bits".into()));
    }
    let edit = match edit(&mut source, movie.clone(), &container)? {
        Some(edit) => edit,
        None if parameters.codec == CODEC_ID_OPUS => {
            Edit { delay: opus::Header::of(&parameters)?.pre_skip, length: None }
        }
        None => itunes_edit(&mut source, movie)?.unwrap_or_default(),
    };
    let has_exact_durations = parameters.codec == CODEC_ID_AAC;
    let mut stream = Stream::new(Mp4(container), parameters)?;
    stream.delay = edit.delay;
    stream.limit = edit.length.unwrap_or(u64::MAX);
    stream.has_exact_durations = has_exact_durations;
    Ok(stream)
}

struct Mp4(Container);

impl Demuxer for Mp4 {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        let Some(mut packet) = self.0.next_packet()? else { return Ok(None) };
        if self.0.parameters.codec == CODEC_ID_AAC {
            // Phones give packets the durations that their clocks measured, so only the last one's says anything: how
            // much of it is not padding.
            let stated = self.0.frames(packet.dur.get());
            let is_padded = self.0.peek()?.is_none() && (1..aac::PACKET_FRAMES).contains(&stated);
            packet.dur = Duration::new(if is_padded { stated } else { aac::PACKET_FRAMES });
            packet.trim_end = Duration::new(aac::PACKET_FRAMES - packet.dur.get());
        }
        Ok(Some(packet))
    }
}

struct Mp4Box {
    kind: [u8; 4],
    body: Range<u64>,
}

fn children(source: &mut Source, parent: Range<u64>) -> io::Result<Vec<Mp4Box>> {
    let mut boxes = Vec::new();
    let mut offset = parent.start;
    while offset.saturating_add(8) <= parent.end.min(source.len()) {
        let header: [u8; 16] = source.array(offset)?;
        let (header_bytes, size) = match big_endian(&header[..4]) {
            0 => (8, parent.end - offset),
            1 => (16, big_endian(&header[8..])),
            size => (8, size),
        };
        let end = offset.saturating_add(size.max(header_bytes));
        boxes.push(Mp4Box { kind: source.array(offset + 4)?, body: offset + header_bytes..end });
        offset = end;
    }
    Ok(boxes)
}

/// The body of the first box at `path` below `parent`.
fn find(source: &mut Source, parent: Range<u64>, path: &[&[u8; 4]]) -> io::Result<Option<Range<u64>>> {
    let Some((&kind, deeper)) = path.split_first() else { return Ok(Some(parent)) };
    match children(source, parent)?.into_iter().find(|child| child.kind == *kind) {
        Some(child) => find(source, child.body, deeper),
        None => Ok(None),
    }
}

/// The number that follows the two dates in a header box: a movie's time scale, or a track's ID.
fn number_after_dates(source: &mut Source, parent: Range<u64>, kind: &[u8; 4]) -> io::Result<u64> {
    let Some(body) = find(source, parent, &[kind])? else { return Ok(0) };
    let dates_end = if source.has(body.start, &[1])? { 20 } else { 12 };
    Ok(big_endian(source.peek(body.start + dates_end, 4)?))
}

/// The part of the decoded samples that is the recording.
#[derive(Default)]
struct Edit {
    delay: u64,
    length: Option<u64>,
}

fn edit(source: &mut Source, movie: Range<u64>, container: &Container) -> Result<Option<Edit>, Cause> {
    let mut list = None;
    for track in children(source, movie.clone())?.into_iter().filter(|child| &child.kind == b"trak") {
        if number_after_dates(source, track.body.clone(), b"tkhd")? == u64::from(container.track.id) {
            list = find(source, track.body, &[b"edts", b"elst"])?;
        }
    }
    let Some(list) = list else { return Ok(None) };
    let ticks_per_second = number_after_dates(source, movie, b"mvhd")?.max(1);
    let width = if source.has(list.start, &[1])? { 8 } else { 4 };
    let entries =
        source.peek(list.start + 8, (list.end - list.start).saturating_sub(8).min(4096) as usize)?;
    // An entry that starts at -1 only delays the sound against the picture.
    let mut entries = entries.chunks_exact(2 * width + 4).filter(|entry| entry[width] < 0x80);
    let Some(entry) = entries.next() else { return Ok(None) };
    if entries.next().is_some() {
        return Err(Cause::Unsupported("an MP4 file that plays several excerpts of its audio".into()));
    }
    let delay = container.frames(big_endian(&entry[width..2 * width]));
    let rate = u64::from(container.parameters.sample_rate.unwrap_or(0));
    let length = big_endian(&entry[..width]).saturating_mul(rate) / ticks_per_second;
    // The length is rounded to the movie's coarse ticks, so it counts only where it is more than a tick short of the
    // packets.
    let available = container.frames(container.track.duration.map_or(0, Duration::get)).saturating_sub(delay);
    let is_cut = length > 0 && length.saturating_add(rate / ticks_per_second) < available;
    Ok(Some(Edit { delay, length: is_cut.then_some(length) }))
}

/// Apple's encoders write the delay, the padding and the length in a comment, in hexadecimal.
fn itunes_edit(source: &mut Source, movie: Range<u64>) -> io::Result<Option<Edit>> {
    const KEY: &[u8] = b"iTunSMPB";
    const VALUE_HEADER_BYTES: usize = 16;
    let Some(metadata) = find(source, movie, &[b"udta"])? else { return Ok(None) };
    let bytes = source.peek(metadata.start, METADATA_BYTES.min((metadata.end - metadata.start) as usize))?;
    let parse = || {
        let key = bytes.windows(KEY.len()).position(|window| window == KEY)?;
        let value = bytes.get(key + KEY.len() + VALUE_HEADER_BYTES..)?.utf8_chunks().next()?.valid();
        let mut numbers = value.split_ascii_whitespace().map(|digits| u64::from_str_radix(digits, 16).ok());
        let delay = numbers.nth(1)??;
        Some(Edit { delay, length: numbers.nth(1)?.filter(|&length| length > 0) })
    };
    Ok(parse())
}
