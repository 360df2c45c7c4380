//! Starting models that have seen a job's test or validation clips.

use std::fs;

use sedcoord_data::{Digest, Manifest, SeenAudio};

use crate::lab::Lab;

/// A folder for each name, of four recordings with an event each.
fn lab_with(sets: &[&str]) -> Lab {
    let lab = Lab::new();
    for set in sets {
        (0..4).for_each(|number| lab.record(&format!("{set}/{number}.wav"), 0.05));
        let rows = String::from_iter((0..4).map(|number| format!("{number}.wav,0,0.05,Owl\n")));
        lab.write(&format!("{set}.csv"), format!("filename,onset,offset,event_label\n{rows}"));
    }
    lab
}

/// `sets` names the training, validation and test sets, with spaces between them.
fn manifest(lab: &Lab, sets: &str) -> Manifest {
    let keys = ["strong", "validation", "tests.final"].into_iter().zip(sets.split(' '));
    let lines = keys.map(|(key, set)| format!("data.{key} = {{ audio = '{set}', labels = '{set}.csv' }}\n"));
    lab.inspect_own(&String::from_iter(lines)).unwrap()
}

fn started_from(lab: &Lab, sets: &str, seen: Option<&SeenAudio>) -> Result<Manifest, String> {
    let stored = serde_json::to_string(&seen).unwrap();
    let mut manifest = manifest(lab, sets);
    manifest.admit_start(serde_json::from_str(&stored).unwrap())?;
    manifest.start = Some(Digest([0; 32]));
    Ok(manifest)
}

#[test]
fn test_clips_that_any_ancestor_trained_or_validated_on_are_refused() {
    let lab = lab_with(&["a", "b", "c", "d", "e"]);
    let first = manifest(&lab, "a b e").seen_audio(true);
    let second = started_from(&lab, "c d e", Some(&first)).unwrap();
    assert_eq!(second.warnings, [""; 0]);
    for sets in ["c d a", "c d b", "a b c", "a b d"] {
        let error = started_from(&lab, sets, Some(&second.seen_audio(true))).unwrap_err();
        assert!(error.contains("4 of the 4 clips of the test set `final`"), "{sets}: {error}");
    }
    // A job of no epochs never read its training set.
    started_from(&lab, "a b c", Some(&second.seen_audio(false))).unwrap();
    let swapped = started_from(&lab, "b a e", Some(&first)).unwrap();
    assert!(swapped.warnings[0].contains("trained on 4 of the validation clips"));
}

#[test]
fn a_clip_is_known_under_another_name_and_header() {
    let lab = lab_with(&["a", "b", "c"]);
    let seen = manifest(&lab, "a b c").seen_audio(true);
    let mut bytes = fs::read(lab.path("a/0.wav")).unwrap();
    bytes.extend(b"note\x02\0\0\0hi");
    let size = bytes.len() as u32 - 8;
    bytes[4..8].copy_from_slice(&size.to_le_bytes());
    lab.write("c/3.wav", bytes);
    lab.record("b/fresh.wav", 0.05);
    fs::rename(lab.path("b/fresh.wav"), lab.path("a/0.wav")).unwrap();
    let error = started_from(&lab, "a b c", Some(&seen)).unwrap_err();
    assert!(error.contains("1 of the 4 clips") && error.contains("\"3.wav\""), "{error}");
}

#[test]
fn a_model_without_a_record_is_warned_of_and_so_are_its_descendants() {
    let lab = lab_with(&["a", "b", "c"]);
    let child = started_from(&lab, "a b c", None).unwrap();
    let grandchild = started_from(&lab, "a b c", Some(&child.seen_audio(true))).unwrap();
    assert!([child, grandchild].iter().all(|manifest| manifest.warnings[0].contains("nothing has checked")));
}

#[test]
fn a_damaged_record_is_an_error() {
    for digits in ["0123", "0123456789abcdeg", "0123456789abcdeé"] {
        let record = serde_json::json!({"trained": digits, "validated": "", "incomplete": false});
        assert!(serde_json::from_value::<SeenAudio>(record).is_err(), "{digits}");
    }
}
