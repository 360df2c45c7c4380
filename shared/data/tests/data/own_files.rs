//! Folders that are not DESED.

use std::fs;
use std::os::unix::fs::symlink;

use crate::lab::{Lab, names};

const OWN: &str = "data.strong = { audio = 'field', labels = 'marks' }
    data.validation = { audio = 'desed/audio/validation/validation', labels = 'desed/metadata/validation/validation.tsv' }
    features.sample_rate = 8000";

#[test]
fn annotations_find_their_recordings_through_folders_links_and_endings() {
    let lab = Lab::new();
    lab.record("field/marsh/Dawn.WAV", 1.0);
    lab.record("field/marsh/unheard.wav", 1.0);
    lab.record("elsewhere/dusk.wav", 1.0);
    symlink("../elsewhere", lab.path("field/wood")).unwrap();
    symlink("..", lab.path("field/marsh/up")).unwrap();
    lab.write("field/marsh/tone.mp3", include_bytes!("../../../audio/tests/files/tone.mp3"));
    lab.write("marks/dawn.txt", "0.1\t0.30000000000000004\tHorn\n");
    lab.write(
        "marks/wood/dusk.Table.1.selections.txt",
        "Selection\tBegin Time (s)\tEnd Time (s)\tAnnotation\n1\t0\t1\tHiss\n",
    );
    lab.write("marks/tone.txt", "");
    let manifest = lab.inspect_own(OWN).unwrap();
    assert_eq!(names(&manifest.strong), ["dawn", "tone", "wood/dusk"]);
    let [dawn, tone, dusk] = &manifest.strong.recordings[..] else { unreachable!() };
    assert_eq!(
        (dawn.events[0].offset, tone.frames, tone.events.len(), dusk.events.len()),
        (0.1 + 0.2, 4000, 0, 1)
    );
    assert!(
        manifest.warnings[0].contains("1 of its audio files, such as \"marsh/unheard.wav\", are in no set")
    );
}

#[test]
fn every_audio_file_in_a_folder_is_used_or_named() {
    let lab = Lab::new();
    let m4a = include_bytes!("../../../audio/tests/files/tone.m4a");
    lab.record("field/converted.wav", 1.0);
    lab.record("field/short.wav", 0.5);
    lab.record("field/site/phone.wav", 2.0);
    lab.write("field/camera.mp4", include_bytes!("../../../audio/tests/files/silent_video.mp4"));
    lab.write("field/owl_data/e00/d00/e0000a1b.au", "dns.");
    for name in ["phone.M4A", "converted.m4a", "originals/short.m4a", "._phone.M4A", "REC001", "photo.heic"] {
        lab.write(&format!("field/{name}"), m4a);
    }
    lab.write("field/memo.opus", include_bytes!("../../../audio/tests/files/tone.opus"));
    lab.write("field/notes.docx", "PK and some words");
    let sweep = "data.unlabeled = { audio = 'field' }";
    let manifest = lab.inspect(sweep).unwrap();
    assert_eq!(
        names(&manifest.unlabeled),
        ["converted.wav", "memo.opus", "phone.M4A", "short.wav", "site/phone.wav"]
    );
    let left_out = Vec::from_iter(manifest.warnings.iter().filter(|warning| warning.contains("left out")));
    let named = Vec::from_iter(left_out.iter().filter_map(|warning| warning.rsplit(": ").next()));
    assert_eq!(named, [r#""camera.mp4""#, r#""converted.m4a", "originals/short.m4a""#, r#""REC001""#]);

    lab.write("field/dictation.amr", "#!AMR\n");
    let error = lab.inspect(sweep).unwrap_err().to_string();
    assert!(
        error.contains("dictation.amr: this is AMR audio") && error.contains("dictation.flac`"),
        "{error}"
    );
}

#[test]
fn every_event_of_a_long_recording_is_a_target_and_a_tiny_clip_has_one_frame() {
    let lab = Lab::new();
    lab.record("field/long.wav", 183.0);
    lab.record("field/tiny.wav", 0.002);
    let onsets = Vec::from_iter((0..26).map(|number| 7.3 * f64::from(number)));
    lab.write(
        "marks/long.txt",
        String::from_iter(onsets.iter().map(|onset| format!("{onset}\t{}\tHorn\n", onset + 0.4))),
    );
    lab.write("marks/tiny.txt", "0\t0.002\tHorn\n");
    let (manifest, settings) = (lab.inspect_own(OWN).unwrap(), lab.settings(OWN));
    let (set, geometry) = (&manifest.strong, settings.geometry());
    let series = |recording: usize| {
        let starts = set.for_evaluation(&settings).windowing.starts(set.recordings[recording].info());
        let windows = starts.map(|start| sedcoord_data::Window { recording, start });
        let targets = Vec::from_iter(windows.flat_map(|window| set.strong_targets(window, &geometry, 3)));
        set.recordings[recording].stitch(&targets, &settings, 3)
    };
    let long = series(0);
    let is_on =
        |seconds: f64| long.values[3 * (long.edges.partition_point(|&edge| edge <= seconds) - 1) + 2] == 1.0;
    assert!(
        onsets.iter().all(|onset| is_on(onset + 0.2)) && onsets[1..].iter().all(|onset| !is_on(onset - 0.3))
    );
    assert_eq!((series(1).edges, series(1).values), (vec![0.0, 0.002], vec![0.0, 0.0, 1.0]));
}

#[test]
fn deseds_layout_may_lack_sets_if_the_file_says_so() {
    let lab = Lab::new();
    for set in ["train/weak", "train/unlabel_in_domain", "validation/synthetic21_validation"] {
        fs::remove_dir_all(lab.audio(set)).unwrap();
    }
    fs::remove_file(lab.table("train/weak")).unwrap();
    assert!(lab.check("").errors[1].cause.ends_with("write `data.weak = []`"));
    let manifest = lab.inspect("data.weak = []\ndata.unlabeled = []\ndata.validation = []").unwrap();
    assert_eq!(manifest.training_sets().map(|set| set.recordings.len()), [10, 0, 0, 0, 2]);
}
