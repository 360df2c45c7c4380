//! Decoding, resampling and the front end, on signals whose right answer is known.

use std::f64::consts::TAU;
use std::io::Cursor;

use hound::{SampleFormat, WavSpec, WavWriter};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_audio::{Cause, Info, MelFrontEnd, load, probe, resample, skim};
use sedcoord_sweep::Features;

fn wav<S: hound::Sample + Copy>(channels: u16, sample_format: SampleFormat, samples: &[S]) -> Vec<u8> {
    let bits_per_sample = 8 * size_of::<S>() as u16;
    let mut bytes = Cursor::new(Vec::new());
    let mut file =
        WavWriter::new(&mut bytes, WavSpec { channels, sample_rate: 8000, bits_per_sample, sample_format })
            .unwrap();
    samples.iter().for_each(|&sample| file.write_sample(sample).unwrap());
    file.finalize().unwrap();
    bytes.into_inner()
}

fn decode(bytes: Vec<u8>) -> Result<Vec<f32>, Cause> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    load(file.path(), 8000).map_err(|error| error.cause)
}

fn tone(hertz: f64, rate: u32, samples: usize) -> Vec<f32> {
    (0..samples).map(|index| (TAU * hertz * index as f64 / f64::from(rate)).sin() as f32).collect()
}

fn largest_difference(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[test]
fn channels_are_averaged_and_integers_scaled() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, wav(2, SampleFormat::Int, &[i16::MIN, i16::MIN, 16_384, 0, 7, -7])).unwrap();
    assert_eq!(load(file.path(), 8000).unwrap(), [-1.0, 0.25, 0.0]);
    assert_eq!(probe(file.path()).unwrap(), Info { sample_rate: 8000, frames: 3 });
    assert_eq!(load(file.path(), 16_000).unwrap().len(), 6);
    assert_eq!(decode(wav(8, SampleFormat::Int, &[8192i16; 8])).unwrap(), [0.25]);
}

#[test]
fn damaged_audio_is_refused() {
    let whole = wav(1, SampleFormat::Int, &[1i16; 5000]);
    assert!(matches!(decode(whole[..4044].to_vec()), Err(Cause::Truncated(2000))));
    assert!(matches!(decode(whole[..20].to_vec()), Err(Cause::Incomplete(_))));
    assert!(matches!(decode(wav(1, SampleFormat::Float, &[0.0, 1e13])), Err(Cause::TooLoud)));
    assert!(matches!(decode(wav(1, SampleFormat::Float, &[0.0, 9.0, f32::NAN])), Err(Cause::NotFinite(2))));
}

