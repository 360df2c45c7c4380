//! From packets to the mean of their channels.

use symphonia::core::codecs::audio::well_known::*;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::packet::Packet;

use super::opus::Opus;
use super::{Cause, aac};

pub(super) struct Codec {
    id: AudioCodecId,
    decoder: Backend,
    /// The latest packet's channels. The first holds their mean.
    planes: Vec<Vec<f32>>,
}

enum Backend {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Box<Opus>),
}

/// Whether copies of a recording may decode differently on different CPUs.
pub(super) fn is_lossy(id: AudioCodecId) -> bool {
    [CODEC_ID_MP1, CODEC_ID_MP2, CODEC_ID_MP3, CODEC_ID_AAC, CODEC_ID_VORBIS, CODEC_ID_OPUS].contains(&id)
}

fn name(id: AudioCodecId) -> &'static str {
    match id {
        CODEC_ID_AC3 | CODEC_ID_EAC3 => "AC-3 audio",
        CODEC_ID_DCA => "DTS audio",
        CODEC_ID_OPUS => "Opus audio",
        CODEC_ID_SPEEX => "Speex audio",
        CODEC_ID_TRUEHD => "TrueHD audio",
        CODEC_ID_TTA => "True Audio (TTA)",
        CODEC_ID_WAVPACK => "WavPack audio",
        CODEC_ID_WMA => "Windows Media audio (WMA)",
        _ => {
            let known = symphonia::default::get_codecs().get_audio_decoder(id);
            known.map_or("audio in an uncommon codec", |decoder| decoder.codec.info.long_name)
        }
    }
}

/// Refuses at once what [`Codec::new`] would refuse later, so that a quick check finds it too.
pub(super) fn require_support(parameters: &AudioCodecParameters) -> Result<(), Cause> {
    let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
    match parameters.codec {
        CODEC_ID_OPUS => Opus::new(parameters).map(drop),
        CODEC_ID_AAC => aac::require_low_complexity(parameters),
        CODEC_ID_ADPCM_MS | CODEC_ID_ADPCM_IMA_WAV | CODEC_ID_ADPCM_IMA_QT if channels > 2 => {
            Err(Cause::Unsupported(format!("ADPCM audio with {channels} channels")))
        }
        id if symphonia::default::get_codecs().get_audio_decoder(id).is_some() => Ok(()),
        id => Err(Cause::Unsupported(name(id).into())),
    }
}

impl Codec {
    pub fn new(parameters: &AudioCodecParameters) -> Result<Self, Cause> {
        let id = parameters.codec;
        let decoder = if id == CODEC_ID_OPUS {
            Backend::Opus(Box::new(Opus::new(parameters)?))
        } else {
            let decoder = symphonia::default::get_codecs()
                .make_audio_decoder(parameters, &AudioDecoderOptions::default());
            Backend::Symphonia(decoder.map_err(Cause::reading(name(id)))?)
        };
        Ok(Self { id, decoder, planes: Vec::new() })
    }

    pub fn decode(&mut self, packet: &Packet) -> Result<(), Cause> {
        match &mut self.decoder {
            Backend::Opus(decoder) => decoder.decode(&packet.data, &mut self.planes)?,
            Backend::Symphonia(decoder) => {
                let decoded = decoder.decode(packet);
                let invalid =
                    |_| Cause::malformed(format_args!("a part of it is not valid {}", name(self.id)));
                decoded.map_err(invalid)?.copy_to_vecs_planar(&mut self.planes);
            }
        }
        let count = self.planes.len() as f32;
        let Some((mean, others)) = self.planes.split_first_mut() else { return Ok(()) };
        // The Vorbis decoder trims its packets itself.
        if self.id != CODEC_ID_VORBIS {
            mean.truncate(mean.len().saturating_sub(packet.trim_end.get() as usize));
        }
        if !others.is_empty() {
            for other in others {
                mean.iter_mut().zip(other).for_each(|(sum, sample)| *sum += *sample);
            }
            mean.iter_mut().for_each(|sum| *sum /= count);
        }
        Ok(())
    }

    /// The mean of the channels of the latest packet.
    pub fn samples(&self) -> &[f32] {
        self.planes.first().map_or(&[], Vec::as_slice)
    }
}
