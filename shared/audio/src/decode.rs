//! WAV, FLAC, Ogg Vorbis and MP3 files as mono samples. The contents decide the format, not the name.

mod skim;

use std::fs::File;
use std::io::{self, Cursor};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error as FormatError;
use symphonia::core::formats::well_known::FORMAT_ID_OGG;
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream};
use symphonia::core::packet::Packet;

use crate::resample;
pub use skim::{Skim, skim};

/// The endings, in lower case, of the files that count as audio in a folder.
pub const EXTENSIONS: [&str; 6] = ["wav", "wave", "flac", "ogg", "oga", "mp3"];

const SAMPLE_RATES: RangeInclusive<u32> = 1000..=768_000;
const MAX_FRAMES: u64 = 1 << 31;

/// A file that cannot be used as audio.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// Why a file cannot be used as audio.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system could not open or read it.
    #[error("cannot read the audio: {0}")]
    Io(io::Error),
    /// It is in another format, or damaged.
    #[error("cannot be decoded as WAV, FLAC, Ogg Vorbis or MP3 ({0})")]
    Format(String),
    /// It holds less audio than it announces.
    #[error("the audio is truncated or damaged: it breaks off after {0} samples")]
    Truncated(u64),
    /// A floating-point sample is NaN or infinite.
    #[error("sample {0} of the audio is not a finite number")]
    NotFinite(u64),
    /// Its rate is beyond the limits.
    #[error("a sample rate of {0} Hz is outside {SAMPLE_RATES:?}")]
    SampleRate(u32),
    /// It is beyond the limit of length.
    #[error("the audio has more than {MAX_FRAMES} samples a channel; split it")]
    TooLong,
}

impl From<FormatError> for Cause {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::IoError(error) if error.kind() != io::ErrorKind::UnexpectedEof => Self::Io(error),
            FormatError::ResetRequired => Self::Format("it chains several streams".into()),
            other => Self::Format(other.to_string()),
        }
    }
}

/// The length of a recording as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info {
    /// In hertz.
    pub sample_rate: u32,
    /// Samples in each channel.
    pub frames: u64,
}

impl Info {
    /// The duration.
    pub fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.sample_rate)
    }
}

/// The mean of a file's channels, at `sample_rate`.
pub fn load(path: &Path, sample_rate: u32) -> Result<Vec<f32>, Error> {
    Decoder::open(path)?.samples(sample_rate)
}

/// A file's length, from its header alone. Only a file that does not state its length exactly is decoded.
pub fn probe(path: &Path) -> Result<Info, Error> {
    let decoder = Decoder::open(path)?;
    match decoder.stated_frames {
        Some(frames) => Ok(Info { sample_rate: decoder.sample_rate, frames }),
        None => decoder.for_each_block(|_| ()),
    }
}

/// A file whose header has been read.
pub struct Decoder {
    path: PathBuf,
    container: Box<dyn FormatReader>,
    parameters: AudioCodecParameters,
    /// Made for the first block, since Vorbis's tables take longer than all the rest of a [`skim`].
    codec: Option<Box<dyn AudioDecoder>>,
    track: u32,
    sample_rate: u32,
    stated_frames: Option<u64>,
    /// The latest block's channels.
    planes: Vec<Vec<f32>>,
    /// Samples decoded so far, in each channel.
    frames: u64,
    max_frames: u64,
}

