//! Wrong input ends with status 2, before any training, and names the file and the cause.

use std::fs;

use sedcoord_tests::{Home, ended_with};

const WEAK_TABLE: &str = "sounds/metadata/train/weak.tsv";

#[track_caller]
fn assert_refused(home: &Home, tail: &str, words: &[&str]) {
    home.write_sweep("bad", "", tail);
    let (stdout, stderr) = ended_with(2, home.coord("run bad.toml"));
    assert!(words.iter().all(|word| stderr.contains(word)), "{stderr}");
    assert!(
        !stderr.contains("panicked") && !stdout.contains("PSDS") && !stderr.contains("epoch 1"),
        "{stdout}{stderr}"
    );
}

#[test]
fn an_unknown_key() {
    assert_refused(&Home::with_sounds(), "epohcs = 3\n", &["bad.toml:12", "epohcs", "epochs"]);
}

#[test]
fn a_missing_table() {
    let home = Home::with_sounds();
    fs::remove_file(home.path(WEAK_TABLE)).unwrap();
    assert_refused(&home, "", &["weak.tsv"]);
}

#[test]
fn an_empty_set() {
    let home = Home::with_sounds();
    fs::write(home.path(WEAK_TABLE), "filename\tevent_labels\n").unwrap();
    assert_refused(&home, "", &["weak.tsv", "no clips"]);
}

#[test]
fn a_missing_audio_file() {
    let home = Home::with_sounds();
    let table = fs::read_to_string(home.path(WEAK_TABLE)).unwrap();
    let tags = table.lines().nth(1).unwrap().split_once('\t').unwrap().1;
    fs::write(home.path(WEAK_TABLE), format!("{table}gone.wav\t{tags}\n")).unwrap();
    assert_refused(&home, "", &["weak.tsv", "gone.wav"]);
}

#[test]
fn validation_data_that_is_also_a_test_set() {
    let test_set = r#"
        [data.tests.leak]
        audio = "sounds/audio/validation/synthetic21_validation/soundscapes"
        labels = "sounds/metadata/validation/synthetic21_validation/soundscapes.tsv"
    "#;
    assert_refused(&Home::with_sounds(), test_set, &["leak", "validation", ".wav"]);
}
