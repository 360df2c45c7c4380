//! WAV, AIFF, CAF and AU files, whose audio is a run of blocks of one size.
//!
//! symphonia decodes the blocks, but its readers of these formats refuse RF64, Wave64, many channels, and the wrong
//! size fields that recorders write. Each submodule reads one format's header into an [`Encoding`].

pub(super) mod aiff;
pub(super) mod au;
pub(super) mod caf;
mod chunks;
pub(super) mod wav;

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters};
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};

use self::chunks::Extent;
use super::Cause;
use super::source::Source;
use super::stream::{Demuxer, Stream};

const MAX_CHANNELS: u64 = 1024;

/// Blocks are decoded together up to this size, which stays in the CPU's cache.
const PACKET_BYTES: u64 = 1 << 14;

/// How one sample is stored.
#[derive(Clone, Copy)]
enum Sample {
    Signed {
        bytes: u64,
        is_big_endian: bool,
    },
    Float {
        bytes: u64,
        is_big_endian: bool,
    },
    Unsigned8,
    ALaw,
    MuLaw,
    /// Blocks of this many bytes hold all the channels.
    ImaAdpcm {
        block_bytes: u64,
    },
    MicrosoftAdpcm {
        block_bytes: u64,
    },
    AppleAdpcm,
}

#[derive(Clone, Copy)]
struct Encoding {
    sample: Sample,
    channels: u64,
    sample_rate: u32,
}

impl Encoding {
    fn codec(&self) -> Result<AudioCodecId, Cause> {
        let choose = |is_big_endian, big, little| if is_big_endian { big } else { little };
        Ok(match self.sample {
            Sample::Signed { bytes: 1, .. } => CODEC_ID_PCM_S8,
            Sample::Signed { bytes: 2, is_big_endian } => {
                choose(is_big_endian, CODEC_ID_PCM_S16BE, CODEC_ID_PCM_S16LE)
            }
            Sample::Signed { bytes: 3, is_big_endian } => {
                choose(is_big_endian, CODEC_ID_PCM_S24BE, CODEC_ID_PCM_S24LE)
            }
            Sample::Signed { bytes: 4, is_big_endian } => {
                choose(is_big_endian, CODEC_ID_PCM_S32BE, CODEC_ID_PCM_S32LE)
            }
            Sample::Float { bytes: 4, is_big_endian } => {
                choose(is_big_endian, CODEC_ID_PCM_F32BE, CODEC_ID_PCM_F32LE)
            }
            Sample::Float { bytes: 8, is_big_endian } => {
                choose(is_big_endian, CODEC_ID_PCM_F64BE, CODEC_ID_PCM_F64LE)
            }
            Sample::Signed { bytes, .. } | Sample::Float { bytes, .. } => {
                return Err(Cause::Unsupported(format!("PCM audio of {} bits", 8 * bytes)));
            }
            Sample::Unsigned8 => CODEC_ID_PCM_U8,
            Sample::ALaw => CODEC_ID_PCM_ALAW,
            Sample::MuLaw => CODEC_ID_PCM_MULAW,
            Sample::ImaAdpcm { .. } => CODEC_ID_ADPCM_IMA_WAV,
            Sample::MicrosoftAdpcm { .. } => CODEC_ID_ADPCM_MS,
            Sample::AppleAdpcm => CODEC_ID_ADPCM_IMA_QT,
        })
    }

    fn block_bytes(&self) -> u64 {
        match self.sample {
            Sample::Signed { bytes, .. } | Sample::Float { bytes, .. } => bytes * self.channels,
            Sample::Unsigned8 | Sample::ALaw | Sample::MuLaw => self.channels,
            Sample::ImaAdpcm { block_bytes } | Sample::MicrosoftAdpcm { block_bytes } => block_bytes,
            Sample::AppleAdpcm => 34 * self.channels,
        }
    }

    /// The samples in each channel of a block's first `bytes`. An ADPCM block starts with a header that holds one or
    /// two.
    fn frames_in_block(&self, bytes: u64) -> u64 {
        let per_channel = bytes / self.channels;
        match self.sample {
            Sample::ImaAdpcm { .. } => per_channel.checked_sub(4).map_or(0, |coded| 1 + coded / 4 * 8),
            Sample::MicrosoftAdpcm { .. } => {
                bytes.checked_sub(7 * self.channels).map_or(0, |coded| 2 + 2 * coded / self.channels)
            }
            Sample::AppleAdpcm => bytes / self.block_bytes() * 64,
            _ => bytes / self.block_bytes(),
        }
    }

    fn frames(&self, bytes: u64) -> u64 {
        let block = self.block_bytes();
        bytes / block * self.frames_in_block(block) + self.frames_in_block(bytes % block)
    }

    fn open(self, source: &Source, extent: Extent) -> Result<Stream, Cause> {
        let codec = self.codec()?;
        if !(1..=MAX_CHANNELS).contains(&self.channels) {
            return Err(Cause::malformed(format_args!(
                "it has {} channels, and not 1 to {MAX_CHANNELS}",
                self.channels
            )));
        }
        let block_bytes = self.block_bytes();
        if block_bytes == 0 || self.frames_in_block(block_bytes) == 0 {
            return Err(Cause::malformed("its blocks are too small to hold a sample"));
        }
        let audio = source.slice(extent.audio);
        let total = self.frames(audio.len());
        if extent.is_cut_short {
            return Err(Cause::Truncated(total));
        }
        let packet_bytes = (PACKET_BYTES / block_bytes).max(1) * block_bytes;
        let mut parameters = AudioCodecParameters::new();
        parameters
            .for_codec(codec)
            .with_sample_rate(self.sample_rate)
            .with_channels(Channels::Discrete(self.channels as u16))
            .with_frames_per_block(self.frames_in_block(block_bytes))
            .with_max_frames_per_packet(self.frames(packet_bytes));
        let next = extent.next_file.map(|offset| source.after(offset));
        let mut stream =
            Stream::new(Blocks { audio, encoding: self, packet_bytes, offset: 0, next }, parameters)?;
        stream.limit = total;
        Ok(stream)
    }
}

struct Blocks {
    audio: Source,
    encoding: Encoding,
    packet_bytes: u64,
    offset: u64,
    next: Option<Source>,
}

impl Demuxer for Blocks {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        let mut bytes = self.audio.peek(self.offset, self.packet_bytes as usize)?.to_vec();
        self.offset += bytes.len() as u64;
        if self.encoding.frames(bytes.len() as u64) == 0 {
            return Ok(None);
        }
        // The decoders take whole blocks. The stream's limit drops what the filling decodes to.
        bytes.resize(bytes.len().next_multiple_of(self.encoding.block_bytes() as usize), 0);
        let duration = Duration::new(self.encoding.frames(bytes.len() as u64));
        Ok(Some(Packet::new(0, Timestamp::ZERO, duration, bytes)))
    }

    fn total_frames(&mut self) -> Option<u64> {
        Some(self.encoding.frames(self.audio.len()))
    }

    fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        Ok(self.next.take())
    }
}