impl Decoder {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let decoder = File::open(path).map_err(Cause::Io).and_then(|file| Self::new(path, Box::new(file)));
        decoder.map_err(|cause| Error { path: path.to_owned(), cause })
    }

    /// For the contents of the file at `path`, already in memory.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Self, Error> {
        Self::new(path, Box::new(Cursor::new(bytes))).map_err(|cause| Error { path: path.to_owned(), cause })
    }

    fn new(path: &Path, source: Box<dyn MediaSource>) -> Result<Self, Cause> {
        let stream = MediaSourceStream::new(source, Default::default());
        let probe = symphonia::default::get_probe();
        let container = probe.probe(&Default::default(), stream, Default::default(), Default::default())?;
        let no_audio = || Cause::Format("it has no audio track".into());
        let track = container.default_track(TrackType::Audio).ok_or_else(no_audio)?;
        let parameters = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or_else(no_audio)?;
        let sample_rate = parameters.sample_rate.unwrap_or(0);
        if !SAMPLE_RATES.contains(&sample_rate) {
            return Err(Cause::SampleRate(sample_rate));
        }
        Ok(Self {
            path: path.to_owned(),
            parameters: parameters.clone(),
            codec: None,
            track: track.id,
            sample_rate,
            stated_frames: stated_frames(track, parameters),
            container,
            planes: Vec::new(),
            frames: 0,
            max_frames: MAX_FRAMES,
        })
    }

    /// The file's own rate, in hertz.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// Lifts the limit of length, for a caller that does not keep the samples.
    #[must_use]
    pub fn unlimited(self) -> Self {
        Self { max_frames: u64::MAX, ..self }
    }

    /// The mean of the channels, at `sample_rate`.
    pub fn samples(self, sample_rate: u32) -> Result<Vec<f32>, Error> {
        // A header can claim anything, so only a plausible length is reserved.
        let mut samples = Vec::with_capacity(self.stated_frames.unwrap_or(0).min(1 << 24) as usize);
        let info = self.for_each_block(|block| samples.extend_from_slice(block))?;
        Ok(resample(samples, info.sample_rate, sample_rate))
    }

    /// Decodes the whole file, giving `sink` the mean of the channels block by block at the file's own rate.
    pub fn for_each_block(mut self, sink: impl FnMut(&[f32])) -> Result<Info, Error> {
        match self.decode(sink) {
            Ok(frames) => Ok(Info { sample_rate: self.sample_rate, frames }),
            Err(cause) => Err(Error { path: self.path, cause }),
        }
    }

    fn decode(&mut self, mut sink: impl FnMut(&[f32])) -> Result<u64, Cause> {
        while let Some(block) = self.next_block()? {
            sink(block);
        }
        // Readers skip a damaged page or frame in silence, which would shift every later event.
        // Every Ogg stream states its length on its last page, so there a lack of one is damage too.
        let is_ogg = self.container.format_info().format == FORMAT_ID_OGG;
        if self.stated_frames.map_or(is_ogg, |stated| self.frames < stated) {
            return Err(Cause::Truncated(self.frames));
        }
        Ok(self.frames)
    }

    fn next_packet(&mut self) -> Result<Option<Packet>, Cause> {
        loop {
            match self.container.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track => {}
                Err(FormatError::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Ok(None);
                }
                other => return Ok(other?),
            }
        }
    }

    fn next_block(&mut self) -> Result<Option<&[f32]>, Cause> {
        let Some(packet) = self.next_packet()? else { return Ok(None) };
        let codec = match &mut self.codec {
            Some(codec) => codec,
            none => none.insert(
                symphonia::default::get_codecs().make_audio_decoder(&self.parameters, &Default::default())?,
            ),
        };
        codec.decode(&packet)?.copy_to_vecs_planar(&mut self.planes);
        let block = mix_down(&mut self.planes);
        // Without an early exit this loop is vectorised.
        if !block.iter().fold(true, |finite, sample| finite & sample.is_finite()) {
            let finite = block.iter().take_while(|sample| sample.is_finite()).count();
            return Err(Cause::NotFinite(self.frames + finite as u64));
        }
        self.frames += block.len() as u64;
        if self.frames > self.max_frames {
            return Err(Cause::TooLong);
        }
        Ok(Some(block))
    }
}

/// The length in the header, where that is exact.
fn stated_frames(track: &Track, parameters: &AudioCodecParameters) -> Option<u64> {
    // Without a gapless tag, an MP3's length is a guess from its bit rate.
    let guessed = parameters.codec == CODEC_ID_MP3 && track.delay.is_none();
    // SoX and arecord, writing WAV to a pipe, put about 2 GiB in place of the size that they cannot know.
    let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count()) as u64;
    let frame_bytes = channels * u64::from(parameters.bits_per_coded_sample.unwrap_or(0)) / 8;
    let placeholder = |frames: u64| (0x7fff_0000..=0x8000_0000).contains(&frames.saturating_mul(frame_bytes));
    // An Ogg stream that was cut from a longer one keeps that one's clock.
    let start = u64::try_from(track.start_ts.get()).unwrap_or(0);
    track.num_frames.filter(|&frames| !guessed && !placeholder(frames))?.checked_sub(start)
}

/// Leaves the mean of the planes in the first.
fn mix_down(planes: &mut [Vec<f32>]) -> &[f32] {
    let count = planes.len() as f32;
    let Some((mean, others)) = planes.split_first_mut() else { return &[] };
    if !others.is_empty() {
        for other in others {
            mean.iter_mut().zip(other).for_each(|(sum, sample)| *sum += *sample);
        }
        mean.iter_mut().for_each(|sum| *sum /= count);
    }
    mean
}
