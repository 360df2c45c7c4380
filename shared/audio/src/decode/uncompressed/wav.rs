//! The header of a WAV file, and of its relatives RF64, BW64, Wave64 and RIFX.

use super::chunks::Syntax;
use super::{Encoding, Sample};
use crate::decode::source::Source;
use crate::decode::stream::Stream;
use crate::decode::{Cause, mpeg};

/// The program that converts the formats of Wildlife Acoustics' recorders.
pub(in crate::decode) const KALEIDOSCOPE: &str = "Wildlife Acoustics' Kaleidoscope";

const PCM: u64 = 0x01;
const MICROSOFT_ADPCM: u64 = 0x02;
const FLOAT: u64 = 0x03;
const A_LAW: u64 = 0x06;
const MU_LAW: u64 = 0x07;
const IMA_ADPCM: u64 = 0x11;
const MPEG: u64 = 0x50;
const MP3: u64 = 0x55;
const W4V: u64 = 0x5741;
const EXTENSIBLE: u64 = 0xfffe;

pub(in crate::decode) fn open(mut source: Source) -> Result<Stream, Cause> {
    let signature: [u8; 4] = source.array(0)?;
    let (syntax, first_chunk) = match &signature {
        b"riff" => (Syntax::WAVE64, 40),
        b"RIFX" => (Syntax::IFF, 12),
        _ => (Syntax::RIFF, 12),
    };
    let format = syntax.find(&mut source, first_chunk, b"fmt ")?;
    let mut data = syntax.find(&mut source, first_chunk, b"data")?;
    if matches!(&signature, b"RF64" | b"BW64") {
        let sizes = syntax.find(&mut source, first_chunk, b"ds64")?;
        data.size = syntax.number(source.peek(sizes.start + 8, 8)?);
    }
    let extent = syntax.extent(&mut source, data.start, data.size)?;

    let fields: [u8; 26] = source.array(format.start)?;
    let channels = syntax.number(&fields[2..4]);
    let sample_rate = syntax.number(&fields[4..8]) as u32;
    let block_bytes = syntax.number(&fields[12..14]);
    let bits = syntax.number(&fields[14..16]);
    let stated_tag = syntax.number(&fields[..2]);
    // The extensible form's GUID begins with the usual tag. Its channel mask does not matter to a mean.
    let tag = if stated_tag == EXTENSIBLE { syntax.number(&fields[24..]) } else { stated_tag };
    let bytes = bits.div_ceil(8);
    let is_big_endian = syntax.is_big_endian;
    let unsupported = |kind: &str| Err(Cause::Unsupported(format!("a WAV file of {kind}")));
    let sample = match tag {
        // Writers disagree on which three of the four bytes hold the sample, and the header does not say.
        PCM if bytes == 3 && block_bytes == 4 * channels => {
            return unsupported("24-bit samples in 32-bit words");
        }
        PCM if bytes == 1 => Sample::Unsigned8,
        PCM => Sample::Signed { bytes, is_big_endian },
        FLOAT => Sample::Float { bytes, is_big_endian },
        A_LAW => Sample::ALaw,
        MU_LAW => Sample::MuLaw,
        IMA_ADPCM if bits == 4 && !is_big_endian => Sample::ImaAdpcm { block_bytes },
        MICROSOFT_ADPCM if !is_big_endian => Sample::MicrosoftAdpcm { block_bytes },
        MPEG | MP3 if extent.is_cut_short => return Err(Cause::ENDS_EARLY),
        MPEG | MP3 => return mpeg::open(source.slice(extent.audio)),
        W4V => return Err(Cause::Proprietary { kind: "W4V audio", program: KALEIDOSCOPE }),
        IMA_ADPCM | MICROSOFT_ADPCM | 0x10 | 0x20 => return unsupported("an uncommon kind of ADPCM"),
        0x31 | 0x32 => return unsupported("GSM audio"),
        0x14 | 0x40 | 0x45 | 0x64 => return unsupported("G.721 or G.726 audio"),
        0x65 | 0x28f => return unsupported("G.722 audio"),
        0x160..=0x163 => return unsupported("Windows Media audio"),
        0x2000 => return unsupported("AC-3 audio"),
        _ => return unsupported(&format!("audio with the format tag {tag:#06x}")),
    };
    Encoding { sample, channels, sample_rate }.open(&source, extent)
}
