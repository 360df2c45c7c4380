//! Every format that is read, as recorders and programs really write it, and what is said of the files that are not.
//!
//! `files/tone*` hold 0.5 s of 440 Hz at half scale, which FFmpeg encoded at 8 kHz. `files/piece*` were cut from those
//! with `ffmpeg -c copy`. The uncompressed formats are written here.

use std::f64::consts::TAU;
use std::path::Path;

use sedcoord_audio::{Cause, Decoder, Error, load, looks_like_audio, probe, skim};

const RATE: u32 = 8000;
/// The samples that FFmpeg finds in `piped.mp3`.
const PIPED_FRAMES: usize = 49_536;

const TONES: [&str; 11] = [
    "tone.flac",
    "tone.ogg",
    "tone.mp3",
    "tone.m4a",
    "tone_alac.m4a",
    "tone_alac.caf",
    "tone.opus",
    "tone.webm",
    "tone.aac",
    "tone_ima.wav",
    "tone_ms.wav",
];

fn file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").join(name)).unwrap()
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// The samples at [`RATE`]. The quick ways to a file's length must agree with decoding it.
fn decode(bytes: &[u8]) -> Result<Vec<f32>, Error> {
    let file = saved(bytes);
    let info = Decoder::open(file.path())?.for_each_block(|_| ())?;
    assert_eq!((probe(file.path()).unwrap(), skim(file.path()).unwrap().info), (info, info));
    load(file.path(), RATE)
}

fn refusal(bytes: &[u8]) -> String {
    decode(bytes).map(drop).expect_err("the file is refused").reason()
}

/// How far `samples` are from the tone at `start`, away from their ends.
fn tone_error(samples: &[f32], start: usize) -> f32 {
    let tone = |index: usize| (0.5 * (TAU * 440.0 * (start + index) as f64 / f64::from(RATE)).sin()) as f32;
    (400..samples.len().min(4000 - start) - 400)
        .map(|index| (samples[index] - tone(index)).abs())
        .fold(0.0, f32::max)
}

/// Samples that 16 bits hold exactly, and that are never silent.
fn ramp(frames: usize) -> Vec<i16> {
    (0..frames).map(|index| (index % 3000) as i16 * 7 - 10_001).collect()
}

fn scaled(samples: &[i16]) -> Vec<f32> {
    samples.iter().map(|&sample| f32::from(sample) / 32_768.0).collect()
}

fn little(samples: &[i16]) -> Vec<u8> {
    samples.iter().flat_map(|sample| sample.to_le_bytes()).collect()
}

fn big(samples: &[i16]) -> Vec<u8> {
    samples.iter().flat_map(|sample| sample.to_be_bytes()).collect()
}

fn chunk(id: &[u8], size: usize, body: &[u8]) -> Vec<u8> {
    [id, &(size as u32).to_le_bytes(), body].concat()
}

/// The body of a `fmt ` chunk.
fn format(tag: u16, channels: u16, bits: u16) -> Vec<u8> {
    let block = channels * bits / 8;
    let rates = [RATE, RATE * u32::from(block)].map(u32::to_le_bytes);
    [&little(&[tag as i16, channels as i16])[..], rates.as_flattened(), &little(&[block as i16, bits as i16])]
        .concat()
}

fn extensible(tag: u16, channels: u16, bits: u16) -> Vec<u8> {
    let extension = little(&[22, bits as i16, -1, -1, tag as i16]);
    [&format(0xfffe, channels, bits)[..], &extension, b"\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71"].concat()
}

fn wav(format: &[u8], audio: &[u8]) -> Vec<u8> {
    let body =
        [b"WAVE", &chunk(b"fmt ", format.len(), format)[..], &chunk(b"data", audio.len(), audio)].concat();
    chunk(b"RIFF", body.len(), &body)
}

fn id3v2(payload: &[u8]) -> Vec<u8> {
    [b"ID3\x03\0\0\0\0", &[(payload.len() >> 7) as u8, payload.len() as u8 & 0x7f][..], payload].concat()
}

fn id3v1() -> Vec<u8> {
    [&b"TAG"[..], &[b'x'; 125]].concat()
}

#[test]
fn compressed_formats_give_the_tone_without_the_encoders_delay() {
    // The last four formats do not say where their padding starts, and ADTS does not state its delay either.
    let lengths = [4000, 4000, 4000, 4000, 4000, 4000, 4000, 4108, 5120, 4040, 4000];
    for (name, length) in TONES.into_iter().zip(lengths) {
        let samples = decode(&file(name)).unwrap();
        assert_eq!(samples.len(), length, "{name}");
        let error = tone_error(&samples[if name == "tone.aac" { 1024 } else { 0 }..], 0);
        let is_lossless = name.contains("lac");
        // An error of one sample in time would give 0.17.
        assert!(error < if is_lossless { 1e-4 } else { 0.06 }, "{name} is off by {error}");
        assert!(looks_like_audio(saved(&file(name)).path()), "{name}");
    }
}

