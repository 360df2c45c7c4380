//! The audio track of a file that one of symphonia's readers demuxes.

use std::collections::VecDeque;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_OPUS};
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::packet::Packet;

use super::stream::Demuxer;
use super::{Cause, aac, opus};

pub(super) struct Container {
    reader: Box<dyn FormatReader>,
    /// The format's name, for messages.
    kind: &'static str,
    pub track: Track,
    pub parameters: AudioCodecParameters,
    /// Whether the file may end where the reader expects more.
    pub may_end_abruptly: bool,
    ahead: VecDeque<Packet>,
    has_ended: bool,
}

impl Container {
    pub fn new(
        kind: &'static str,
        reader: symphonia::core::errors::Result<impl FormatReader + 'static>,
    ) -> Result<Self, Cause> {
        let reader = reader.map_err(Cause::reading(kind))?;
        let track = reader.default_track(TrackType::Audio).or_else(|| reader.first_track(TrackType::Audio));
        let Some((track, parameters)) =
            track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)))
        else {
            // A track in a codec that the reader does not know has no type.
            return Err(match reader.tracks().iter().any(|track| track.codec_params.is_none()) {
                true => Cause::Unsupported(format!("{kind} with an uncommon codec, such as AMR")),
                false => Cause::NoAudioTrack,
            });
        };
        let (track, mut parameters) = (track.clone(), parameters.clone());
        if parameters.codec == CODEC_ID_OPUS {
            parameters.sample_rate = Some(opus::SAMPLE_RATE);
        }
        if parameters.codec == CODEC_ID_AAC {
            parameters.sample_rate = aac::sample_rate(&parameters);
        }
        let mut container = Self {
            reader: Box::new(reader),
            kind,
            track,
            parameters,
            may_end_abruptly: false,
            ahead: VecDeque::new(),
            has_ended: false,
        };
        if container.parameters.codec == CODEC_ID_AAC {
            aac::require_low_complexity(&container.parameters)?;
            container.read_ahead(aac::PACKETS_TO_JUDGE)?;
            aac::require_no_sbr(container.ahead.iter().map(|packet| &*packet.data))?;
        }
        Ok(container)
    }

    /// The packet that [`Demuxer::next_packet`] will give.
    pub fn peek(&mut self) -> Result<Option<&Packet>, Cause> {
        self.read_ahead(1)?;
        Ok(self.ahead.front())
    }

    /// A time in the track's own units, as a number of samples.
    pub fn frames(&self, ticks: u64) -> u64 {
        let Some(base) = self.track.time_base else { return ticks };
        let rate = u128::from(self.parameters.sample_rate.unwrap_or(0));
        let frames = u128::from(ticks) * u128::from(base.numer.get()) * rate / u128::from(base.denom.get());
        frames.try_into().unwrap_or(u64::MAX)
    }

    fn read_ahead(&mut self, packets: usize) -> Result<(), Cause> {
        while self.ahead.len() < packets && !self.has_ended {
            match self.reader.next_packet().map_err(Cause::reading(self.kind)) {
                Ok(Some(packet)) if packet.track_id == self.track.id => self.ahead.push_back(packet),
                Ok(Some(_)) => {}
                Ok(None) => self.has_ended = true,
                Err(Cause::Incomplete(_)) if self.may_end_abruptly => self.has_ended = true,
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}

impl Demuxer for Container {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        self.read_ahead(1)?;
        Ok(self.ahead.pop_front())
    }
}
