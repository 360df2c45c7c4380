//! The header of an AIFF or AIFF-C file.

use super::chunks::Syntax;
use super::{Encoding, Sample};
use crate::decode::Cause;
use crate::decode::source::{Source, big_endian};
use crate::decode::stream::Stream;

const FIRST_CHUNK: u64 = 12;

pub(in crate::decode) fn open(mut source: Source) -> Result<Stream, Cause> {
    let common = Syntax::IFF.find(&mut source, FIRST_CHUNK, b"COMM")?;
    let sound = Syntax::IFF.find(&mut source, FIRST_CHUNK, b"SSND")?;
    let before_audio = 8 + big_endian(source.peek(sound.start, 4)?);
    let extent = Syntax::IFF.extent(
        &mut source,
        sound.start + before_audio,
        sound.size.saturating_sub(before_audio),
    )?;

    let fields: [u8; 18] = source.array(common.start)?;
    let bytes = big_endian(&fields[6..8]).div_ceil(8);
    let is_compressed = source.has(8, b"AIFC")? && common.size >= 22;
    let mut compression = if is_compressed { source.array(common.start + 18)? } else { *b"none" };
    compression.make_ascii_lowercase();
    let sample = match &compression {
        b"none" | b"twos" => Sample::Signed { bytes, is_big_endian: true },
        b"sowt" => Sample::Signed { bytes, is_big_endian: false },
        b"in24" => Sample::Signed { bytes: 3, is_big_endian: true },
        b"in32" => Sample::Signed { bytes: 4, is_big_endian: true },
        b"42ni" | b"42n1" => Sample::Signed { bytes: 3, is_big_endian: false },
        b"23ni" => Sample::Signed { bytes: 4, is_big_endian: false },
        b"fl32" => Sample::Float { bytes: 4, is_big_endian: true },
        b"fl64" => Sample::Float { bytes: 8, is_big_endian: true },
        b"raw " => Sample::Unsigned8,
        b"alaw" => Sample::ALaw,
        b"ulaw" => Sample::MuLaw,
        b"ima4" => Sample::AppleAdpcm,
        other => {
            return Err(Cause::Unsupported(format!(
                "an AIFF-C file compressed with `{}`",
                other.escape_ascii()
            )));
        }
    };
    // The rate is an 80-bit float, whose 64-bit significand has its point after the first bit.
    let exponent = big_endian(&fields[8..10]) as i32 - 16_383;
    let sample_rate = (big_endian(&fields[10..]) as f64 * 2f64.powi(exponent - 63)).round() as u32;
    Encoding { sample, channels: big_endian(&fields[..2]), sample_rate }.open(&source, extent)
}
