//! FLAC files.
//!
//! A frame does not state its size, so it ends where its checksum comes out right and something else begins.
//! symphonia's reader also wants the frames' numbers to rise, and drops without a word those that are damaged or that
//! follow a join.

use std::io;

use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi};
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_FLAC;
use symphonia::core::io::Monitor;
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};

use super::source::{Source, big_endian};
use super::stream::{Demuxer, Stream};
use super::{Cause, tags};

const STREAM_INFO_OFFSET: u64 = 8;
const STREAM_INFO_BYTES: usize = 34;
/// Where FFmpeg puts its name, which is at the start of the comments that follow the stream's description.
const VENDOR_OFFSET: u64 = 50;

const MAX_HEADER_BYTES: usize = 16;
/// The searches for a frame's edge double from the first of these sizes, up to twice the largest possible frame.
const SEARCH_BYTES: [usize; 2] = [1 << 12, 1 << 22];

struct Flac {
    source: Source,
    first_frame: u64,
    offset: u64,
    frames: u64,
    /// It is 0 if the encoder did not know it.
    stated_frames: u64,
    /// Cutting with `ffmpeg -c copy` leaves the length of the original in the header.
    length_may_be_stale: bool,
    /// The samples in every frame but the last, unless frames are numbered by their first samples.
    block_frames: u64,
}

struct FrameHeader {
    /// The frame's place in the stream, counted in frames or in samples.
    number: u64,
    counts_samples: bool,
    frames: u64,
}

pub(super) fn open(source: Source) -> Result<Stream, Cause> {
    let mut source = tags::without_trailing(source)?;
    let first_frame = metadata_end(&mut source)?;
    if first_frame > source.len() {
        return Err(Cause::Incomplete("it ends within its header"));
    }
    let info: [u8; STREAM_INFO_BYTES] = source.array(STREAM_INFO_OFFSET)?;
    let mut parameters = AudioCodecParameters::new();
    parameters.for_codec(CODEC_ID_FLAC).with_extra_data(info.into());
    parameters.with_sample_rate((big_endian(&info[10..13]) >> 4) as u32);
    let demuxer = Flac {
        first_frame,
        offset: first_frame,
        frames: 0,
        stated_frames: big_endian(&info[13..18]) & ((1 << 36) - 1),
        length_may_be_stale: tags::is_by_ffmpeg(source.peek(VENDOR_OFFSET, 8)?),
        block_frames: big_endian(&info[2..4]),
        source,
    };
    Stream::new(demuxer, parameters)
}

fn metadata_end(source: &mut Source) -> io::Result<u64> {
    let mut offset = 4;
    while offset <= source.len() {
        let header: [u8; 4] = source.array(offset)?;
        offset += 4 + big_endian(&header[1..]);
        if header[0] & 0x80 != 0 {
            break;
        }
    }
    Ok(offset)
}

impl FrameHeader {
    /// The header that `bytes` start with, if it passes its checksum.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let &[0xff, sync @ (0xf8 | 0xf9), codes, _channels, lead, ref rest @ ..] = bytes else { return None };
        let mut rest = rest;
        // The number is coded as a character is in UTF-8.
        let continuation = rest.split_off(..(lead.leading_ones() as usize).saturating_sub(1))?;
        let high_bits = u64::from(lead) & (0x7f >> lead.leading_ones());
        let number = continuation.iter().fold(high_bits, |number, byte| number << 6 | u64::from(byte & 0x3f));
        let frames = match codes >> 4 {
            0 => return None,
            1 => 192,
            code @ 2..=5 => 144 << code,
            code @ (6 | 7) => big_endian(rest.split_off(..usize::from(code) - 5)?) + 1,
            code => 1 << code,
        };
        let rate_bytes = match codes & 0xf {
            12 => 1,
            13 | 14 => 2,
            _ => 0,
        };
        let mut checksum = Crc8Ccitt::new(0);
        checksum.process_buf_bytes(bytes.get(..=bytes.len() - rest.len() + rate_bytes)?);
        (checksum.crc() == 0).then_some(Self { number, counts_samples: sync == 0xf9, frames })
    }
}

/// Whether `bytes` end with their own checksum.
fn is_whole(bytes: &[u8]) -> bool {
    let mut checksum = Crc16Ansi::new(0);
    checksum.process_buf_bytes(bytes);
    checksum.crc() == 0
}

