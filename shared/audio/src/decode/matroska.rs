//! Matroska and WebM files.

use std::io;

use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::default::formats::MkvReader;

use super::container::Container;
use super::source::{Source, big_endian};
use super::stream::Stream;
use super::{Cause, opus};

pub(super) fn open(mut source: Source) -> Result<Stream, Cause> {
    let header_end = element_end(&mut source, 0)?.unwrap_or(0);
    let segment_end = element_end(&mut source, header_end)?;
    if segment_end.is_some_and(|end| end > source.len()) {
        return Err(Cause::ENDS_EARLY);
    }
    let mut container = Container::new("Matroska", MkvReader::try_new(source.stream(), Default::default()))?;
    // A browser or a pipe leaves the size unknown, and nothing marks the end.
    container.may_end_abruptly = segment_end.is_none();
    let parameters = container.parameters.clone();
    let delay = if parameters.codec == CODEC_ID_OPUS {
        opus::Header::of(&parameters)?.pre_skip
    } else {
        let first_time = container.peek()?.map_or(0, |packet| packet.pts.get());
        container.frames(first_time.min(0).unsigned_abs())
    };
    let mut stream = Stream::new(container, parameters)?;
    stream.delay = delay;
    // Matroska counts in milliseconds.
    stream.has_exact_durations = false;
    Ok(stream)
}

/// Where the top-level element at `offset` ends, if it says so.
fn element_end(source: &mut Source, offset: u64) -> io::Result<Option<u64>> {
    const ID_BYTES: u64 = 4;
    // The leading zeros of a size say how many bytes it has, and a size of all ones is unknown.
    let bytes: [u8; 8] = source.array(offset + ID_BYTES)?;
    let width = bytes[0].leading_zeros().min(7) as usize + 1;
    let unknown = (1 << (7 * width)) - 1;
    let size = big_endian(&bytes[..width]) & unknown;
    Ok((size != unknown).then_some(offset + ID_BYTES + width as u64 + size))
}
