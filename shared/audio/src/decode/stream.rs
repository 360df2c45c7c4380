//! One recording in one format: its packets, decoded and without the encoder's delay and padding.

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::packet::Packet;

use super::Cause;
use super::codec::{self, Codec};
use super::source::Source;

/// Gives a recording's packets. It must fail if any are missing, since a gap would shift every later event.
pub(super) trait Demuxer: Send {
    fn next_packet(&mut self) -> Result<Option<Packet>, Cause>;

    /// The samples in all the packets, if that can be known without reading them.
    fn total_frames(&mut self) -> Option<u64> {
        None
    }

    /// What follows the last packet, in a file that joins several recordings.
    fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        Ok(None)
    }
}

pub(super) struct Stream {
    demuxer: Box<dyn Demuxer>,
    pub parameters: AudioCodecParameters,
    /// Decoded samples that precede the recording.
    pub delay: u64,
    /// The recording ends after this many samples, even if the packets go on.
    pub limit: u64,
    /// Whether each packet's `dur` is exactly the number of samples that it decodes to.
    pub has_exact_durations: bool,
    /// It is made for the first block, since Vorbis's tables take longer than measuring a clip.
    codec: Option<Codec>,
    /// Samples in the packets that have been read, the delay included.
    position: u64,
}

impl Stream {
    pub fn new(demuxer: impl Demuxer + 'static, parameters: AudioCodecParameters) -> Result<Self, Cause> {
        codec::require_support(&parameters)?;
        Ok(Self {
            demuxer: Box::new(demuxer),
            parameters,
            delay: 0,
            limit: u64::MAX,
            has_exact_durations: true,
            codec: None,
            position: 0,
        })
    }

    pub fn sample_rate(&self) -> u32 {
        self.parameters.sample_rate.unwrap_or(0)
    }

    /// The next packet's bytes. The stream can then be measured, but no longer decoded.
    pub fn skip_packet(&mut self) -> Result<Option<Box<[u8]>>, Cause> {
        let Some(packet) = self.demuxer.next_packet()? else { return Ok(None) };
        self.position += match self.has_exact_durations {
            true => packet.dur.get(),
            false => self.decode(&packet)? as u64,
        };
        Ok(Some(packet.data))
    }

    /// Moves on to the next block, which may be empty. It returns false at the end.
    pub fn advance(&mut self) -> Result<bool, Cause> {
        let Some(packet) = self.demuxer.next_packet()? else { return Ok(false) };
        self.position += self.decode(&packet)? as u64;
        Ok(true)
    }

    /// The mean of the channels in the block that [`Stream::advance`] reached.
    pub fn block(&self) -> &[f32] {
        let decoded = self.codec.as_ref().map_or(&[][..], Codec::samples);
        let start = self.position - decoded.len() as u64;
        let index = |position: u64| (position.clamp(start, self.position) - start) as usize;
        &decoded[index(self.delay)..index(self.delay.saturating_add(self.limit))]
    }

    /// The recording's length, with as little reading as its format allows. It ends the stream.
    pub fn measure(&mut self) -> Result<u64, Cause> {
        let total = match self.demuxer.total_frames() {
            Some(total) => total,
            None => {
                while self.skip_packet()?.is_some() {}
                self.position
            }
        };
        Ok(total.saturating_sub(self.delay).min(self.limit))
    }

    /// The next recording in the file, once this one has ended.
    pub fn next_recording(&mut self) -> Result<Option<Source>, Cause> {
        self.demuxer.next_recording()
    }

    fn decode(&mut self, packet: &Packet) -> Result<usize, Cause> {
        let codec = match &mut self.codec {
            Some(codec) => codec,
            none => none.insert(Codec::new(&self.parameters)?),
        };
        codec.decode(packet)?;
        Ok(codec.samples().len())
    }
}
