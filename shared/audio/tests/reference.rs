//! Real files against what libsndfile reads, and the front end against the recipe's own features.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use sedcoord_audio::{Cause, Decoder, Info, MelFrontEnd, load, probe, skim};
use sedcoord_sweep::Features;

fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

#[test]
#[ignore = "needs ../shared"]
fn real_files_have_their_length_and_level() {
    let table = fs::read_to_string(shared("data/real-files/expected.tsv")).unwrap();
    assert!(table.lines().count() > 20);
    for row in table.lines().skip(1) {
        let fields: Vec<&str> = row.split('\t').collect();
        let path = shared("data/real-files").join(fields[0]);
        let expected = Info { sample_rate: fields[1].parse().unwrap(), frames: fields[3].parse().unwrap() };
        assert_eq!(probe(&path).unwrap(), expected, "{path:?}");
        assert_eq!(skim(&path).unwrap().info, expected, "{path:?}");
        let samples = load(&path, expected.sample_rate).unwrap();
        assert_eq!(samples.len() as u64, expected.frames, "{path:?}");
        let rms = (samples.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / samples.len() as f64).sqrt();
        let expected_rms: f64 = fields[5].parse().unwrap();
        assert!((rms - expected_rms).abs() <= 1e-6 * expected_rms, "{path:?}: {rms} against {expected_rms}");
        assert_eq!(
            load(&path, 16_000).unwrap().len(),
            (expected.seconds() * 16_000.0).ceil() as usize,
            "{path:?}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_mini_desed_clip_lasts_ten_seconds() {
    let mut pending = vec![shared("data/mini-desed/audio")];
    let mut clips = 0;
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert_eq!(probe(&path).unwrap(), Info { sample_rate: 16_000, frames: 160_000 }, "{path:?}");
            assert_eq!(load(&path, 16_000).unwrap().len(), 160_000, "{path:?}");
            clips += 1;
        }
    }
    assert_eq!(clips, 780);
}

#[test]
#[ignore = "needs ../shared"]
fn real_files_with_a_piece_cut_out_are_refused() {
    for name in ["stereo_44k.ogg", "mono_16k_15s.flac", "stereo_48k_s24.wav"] {
        let path = shared("data/real-files/converted").join(name);
        let bytes = fs::read(&path).unwrap();
        let half = bytes.len() / 2;
        for damaged in [bytes[..half].to_vec(), [&bytes[..half], &bytes[half + 600..]].concat()] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, damaged).unwrap();
            let decoded = Decoder::open(file.path()).and_then(|file| file.for_each_block(|_| ()));
            let error = decoded.expect_err(name);
            assert!(matches!(error.cause, Cause::Truncated(_)), "{error}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn features_match_the_recipe() {
    let bytes = fs::read(shared("golden/model/features.safetensors")).unwrap();
    let golden = SafeTensors::deserialize(&bytes).unwrap();
    let tensor = |name| -> Vec<f32> {
        golden
            .tensor(name)
            .unwrap()
            .data()
            .as_chunks()
            .0
            .iter()
            .map(|bytes| f32::from_le_bytes(*bytes))
            .collect()
    };
    let check = |ours: &[f32], theirs: &[f32], tolerance: f32| {
        assert_eq!(ours.len(), theirs.len());
        let worst = ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
        assert!(worst <= tolerance, "off by {worst}");
    };
    let mut front_end = MelFrontEnd::new(&Features::default());
    let mut mels = vec![0.0; front_end.output_len()];
    for clip in 0..8 {
        front_end.compute(
            &load(&shared(&format!("golden/model/audio/clip{clip}.wav")), 16_000).unwrap(),
            &mut mels,
        );
        let band_major = (0..128 * 626).map(|index| mels[index % 626 * 128 + index / 626]);
        let decibels: Vec<f32> =
            band_major.map(|mel| (20.0 * mel.max(1e-5).log10()).clamp(-50.0, 80.0)).collect();
        let [min, max] = [f32::min, f32::max].map(|pick| decibels.iter().copied().reduce(pick).unwrap());
        check(&[min, max], &[tensor("logmel_min")[clip], tensor("logmel_max")[clip]], 5e-3);
        if clip < 2 {
            let rows = clip * mels.len()..(clip + 1) * mels.len();
            let scaled: Vec<f32> = decibels.iter().map(|value| (value - min) / (max - min + 1e-8)).collect();
            check(&decibels, &tensor("logmel")[rows.clone()], 5e-3);
            check(&scaled, &tensor("scaled")[rows], 1e-4);
        } else if clip == 2 {
            let every_fifth: Vec<f32> =
                decibels.chunks(626).flat_map(|band| band.iter().step_by(5)).copied().collect();
            check(&every_fifth, &tensor("logmel_clip2_sub"), 5e-3);
        }
    }
}
