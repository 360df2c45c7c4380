//! A check finds everything at once, from the ends of the audio files.

use std::fs;

use crate::lab::{Lab, STRONG, TEST, VALIDATION};

#[test]
fn each_sets_clips_hours_and_events_are_counted() {
    let lab = Lab::new();
    lab.edit_table(TEST, |table| table + "0.wav\t0.1\t0.2\tHiss\ngone.wav\t0\t1\tHiss\n");
    let report = lab.check("data.missing = 'skip'\nfeatures.clip_seconds = 0.5");
    let sizes = report.sets.iter().map(|set| (&*set.name, set.clips, set.missing_clips, set.windows));
    let expected = [
        ("strong", 12, 0, 24),
        ("weak", 9, 0, 18),
        ("unlabeled", 4, 0, 8),
        ("weak_validation", 1, 0, 2),
        ("validation", 4, 0, 12),
        ("dev_test", 4, 1, 12),
    ];
    assert_eq!(Vec::from_iter(sizes), expected);
    assert_eq!(report.sets[0].hours, 12.0 / 3600.0);
    assert_eq!(Vec::from_iter(report.sets[5].events.as_ref().unwrap().values()), [&1, &2, &2]);
    assert_eq!(report.missing, [lab.audio(TEST).join("gone.wav")]);
    assert!(report.errors.is_empty() && !lab.path("cache").exists());
}

#[test]
fn no_fault_hides_another() {
    let lab = Lab::new();
    lab.edit_table(STRONG, |table| table + "0.wav\t2\t1\tHorn\n1.wav\tx\t1\tHorn\n2.wav\t0.5\t1.5\thorn\n");
    lab.edit_table(VALIDATION, |table| table.replace("Hiss", "HISS"));
    fs::remove_file(lab.audio("train/weak/3.wav")).unwrap();
    fs::write(lab.audio("train/weak/4.wav"), "<html>").unwrap();
    fs::File::options().write(true).open(lab.audio("train/weak/5.wav")).unwrap().set_len(20_000).unwrap();
    fs::copy(lab.audio(TEST).join("1.wav"), lab.audio("train/unlabel_in_domain/leak.wav")).unwrap();
    let report = lab.check("");
    let errors = [
        "the onset 2 is after",
        "\"x\" is not a number",
        "\"3.wav\" is missing",
        "\"horn\" and \"Horn\" look like one class",
        "5.wav: the audio is truncated",
        "4.wav: cannot be decoded",
        "\"leak.wav\" is the same audio as",
    ];
    let warnings = ["[\"HISS\", \"Hiss\"] differ only in letter case", "run past the end"];
    let found = Vec::from_iter(report.errors.iter().map(ToString::to_string));
    for (found, expected) in [(&found, &errors[..]), (&report.warnings, &warnings)] {
        assert!(
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(found, words)| found.contains(words)),
            "{found:#?}"
        );
    }
    assert!(lab.inspect("").unwrap_err().to_string().ends_with("(`coord check` lists this and 3 more)"));
}

#[test]
fn clips_that_only_begin_alike_are_no_overlap() {
    let lab = Lab::new();
    let mut bytes = fs::read(lab.audio(TEST).join("1.wav")).unwrap();
    bytes[16_000] ^= 1;
    fs::write(lab.audio(STRONG).join("1.wav"), bytes).unwrap();
    assert_eq!(lab.check("").errors, []);
}
