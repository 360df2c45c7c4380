//! MP3, MP2 and ADTS AAC files, which are bare sequences of frames.
//!
//! The frames are counted before they are decoded. A length in the header is often absent or wrong, as in a file that
//! was written to a pipe or joined with `cat`, and symphonia's reader would drop everything beyond it.

mod header;

use std::io;

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_AAC;
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};

use self::header::{Header, Summary};
use super::source::Source;
use super::stream::{Demuxer, Stream};
use super::{Cause, aac, tags};

/// Other bytes look like a header now and then, but not this many times in a row at the right distances.
const FRAMES_TO_TRUST: usize = 4;

/// More unknown bytes between two frames than this many frames hold are lost audio, and not the remains of a cut.
const MAX_GAP_FRAMES: u64 = 2;

/// More unknown bytes than this after the last frame are missing audio, and not padding or an unknown tag.
const MAX_TRAILING_BYTES: u64 = 1 << 16;

struct Frame {
    offset: u64,
    header: Header,
    /// Bytes before it that are neither a frame nor a tag.
    gap: u64,
}

/// Finds one frame after another.
struct Frames {
    source: Source,
    offset: u64,
    /// The frame that ends at `offset`.
    previous: Option<Header>,
    ends_within_frame: bool,
    /// Unknown bytes after the last frame, once the end has been reached.
    trailing_bytes: u64,
}

/// Where the first frame starts, if that is before `limit`.
pub(super) fn first_frame(source: &mut Source, limit: u64) -> io::Result<Option<u64>> {
    for offset in 0..limit.min(source.len()) {
        if trusted_header(source, offset)?.is_some() {
            return Ok(Some(offset));
        }
    }
    Ok(None)
}

fn trusted_header(source: &mut Source, offset: u64) -> io::Result<Option<Header>> {
    let Some(first) = Header::parse(source.array(offset)?) else { return Ok(None) };
    let mut next = offset + first.frame_bytes;
    for count in 1..FRAMES_TO_TRUST {
        match Header::parse(source.array(next)?) {
            Some(header) if header.format == first.format => next += header.frame_bytes,
            // A very short recording has fewer frames.
            _ if next == source.len() || (count > 1 && next > source.len()) => break,
            _ if tags::size_at(source, next)?.is_some() => break,
            _ => return Ok(None),
        }
    }
    Ok(Some(first))
}

impl Frames {
    fn new(source: Source) -> Self {
        Self { source, offset: 0, previous: None, ends_within_frame: false, trailing_bytes: 0 }
    }

    fn next(&mut self) -> io::Result<Option<Frame>> {
        let mut gap = 0;
        while self.offset < self.source.len() {
            let offset = self.offset;
            let previous = self.previous.take();
            let header = match Header::parse(self.source.array(offset)?) {
                Some(header) if previous.is_some_and(|previous| previous.format == header.format) => {
                    Some(header)
                }
                Some(_) => trusted_header(&mut self.source, offset)?,
                None => None,
            };
            if let Some(header) = header {
                self.offset += header.frame_bytes;
                self.previous = Some(header);
                self.ends_within_frame = self.offset > self.source.len();
                return Ok((!self.ends_within_frame).then_some(Frame { offset, header, gap }));
            }
            // Within unknown bytes, only a tag with a longer signature than ID3v1's three letters is believed.
            let is_believed = gap == 0 || !self.source.has(offset, b"TAG")?;
            match tags::size_at(&mut self.source, offset)?.filter(|_| is_believed) {
                Some(size) => self.offset += size,
                None => {
                    self.offset += 1;
                    gap += 1;
                }
            }
        }
        self.trailing_bytes = gap;
        Ok(None)
    }

    /// The bytes that a decoder takes.
    fn payload(&mut self, frame: &Frame) -> io::Result<&[u8]> {
        let Header { frame_bytes, payload_start, .. } = frame.header;
        self.source.peek(frame.offset + payload_start, (frame_bytes - payload_start) as usize)
    }

    fn summary(&mut self, frame: &Frame) -> io::Result<Option<Summary>> {
        Ok(Summary::parse(&frame.header, self.payload(frame)?))
    }
}