#[test]
fn uncompressed_formats_give_their_samples_exactly() {
    let samples = ramp(9000);
    let (audio, format) = (little(&samples), format(1, 1, 16));
    let sizes = [[0; 8], (audio.len() as u64).to_le_bytes(), [0; 8]].concat();
    let rf64 = [
        chunk(b"RF64", usize::MAX, b"WAVE"),
        chunk(b"ds64", 24, &sizes),
        chunk(b"fmt ", 16, &format),
        chunk(b"data", usize::MAX, &audio),
        chunk(b"LIST", 4, b"INFO"),
    ];
    let wave64_chunk =
        |id: &[u8], body: &[u8]| [id, &[0; 12], &(body.len() as u64 + 24).to_le_bytes(), body].concat();
    let wave64 = [
        wave64_chunk(b"riff", b"wave............"),
        wave64_chunk(b"fmt ", &format),
        wave64_chunk(b"data", &audio),
    ];
    let iff_chunk = |id: &[u8], body: &[u8]| [id, &(body.len() as u32).to_be_bytes(), body].concat();
    let aiff = |form: &[u8], compression: &[u8], audio: &[u8]| {
        let common = [b"\0\x01\0\0\x23\x28\0\x10\x40\x0b\xfa\0\0\0\0\0\0\0", compression].concat();
        let sound = [&[0; 8], audio].concat();
        iff_chunk(b"FORM", &[form, &iff_chunk(b"COMM", &common), &iff_chunk(b"SSND", &sound)].concat())
    };
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
    let caf = [
        &b"caff\0\x01\0\0desc\0\0\0\0\0\0\0\x20"[..],
        &f64::from(RATE).to_be_bytes(),
        b"lpcm",
        &words(&[2, 2, 1, 1, 16]),
        b"data\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0",
        &audio,
    ];
    let in_channels =
        |channels| little(&Vec::from_iter(samples.iter().flat_map(|&sample| vec![sample; channels])));
    let in_24_bits = Vec::from_iter(audio.chunks(2).flat_map(|sample| [0, sample[0], sample[1]]));
    let floats =
        Vec::from_iter(scaled(&samples).into_iter().flat_map(|sample| f64::from(sample).to_le_bytes()));
    let plain = wav(&format, &audio);
    let files = [
        ("RF64", rf64.concat()),
        ("Wave64", wave64.concat()),
        ("AIFF", aiff(b"AIFF", b"", &big(&samples))),
        ("AIFF-C", aiff(b"AIFC", b"sowt\0\0", &audio)),
        ("CAF", caf.concat()),
        ("AU", [b".snd", &words(&[24, u32::MAX, 3, RATE, 1])[..], &big(&samples)].concat()),
        ("32 channels", wav(&self::format(1, 32, 16), &in_channels(32))),
        ("64 channels", wav(&extensible(1, 64, 16), &in_channels(64))),
        ("24 bits", wav(&extensible(1, 1, 24), &in_24_bits)),
        ("64-bit floats", wav(&self::format(3, 1, 64), &floats)),
        ("an odd chunk", [&plain[..36], &chunk(b"note", 3, b"owl\0"), &plain[36..]].concat()),
        ("an odd chunk without padding", [&plain[..36], &chunk(b"note", 3, b"owl"), &plain[36..]].concat()),
        ("the format last", [&plain[..12], &plain[36..], &plain[12..36]].concat()),
    ];
    for (name, bytes) in files {
        assert!(decode(&bytes).unwrap() == scaled(&samples), "{name}");
    }
    let mu_law = decode(&wav(&extensible(7, 1, 8), &[0xff, 0x80, 0])).unwrap();
    assert_eq!(mu_law, scaled(&[0, 32_124, -32_124]));
}

