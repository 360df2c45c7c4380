//! Audio files as mono samples. The contents decide the format, not the name.
//!
//! [`format`] chooses a demuxer, which gives a [`Stream`] its packets and fails if any are missing. A file may join
//! several recordings, and the [`Decoder`] reads one stream after another.

mod aac;
mod codec;
mod container;
mod error;
mod flac;
mod format;
mod matroska;
mod mp4;
mod mpeg;
mod ogg;
mod opus;
mod source;
mod stream;
mod tags;
mod uncompressed;

use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

pub use self::error::{Cause, Error};
pub use self::format::looks_like_audio;
use self::source::Source;
use self::stream::Stream;
use crate::{Resampler, resample, resampled_len};

const SAMPLE_RATES: RangeInclusive<u32> = 1000..=768_000;
const MAX_SECONDS: u64 = 1_000_000;
/// This is far above any scale that audio is stored in, and far enough below float32's range to square.
const LOUDEST_SAMPLE: f32 = 1e12;

const OPENING_SAMPLES: usize = 256;
const OPENING_BYTES: usize = 2048;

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

    fn within_limit(self) -> Result<Self, Cause> {
        if self.frames <= MAX_SECONDS * u64::from(self.sample_rate) { Ok(self) } else { Err(Cause::TooLong) }
    }
}

/// What [`skim`] finds.
#[derive(Clone, Debug, PartialEq)]
pub struct Skim {
    /// The length.
    pub info: Info,
    /// The same for copies of a recording, whatever their tags: its first few samples after any digital silence, or
    /// the first packets of a lossy format.
    pub opening: Vec<u8>,
}

/// The mean of a file's channels, at `sample_rate`.
pub fn load(path: &Path, sample_rate: u32) -> Result<Vec<f32>, Error> {
    let mut samples = Vec::new();
    let info = Decoder::open(path)?.for_each_block(|block| samples.extend_from_slice(block))?;
    Ok(resample(samples, info.sample_rate, sample_rate))
}

/// The length that decoding a file would give. Most formats tell it without being decoded. A file that is cut short is
/// refused, but damage within it may go unnoticed. Vorbis that was remuxed from WebM can be out by a millisecond.
pub fn probe(path: &Path) -> Result<Info, Error> {
    guarded(path, || measure(open_stream(Source::open(path)?)?))
}

/// What [`probe`] finds, and the file's opening. That is enough to count, time and compare thousands of files in a
/// second.
pub fn skim(path: &Path) -> Result<Skim, Error> {
    guarded(path, || {
        let mut stream = open_stream(Source::open(path)?)?;
        let mut opening = Vec::new();
        if codec::is_lossy(stream.parameters.codec) {
            while opening.len() < OPENING_BYTES
                && let Some(packet) = stream.skip_packet()?
            {
                opening.extend_from_slice(&packet);
            }
        } else {
            let wanted = OPENING_SAMPLES * size_of::<f32>();
            let mut position = 0;
            while opening.len() < wanted && stream.advance()? {
                check_samples(stream.block(), position)?;
                position += stream.block().len() as u64;
                let in_silence = opening.is_empty();
                let heard = stream.block().iter().skip_while(|&&sample| in_silence && sample == 0.0);
                opening.extend(heard.flat_map(|sample| sample.to_le_bytes()).take(wanted - opening.len()));
            }
        }
        Ok(Skim { info: measure(stream)?, opening })
    })
}

/// Names the file in a failure. A library that panics on a damaged file must not end a run over thousands of others.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, Cause>) -> Result<T, Error> {
    let outcome = catch_unwind(AssertUnwindSafe(read));
    let outcome = outcome.unwrap_or_else(|_| Err(Cause::malformed("its decoder failed")));
    outcome.map_err(|cause| Error { path: path.to_owned(), cause })
}

fn open_stream(source: Source) -> Result<Stream, Cause> {
    let stream = format::open(source)?;
    match stream.sample_rate() {
        rate if SAMPLE_RATES.contains(&rate) => Ok(stream),
        rate => Err(Cause::SampleRate(rate)),
    }
}

/// The length of `stream` and of those that follow it.
fn measure(mut stream: Stream) -> Result<Info, Cause> {
    let mut info = Info { sample_rate: stream.sample_rate(), frames: 0 };
    loop {
        let own = Info { sample_rate: stream.sample_rate(), frames: stream.measure()? }.within_limit()?;
        info.frames += resampled_len(own.frames, own.sample_rate, info.sample_rate) as u64;
        match stream.next_recording()? {
            Some(next) => stream = open_stream(next)?,
            None if info.frames == 0 => return Err(Cause::Empty),
            None => return info.within_limit(),
        }
    }
}

/// `position` is that of the first of `samples` in the recording.
fn check_samples(samples: &[f32], position: u64) -> Result<(), Cause> {
    // Without an early exit this loop is vectorised.
    if samples.iter().fold(true, |usable, sample| usable & (sample.abs() <= LOUDEST_SAMPLE)) {
        return Ok(());
    }
    let not_finite = samples.iter().position(|sample| !sample.is_finite());
    Err(not_finite.map_or(Cause::TooLoud, |index| Cause::NotFinite(position + index as u64)))
}

/// Decodes a file block by block, so that its length does not matter.
pub struct Decoder {
    path: PathBuf,
    state: DecoderState,
}

struct DecoderState {
    stream: Stream,
    /// The first stream's rate, and the samples that have been given.
    info: Info,
    /// It is there while a joined recording has another rate than the first.
    resampler: Option<Resampler>,
    /// The latest block, if it came from the resampler.
    resampled: Option<Vec<f32>>,
}

impl Decoder {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let stream = guarded(path, || open_stream(Source::open(path)?))?;
        let info = Info { sample_rate: stream.sample_rate(), frames: 0 };
        Ok(Self {
            path: path.to_owned(),
            state: DecoderState { stream, info, resampler: None, resampled: None },
        })
    }

    /// The file's own rate, and the length of what has been decoded so far.
    pub fn info(&self) -> Info {
        self.state.info
    }

    /// The mean of the channels in the next block, at the file's own rate. A block may be empty.
    pub fn next_block(&mut self) -> Result<Option<&[f32]>, Error> {
        Ok(guarded(&self.path, || self.state.advance())?.then(|| self.state.block()))
    }

    /// Gives `sink` every block.
    pub fn for_each_block(mut self, mut sink: impl FnMut(&[f32])) -> Result<Info, Error> {
        while let Some(block) = self.next_block()? {
            sink(block);
        }
        Ok(self.info())
    }
}

impl DecoderState {
    fn block(&self) -> &[f32] {
        self.resampled.as_deref().unwrap_or_else(|| self.stream.block())
    }

    fn advance(&mut self) -> Result<bool, Cause> {
        self.resampled = None;
        if self.stream.advance()? {
            if let Some(resampler) = &mut self.resampler {
                resampler.push(self.stream.block(), self.resampled.insert(Vec::new()));
            }
        } else if let Some(resampler) = self.resampler.take() {
            resampler.finish(self.resampled.insert(Vec::new()));
        } else if let Some(next) = self.stream.next_recording()? {
            self.stream = open_stream(next)?;
            let rate = self.stream.sample_rate();
            self.resampler =
                (rate != self.info.sample_rate).then(|| Resampler::new(rate, self.info.sample_rate));
        } else {
            return if self.info.frames > 0 { Ok(false) } else { Err(Cause::Empty) };
        }
        check_samples(self.block(), self.info.frames)?;
        self.info.frames += self.block().len() as u64;
        self.info.within_limit().map(|_| true)
    }
}
