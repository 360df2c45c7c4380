//! Every fault in the data is an input error that names the file and the cause.

use std::fs;

use crate::lab::{Lab, STRONG, TEST, VALIDATION};
use sedcoord_data::Error;

#[track_caller]
fn assert_refused(lines: &str, damage: impl FnOnce(&Lab), place: &str, cause: &str) {
    let lab = Lab::new();
    damage(&lab);
    let Err(Error::Input(error)) = lab.inspect(lines) else { panic!("an input error is expected") };
    assert!(error.to_string().contains(&format!("{place}: ")) && error.cause.contains(cause), "{error}");
    let skimmed = &lab.check(lines).errors[0];
    assert!(error.to_string().starts_with(&skimmed.to_string()), "{skimmed}");
}

fn header_only(table: String) -> String {
    table.lines().take(1).collect()
}

#[test]
fn what_is_missing_is_named() {
    assert_refused(
        "",
        |lab| fs::remove_dir_all(lab.path("desed")).unwrap(),
        "desed",
        "cannot read `data.root`",
    );
    assert_refused("", |lab| fs::remove_dir_all(lab.audio("")).unwrap(), "desed", "not in DESED's layout");
    assert_refused("", |lab| fs::remove_file(lab.table(TEST)).unwrap(), "validation.tsv", "No such file");
    assert_refused(
        "",
        |lab| fs::remove_file(lab.audio("train/weak/3.wav")).unwrap(),
        "weak.tsv:5",
        "\"3.wav\" is missing",
    );
    assert_refused("data.audioset_strong = true", |_| (), "strong_label_real", "cannot read the folder");
}

#[test]
fn an_empty_set_is_refused_even_when_skipping() {
    let skip = "data.missing = 'skip'";
    let empty = |set: &'static str| {
        move |lab: &Lab| {
            fs::remove_dir_all(lab.audio(set)).and_then(|()| fs::create_dir(lab.audio(set))).unwrap()
        }
    };
    assert_refused(skip, empty("train/unlabel_in_domain"), "unlabel_in_domain", "the set is empty");
    assert_refused(skip, empty(TEST), "validation.tsv:2", "the set is empty");
    assert_refused(skip, |lab| lab.edit_table(STRONG, header_only), "soundscapes.tsv", "the set is empty");
    assert_refused(
        skip,
        |lab| lab.edit_table(VALIDATION, |table| header_only(table) + "\n0.wav"),
        "soundscapes.tsv",
        "no events",
    );
    assert_refused(
        skip,
        |lab| lab.edit_table("train/weak", |table| header_only(table) + "\n0.wav"),
        "weak.tsv",
        "or tags",
    );
    let no_durations = |lab: &Lab| lab.edit_table("validation/validation_durations", header_only);
    assert_refused(skip, no_durations, "validation_durations.tsv", "names none of the clips");
    let one_row = |lab: &Lab| lab.edit_table("train/weak", |table| header_only(table) + "\n0.wav\tHorn");
    assert_refused("data.weak_validation_share = 0.9", one_row, "weak.tsv", "the set is empty");
}

#[test]
fn audio_that_cannot_be_decoded_is_named() {
    let cut = |bytes: u64| {
        move |lab: &Lab| {
            fs::File::options()
                .write(true)
                .open(lab.audio("train/weak/2.wav"))
                .unwrap()
                .set_len(bytes)
                .unwrap()
        }
    };
    assert_refused("", cut(0), "weak/2.wav", "cannot be decoded");
    assert_refused("data.missing = 'skip'", cut(9000), "weak/2.wav", "truncated");
}

#[test]
fn a_test_clip_among_the_training_data_is_found_whatever_its_name_and_header() {
    for set in [STRONG, VALIDATION, "train/weak", "train/unlabel_in_domain"] {
        let leak = |lab: &Lab| {
            let retagged =
                [fs::read(lab.audio(TEST).join("1.wav")).unwrap(), b"id3 \0\0\0\0".to_vec()].concat();
            fs::write(lab.audio(set).join("0.wav"), retagged).unwrap();
        };
        let place = if set.contains("unlabel") { set.to_owned() } else { format!("{set}.tsv:2") };
        assert_refused("", leak, &place, "validation/1.wav in `dev_test`");
    }
}

#[test]
fn silent_clips_are_not_an_overlap() {
    let lab = Lab::new();
    let mut silence = fs::read(lab.audio(TEST).join("0.wav")).unwrap();
    silence[44..].fill(0);
    for set in [STRONG, TEST] {
        fs::write(lab.audio(set).join("0.wav"), &silence).unwrap();
    }
    assert!(lab.inspect("").is_ok());
}

#[test]
fn labels_that_do_not_fit_the_rest_are_refused() {
    let append = |set, row: &'static str| move |lab: &Lab| lab.edit_table(set, |table| table + row);
    assert_refused("", append(TEST, "1.wav\t0\t1\tDog\n"), "validation.tsv:3", "\"Dog\" is in no training");
    assert_refused("", append(TEST, "1\t0\t1\tHorn\n"), "validation.tsv:6", "are one file");
    assert_refused(
        "postprocess.median.Dog = 3",
        |_| (),
        "soundscapes.tsv",
        "`postprocess.median` names \"Dog\"",
    );
    let milliseconds =
        |lab: &Lab| lab.edit_table(STRONG, |table| table.replace("\t0.", "\t").replace("\t1.", "\t1"));
    assert_refused("", milliseconds, "soundscapes.tsv", "times must be seconds");
    let long =
        |lab: &Lab| lab.edit_table("validation/validation_durations", |table| table.replace("\t1", "\t1000"));
    assert_refused("", long, "validation_durations.tsv", "the audio lasts 4.0 s");
    let two_files = |lab: &Lab| {
        fs::copy(lab.audio("train/weak/0.wav"), lab.audio("train/weak/0.flac")).unwrap();
        lab.edit_table("train/weak", |table| table.replace("0.wav", "0"));
    };
    assert_refused("", two_files, "weak.tsv:2", "could be any of");
}