#[test]
fn a_wav_with_wrong_sizes_is_read_to_the_end_of_its_audio_and_no_further() {
    let samples = ramp(9000);
    let size = 2 * samples.len();
    let with = |riff: usize, data: usize, trailer: &[u8]| {
        let body =
            [b"WAVE", &chunk(b"fmt ", 16, &format(1, 1, 16))[..], &chunk(b"data", data, &little(&samples))];
        [&chunk(b"RIFF", riff, &body.concat()), trailer].concat()
    };
    let placeholders = [0, 0x7fff_f000, 0x7fff_ffff, 0x8000_0000, 0xffff_ffff];
    for data in [size, size + 8, size + 36, size + 44, size / 2].into_iter().chain(placeholders) {
        for riff in [0, 36, size + 28, size + 32, data + 36, data] {
            assert!(decode(&with(riff, data, &[])).unwrap() == scaled(&samples), "RIFF {riff}, data {data}");
        }
    }
    let notes = chunk(b"guan", 9000, &[b'x'; 9000]);
    let after_blank = [&[0; 5000], &notes[..]].concat();
    let cut_list = chunk(b"LIST", 90_000, &[7; 9000]);
    for trailer in
        [notes, after_blank, cut_list, vec![0; 20_000], vec![0x99; 700], id3v1(), id3v2(&[7; 9000])]
    {
        assert!(decode(&with(size + 36, size, &trailer)).unwrap() == scaled(&samples), "{:?}", &trailer[..8]);
    }
    assert!(matches!(decode(&with(size + 82, size + 46, &[])).unwrap_err().cause, Cause::Truncated(9000)));
    assert!(refusal(&with(0, 0x7fff_8000, &[])).contains("truncated"), "a copy of a part of 2 GiB");
    let empty = [wav(&format(1, 1, 16), &[]), chunk(b"LIST", 4, b"INFO")].concat();
    assert!(matches!(decode(&empty).unwrap_err().cause, Cause::Empty));
}

#[test]
fn every_frame_of_an_mp3_is_decoded_whatever_its_header_says() {
    // It is loud for the first 1.3 s of 6, so a length that is guessed from the first frames is far too short.
    let piped = decode(&file("piped.mp3")).unwrap();
    assert_eq!(piped.len(), PIPED_FRAMES);

    let tone = file("tone.mp3");
    let summary = tone.windows(4).position(|bytes| matches!(bytes, b"Info" | b"Xing")).unwrap();
    let stated = u32::from_be_bytes(tone[summary + 8..summary + 12].try_into().unwrap());
    let all = 576 * stated as usize;
    for count in [0, 2, stated + 1] {
        let wrong = [&tone[..summary + 8], &count.to_be_bytes(), &tone[summary + 12..]].concat();
        let samples = decode(&wrong).unwrap();
        assert!(samples.len() == all - 1105 && tone_error(&samples, 0) < 0.03, "a count of {count}");
    }
    // The tag between the parts holds what looks like audio, as a cover picture can.
    let joined = decode(&[&tone[..], &id3v1(), &id3v2(&tone), &tone].concat()).unwrap();
    assert!(joined.len() == 2 * all - 1105 && tone_error(&joined[all..], 0) < 0.03);
    let joined_and_cut = [&tone[..], &tone[..tone.len() / 2]].concat();
    assert!(refusal(&joined_and_cut).contains("truncated"));

    let bytes = file("piped.mp3");
    assert!(
        (PIPED_FRAMES - 4 * 576..PIPED_FRAMES).contains(&decode(&bytes[700..]).unwrap().len()),
        "it starts within a frame"
    );
    assert!(refusal(&[&bytes[..2000], &[0; 4096], &bytes[2000..]].concat()).contains("damaged"));
    assert!(refusal(&[&bytes[..4000], &[0; 100_000]].concat()).contains("truncated"));
    assert_eq!(decode(&[&tone[..], &[0; 100_000]].concat()).unwrap().len(), 4000);
}

#[test]
fn tags_before_and_after_the_audio_change_nothing() {
    let ape_footer = [&b"APETAGEX\xd0\x07\0\0\x2a\0\0\0"[..], &[0; 16]].concat();
    let ape = [&[0xff; 10], &ape_footer[..]].concat();
    for name in ["tone.flac", "tone.mp3", "tone.ogg", "tone.aac", "tone_ima.wav"] {
        let (bytes, padded_tag) = (file(name), [id3v2(&[0xff; 300]), vec![0; 77]].concat());
        let tagged = [&padded_tag[..], &bytes, &ape, &id3v1()].concat();
        assert!(decode(&tagged).unwrap() == decode(&bytes).unwrap(), "{name}");
        let [plain, tagged] = [&bytes, &tagged].map(|bytes| skim(saved(bytes).path()).unwrap().opening);
        assert!(plain == tagged && !plain.is_empty(), "{name}");
    }
}

