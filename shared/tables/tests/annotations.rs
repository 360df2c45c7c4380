//! Audacity's labels, Raven's selection tables, and tags with odd names.

use std::fs;

use sedcoord_tables::*;

const RAVEN: &str = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)";
const READING: Reading = Reading {
    is_recording: &|name| ["a", "b", "quiet", "site/c"].contains(&&*clip_id(name)),
    label_column: None,
    default_label: None,
};

/// Each clip with its events, from the file or folder `path` among `files`.
fn read(files: &[(&str, &str)], path: &str, reading: Reading) -> Result<Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("site")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let table = Faults::refuse(|faults| read_annotations(&folder.path().join(path), &reading, faults))?;
    let event = |event: &Event| format!(" {}-{} {}", event.onset, event.offset, table.labels[event.label]);
    let clip =
        |clip: &ClipEvents| format!("{}:{}", clip.filename, String::from_iter(clip.events.iter().map(event)));
    Ok(table.clips.iter().map(clip).collect())
}

fn read_one(name: &str, text: &str) -> Result<Vec<String>> {
    read(&[(name, text)], name, READING)
}

#[track_caller]
fn assert_refused(result: Result<Vec<String>>, place: &str, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(&format!("{place}: ")) && error.cause.contains(cause), "{error}");
}

#[test]
fn audacitys_labels_are_read_however_they_were_saved() {
    let clean = "0.500000\t1.250000\tOwl, tawny\n2.000000\t3.000000\tFrog\n";
    for text in [
        clean.to_owned(),
        clean.replace('\n', "\r\n\\\t440.000000\t880.000000\r\n"),
        clean.replace('.', ","),
        clean.replace('\t', ";"),
        format!("\u{feff}\n{clean}\n"),
        format!("Start\tEnd\tLabel\n{clean}"),
    ] {
        assert_eq!(read_one("a.txt", &text).unwrap(), ["a: 0.5-1.25 Owl, tawny 2-3 Frog"], "{text}");
    }
    assert_refused(read_one("a.txt", "0\t1\tOwl\n0:02\t0:03\tOwl"), "a.txt:2", "is not a number");
    assert_refused(read_one("a.txt", "0\t1\t\n"), "a.txt:1", "`default_label`");
    let calls = Reading { default_label: Some("Call"), ..READING };
    assert_eq!(read(&[("a.txt", "0\t1\t\n1\t2\tOwl")], "", calls).unwrap(), ["a: 0-1 Call 1-2 Owl"]);
}

#[test]
fn a_selection_that_shows_in_two_views_is_one_event() {
    let rows = ["Waveform 1", "Spectrogram 1"]
        .map(|view| format!("1\t{view}\t1\t0.5\t1.25\t0\t900\tOwl\n"))
        .concat();
    let table = format!("{RAVEN}\tAnnotation\n{rows}2\tWaveform 1\t1\t2\t3\t0\t900\tFrog\n");
    assert_eq!(read_one("a.Table.1.selections.txt", &table).unwrap(), ["a: 0.5-1.25 Owl 2-3 Frog"]);
}

#[test]
fn ravens_times_count_from_each_sound_files_own_start() {
    let rows = "1\tS\t1\t1\t2\t0\t9\tOwl\tC:\\field\\a.wav\t1\n2\tS\t1\t60.5\t62\t0\t9\tOwl\tC:\\field\\b.wav\t0.5\n";
    let table = format!("{RAVEN}\tSpecies\tBegin Path\tFile Offset (s)\n{rows}");
    assert_eq!(read_one("june.txt", &table).unwrap(), ["a.wav: 1-2 Owl", "b.wav: 0.5-2 Owl"]);
    assert_eq!(read_one("a.selections.txt", &table).unwrap(), ["a: 1-2 Owl", "b.wav: 0.5-2 Owl"]);
    assert_refused(
        read_one("june.txt", &table.replace("File Offset (s)", "Note")),
        "june.txt:1",
        "File Offset",
    );
}

#[test]
fn the_column_of_labels_is_never_guessed() {
    let files = [("a.txt", &*format!("{RAVEN}\tSpecies\tCall Type\n1\tS\t1\t1\t2\t0\t9\tOwl\tHoot\n"))];
    assert_refused(read(&files, "", READING), "a.txt:1", r#"which of ["Species", "Call Type"]"#);
    assert_eq!(
        read(&files, "", Reading { label_column: Some("call type"), ..READING }).unwrap(),
        ["a: 1-2 Hoot"]
    );
    assert_refused(
        read(&files, "", Reading { label_column: Some("Who"), ..READING }),
        "a.txt:1",
        "no column is named Who",
    );
}

#[test]
fn a_folder_may_mix_formats_with_other_files() {
    let files = [
        ("README.txt", "Recorded in June."),
        ("a_labels.txt", "0\t1\tOwl\n"),
        ("b.Table.1.selections.txt", &*format!("{RAVEN}\tAnnotation\n1\tS\t1\t1\t2\t0\t9\tFrog\n")),
        ("detections.tsv", "filename\tonset\toffset\tevent_label\na.wav\t5\t6\tOwl\n"),
        ("gone.txt", "0\t1\tOwl\n"),
        ("quiet.txt", ""),
        ("site/c.wav.txt", "3\t4\tOwl\n"),
    ];
    let expected = ["a: 0-1 Owl", "b: 1-2 Frog", "gone: 0-1 Owl", "quiet:", "site/c.wav: 3-4 Owl"];
    assert_eq!(read(&files, "", READING).unwrap(), expected);
    assert_refused(read(&[("a.txt", "An owl at about 0:02")], "", READING), "a.txt", "no header");
    assert_refused(
        read(&[("a.txt", "0\t1\tOwl"), ("b.txt", "0\t1\towl")], "", READING),
        "b.txt:1",
        "one class",
    );
}

#[test]
fn a_tag_keeps_its_commas_only_if_it_is_known() {
    let tags = |cell: &str, known: &[&str]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("filename\tevent_labels\na.wav\t{cell}\n")).unwrap();
        Faults::refuse(|faults| read_tags(file.path(), known, faults)).map(|table| table.labels)
    };
    assert_eq!(tags("Dog,Chirp, tweet,Cat", &["chirp, tweet"]).unwrap(), ["Cat", "Chirp, tweet", "Dog"]);
    assert_eq!(tags("['Dog', \"Chirp, tweet\"]", &[]).unwrap(), ["Chirp, tweet", "Dog"]);
    assert_eq!(tags("Dog; Cat|Owl,", &[]).unwrap(), ["Cat", "Dog", "Owl"]);
    assert_refused(tags("Dog, Cat", &["Dog", "Cat", "Dog, Cat"]), ":2", "one class or several");
}
