//! A look at the two ends of a file, which is enough to count, time and compare thousands of them in a second.

use std::path::Path;

use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP3, CODEC_ID_VORBIS};
use symphonia::core::formats::{SeekMode, SeekTo};
use symphonia::core::units::Timestamp;

use super::{Decoder, Error, Info, MAX_FRAMES};

const OPENING_SAMPLES: usize = 256;
const OPENING_BYTES: usize = 2048;

/// What [`skim`] finds.
#[derive(Clone, Debug, PartialEq)]
pub struct Skim {
    /// The length.
    pub info: Info,
    /// The same for copies of a recording, whatever their tags: its first few samples after any digital silence, or
    /// the first packets of a lossy format.
    pub opening: Vec<u8>,
}

/// Reads a file's opening, and makes sure that its end is there. Damage in between goes unnoticed.
pub fn skim(path: &Path) -> Result<Skim, Error> {
    let mut decoder = Decoder::open(path)?;
    let mut opening = Vec::new();
    let frames = match decoder.parameters.codec {
        CODEC_ID_MP3 | CODEC_ID_VORBIS => decoder.skim_packets(&mut opening),
        _ => decoder.skim_samples(&mut opening),
    };
    let info = match frames {
        Some(frames) if frames <= MAX_FRAMES => Info { sample_rate: decoder.sample_rate, frames },
        // Decoding it all gives the length, or says exactly what is wrong.
        _ => Decoder::open(path)?.for_each_block(|_| ())?,
    };
    Ok(Skim { info, opening })
}

/// Each fills `opening`, and gives the length if the file is seen to reach it.
impl Decoder {
    fn skim_packets(&mut self, opening: &mut Vec<u8>) -> Option<u64> {
        let mut frames = 0;
        while let Some(packet) = self.next_packet().ok()? {
            frames += packet.dur.get();
            if opening.len() < OPENING_BYTES {
                opening.extend_from_slice(&packet.data);
            } else if self.parameters.codec == CODEC_ID_VORBIS {
                break;
            }
        }
        match self.parameters.codec {
            // An Ogg stream's length was read from its last page.
            CODEC_ID_VORBIS => self.stated_frames,
            _ => self.stated_frames.is_none_or(|stated| frames == stated).then_some(frames),
        }
    }

    fn skim_samples(&mut self, opening: &mut Vec<u8>) -> Option<u64> {
        let wanted = OPENING_SAMPLES * size_of::<f32>();
        while opening.len() < wanted
            && let Some(block) = self.next_block().ok()?
        {
            let in_silence = opening.is_empty();
            let heard = block.iter().skip_while(|&&sample| in_silence && sample == 0.0);
            opening.extend(heard.flat_map(|sample| sample.to_le_bytes()).take(wanted - opening.len()));
        }
        let stated = self.stated_frames?;
        let last =
            SeekTo::Timestamp { ts: Timestamp::new(i64::try_from(stated).ok()? - 1), track_id: self.track };
        self.frames =
            u64::try_from(self.container.seek(SeekMode::Accurate, last).ok()?.actual_ts.get()).ok()?;
        self.codec.as_mut()?.reset();
        while self.next_block().ok()?.is_some() {}
        (self.frames == stated).then_some(stated)
    }
}