#[test]
fn joined_recordings_follow_each_other_even_at_different_rates() {
    let plain = wav(&format(1, 1, 16), &little(&ramp(500)));
    let pairs = [
        [file("tone.ogg"), file("tone.ogg")],
        [file("tone.ogg"), file("tone.opus")],
        [file("tone.flac"), file("piece.flac")],
        [file("tone.flac"), file("tone.flac")],
        [plain.clone(), plain],
    ];
    for (index, parts) in pairs.into_iter().enumerate() {
        let expected = parts.each_ref().map(|part| decode(part).unwrap()).concat();
        assert!(decode(&parts.concat()).unwrap() == expected, "pair {index}");
    }
}

#[test]
fn pieces_that_ffmpeg_cut_are_read_from_their_own_start() {
    for (name, start, length) in
        [("piece.m4a", 2960, 1040), ("piece.flac", 1024, 2048), ("piece.ogg", 0, 1792)]
    {
        let samples = decode(&file(name)).unwrap();
        assert_eq!(samples.len(), length, "{name}");
        assert!(tone_error(&samples, start) < 0.06, "{name}");
    }
}

#[test]
fn a_download_that_is_cut_short_or_has_lost_a_piece_is_refused() {
    for name in TONES {
        let bytes = file(name);
        for kept in [bytes.len() / 3, bytes.len() * 3 / 4, bytes.len() - 200] {
            let cut = saved(&bytes[..kept]);
            for error in
                [load(cut.path(), RATE).map(drop).expect_err(name), skim(cut.path()).expect_err(name)]
            {
                assert!(error.reason().contains("truncated"), "{name} at {kept}: {error}");
            }
        }
    }
    for name in ["tone.flac", "tone.ogg", "tone.opus"] {
        let mut bytes = file(name);
        let late = bytes.len() - 300;
        bytes[late] ^= 1;
        assert!(refusal(&bytes).contains("damaged"), "{name}");
    }
}

#[test]
fn what_is_not_read_is_named_with_the_command_that_converts_it() {
    let kinds: [(&[u8], &str); 6] = [
        (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9", "this is Windows Media audio (WMA)"),
        (b"#!AMR\n", "this is AMR audio"),
        (b"wvpk....", "this is WavPack audio"),
        (&wav(&format(0x31, 1, 0), &[0; 650]), "this is a WAV file of GSM audio"),
        (&file("high_efficiency.aac"), "this is HE-AAC audio"),
        (&[0x55, 0].repeat(900), "in no audio format that sedcoord knows"),
    ];
    for (bytes, kind) in kinds {
        let reason = refusal(bytes);
        assert!(reason.contains(kind) && reason.contains("convert it with `ffmpeg -i "), "{reason}");
    }
    let others: [(&[u8], &str); 4] = [
        (b"", "it is empty"),
        (b"<html>Video unavailable</html>", "a web page"),
        (b"\0\x05\x16\x07\0\x02\0\0Mac OS X", "macOS"),
        (b"WAac\x04\x01", "Kaleidoscope"),
    ];
    for (bytes, words) in others {
        assert!(refusal(bytes).contains(words) && !refusal(bytes).contains("ffmpeg"), "{words}");
    }
    let error = Error { path: "-it's $5.wma".into(), cause: Cause::Unsupported("WMA".into()) };
    let command = shlex::split(error.reason().split('`').nth(1).unwrap()).unwrap();
    assert_eq!(command, ["ffmpeg", "-i", "./-it's $5.wma", "./-it's $5.flac"]);
}

#[test]
fn a_pipe_is_read_like_a_file() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &file("tone.m4a")).unwrap();
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    let loading = std::thread::spawn(move || load(path.as_ref(), RATE).unwrap());
    drop(writer);
    assert!(loading.join().unwrap() == decode(&file("tone.m4a")).unwrap());
}

#[test]
fn no_damaged_byte_of_a_header_makes_the_decoder_panic() {
    let plain = [wav(&format(1, 2, 16), &little(&ramp(400))), wav(&extensible(3, 1, 32), &[0x3f; 400])];
    for bytes in plain.into_iter().chain(TONES.map(file)) {
        let damaged = saved(&bytes);
        let mut refusals = 0;
        for (at, byte) in (0..160).zip([0, 0xff, 0x80].into_iter().cycle()) {
            std::fs::write(&damaged, [&bytes[..at], &[byte], &bytes[at + 1..]].concat()).unwrap();
            let finite = |block: &[f32]| assert!(block.iter().all(|sample| sample.is_finite()));
            if let Err(error) =
                Decoder::open(damaged.path()).and_then(|decoder| decoder.for_each_block(finite))
            {
                assert!(!error.reason().contains("its decoder failed"), "byte {at} of {:?}", &bytes[..12]);
                refusals += 1;
            }
        }
        assert!(refusals > 0);
    }
}
