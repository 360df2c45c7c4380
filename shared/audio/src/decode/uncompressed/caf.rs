//! The header of a Core Audio file. One whose packets vary in size is left to symphonia's reader.

use symphonia::default::formats::CafReader;

use super::chunks::Syntax;
use super::{Encoding, Sample};
use crate::decode::Cause;
use crate::decode::container::Container;
use crate::decode::source::{Source, big_endian};
use crate::decode::stream::Stream;

const FIRST_CHUNK: u64 = 8;
/// The audio follows a count of edits.
const BEFORE_AUDIO: u64 = 4;

pub(in crate::decode) fn open(mut source: Source) -> Result<Stream, Cause> {
    let description = Syntax::CAF.find(&mut source, FIRST_CHUNK, b"desc")?;
    let data = Syntax::CAF.find(&mut source, FIRST_CHUNK, b"data")?;
    let extent =
        Syntax::CAF.extent(&mut source, data.start + BEFORE_AUDIO, data.size.saturating_sub(BEFORE_AUDIO))?;

    let fields: [u8; 32] = source.array(description.start)?;
    let sample_rate = f64::from_bits(big_endian(&fields[..8])).round() as u32;
    let flags = big_endian(&fields[12..16]);
    let channels = big_endian(&fields[24..28]);
    let bytes = big_endian(&fields[16..20]) / channels.max(1);
    let is_big_endian = flags & 2 == 0;
    let sample = match &fields[8..12] {
        b"lpcm" if flags & 1 != 0 => Sample::Float { bytes, is_big_endian },
        b"lpcm" => Sample::Signed { bytes, is_big_endian },
        b"alaw" => Sample::ALaw,
        b"ulaw" => Sample::MuLaw,
        b"ima4" => Sample::AppleAdpcm,
        b"alac" | b"aac " if extent.is_cut_short => {
            return Err(Cause::ENDS_EARLY);
        }
        b"alac" | b"aac " => return open_compressed(source),
        other => return Err(Cause::Unsupported(format!("a CAF file of `{}` audio", other.escape_ascii()))),
    };
    Encoding { sample, channels, sample_rate }.open(&source, extent)
}

fn open_compressed(mut source: Source) -> Result<Stream, Cause> {
    // The table of packets often comes last, so a file that is cut short lacks it.
    Syntax::CAF.find(&mut source, FIRST_CHUNK, b"pakt")?;
    let container = Container::new("CAF", CafReader::try_new(source.stream(), Default::default()))?;
    let track = container.track.clone();
    let parameters = container.parameters.clone();
    let mut stream = Stream::new(container, parameters)?;
    stream.delay = track.delay.unwrap_or(0).into();
    stream.limit = track.num_frames.filter(|_| track.padding.is_some()).unwrap_or(u64::MAX);
    stream.has_exact_durations = false;
    Ok(stream)
}
