//! Vorbis, Opus and FLAC in Ogg.
//!
//! symphonia's reader skips a damaged page without a word, so the pages are checked here too. That also finds where the
//! next recording starts in a chain of them.

use std::collections::HashMap;

use symphonia::core::checksum::Crc32;
use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::io::Monitor;
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;
use symphonia::default::formats::OggReader;

use super::container::Container;
use super::source::{Source, little_endian};
use super::stream::{Demuxer, Stream};
use super::{Cause, opus, tags};

const PAGE_HEADER_BYTES: usize = 27;
/// The first packet follows the header and a table of one entry.
const FIRST_PACKET: u64 = PAGE_HEADER_BYTES as u64 + 1;
/// The comments, which name the program that wrote the file, start on the second page.
const VENDOR_SEARCH_BYTES: usize = 512;
const PAGE_SEARCH_BYTES: usize = 1 << 15;

pub(super) fn open(mut source: Source) -> Result<Stream, Cause> {
    if source.has(FIRST_PACKET, b"Speex")? {
        return Err(Cause::Unsupported("Speex audio".into()));
    }
    // The usual file is checked only once it has been decoded, so that measuring it reads next to nothing.
    let is_plain = is_one_vorbis_stream(&mut source)?;
    let end = if is_plain { source.len() } else { check_pages(&mut source)? };
    let reader = OggReader::try_new(source.slice(0..end).stream(), Default::default());
    // The pages are whole, so the reader can have failed only to find a stream that it knows.
    let mut container = Container::new("Ogg", reader).map_err(|cause| match cause {
        Cause::Incomplete(_) => Cause::Unsupported("Ogg with an uncommon codec or layout of channels".into()),
        other => other,
    })?;
    container.may_end_abruptly = true;
    let parameters = container.parameters.clone();
    let delay = if parameters.codec == CODEC_ID_OPUS { opus::Header::of(&parameters)?.pre_skip } else { 0 };
    let first_sample =
        container.peek()?.map(|packet| packet.pts.get().saturating_add_unsigned(packet.trim_start.get()));
    // A stream that was cut from a longer one keeps that one's clock.
    let stated_frames =
        container.track.num_frames.zip(first_sample).and_then(|(end, start)| end.checked_sub_signed(start));
    let mut rest = tags::without_leading(source.after(end))?;
    let next = rest.has(0, b"OggS")?.then_some(rest);
    let mut stream = Stream::new(
        Ogg {
            container,
            stated_frames: stated_frames.filter(|_| is_plain),
            unchecked: is_plain.then_some(source),
            next,
        },
        parameters,
    )?;
    stream.delay = delay;
    Ok(stream)
}

struct Page {
    size: u64,
    is_last: bool,
    /// The samples up to its end. It is 0 in headers, and absent if no packet ends on the page.
    granule_position: Option<u64>,
    serial: u64,
    sequence: u64,
}

/// The page at `offset`, if it is whole and passes its checksum.
fn page_at(source: &mut Source, offset: u64) -> Result<Option<Page>, Cause> {
    let mut header: [u8; PAGE_HEADER_BYTES] = source.array(offset)?;
    let segments = usize::from(header[26]);
    let body = offset + PAGE_HEADER_BYTES as u64;
    let size = segments + source.peek(body, segments)?.iter().map(|&size| usize::from(size)).sum::<usize>();
    let stated_checksum = little_endian(&header[22..26]);
    header[22..26].fill(0);
    let mut checksum = Crc32::new(0);
    checksum.process_buf_bytes(&header);
    checksum.process_buf_bytes(source.peek(body, size)?);
    let is_whole = header.starts_with(b"OggS") && u64::from(checksum.crc()) == stated_checksum;
    Ok(is_whole.then(|| Page {
        size: (PAGE_HEADER_BYTES + size) as u64,
        is_last: header[5] & 4 != 0,
        granule_position: Some(little_endian(&header[6..14])).filter(|&position| position != u64::MAX),
        serial: little_endian(&header[14..18]),
        sequence: little_endian(&header[18..22]),
    }))
}

/// Where pages may start in the bytes from `offset` on. The search is long enough for the pages of usual encoders.
fn page_starts(source: &mut Source, offset: u64) -> Result<Vec<u64>, Cause> {
    let starts = memchr::memmem::find_iter(source.peek(offset, PAGE_SEARCH_BYTES)?, b"OggS");
    Ok(starts.map(|index| offset + index as u64).collect())
}

/// Whether a few pages, and the one that ends the file, belong in order to the Vorbis stream that begins it.
fn is_one_vorbis_stream(source: &mut Source) -> Result<bool, Cause> {
    let is_vorbis = source.has(FIRST_PACKET, b"\x01vorbis")?;
    let Some(mut latest) = page_at(source, 0)?.filter(|_| is_vorbis) else { return Ok(false) };
    let mut starts = Vec::new();
    for offset in source.sample_offsets() {
        starts.extend(page_starts(source, offset)?.first());
    }
    starts.extend(page_starts(source, source.len().saturating_sub(PAGE_SEARCH_BYTES as u64))?.last());
    for &start in &starts {
        match page_at(source, start)? {
            Some(page) if page.serial == latest.serial && page.sequence >= latest.sequence => latest = page,
            _ => return Ok(false),
        }
    }
    Ok(latest.is_last && starts.last().is_some_and(|start| start + latest.size == source.len()))
}

/// Returns where the first recording ends, which is where every stream that has begun has had its last page.
fn check_pages(source: &mut Source) -> Result<u64, Cause> {
    let mut latest_pages = HashMap::<u64, Page>::new();
    let mut offset = 0;
    let mut frames = 0;
    while let Some(page) = page_at(source, offset)? {
        // A recording of a broadcast has the headers, and then joins the stream at any page.
        let follows =
            |latest: &Page| page.sequence == latest.sequence + 1 || latest.granule_position == Some(0);
        if !latest_pages.remove(&page.serial).as_ref().is_none_or(follows) {
            break;
        }
        offset += page.size;
        frames = page.granule_position.unwrap_or(frames);
        if !page.is_last {
            latest_pages.insert(page.serial, page);
        } else if latest_pages.is_empty() {
            return Ok(offset);
        }
    }
    // FFmpeg marks no last page in the segments that it cuts. A download that is cut short almost never ends with a
    // page.
    let is_segment =
        offset == source.len() && frames > 0 && tags::is_by_ffmpeg(source.peek(0, VENDOR_SEARCH_BYTES)?);
    if is_segment { Ok(offset) } else { Err(Cause::Truncated(frames)) }
}

struct Ogg {
    container: Container,
    stated_frames: Option<u64>,
    /// The file, if its pages have yet to be checked.
    unchecked: Option<Source>,
    next: Option<Source>,
}

impl Demuxer for Ogg {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        let Some(mut packet) = self.container.next_packet()? else {
            self.unchecked.take().as_mut().map(check_pages).transpose()?;
            return Ok(None);
        };
        // The reader trims wherever a page's time is a little early, as it is after a remux from a format that counts
        // in milliseconds. Only the padding at the end should go.
        if packet.trim_end.get() > 0 && self.container.peek()?.is_some_and(|next| next.dur.get() > 0) {
            packet.dur = packet.dur.saturating_add(std::mem::replace(&mut packet.trim_end, Duration::ZERO));
        }
        Ok(Some(packet))
    }

    fn total_frames(&mut self) -> Option<u64> {
        self.stated_frames
    }

    fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        Ok(self.next.take())
    }
}
