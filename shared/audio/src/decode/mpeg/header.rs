//! The header of an MPEG audio or ADTS frame, and the summary that encoders put in an MP3's first frame.

use symphonia::core::codecs::audio::AudioCodecId;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_MP1, CODEC_ID_MP2, CODEC_ID_MP3};

use crate::decode::aac;
use crate::decode::source::big_endian;

// Bit rates in kbit/s, for the indices from 1 to 14.
const MPEG1_LAYER1: [u64; 14] = [32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448];
const MPEG1_LAYER2: [u64; 14] = [32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384];
const MPEG1_LAYER3: [u64; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG2_LAYER1: [u64; 14] = [32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256];
const MPEG2_OTHERS: [u64; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];

const MPEG1_RATES: [u32; 3] = [44_100, 48_000, 32_000];

/// The delay of an MP3 decoder's filter bank, which the encoder's stated delay leaves out.
const DECODER_DELAY: u64 = 529;

/// What all the frames of a recording share.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FrameFormat {
    pub codec: AudioCodecId,
    pub sample_rate: u32,
    pub channels: u16,
    /// In each channel of a frame.
    pub samples: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub format: FrameFormat,
    pub frame_bytes: u64,
    /// Where the bytes start that the decoder takes.
    pub payload_start: u64,
    /// It is false for the rare forms of ADTS: another profile than LC, or several packets in a frame.
    pub is_decodable: bool,
}

impl Header {
    pub fn parse(bytes: [u8; 8]) -> Option<Self> {
        let word = u64::from_be_bytes(bytes);
        let bits = |start: u32, count: u32| word << start >> (64 - count);
        if bits(0, 11) != 0x7ff {
            return None;
        }
        match bits(13, 2) {
            0 => Self::adts(bits),
            layer => Self::mpeg(4 - layer, bits),
        }
    }

    fn mpeg(layer: u64, bits: impl Fn(u32, u32) -> u64) -> Option<Self> {
        let rate_divisor = match bits(11, 2) {
            3 => 1,
            2 => 2,
            0 => 4,
            _ => return None,
        };
        let (codec, samples, bit_rates) = match (layer, rate_divisor) {
            (1, 1) => (CODEC_ID_MP1, 384, &MPEG1_LAYER1),
            (1, _) => (CODEC_ID_MP1, 384, &MPEG2_LAYER1),
            (2, 1) => (CODEC_ID_MP2, 1152, &MPEG1_LAYER2),
            (2, _) => (CODEC_ID_MP2, 1152, &MPEG2_OTHERS),
            (_, 1) => (CODEC_ID_MP3, 1152, &MPEG1_LAYER3),
            _ => (CODEC_ID_MP3, 576, &MPEG2_OTHERS),
        };
        let bytes_per_second = 125 * bit_rates.get((bits(16, 4) as usize).checked_sub(1)?)?;
        let sample_rate = MPEG1_RATES.get(bits(20, 2) as usize)? / rate_divisor;
        let slot_bytes = if layer == 1 { 4 } else { 1 };
        let slots = samples * bytes_per_second / u64::from(sample_rate) / slot_bytes + bits(22, 1);
        Some(Self {
            format: FrameFormat {
                codec,
                sample_rate,
                channels: if bits(24, 2) == 3 { 1 } else { 2 },
                samples,
            },
            frame_bytes: slots * slot_bytes,
            payload_start: 0,
            is_decodable: true,
        })
    }

    fn adts(bits: impl Fn(u32, u32) -> u64) -> Option<Self> {
        let has_checksum = bits(15, 1) == 0;
        let header = Self {
            format: FrameFormat {
                codec: CODEC_ID_AAC,
                sample_rate: *aac::SAMPLE_RATES.get(bits(18, 4) as usize)?,
                channels: bits(23, 3) as u16,
                samples: aac::PACKET_FRAMES,
            },
            frame_bytes: bits(30, 13),
            payload_start: if has_checksum { 9 } else { 7 },
            is_decodable: bits(16, 2) == 1 && bits(54, 2) == 0,
        };
        (bits(11, 1) == 1 && header.frame_bytes > header.payload_start).then_some(header)
    }
}

/// A Xing, Info or VBRI frame. It holds no audio, and describes the frames that follow.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    /// It is 0 where the encoder could not go back to fill it in.
    pub frames: u64,
    pub bytes: Option<u64>,
    /// Decoded samples before the recording.
    pub delay: u64,
    /// Decoded samples after the recording.
    pub padding: u64,
}

impl Summary {
    pub fn parse(header: &Header, frame: &[u8]) -> Option<Self> {
        const VBRI_START: usize = 36;
        if header.format.codec != CODEC_ID_MP3 {
            return None;
        }
        let xing_start = match (header.format.samples, header.format.channels) {
            (1152, 2) => 36,
            (576, 1) => 13,
            _ => 21,
        };
        // The side information is empty in a summary. It follows the header and a possible checksum.
        let after = |start: usize, signature: &[u8]| {
            let rest = frame.get(start..)?.strip_prefix(signature)?;
            frame[6..start].iter().all(|&byte| byte == 0).then_some(rest)
        };
        if let Some(fields) = after(xing_start, b"Xing").or_else(|| after(xing_start, b"Info")) {
            return Some(Self::xing(fields).unwrap_or_default());
        }
        let fields = after(VBRI_START, b"VBRI")?.get(..14)?;
        Some(Self {
            frames: big_endian(&fields[10..]),
            bytes: Some(big_endian(&fields[6..10])),
            ..Self::default()
        })
    }

    fn xing(mut fields: &[u8]) -> Option<Self> {
        let flags = big_endian(fields.split_off(..4)?);
        let mut field =
            |flag: u64, size: usize| if flags & flag != 0 { fields.split_off(..size) } else { None };
        let frames = field(1, 4).map_or(0, big_endian);
        let bytes = field(2, 4).map(big_endian).filter(|&bytes| bytes > 0);
        let _seek_table = field(4, 100);
        let _quality = field(8, 4);
        let mut summary = Self { frames, bytes, ..Self::default() };
        if let Some(extension) = fields.get(..24)
            && matches!(&extension[..4], b"LAME" | b"Lavf" | b"Lavc")
        {
            let trims = big_endian(&extension[21..]);
            summary.delay = (trims >> 12) + DECODER_DELAY;
            summary.padding = (trims & 0xfff).saturating_sub(DECODER_DELAY);
        }
        Some(summary)
    }
}
