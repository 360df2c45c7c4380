//! Opus packets, for which symphonia has no decoder.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};
use symphonia::core::codecs::audio::AudioCodecParameters;

use super::Cause;
use super::source::{big_endian, little_endian};

/// Opus decodes at this rate, whatever rate was encoded.
pub(super) const SAMPLE_RATE: u32 = 48_000;

/// The identification header of RFC 7845, section 5.1.
pub(super) struct Header {
    channels: usize,
    /// The encoder's delay in samples.
    pub pre_skip: u64,
    /// In 256ths of a decibel.
    gain: i16,
    mapping_family: u8,
    /// The numbers of streams and of stereo streams. The first mapping family leaves them out.
    streams: Option<(usize, usize)>,
}

impl Header {
    pub fn of(parameters: &AudioCodecParameters) -> Result<Self, Cause> {
        let bytes = parameters.extra_data.as_deref().and_then(|bytes| bytes.strip_prefix(b"OpusHead"));
        let Some(bytes) = bytes.filter(|bytes| bytes.len() >= 11) else {
            return Err(Cause::Unsupported("Opus audio without its usual header".into()));
        };
        // MP4's form of the header has version 0, and the other byte order.
        let number = if bytes[0] == 0 { big_endian } else { little_endian };
        let counts = bytes.get(11..13).filter(|_| bytes[10] != 0);
        Ok(Self {
            channels: bytes[1].into(),
            pre_skip: number(&bytes[2..4]),
            gain: number(&bytes[8..10]) as i16,
            mapping_family: bytes[10],
            streams: counts.map(|counts| (counts[0].into(), counts[1].into())),
        })
    }
}

pub(super) struct Opus {
    decoder: OpusMSDecoder,
    interleaved: Vec<f32>,
}

impl Opus {
    pub fn new(parameters: &AudioCodecParameters) -> Result<Self, Cause> {
        let Header { channels, gain, mapping_family, streams, .. } = Header::of(parameters)?;
        // The order of the channels does not change their mean, so only the numbers of streams must be the usual ones.
        let is_usual = |decoder: &OpusMSDecoder| {
            streams
                .is_none_or(|streams| streams == (decoder.nb_streams(), decoder.layout().nb_coupled_streams))
        };
        let decoder = OpusMSDecoder::new(SAMPLE_RATE as i32, channels, mapping_family).ok().filter(is_usual);
        let mut decoder = decoder.ok_or_else(|| {
            Cause::Unsupported(format!("Opus audio with an unusual layout of {channels} channels"))
        })?;
        decoder.streams_mut().iter_mut().for_each(|stream| stream.gain_q8 = gain.into());
        Ok(Self { decoder, interleaved: vec![0.0; MAX_PACKET_SAMPLES * channels] })
    }

    pub fn decode(&mut self, packet: &[u8], planes: &mut Vec<Vec<f32>>) -> Result<(), Cause> {
        let channels = self.decoder.channels();
        // An empty packet has no duration, but the decoder would take it for a lost one and fill the whole buffer.
        let frames = match packet {
            [] => Ok(0),
            _ => self.decoder.decode(packet, MAX_PACKET_SAMPLES, &mut self.interleaved),
        };
        let frames = frames.map_err(|_| Cause::malformed("a part of it is not valid Opus audio"))?;
        planes.resize(channels, Vec::new());
        for (channel, plane) in planes.iter_mut().enumerate() {
            plane.clear();
            plane.extend(self.interleaved[channel..].iter().step_by(channels).take(frames));
        }
        Ok(())
    }
}
