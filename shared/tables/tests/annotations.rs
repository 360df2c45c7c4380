//! Audacity's labels, Raven's selection tables, and tags with odd names.

use std::fs;
use std::path::Path;

use sedcoord_tables::*;

const RAVEN: &str = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)";
const RECORDINGS: [&str; 4] = ["a.wav", "b.wav", "quiet.wav", "site/c.wav"];

/// Files of labels, and how they are read.
struct Case {
    folder: tempfile::TempDir,
    recordings: Recordings,
    options: Options,
}

impl Case {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self { folder, recordings: Recordings::default(), options: Options::default() }
            .with_audio("/audio", &RECORDINGS)
    }

    fn with_audio(self, folder: &str, names: &[&str]) -> Self {
        Self {
            recordings: Recordings::new(
                Some(folder.as_ref()),
                names.iter().map(|&name| name.into()).collect(),
            ),
            ..self
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// The lines that `read` makes of the file or folder `path`, and then the warnings without their paths.
    fn lines(
        &self,
        path: &str,
        role: Role,
        read: impl Fn(&Path, &Reading, &mut Faults) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let reading = Reading { options: &self.options, ..Reading::new(role, &self.recordings) };
        Faults::refuse(|faults| {
            let lines = read(&self.folder.path().join(path), &reading, faults)?;
            let warnings =
                faults.warnings.iter().map(|warning| warning.split_once(": ").unwrap().1.to_owned());
            Ok(lines.into_iter().chain(warnings).collect())
        })
    }

    fn read(&self, path: &str) -> Result<Vec<String>> {
        self.lines(path, Role::Set, |path, reading, faults| {
            Ok(clips(&read_annotations(path, reading, faults)?))
        })
    }

    /// A line for each operating point.
    fn detections(&self) -> Result<Vec<String>> {
        self.lines("", Role::Detections, |path, reading, faults| {
            let line =
                |point: &OperatingPoint| format!("{:?} {}", point.threshold, clips(&point.table).join(", "));
            Ok(read_detections(path, reading, faults)?.iter().map(line).collect())
        })
    }
}

/// Each clip with its events.
fn clips(table: &EventTable) -> Vec<String> {
    let event = |&Event { label, onset, offset, confidence }: &Event| {
        let confidence = if confidence == 1.0 { String::new() } else { format!("@{confidence}") };
        format!(" {onset}-{offset} {}{confidence}", table.labels[label])
    };
    let clip =
        |clip: &ClipEvents| format!("{}:{}", clip.filename, String::from_iter(clip.events.iter().map(event)));
    table.clips.iter().map(clip).collect()
}

fn read_one(name: &str, text: &str) -> Result<Vec<String>> {
    Case::new(&[(name, text)]).read(name)
}

/// A selection table with an event from 1 to 2 s of each sound file.
fn with_paths(rows: &[(&str, &str)]) -> String {
    let row = |((path, label), number): (&(&str, &str), usize)| {
        format!("{number}\tS\t1\t{}\t{}\t0\t9\t{path}\t1\t{label}\n", 60 * number + 1, 60 * number + 2)
    };
    format!(
        "{RAVEN}\tBegin Path\tFile Offset (s)\tSpecies\n{}",
        String::from_iter(rows.iter().zip(1..).map(row))
    )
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
        format!("onset_s\toffset_s\tlabel\n{clean}"),
        format!("Labels of June\n\n{clean}"),
        clean.replace('\t', "  "),
        clean.replace('\n', "\t1.0\n"),
        clean.replace('\n', "\t1.0\n").replace('\t', " "),
        "Owl, tawny\t0.5\t1.25\nFrog\t2\t3".into(),
    ] {
        assert_eq!(read_one("a.txt", &text).unwrap(), ["a: 0.5-1.25 Owl, tawny 2-3 Frog"], "{text}");
    }
    assert_refused(read_one("a.txt", "0\t1\tOwl\n0:02\t0:03\tOwl"), "a.txt:2", "is not a number");
    assert_refused(read_one("a.txt", "0\t1\t\n"), "a.txt:1", "`default_label`");
    assert_refused(read_one("a.txt", "n/a\t1\tOwl\n2\t3\tOwl"), "a.txt:1", "onset \"n/a\" is not a number");
    assert_refused(read_one("a.txt", "0,1,\"\n2,3,\""), "a.txt:1", "ditto mark");
    assert_refused(read_one("a.txt", "0\t1\t\"Owl\tmore\""), "a.txt:1", "control character");
    assert_refused(read_one("a.txt", "0,1,Owl, tawny"), "a.txt:1", "is not a number");
    assert_refused(read_one("a.txt", "0\t1\t200\t900\tOwl"), "a.txt:1", "add a header");
    let calls = Case::new(&[("a.txt", "0\t1\t\n1\t2\tOwl")])
        .with(|options| options.default_label = Some("Call".into()));
    assert_eq!(calls.read("").unwrap(), ["a: 0-1 Call 1-2 Owl"]);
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
fn quotes_that_were_typed_lose_no_row_or_column() {
    let notes = [
        ["\"", "", "\"", ""],
        ["\"", "\"", "\"", "\""],
        ["", "\"", "\"", ""],
        ["\"hoo\" call", "5\" away", "\"unclosed", ""],
        ["\"as a spreadsheet\nsaves it\"", "\"a, \"\"b\"\"\"", "", ""],
    ];
    for [a, b, c, d] in notes {
        let table = format!(
            "Selection\tBegin Time (s)\tEnd Time (s)\tNote\tWho\tSpecies\n1\t0\t1\t{a}\t{b}\tOwl\n2\t2\t3\t{c}\t{d}\tFrog\n"
        );
        assert_eq!(read_one("a.txt", &table).unwrap(), ["a: 0-1 Owl 2-3 Frog"], "{table}");
    }
    assert_eq!(read_one("a.txt", "0\t1\t\"hoo\n2\t3\thoo\"").unwrap(), ["a: 0-1 \"hoo 2-3 hoo\""]);
    assert_refused(read_one("a.txt", "0\t1\tOwl\n2\t3\t\"\n4\t5\t\""), "a.txt:2", "ditto mark");
}

#[test]
fn a_table_without_rows_needs_no_column_of_labels() {
    let (plain, with_path) =
        (format!("{RAVEN}\n"), format!("{RAVEN}\tBegin Path\tCommon Name\tSpecies Code\n"));
    let case = Case::new(&[("a.Table.1.selections.txt", &plain), ("b.Table.1.selections.txt", &with_path)]);
    assert_eq!(case.read("").unwrap(), ["a:", "b:"]);
    assert_eq!(
        case.with(|options| options.label_column = Some("Species".into())).read("").unwrap(),
        ["a:", "b:"]
    );
}

#[test]
fn paths_are_matched_by_their_longest_tail_and_never_joined() {
    let sites = ["north/0500.WAV", "north/0600.WAV", "south/0500.WAV"];
    let read = |rows: &[(&str, &str)], audio: &str, names: &[&str]| {
        Case::new(&[("all.txt", &with_paths(rows))]).with_audio(audio, names).read("all.txt")
    };
    let (north, south) = ((r"D:\rec\north\0500.WAV", "Owl"), (r"D:\rec\south\0500.WAV", "Frog"));
    assert_eq!(
        read(&[north, south], "/audio", &sites).unwrap(),
        ["north/0500.WAV: 1-2 Owl", "south/0500.WAV: 1-2 Frog"]
    );
    assert_refused(read(&[north, south], "/audio", &["0500.WAV"]), "all.txt:3", "are different paths");
    assert_refused(read(&[(r"E:\card\0500.WAV", "Owl")], "/audio", &sites), "all.txt:2", "could be any of");

    // No other row claims north's 0600.WAV, and still it does not get another site's events.
    let late = (r"D:\rec\south\0600.WAV", "Frog");
    assert_eq!(read(&[north, late], "/audio", &sites).unwrap()[1], r"D:\rec\south\0600.WAV: 1-2 Frog");
    let one_site = read(&[late, south, north], "/audio/north", &["0500.WAV", "0600.WAV"]).unwrap();
    assert!(
        matches!(&one_site[..], [clip, warning] if clip == "0500.WAV: 1-2 Owl" && warning.contains("left out: 2"))
    );
    let years = [("/2023/north/0500.WAV", "Owl"), ("/2024/north/0600.WAV", "Frog")];
    assert_eq!(read(&years, "/data/2023/north", &["0500.WAV", "0600.WAV"]).unwrap()[0], "0500.WAV: 1-2 Owl");
    assert!(read(&years, "/data/2023/north", &["0500.WAV", "0600.WAV"]).unwrap()[1].contains("left out: 1"));

    let own_tables =
        [("0500.selections.txt", &*with_paths(&[north])), ("0600.selections.txt", &with_paths(&[late]))];
    let moved =
        Case::new(&own_tables).with_audio("/audio/north", &["0500.WAV", "0600.WAV"]).read("").unwrap();
    assert!(moved[1] == "0600: 1-2 Frog" && moved[2].starts_with("paths in other folders"), "{moved:?}");
    let [usb, again, below] =
        [r"E:\rec\a.wav", r"F:\rec\a.wav", r"E:\rec\night\b.wav"].map(|path| with_paths(&[(path, "Owl")]));
    let tables = [
        ("a.Table.1.selections.txt", &*usb),
        ("a.Table.2.selections.txt", &again),
        ("b.selections.txt", &below),
    ];
    let flat = Case::new(&tables).with_audio("/rec", &["a.wav", "b.wav"]).read("").unwrap();
    assert_eq!(flat[..2], ["a: 1-2 Owl 1-2 Owl", "b: 1-2 Owl"]);
    let bare = "file,start,end,label\n0500.WAV,1,2,Owl";
    let by_site =
        Case::new(&[("north/labels.csv", bare), ("south/labels.csv", bare)]).with_audio("/audio", &sites);
    assert_eq!(by_site.read("").unwrap(), ["north/0500.WAV: 1-2 Owl", "south/0500.WAV: 1-2 Owl"]);

    let card = with_paths(&[(r"E:\card\0500.WAV", "Owl")]);
    let case = Case::new(&[("north/0500.Table.1.selections.txt", &card), ("south/night.txt", &card)]);
    assert_eq!(
        case.with_audio("/audio", &sites).read("").unwrap(),
        ["north/0500: 1-2 Owl", "south/0500.WAV: 1-2 Owl"]
    );
}

#[test]
fn the_column_of_labels_is_never_guessed() {
    let table = format!("{RAVEN}\tSpecies\tCall Type\n1\tS\t1\t1\t2\t0\t9\tOwl\tHoot\n");
    let read = |name: Option<&str>| {
        Case::new(&[("a.txt", &table)]).with(|options| options.label_column = name.map(Into::into)).read("")
    };
    assert_refused(read(None), "a.txt:1", r#"which of ["Species", "Call Type"]"#);
    assert_eq!(read(Some("call type")).unwrap(), ["a: 1-2 Hoot"]);
    assert_refused(read(Some("Who")), "a.txt:1", "no column is named Who");
}

#[test]
fn the_user_may_name_every_column() {
    let case = Case::new(&[("id.csv", "TAKE,OFFSET,DURATION,MANUAL ID,MATCH\na.wav,2,0.5,Bat,0.25\n")]);
    assert_refused(case.read("id.csv"), "id.csv:1", "`filename_column`, `onset_column`, `label_column`");
    let case = case.with(|options| {
        let names = ["take", "OFFSET", "", "Manual ID", "match"];
        for (option, name) in options.columns_mut().into_iter().zip(names) {
            *option = (!name.is_empty()).then(|| name.into());
        }
    });
    assert_eq!(case.read("id.csv").unwrap(), ["a.wav: 2-2.5 Bat@0.25"]);
}

#[test]
fn a_confidence_is_read_or_its_column_is_named() {
    let table =
        |header: &str, [a, b]: [&str; 2]| format!("start;end;label;{header}\n0;1;Owl;{a}\n2;3;Owl;{b}\n");
    for cells in [["0.25", "1"], ["0,25", ""], ["25 %", "NA"]] {
        assert_eq!(read_one("a.csv", &table("Confidence", cells)).unwrap(), ["a: 0-1 Owl@0.25 2-3 Owl"]);
    }
    for (header, cells) in [("confidence", ["low", "high"]), ("Score", ["0.25", "1"])] {
        let lines = read_one("a.csv", &table(header, cells)).unwrap();
        assert!(lines[0] == "a: 0-1 Owl 2-3 Owl" && lines[1].contains("is not used"), "{lines:?}");
    }
    for cell in ["3", "-0.1", "high"] {
        let case = Case::new(&[("a.csv", &table("confidence", ["1", cell]))]);
        assert_refused(case.read(""), "a.csv:3", "`confidence_column = \"none\"`");
        let case = case.with(|options| options.confidence_column = Some("none".into()));
        assert_eq!(case.read("").unwrap(), ["a: 0-1 Owl 2-3 Owl"]);
    }
}

#[test]
fn a_folder_may_mix_formats_with_other_files() {
    let files = [
        ("README.txt", "Recorded in June."),
        ("a.BirdNET.results.csv", "Start (s),End (s),Common name,Confidence\n5,6,Owl,0.2\n"),
        ("a.notes.txt", "Windy."),
        ("a_labels.txt", "0\t1\tOwl\n"),
        ("all.tsv", "filename\tonset\toffset\tevent_label\na.wav\t0\t1\tOwl\n"),
        ("b.Table.1.selections.txt", &*format!("{RAVEN}\tAnnotation\n1\tS\t1\t1\t2\t0\t9\tFrog\n")),
        ("detections.tsv", "filename\tonset\toffset\tevent_label\na.wav\t5\t6\tOwl\n"),
        ("gone.txt", "0\t1\tOwl\n"),
        ("b.notes.txt", ""),
        ("quiet.txt", ""),
        ("site/c.wav.audacity.txt", "3\t4\tOwl\n"),
    ];
    let expected = [
        "a: 0-1 Owl",
        "b: 1-2 Frog",
        "gone: 0-1 Owl",
        "quiet:",
        "site/c.wav: 3-4 Owl",
        "files that are named as a system's output, not read: 2 (a.BirdNET.results.csv, detections.tsv)",
        "tables of recordings that have files of their own, not read: 1 (all.tsv)",
    ];
    assert_eq!(Case::new(&files).read("").unwrap(), expected);
    assert_refused(Case::new(&[("a.txt", "An owl at about 0:02")]).read(""), "a.txt", "no header");
    assert_refused(
        Case::new(&[("a.txt", "0\t1\tOwl"), ("b.txt", "0\t1\towl")]).read(""),
        "b.txt:1",
        "one class",
    );
}

#[test]
fn no_file_of_events_is_dropped_in_silence() {
    let beside = |name: &str, text: &str| Case::new(&[("a.txt", "0\t1\tOwl"), (name, text)]).read("");
    let table = "file,start,end,label\nb.wav,1,2,Frog\n";
    let pooled = beside("june.csv", table).unwrap();
    assert!(
        pooled[1] == "b.wav: 1-2 Frog" && pooled[2].starts_with("read as the annotations of 1"),
        "{pooled:?}"
    );
    let birdnet = with_paths(&[("b.wav", "Frog")]);
    for (name, text, warning) in [
        ("out.csv", &*format!("{table}a.wav,2,3,Owl\n"), "files of their own"),
        ("b.BirdNET.selection.table.txt", &birdnet, "a system's output"),
        ("visits.csv", "site,start,end,event\nnorth,05:00,06:00,chorus\n", "not named after a recording"),
        ("sites.csv", "north,52.1,-1.3,oak,wet,far\n", "was not read"),
        ("b.xlsx", "PK", "save it as CSV"),
    ] {
        let lines = beside(name, text).unwrap();
        assert!(matches!(&lines[..], [_, own] if own.contains(warning)), "{lines:?}");
    }
    let durations =
        Case { recordings: Recordings::new(None, vec!["b.wav".into()]), ..Case::new(&[("b.xlsx", "PK")]) };
    assert_refused(durations.read(""), "b.xlsx", "save it as CSV");
    assert_refused(beside("june.csv", &table.replace(",2,", ",x,")), "june.csv:2", "not a number");
    assert_refused(beside("b.selections.txt", "Selection"), "b.selections.txt", "no header");
    assert!(
        beside("june.csv", "take,from,to,who\nb.wav,1,2,Frog\n").unwrap()[1]
            .ends_with("so the file was not read")
    );
    assert!(beside("a.frogs.txt", "2\t3\tFrog").unwrap()[1].contains("events in several files"));

    let latin = Case::new(&[("a.txt", "0\t1\tOwl")]);
    fs::write(
        latin.folder.path().join("june.txt"),
        [with_paths(&[("b.wav", "Frog")]).as_bytes(), b"\xe9"].concat(),
    )
    .unwrap();
    assert_refused(latin.read(""), "june.txt:3", "not UTF-8");
}

#[test]
fn detections_are_pooled_by_recording_and_kept_apart_by_threshold() {
    let points =
        |files: &[(&str, &str)]| Case::new(files).with_audio("/audio", &["a.wav", "b_0.5.wav"]).detections();
    let table = |rows: &str| format!("filename,onset,offset,event_label\n{rows}");
    let (a, b, both) = (table("a,0,1,Owl"), table("b_0.5,1,2,Owl"), table("a,0,1,Owl\nb_0.5,1,2,Owl"));
    let pooled = "a: 0-1 Owl, b_0.5: 1-2 Owl";
    for files in [
        [("a.tsv", &*a), ("b_0.5.tsv", &b)],
        [("part1.csv", &a), ("more/part2.csv", &b)],
        [("a.txt", "0\t1\tOwl"), ("b_0.5.BirdNET.results.txt", "1\t2\tOwl")],
    ] {
        let mut files = files.to_vec();
        files.push(("README.txt", "Run in June."));
        let read = points(&files).unwrap();
        assert!(read.len() == 1 && pooled.split(", ").all(|clip| read[0].contains(clip)), "{read:?}");
    }
    assert_refused(
        points(&[("north.tsv", &a), ("south.tsv", "file,t0,t1,label\nb_0.5,1,2,Owl")]),
        "south.tsv:1",
        "--detections-onset-column",
    );
    let by_threshold = [format!("Some(0.1) {pooled}"), "Some(0.9) a: 0-1 Owl".into()];
    for files in [
        &[("th_0.1.tsv", &*both), ("th_0.9.tsv", &a)][..],
        &[("1_0.1.tsv", &a), ("2_0.1.tsv", &b), ("1_0.9.tsv", &a)],
        &[("0.1/a.txt", "0\t1\tOwl"), ("0.1/b_0.5.txt", "1\t2\tOwl"), ("0.9/a.txt", "0\t1\tOwl")],
    ] {
        assert_eq!(points(files).unwrap(), by_threshold);
    }
    assert_eq!(
        points(&[("loose.tsv", &both), ("strict.tsv", &a)]).unwrap(),
        [format!("None {pooled}"), "None a: 0-1 Owl".into()]
    );
    assert_refused(points(&[("student/th_0.1.tsv", &a), ("teacher/th_0.1.tsv", &a)]), "", "several runs");
    assert_refused(
        points(&[("a.txt", "0\t1\tOwl\t0.9"), ("b_0.5.txt", "1\t2\tOwl")]),
        "b_0.5.txt",
        "no confidences",
    );
}

#[test]
fn a_tag_keeps_its_commas_only_if_it_is_known() {
    let tags = |cell: &str, known: &[&str]| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("filename\tevent_labels\na.wav\t{cell}\n")).unwrap();
        Faults::refuse(|faults| read_tags(file.path(), &Options::default(), known, faults))
            .map(|table| table.labels)
    };
    assert_eq!(tags("Dog,Chirp, tweet,Cat", &["chirp, tweet"]).unwrap(), ["Cat", "Chirp, tweet", "Dog"]);
    assert_eq!(tags("['Dog', \"Chirp, tweet\"]", &[]).unwrap(), ["Chirp, tweet", "Dog"]);
    assert_eq!(tags("Dog; Cat|Owl,", &[]).unwrap(), ["Cat", "Dog", "Owl"]);
    assert_refused(tags("Dog, Cat", &["Dog", "Cat", "Dog, Cat"]), ":2", "one class or several");
}
