//! The generated data set.

use std::fs;
use std::path::Path;

use sedcoord_audio::MelFrontEnd;
use sedcoord_data::{Manifest, Set, SynthOptions, inspect, synth};
use sedcoord_sweep::Settings;

fn small() -> SynthOptions {
    SynthOptions {
        strong: 3,
        weak: 3,
        unlabeled: 1,
        validation: 2,
        test: 2,
        clip_seconds: 1.0,
        ..SynthOptions::default()
    }
}

fn generate(dir: &Path, options: &SynthOptions) -> (Settings, Manifest) {
    synth(&dir.join("data"), options, |_, _| ()).unwrap();
    let mut settings = Settings::default();
    (settings.data.root, settings.features.clip_seconds) = (Some(dir.join("data")), options.clip_seconds);
    let manifest = inspect(&settings, &dir.join("cache"), |_, _| ()).unwrap();
    (settings, manifest)
}

#[test]
fn the_seed_decides_the_data() {
    let digest = |seed| {
        generate(tempfile::tempdir().unwrap().path(), &SynthOptions { seed, ..small() }).1.training_digest()
    };
    assert_eq!(digest(1), digest(1));
    assert_ne!(digest(1), digest(2));
}

#[test]
fn only_its_own_unfinished_work_is_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let run = |options| synth(dir.path(), &options, |_, _| ());
    let (table, record) = (dir.path().join("metadata/train/weak.tsv"), dir.path().join("synth.json"));
    run(small()).unwrap();
    let original = fs::read_to_string(&table).unwrap();
    fs::write(&table, "edited").unwrap();
    run(small()).unwrap();
    assert!(
        run(SynthOptions { seed: 7, ..small() })
            .unwrap_err()
            .to_string()
            .contains("already holds other files")
    );
    assert_eq!(fs::read_to_string(&table).unwrap(), "edited");

    fs::write(&record, fs::read_to_string(&record).unwrap().replace("true", "false")).unwrap();
    run(small()).unwrap();
    assert_eq!(fs::read_to_string(&table).unwrap(), original);
    fs::remove_file(&record).unwrap();
    assert!(run(small()).is_err());
}

#[test]
fn options_beyond_the_limits_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let wrong = [
        SynthOptions { classes: 0, ..small() },
        SynthOptions { clip_seconds: f64::NAN, ..small() },
        SynthOptions { weak: usize::MAX, ..small() },
    ];
    assert!(wrong.iter().all(|options| synth(dir.path(), options, |_, _| ()).is_err()));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn labels_say_where_the_sound_is() {
    let dir = tempfile::tempdir().unwrap();
    let (_, manifest) = generate(dir.path(), &SynthOptions { strong: 24, clip_seconds: 10.0, ..small() });
    let set = &manifest.strong;
    assert_eq!(set.recordings.iter().filter(|clip| clip.events.is_empty()).count(), 2);
    for clip in &set.recordings {
        let mut waveform = sedcoord_audio::load(&clip.path, 16_000).unwrap();
        let span = |onset: f64, offset: f64| {
            (onset * 16_000.0).round() as usize..(offset * 16_000.0).round() as usize
        };
        for (index, event) in clip.events.iter().enumerate() {
            assert!(waveform[span(event.onset, event.offset)].iter().any(|sample| sample.abs() > 0.04));
            assert!(
                clip.events[..index]
                    .iter()
                    .all(|other| other.class != event.class || other.offset + 0.499 < event.onset)
            );
        }
        clip.events.iter().for_each(|event| waveform[span(event.onset, event.offset)].fill(0.0));
        assert!(waveform.iter().all(|sample| sample.abs() < 0.04));
    }
}

/// For each clip with an event: its class, and each band's level and unsteadiness as a unit vector.
fn spectra(set: &Set, settings: &Settings) -> Vec<(usize, Vec<f32>)> {
    let mut front_end = MelFrontEnd::new(&settings.features);
    let mut mels = vec![0.0; front_end.output_len()];
    let spectrum = |clip: &sedcoord_data::Recording| {
        front_end.compute(&sedcoord_audio::load(&clip.path, 16_000).unwrap(), &mut mels);
        let levels = (0..128).map(|band| mels[band..].iter().step_by(128).sum::<f32>());
        let changes = (0..128).map(|band| {
            mels[band..].iter().zip(&mels[band + 4 * 128..]).step_by(128).map(|(a, b)| (a - b).abs()).sum()
        });
        let sums = Vec::from_iter(levels.chain(changes));
        let norm = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
        Some((clip.events.first()?.class, sums.iter().map(|sum| sum / norm).collect()))
    };
    set.recordings.iter().filter_map(spectrum).collect()
}

#[test]
fn the_nearest_training_clip_tells_a_test_clips_class() {
    let dir = tempfile::tempdir().unwrap();
    let (settings, manifest) = generate(dir.path(), &SynthOptions { strong: 120, test: 24, ..small() });
    assert_eq!(manifest.classes.len(), 10);
    let known = spectra(&manifest.strong, &settings);
    for (class, spectrum) in spectra(&manifest.tests["dev_test"], &settings) {
        let likeness = |other: &[f32]| spectrum.iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
        assert_eq!(known.iter().max_by(|a, b| likeness(&a.1).total_cmp(&likeness(&b.1))).unwrap().0, class);
    }
}