/// The frames that follow one summary.
struct Section {
    summary: Summary,
    frames: u64,
    bytes: u64,
}

impl Section {
    /// Some encoders count the summary's own frame, so the audio is short only if the bytes are short too.
    fn is_short(&self) -> bool {
        self.frames < self.summary.frames && self.summary.bytes.is_none_or(|bytes| self.bytes < bytes)
    }
}

pub(super) fn open(source: Source) -> Result<Stream, Cause> {
    let source = tags::without_trailing(source)?;
    let mut walk = Frames::new(source.after(0));
    let mut upcoming = walk.next()?;
    let first = upcoming.as_ref().ok_or(Cause::Incomplete("it ends within its first frame"))?;
    let format = first.header.format;
    let opening_summary = walk.summary(first)?.unwrap_or_default();

    let mut section = Section { summary: Summary::default(), frames: 0, bytes: 0 };
    let mut frames = 0;
    // Frames of another rate or channel count need another decoder, so they are another recording.
    while let Some(frame) = upcoming.take_if(|frame| frame.header.format == format) {
        match walk.summary(&frame)? {
            Some(_) if section.is_short() => break,
            Some(summary) => section = Section { summary, frames: 0, bytes: 0 },
            None if frames > 0 && frame.gap > MAX_GAP_FRAMES * frame.header.frame_bytes => {
                return Err(Cause::Truncated(frames * format.samples));
            }
            None => {
                section.frames += 1;
                frames += 1;
            }
        }
        section.bytes += frame.header.frame_bytes;
        upcoming = walk.next()?;
    }
    let total = frames * format.samples;
    // A download that reserved its space and then stopped is blank from there on.
    let is_unfinished = walk.trailing_bytes > MAX_TRAILING_BYTES && section.frames != section.summary.frames;
    // An MP3 without a summary may end anywhere, since recorders and stream rippers stop within a frame.
    if section.is_short() || is_unfinished || (walk.ends_within_frame && format.codec == CODEC_ID_AAC) {
        return Err(Cause::Truncated(total.saturating_sub(opening_summary.delay)));
    }

    let end = upcoming.as_ref().map_or(source.len(), |frame| frame.offset);
    let mut parameters = AudioCodecParameters::new();
    parameters.for_codec(format.codec).with_sample_rate(format.sample_rate);
    parameters.with_channels(Channels::Discrete(format.channels));
    if format.codec == CODEC_ID_AAC {
        require_plain_aac(Frames::new(source.slice(0..end)))?;
    }
    let next = upcoming.map(|frame| source.after(frame.offset));
    let mut stream =
        Stream::new(Mpeg { frames: Frames::new(source.after(0)), end, total, next }, parameters)?;
    stream.delay = opening_summary.delay;
    // In a joined file the first part's padding is in the middle, where players keep it.
    if frames == opening_summary.frames {
        stream.limit = total.saturating_sub(opening_summary.delay + opening_summary.padding);
    }
    Ok(stream)
}

fn require_plain_aac(mut frames: Frames) -> Result<(), Cause> {
    let mut packets = Vec::new();
    while packets.len() < aac::PACKETS_TO_JUDGE
        && let Some(frame) = frames.next()?
    {
        if !frame.header.is_decodable {
            return Err(aac::other_profile());
        }
        packets.push(frames.payload(&frame)?.to_vec());
    }
    aac::require_no_sbr(packets.iter().map(Vec::as_slice))
}

struct Mpeg {
    frames: Frames,
    /// Where the next recording starts.
    end: u64,
    total: u64,
    next: Option<Source>,
}

impl Demuxer for Mpeg {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        while let Some(frame) = self.frames.next()?.filter(|frame| frame.offset < self.end) {
            if self.frames.summary(&frame)?.is_none() {
                let duration = Duration::new(frame.header.format.samples);
                return Ok(Some(Packet::new(0, Timestamp::ZERO, duration, self.frames.payload(&frame)?)));
            }
        }
        Ok(None)
    }

    fn total_frames(&mut self) -> Option<u64> {
        Some(self.total)
    }

    fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        Ok(self.next.take())
    }
}