#[test]
fn skimming_finds_the_length_the_opening_and_a_cut() {
    let late = wav(1, SampleFormat::Int, &Vec::from_iter((0..20_000i16).map(|index| (index - 3000).max(0))));
    let mut piped = late.clone();
    piped[4..8].fill(0xff);
    piped[40..44].fill(0xff);
    let files: [&[u8]; 5] = [
        &piped,
        &late,
        include_bytes!("files/tone.flac"),
        include_bytes!("files/tone.ogg"),
        include_bytes!("files/tone.mp3"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (bytes, is_lossless) in files.into_iter().zip([true, true, true, false, false]) {
        std::fs::write(&file, bytes).unwrap();
        let (skimmed, samples) = (skim(file.path()).unwrap(), decode(bytes.to_vec()).unwrap());
        assert_eq!(skimmed.info, Info { sample_rate: 8000, frames: samples.len() as u64 });
        let opening = samples.into_iter().skip_while(|&sample| sample == 0.0).take(256);
        assert_eq!(skimmed.opening == Vec::from_iter(opening.flat_map(f32::to_le_bytes)), is_lossless);
        assert!(!skimmed.opening.is_empty());
        for kept in [bytes.len() * 3 / 4, bytes.len() - 2] {
            std::fs::write(&file, &bytes[..kept]).unwrap();
            assert_eq!(skim(file.path()).is_err(), decode(bytes[..kept].to_vec()).is_err());
        }
    }
}

#[test]
fn resampling_keeps_the_phase_and_level_of_a_tone() {
    for (from, to) in [
        (44_100, 16_000),
        (48_000, 16_000),
        (8000, 16_000),
        (11_025, 22_050),
        (44_101, 16_000),
        (16_000, 44_100),
    ] {
        for share_of_nyquist in [0.05, 0.96] {
            let hertz = share_of_nyquist * f64::from(from.min(to)) / 2.0;
            let (ours, ideal) =
                (resample(tone(hertz, from, 4 * from as usize), from, to), tone(hertz, to, 4 * to as usize));
            assert_eq!(ours.len(), ideal.len());
            let middle = to as usize..3 * to as usize;
            let error = largest_difference(&ours[middle.clone()], &ideal[middle]);
            assert!(error < 1e-4, "{hertz} Hz from {from} to {to} is off by {error}");
        }
    }
}

#[test]
fn resampling_removes_what_the_lower_rate_cannot_hold() {
    let aliased = resample(tone(8020.0, 44_100, 44_100), 44_100, 16_000);
    assert!(largest_difference(&aliased[2000..14_000], &[0.0; 12_000]) < 1e-5);
}

/// The definition, with a direct Fourier sum in float64.
fn naive_mels(features: &Features, waveform: &[f32]) -> Vec<f32> {
    let (n_fft, last) = (features.n_fft, features.samples() - 1);
    let sample = |padded: usize| {
        let index = padded.abs_diff(n_fft / 2);
        f64::from(waveform.get(last - index.abs_diff(last)).copied().unwrap_or(0.0))
    };
    let [low, high] = [features.f_min, features.f_max].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    let point = |index: usize| {
        700.0
            * (10f64.powf((low + (high - low) * index as f64 / (features.n_mels + 1) as f64) / 2595.0) - 1.0)
    };
    let mut mels = vec![0.0; features.frames() * features.n_mels];
    for (frame, row) in mels.chunks_mut(features.n_mels).enumerate() {
        for bin in 0..=n_fft / 2 {
            let [real, imaginary] = [f64::cos, f64::sin].map(|wave| {
                let hamming = |n| 0.54 - 0.46 * (TAU * n as f64 / (n_fft - 1) as f64).cos();
                (0..n_fft)
                    .map(|n| {
                        sample(frame * features.hop + n)
                            * hamming(n)
                            * wave(TAU * (bin * n) as f64 / n_fft as f64)
                    })
                    .sum::<f64>()
            });
            let hertz = bin as f64 * f64::from(features.sample_rate) / n_fft as f64;
            for (band, mel) in row.iter_mut().enumerate() {
                let [left, peak, right] = [band, band + 1, band + 2].map(point);
                let weight = ((hertz - left) / (peak - left)).min((right - hertz) / (right - peak)).max(0.0);
                *mel += (weight * real.hypot(imaginary)) as f32;
            }
        }
    }
    mels
}

#[test]
fn the_window_and_filter_bank_are_those_in_use() {
    let features = Features { n_fft: 64, hop: 32, n_mels: 5, clip_seconds: 0.25, ..Features::default() };
    let mut front_end = MelFrontEnd::new(&features);
    // An impulse has a flat spectrum, scaled by the window where it falls: here, sample 40 of frame 3.
    let mut impulse = vec![0.0; 200];
    impulse[2 * 32 + 40] = 1.0;
    let mut mels = vec![0.0; front_end.output_len()];
    front_end.compute(&impulse, &mut mels);
    let bank = front_end.filter_bank();
    assert_eq!(bank.len(), 33 * 5);
    let expected = (0..5).map(|band| front_end.window()[40] * bank[band..].iter().step_by(5).sum::<f32>());
    assert!(largest_difference(&mels[15..20], &Vec::from_iter(expected)) < 1e-5);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_front_end_agrees_with_its_definition(
        n_fft in prop_oneof![Just(16usize), Just(32), Just(64), Just(128), Just(256), (8..60usize).prop_map(|half| 2 * half)],
        hop_share in 0.2..=1.0,
        n_mels in 1..40usize,
        (f_min, f_max) in (0.0..300.0, prop_oneof![Just(1000.0), 400.0..1000.0]),
        waveform in prop::collection::vec(-1.0..1.0f32, 1..900),
    ) {
        let hop = (hop_share * n_fft as f64) as usize;
        let features = Features { sample_rate: 2000, n_fft, hop, n_mels, f_min, f_max, clip_seconds: 0.3 };
        let waveform = &waveform[..waveform.len().min(600)];
        let mut front_end = MelFrontEnd::new(&features);
        let mut mels = vec![0.0; front_end.output_len()];
        // Nothing may be left over from an earlier window.
        front_end.compute(&[1.0; 600], &mut mels);
        front_end.compute(waveform, &mut mels);
        let expected = naive_mels(&features, waveform);
        let largest = expected.iter().copied().fold(1.0, f32::max);
        prop_assert!(largest_difference(&mels, &expected) < 1e-5 * largest);
    }

    #[test]
    fn an_impulse_stays_in_place_in_a_clip_of_any_length(samples in 1..3000usize, place in 0.0..1.0) {
        let at = (place * samples as f64) as usize / 3;
        let mut clip = vec![0.0; samples];
        clip[3 * at] = 1.0;
        let resampled = resample(clip, 48_000, 16_000);
        prop_assert_eq!(resampled.len(), samples.div_ceil(3));
        prop_assert!((resampled[at] - 1.0 / 3.0).abs() < 0.01);
    }
}

#[test]
fn a_recording_resampled_in_pieces_is_the_one_resampled_whole() {
    let samples = tone(440.0, 44_100, 20_011);
    for (rate, piece) in [(16_000, 1), (16_000, 4999), (48_000, 1152), (44_100, 100)] {
        let (mut resampler, mut pieces) = (sedcoord_audio::Resampler::new(44_100, rate), Vec::new());
        samples.chunks(piece).for_each(|piece| resampler.push(piece, &mut pieces));
        resampler.finish(&mut pieces);
        assert!(pieces == resample(samples.clone(), 44_100, rate), "{rate} Hz, pieces of {piece}");
    }
}
