//! What `inspect` makes of sound data.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::lab::{Lab, STRONG, TEST, VALIDATION, names};
use sedcoord_data::{Digest, Error, Manifest};

fn digests(manifest: &Manifest) -> [Digest; 2] {
    [manifest.training_digest(), manifest.test_digest(&manifest.tests["dev_test"])]
}

#[test]
fn the_layout_gives_every_set() {
    let lab = Lab::new();
    let manifest = lab.inspect("").unwrap();
    assert_eq!(manifest.classes, ["Chirp", "Hiss", "Horn"]);
    assert_eq!(manifest.training_sets().map(|set| set.recordings.len()), [12, 9, 4, 1, 4]);
    // NumPy's permutation of ten with seed 42 is 8 1 5 0 7 2 9 4 3 6.
    assert_eq!(names(&manifest.weak), [8, 1, 5, 0, 7, 2, 9, 4, 3].map(|row| format!("{row}.wav")));
    assert_eq!(names(&manifest.weak_validation), ["6.wav"]);
    assert_eq!(manifest.strong.recordings[0].events[0].class, 2);
    assert_eq!(manifest.tests["dev_test"].recordings[0].stated_seconds, Some(1.0));
    assert!(manifest.warnings.is_empty());
}

#[test]
fn a_manifest_is_private_and_versioned() {
    let lab = Lab::new();
    let (manifest, path) = (lab.inspect("").unwrap(), lab.path("manifest.json"));
    manifest.save(&path).unwrap();
    assert_eq!(Manifest::load(&path).unwrap(), manifest);
    let mode = |name| lab.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("manifest.json"), mode("cache")), (0o600, 0o700));
    fs::write(&path, r#"{"version": 2, "classes": {}}"#).unwrap();
    assert!(Manifest::load(&path).unwrap_err().to_string().contains("has version 2"));
}

#[test]
fn other_arrangements_of_the_same_data_have_the_same_digests() {
    let expected = digests(&Lab::new().inspect("").unwrap());
    let lab = Lab::new();
    fs::rename(lab.audio("train/weak"), lab.audio("train/weak_16k")).unwrap();
    fs::create_dir(lab.audio("train/weak")).unwrap();
    for part in ["audio", "metadata"] {
        let unpacked = lab.path(&format!("desed/dcase_synth/{part}/train"));
        fs::create_dir_all(&unpacked).unwrap();
        fs::rename(
            lab.path(&format!("desed/{part}/train/synthetic21_train")),
            unpacked.join("synthetic21_train"),
        )
        .unwrap();
    }
    fs::rename(lab.audio(TEST), lab.path("elsewhere")).unwrap();
    symlink(lab.path("elsewhere"), lab.audio(TEST)).unwrap();
    fs::write(lab.audio("train/unlabel_in_domain/._0.wav"), "a resource fork").unwrap();
    fs::write(lab.audio("train/unlabel_in_domain/notes.txt"), "not audio").unwrap();
    lab.edit_table("train/weak", |table| table.replace(".wav", ".FLAC").replace("Horn", "horn"));
    lab.edit_table(VALIDATION, |table| {
        let mut lines: Vec<&str> = table.lines().collect();
        lines[1..].reverse();
        lines.join("\r\n")
    });
    assert_eq!(digests(&lab.inspect("").unwrap()), expected);
}

#[test]
fn a_digest_follows_its_own_labels_and_audio_alone() {
    let lab = Lab::new();
    let mut before = digests(&lab.inspect("").unwrap());
    let mut changes = |lines: &str| {
        let after = digests(&lab.inspect(lines).unwrap());
        let changes = [0, 1].map(|index| before[index] != after[index]);
        before = after;
        changes
    };
    assert_eq!(changes(&format!("data.tests.more.audio = 'desed/audio/{TEST}'")), [false, false]);
    lab.edit_table(STRONG, |table| table + "0.wav\t0.1\t0.2\tHiss\n");
    assert_eq!(changes(""), [true, false]);
    lab.edit_table(TEST, |table| table + "0.wav\t0.1\t0.2\tHiss\n");
    assert_eq!(changes(""), [false, true]);
    let clip = lab.audio("train/unlabel_in_domain/0.wav");
    let (mut bytes, modified) = (fs::read(&clip).unwrap(), clip.metadata().unwrap().modified().unwrap());
    bytes[100] ^= 1;
    fs::write(&clip, bytes).unwrap();
    fs::File::open(&clip).unwrap().set_modified(modified).unwrap();
    assert_eq!(changes(""), [true, false]);
    assert_eq!(changes("data.weak_validation_share = 0.5"), [true, false]);
}

#[test]
fn unchanged_files_are_not_read_again() {
    let lab = Lab::new();
    let manifest = lab.inspect("").unwrap();
    let edit_memories = |edit: fn(String) -> String| {
        for memory in lab.path("cache/inspected-v1").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            fs::write(&memory, edit(fs::read_to_string(&memory).unwrap())).unwrap();
        }
    };
    edit_memories(|memory| memory.replace("\"frames\":16000", "\"frames\":16001"));
    assert_eq!(lab.inspect("").unwrap().strong.recordings[0].frames, 16_001);
    edit_memories(|_| "damaged".into());
    assert_eq!(lab.inspect("").unwrap(), manifest);
}

