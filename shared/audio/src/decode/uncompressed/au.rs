//! The header of a Sun AU file.

use super::chunks::Syntax;
use super::{Encoding, Sample};
use crate::decode::Cause;
use crate::decode::source::{Source, big_endian};
use crate::decode::stream::Stream;

pub(in crate::decode) fn open(mut source: Source) -> Result<Stream, Cause> {
    let header: [u8; 24] = source.array(0)?;
    let [_signature, start, size, code, sample_rate, channels] =
        std::array::from_fn(|index| big_endian(&header[4 * index..][..4]));
    let sample = match code {
        1 => Sample::MuLaw,
        2..=5 => Sample::Signed { bytes: code - 1, is_big_endian: true },
        6 => Sample::Float { bytes: 4, is_big_endian: true },
        7 => Sample::Float { bytes: 8, is_big_endian: true },
        27 => Sample::ALaw,
        _ => return Err(Cause::Unsupported("a compressed AU file".into())),
    };
    let extent = Syntax::IFF.extent(&mut source, start, size)?;
    Encoding { sample, channels, sample_rate: sample_rate as u32 }.open(&source, extent)
}
