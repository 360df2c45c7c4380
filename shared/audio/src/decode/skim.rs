//! A look at the two ends of a file, which is enough to count, time and compare thousands of them in a second.

use std::path::Path;

use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;
use symphonia::core::formats::well_known::FORMAT_ID_OGG;
use symphonia::core::formats::{SeekMode, SeekTo};
use symphonia::core::units::Timestamp;

use super::{Cause, Decoder, Error, Info, MAX_FRAMES};

const OPENING_SAMPLES: usize = 256;

/// What [`skim`] finds.
#[derive(Clone, Debug, PartialEq)]
pub struct Skim {
    /// The length.
    pub info: Info,
    /// The first few samples after any digital silence. Files with the same samples have the same opening.
    pub opening: Vec<f32>,
}

/// Decodes a file's opening, and makes sure that its end is there. Damage in between goes unnoticed.
pub fn skim(path: &Path) -> Result<Skim, Error> {
    let mut decoder = Decoder::open(path)?;
    let opening = decoder.opening().map_err(|cause| Error { path: path.to_owned(), cause })?;
    let info = match decoder.confirmed_length() {
        Some(frames) if frames <= MAX_FRAMES => Info { sample_rate: decoder.sample_rate, frames },
        // Decoding it all gives the length, or says exactly what is wrong.
        _ => Decoder::open(path)?.for_each_block(|_| ())?,
    };
    Ok(Skim { info, opening })
}

impl Decoder {
    fn opening(&mut self) -> Result<Vec<f32>, Cause> {
        let mut opening = Vec::new();
        while opening.len() < OPENING_SAMPLES
            && let Some(block) = self.next_block()?
        {
            let in_silence = opening.is_empty();
            let heard = block.iter().skip_while(|&&sample| in_silence && sample == 0.0);
            opening.extend(heard.take(OPENING_SAMPLES - opening.len()));
        }
        Ok(opening)
    }

    /// The length, if the file is seen to reach it.
    fn confirmed_length(&mut self) -> Option<u64> {
        if self.codec.codec_params().codec == CODEC_ID_MP3 {
            let mut frames = self.frames;
            while let Some(packet) = self.next_packet().ok()? {
                frames += packet.dur.get();
            }
            return self.stated_frames.is_none_or(|stated| frames == stated).then_some(frames);
        }
        let stated = self.stated_frames?;
        // An Ogg stream's length was read from its last page.
        if self.container.format_info().format == FORMAT_ID_OGG {
            return Some(stated);
        }
        let last = Timestamp::new(i64::try_from(stated).ok()? - 1);
        let reached =
            self.container.seek(SeekMode::Accurate, SeekTo::Timestamp { ts: last, track_id: self.track });
        self.frames = u64::try_from(reached.ok()?.actual_ts.get()).ok()?;
        self.codec.reset();
        while self.next_block().ok()?.is_some() {}
        (self.frames == stated).then_some(stated)
    }
}