#[test]
fn skipped_clips_are_counted_and_leave_the_weak_split_alone() {
    let lab = Lab::new();
    for clip in ["train/weak/1.wav", "validation/validation/2.wav"] {
        fs::remove_file(lab.audio(clip)).unwrap();
    }
    symlink("gone", lab.audio("train/unlabel_in_domain/link.wav")).unwrap();
    let manifest = lab.inspect("data.missing = 'skip'").unwrap();
    let left_out = manifest.warnings.iter().filter(|warning| warning.contains("left out 1 of")).count();
    assert_eq!((manifest.missing_clips(), manifest.tests["dev_test"].missing, left_out), (2, 1, 3));
    assert_eq!(names(&manifest.weak)[..3], ["8.wav", "5.wav", "0.wav"]);
    assert_eq!(names(&manifest.weak_validation), ["6.wav"]);
}

#[test]
fn named_sets_replace_the_layouts_and_unused_pools_are_not_needed() {
    let lab = Lab::new();
    fs::remove_dir_all(lab.audio("train/weak")).unwrap();
    fs::rename(lab.audio("train/unlabel_in_domain"), lab.path("eval")).unwrap();
    let source = |set| format!("{{ audio = 'desed/audio/{set}', labels = 'desed/metadata/{set}.tsv' }}");
    let (strong, validation) = (source(STRONG), source(VALIDATION));
    let lines = format!(
        "train.batch = [4, 0, 0]\ndata.strong = [{strong}, {validation}]\ndata.tests.eval.audio = 'eval'"
    );
    let manifest = lab.inspect(&lines).unwrap();
    assert_eq!(manifest.training_sets().map(|set| set.recordings.len()), [16, 0, 0, 0, 4]);
    assert!(manifest.tests["dev_test"].labelled && !manifest.tests["eval"].labelled);
    assert!(manifest.warnings[0].contains("validation scores will be too high"));
}

#[test]
fn audioset_clips_in_a_test_set_are_left_out_unless_wanted() {
    let lab = Lab::new();
    let folder = lab.audio("train/strong_label_real");
    fs::create_dir(&folder).unwrap();
    for (original, name) in
        [("train/weak/0.wav", "own"), ("train/weak/1.wav", "3"), ("validation/validation/0.wav", "copy")]
    {
        fs::copy(lab.audio(original), folder.join(format!("{name}.wav"))).unwrap();
    }
    let rows = ["own", "3", "copy"].map(|name| format!("{name}.wav\t0\t1\tHorn\n")).concat();
    fs::write(lab.table("train/audioset_strong"), format!("filename\tonset\toffset\tevent_label\n{rows}"))
        .unwrap();

    let excluding = lab.inspect("data.audioset_strong = true").unwrap();
    assert_eq!(names(&excluding.strong)[12..], ["own.wav"]);
    assert!(
        excluding.warnings[0]
            .ends_with("2 of its clips are also in a test set; they are left out of training")
    );
    let keeping = lab.inspect("data.audioset_strong = true\ndata.exclude_audioset_overlap = false").unwrap();
    assert_eq!((keeping.strong.recordings.len(), keeping.warnings.len()), (15, 1));
}

#[test]
fn audioset_clips_among_the_held_out_weak_ones_are_left_out() {
    let lab = Lab::new();
    let folder = lab.audio("train/strong_label_real");
    fs::create_dir(&folder).unwrap();
    // Under its own name a weak clip would pass for one of dev-test's.
    lab.edit_table("train/weak", |table| table.trim_end().replace('\n', "\nY"));
    let mut table = "filename\tonset\toffset\tevent_label\n".to_owned();
    for clip in fs::read_dir(lab.audio("train/weak")).unwrap().map(Result::unwrap).collect::<Vec<_>>() {
        let name = format!("Y{}", clip.file_name().display());
        fs::copy(clip.path(), folder.join(&name)).unwrap();
        fs::rename(clip.path(), clip.path().with_file_name(&name)).unwrap();
        table += &format!("{name}\t0\t1\tHorn\n");
    }
    fs::write(lab.table("train/audioset_strong"), table).unwrap();

    let manifest = lab.inspect("data.audioset_strong = true").unwrap();
    let (strong, held_out) = (names(&manifest.strong), names(&manifest.weak_validation));
    assert!(!held_out.is_empty() && held_out.iter().all(|name| !strong.contains(name)));
    assert!(names(&manifest.weak).iter().all(|name| strong.contains(name)));
    assert!(manifest.warnings[0].contains("also held out for validation"), "{:?}", manifest.warnings);
}

#[test]
fn what_is_odd_but_usable_gives_a_warning() {
    let lab = Lab::new();
    lab.edit_table(STRONG, |table| table + "0.wav\t5\t6\tHron\n");
    lab.edit_table("validation/validation_durations", |table| table.replace("3.wav\t1\n", ""));
    let warnings = lab.inspect("features.clip_seconds = 0.5").unwrap().warnings;
    let expected = [
        "lacks 1 of the clips",
        "1 of 12 events start after",
        "9 weak clips are longer",
        "validation set has no example of [\"Hron\"]",
        "test set `dev_test` has no example of [\"Hron\"]",
    ];
    assert_eq!(warnings.len(), expected.len());
    assert!(warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words)), "{warnings:?}");
}

#[test]
fn audio_that_changes_after_inspection_is_stale() {
    let lab = Lab::new();
    let recordings = lab.inspect("").unwrap().strong.recordings;
    fs::rename(&recordings[0].path, &recordings[1].path).unwrap();
    let windowing = sedcoord_audio::Windowing::consecutive(8000, 1.0);
    let decoded =
        Vec::from_iter(recordings[..3].iter().map(|recording| recording.waveforms(windowing, 8000)));
    assert!(matches!(decoded[..], [Err(Error::Stale { .. }), Err(Error::Stale { .. }), Ok(_)]));
}