/// Whether another file, or a tag, begins here.
fn is_file_start(bytes: &[u8]) -> bool {
    bytes.starts_with(b"fLaC") || bytes.starts_with(b"ID3")
}

fn search_sizes() -> impl Iterator<Item = usize> {
    let [first, last] = SEARCH_BYTES;
    std::iter::successors(Some(first), move |&size| (size < last).then_some(2 * size))
}

impl Flac {
    /// The size of the frame at `self.offset`, unless it is damaged.
    fn frame_bytes(&mut self) -> io::Result<Option<usize>> {
        let mut checksum = Crc16Ansi::new(0);
        let mut summed = 0;
        let mut searched = 1;
        for size in search_sizes() {
            let bytes = self.source.peek(self.offset, size + MAX_HEADER_BYTES)?;
            let reaches_end = bytes.len() <= size;
            let candidates = memchr::memchr3_iter(0xff, b'f', b'I', &bytes[searched..size.min(bytes.len())]);
            let edges = candidates
                .map(|index| searched + index)
                .filter(|&at| FrameHeader::parse(&bytes[at..]).is_some() || is_file_start(&bytes[at..]));
            for edge in edges.chain(reaches_end.then_some(bytes.len())) {
                checksum.process_buf_bytes(&bytes[summed..edge]);
                summed = edge;
                if checksum.crc() == 0 {
                    return Ok(Some(edge));
                }
            }
            if reaches_end {
                break;
            }
            searched = size;
        }
        Ok(None)
    }

    /// The number of the first frame after `offset`.
    fn number_after(&mut self, offset: u64) -> Option<u64> {
        search_sizes().find_map(|size| {
            let bytes = self.source.peek(offset.max(self.first_frame), size).ok()?;
            memchr::memchr_iter(0xff, bytes).find_map(|at| Some(FrameHeader::parse(&bytes[at..])?.number))
        })
    }

    /// The header of the frame that ends the file, if a whole one does.
    fn last_header(&mut self) -> Option<FrameHeader> {
        search_sizes().find_map(|size| {
            let bytes = self.source.peek(self.source.len().saturating_sub(size as u64), size).ok()?;
            let headers = memchr::memrchr_iter(0xff, bytes)
                .filter_map(|at| Some((at, FrameHeader::parse(&bytes[at..])?)));
            // One false header within a frame is rare, so more are not worth their checksums.
            headers.take(2).find(|&(at, _)| is_whole(&bytes[at..])).map(|(_, header)| header)
        })
    }
}

impl Demuxer for Flac {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        let upcoming = self.source.peek(self.offset, MAX_HEADER_BYTES)?;
        if upcoming.is_empty() || is_file_start(upcoming) {
            // A download that is cut short almost never ends with a whole frame, but a piece that was cut on purpose
            // does.
            let is_complete = self.length_may_be_stale || self.frames >= self.stated_frames;
            return if is_complete { Ok(None) } else { Err(Cause::Truncated(self.frames)) };
        }
        let header = FrameHeader::parse(upcoming).ok_or(Cause::Truncated(self.frames))?;
        let size = self.frame_bytes()?.ok_or(Cause::Truncated(self.frames))?;
        let packet = Packet::new(
            0,
            Timestamp::ZERO,
            Duration::new(header.frames),
            self.source.peek(self.offset, size)?,
        );
        self.offset += size as u64;
        self.frames += header.frames;
        Ok(Some(packet))
    }

    /// The header's length, if the first and the last frame agree with it.
    fn total_frames(&mut self) -> Option<u64> {
        let first = FrameHeader::parse(self.source.peek(self.first_frame, MAX_HEADER_BYTES).ok()?)?;
        let last = self.last_header()?;
        let end = last.number * if last.counts_samples { 1 } else { self.block_frames } + last.frames;
        // Files of one length that were joined pass that test too, but their frames' numbers start again.
        let numbers = self.source.sample_offsets().into_iter().filter_map(|offset| self.number_after(offset));
        (numbers.is_sorted() && first.number == 0 && end == self.stated_frames).then_some(end)
    }

    fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        let mut next = tags::without_leading(self.source.after(self.offset))?;
        Ok(next.has(0, b"fLaC")?.then_some(next))
    }
}
