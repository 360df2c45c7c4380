//! Tells plain AAC (AAC-LC) from the kinds that symphonia cannot decode.
//!
//! HE-AAC codes its upper frequencies by spectral band replication (SBR), in a way that a plain decoder skips. It would
//! give the recording without them, and with no error.

use symphonia::core::codecs::audio::AudioCodecParameters;

use super::Cause;

/// The samples that a packet decodes to.
pub(super) const PACKET_FRAMES: u64 = 1024;

/// The rates that headers give by their index.
pub(super) const SAMPLE_RATES: [u32; 13] =
    [96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8000, 7350];

const LOW_COMPLEXITY: u32 = 2;
const SBR: u32 = 5;
const PARAMETRIC_STEREO: u32 = 29;
const SBR_SYNC: u32 = 0x2b7;

/// A plain packet looks as if it held SBR about once in 50 times, so this many in a row are no accident.
pub(super) const PACKETS_TO_JUDGE: usize = 8;

fn high_efficiency() -> Cause {
    Cause::Unsupported("HE-AAC audio".into())
}

/// The number in `count` bits from bit `start` on. Those beyond the end are zero.
fn bits(bytes: &[u8], start: usize, count: usize) -> u32 {
    let bit = |index: usize| bytes.get(index / 8).map_or(0, |byte| u32::from(byte >> (7 - index % 8) & 1));
    (start..start + count).fold(0, |number, index| number << 1 | bit(index))
}

/// Judges by the AudioSpecificConfig, where the container has one.
pub(super) fn require_low_complexity(parameters: &AudioCodecParameters) -> Result<(), Cause> {
    if let Some(config) = parameters.extra_data.as_deref() {
        let has_sbr_extension =
            bits(config, 16, 11) == SBR_SYNC && bits(config, 27, 5) == SBR && bits(config, 32, 1) == 1;
        let has_short_packets = bits(config, 13, 1) == 1;
        match bits(config, 0, 5) {
            SBR | PARAMETRIC_STEREO => return Err(high_efficiency()),
            LOW_COMPLEXITY if has_sbr_extension => return Err(high_efficiency()),
            LOW_COMPLEXITY if !has_short_packets => {}
            _ => return Err(other_profile()),
        }
    }
    match parameters.channels.as_ref().map(|channels| channels.count()) {
        Some(1 | 2) => Ok(()),
        _ => Err(Cause::Unsupported("AAC audio with more than two channels".into())),
    }
}

/// The rate that the packets decode at. A container's own field may be too narrow for it.
pub(super) fn sample_rate(parameters: &AudioCodecParameters) -> Option<u32> {
    let configured =
        parameters.extra_data.as_deref().and_then(|config| SAMPLE_RATES.get(bits(config, 5, 4) as usize));
    configured.copied().or(parameters.sample_rate)
}

pub(super) fn other_profile() -> Cause {
    Cause::Unsupported("AAC audio of another profile than LC".into())
}

/// Judges by a stream's first packets, since many files do not announce SBR.
pub(super) fn require_no_sbr<'a>(packets: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<(), Cause> {
    // An encoder's first packet may be silent, and without SBR.
    let is_sbr = packets.len() >= PACKETS_TO_JUDGE && packets.skip(1).all(has_sbr);
    if is_sbr { Err(high_efficiency()) } else { Ok(()) }
}

/// A packet can be parsed forwards only by decoding it. But SBR lies in one of the fill elements that end it, and those
/// state their sizes, so they can be found backwards from the terminator.
fn has_sbr(packet: &[u8]) -> bool {
    const FILL: u32 = 6;
    const TERMINATOR: u32 = 7;
    // The channels come first. Silent packets are all alike, so an accident among them would repeat.
    const SILENT_CHANNEL_BITS: usize = 29;
    const MAX_FILLS: usize = 4;
    let Some(last) = packet.iter().rposition(|&byte| byte != 0) else { return false };
    let end = (8 * last + 8 - packet[last].trailing_zeros() as usize).saturating_sub(3);
    if bits(packet, end, 3) != TERMINATOR {
        return false;
    }
    // For each fill element that could end at `end`: where it starts, and the type of its payload.
    let fills_before = |end: usize| {
        (0..=269usize).filter_map(move |bytes| {
            let (header, header_bits) = match bytes as u32 {
                count @ ..15 => (FILL << 4 | count, 7),
                count => ((FILL << 4 | 15) << 8 | (count - 14), 15),
            };
            let start =
                end.checked_sub(8 * bytes + header_bits).filter(|&start| start >= SILENT_CHANNEL_BITS)?;
            let payload_type = if bytes > 0 { bits(packet, start + header_bits, 4) } else { 0 };
            (bits(packet, start, header_bits) == header).then_some((start, payload_type))
        })
    };
    // Padding, which has the types 0 and 1, may follow the SBR.
    let mut ends = vec![end];
    for _ in 0..MAX_FILLS {
        let fills = Vec::from_iter(ends.drain(..).flat_map(fills_before));
        if fills.iter().any(|(_, payload_type)| matches!(payload_type, 13 | 14)) {
            return true;
        }
        ends.extend(
            fills
                .iter()
                .filter(|(_, payload_type)| *payload_type <= 1)
                .map(|(start, _)| start)
                .take(MAX_FILLS),
        );
    }
    false
}
