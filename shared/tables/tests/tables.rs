//! Tables as users save them, and tables that must be refused.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedcoord_tables::*;

const HEADER: &str = "filename\tonset\toffset\tevent_label\n";
const CLEAN: &str =
    "filename\tonset\toffset\tevent_label\na.wav\t0.5\t1.25\tDog\nb.wav\t\t\t\na.wav\t2\t3\tCafé\n";

fn read<T>(reader: fn(&Path) -> Result<T>, contents: impl AsRef<[u8]>) -> Result<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), contents).unwrap();
    reader(file.path())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, line: impl Into<Option<usize>>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.line == line.into() && error.cause.contains(cause), "{error}");
}

fn clips(table: &EventTable) -> Vec<(&str, &[Event])> {
    table.clips.iter().map(|clip| (&*clip.filename, &*clip.events)).collect()
}

#[test]
fn events_are_grouped_by_clip_with_sorted_labels() {
    let table = read(read_events, CLEAN).unwrap();
    assert_eq!(table.labels, ["Café", "Dog"]);
    let events = [(1, 0.5, 1.25), (0, 2.0, 3.0)].map(|(label, onset, offset)| Event {
        label,
        onset,
        offset,
        confidence: 1.0,
    });
    assert_eq!(clips(&table), [("a.wav", &events[..]), ("b.wav", &[])]);
    assert_eq!(table.clips[1].line, 3);
}

#[test]
fn every_way_of_saving_gives_the_same_events() {
    let clean = read(read_events, CLEAN).unwrap();
    let texts = [
        CLEAN.replace('\t', ","),
        CLEAN.replace('\t', " ; "),
        CLEAN.replace('\t', ";").replace("0.5", "0,5").replace("1.25", "1,250"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\t\n \n\t\t\n"),
        CLEAN.replace("é", "e\u{301}"),
        CLEAN.replace("\t\t\t", ""),
        CLEAN.replace("\t\t\t", "\tnan\tNA\tNaN"),
        CLEAN.replace("0.5", "5e-1"),
        CLEAN.replace("0.5", "０．５").replace("1.25", "1.25 s").replace("onset", "Start（s）"),
        CLEAN.replace(HEADER, "File Name\tONSET (s)\tOffset\tEvent label\n"),
        CLEAN.replace("b.wav", &format!("{HEADER}b.wav")),
        CLEAN.trim_end().into(),
        format!("Survey 12 05 2023\n{CLEAN}"),
        format!("Site,52.1,-1.3,north\n{CLEAN}"),
        CLEAN.replace(HEADER, ""),
        CLEAN.replace(HEADER, "System output\n\n").replace("\t\t\t", ""),
        CLEAN.replace(HEADER, "").replace('\t', " "),
        CLEAN.replace(HEADER, "").replace(".wav\t", ".wav\tpark\t"),
        CLEAN.replace(HEADER, "segment_id\tstart_time_seconds\tend_time_seconds\tlabel\n"),
        CLEAN.replace(HEADER, "sound.files\tBegin.Time..s.\tEnd.Time..s.\tSpecies\n"),
        CLEAN.replace("offset", "Duration [s]").replace("1.25", "0.75").replace("\t3\t", "\t1\t"),
        format!("# {}", CLEAN.replace('\t', " ")),
        "\"filename\" \"onset\" \"offset\" \"event_label\"\n\"1\" \"a.wav\" 0.5 1.25 \"Dog\"\n\"2\" \"b.wav\" NA NA NA\n\"3\" \"a.wav\" 2 3 \"Café\"\n".into(),
        CLEAN.replace('\n', "\t\"\n").replacen('"', "notes", 1),
        CLEAN.replace('\n', "\t\"\n").replacen('"', "notes", 1).replace('\t', ","),
        CLEAN.replace("label\n", "label\tnotes\n").replace("Dog", "Dog\t\"far off,\nfaint\""),
        format!("\u{feff}{CLEAN}"),
        format!("\"Labels, final\n\nExported\tyesterday\n{CLEAN}"),
        format!("```tsv\n{CLEAN}```\n"),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace('\t', "\",\""))).collect(),
        CLEAN
            .lines()
            .map(|line| format!("x\t{}\n", line.rsplit('\t').collect::<Vec<_>>().join("\t")))
            .collect(),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let table = read(read_events, &bytes).unwrap();
        assert_eq!(
            (&table.labels, clips(&table)),
            (&clean.labels, clips(&clean)),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    for (row, cause) in [
        ("a.wav\t2\t1\tDog", "the onset 2 is after the offset 1"),
        ("a.wav\t-1\t1\tDog", "onset \"-1\" is negative"),
        ("a.wav\tNaN\t1\tDog", "onset \"NaN\" is not a number"),
        ("a.wav\t0\tinf\tDog", "beyond the limit"),
        ("a.wav\t\t1\tDog", "onset is empty"),
        ("a.wav\t0\t1\t", "event_label is empty"),
        ("a.wav\t0\t1\tNA", "event_label is empty"),
        ("a.wav\t0\t900 ms\tDog", "is not a number"),
        ("\ts\ts\t", "the row \"s s\" has no filename"),
        ("a.wav\t1,250\t2,500\tDog", "thousands separator"),
        ("a.wav\t0\t1\tdog", "look like one class"),
        ("a.wav\t0\t1\tDog.", "look like one class"),
        ("a.wav\t0\t1\tＤｏｇ", "look like one class"),
        ("a.wav\t0\t1\t\u{1b}[31mDog", "\"\\u{1b}[31mDog\" holds a control character"),
        ("a.wav\t0\t1\tDog\tCat", "5 cells but the header has 4"),
        ("a.wav\t0\t1\t\"Dog\nb.wav\t0\t1\tDog", "quote"),
        ("Total\t\t\t", "row of totals"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = format!("{HEADER}\na.wav\t0\t1\tDog\n{row}\n").replace('\n', line_end);
            assert_refused(read(read_events, text), 4, cause);
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_the_cause() {
    assert_refused(read(read_events, "\n"), None, "is empty");
    assert_refused(read(read_events, "who\tfrom\tto\na.wav\t0\t1\n"), None, "--onset-column");
    assert_refused(
        read(read_events, format!("{HEADER}a.wav\t0,5\t1,5\tDog\nb.wav\t1\t1.800\tDog")),
        3,
        "thousands",
    );
    assert_refused(
        read(read_events, "Title\nfilename\tonset\toffset\na.wav\t0\t1\n"),
        2,
        "no column is named event_label",
    );
    assert_refused(read(read_events, HEADER.replace('\n', "\tOnset")), 1, "two columns are named onset");
    assert_refused(read(read_events, [HEADER.as_bytes(), b"a.wav\t0\t1\tCaf\xe9"].concat()), 2, "not UTF-8");
    assert_refused(read_events(Path::new("no/such/file.tsv")), None, "cannot be read");

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(MAX_TABLE_BYTES + 1).unwrap();
    assert_refused(read_events(huge.path()), None, "larger than 2 GiB");
}

#[test]
fn detections_may_be_absent_or_start_early() {
    let read_detections: fn(&Path) -> Result<EventTable> = |path| {
        let read = |faults: &mut Faults| {
            read_detections(path, &Reading::new(Role::Detections, &Recordings::default()), faults)
        };
        Ok(Faults::refuse(read)?.remove(0).table)
    };
    assert_eq!(read(read_detections, HEADER).unwrap().clips, []);
    let table =
        read(read_detections, ",event_label,onset,offset,filename\n0,\"A \"\"B\"\", C\",-0.01,1,a.wav")
            .unwrap();
    assert_eq!((&*table.labels[0], table.clips[0].events[0].onset), ("A \"B\", C", -0.01));
}

#[test]
fn tags_lists_and_durations_name_each_clip_once() {
    let table = read(
        |path| Faults::refuse(|faults| read_tags(path, &Options::default(), &[], faults)),
        "filename\tevent_labels\tconfidence\na.wav\tDog, Cat\t0.25\nb.wav\t\na.wav\tDog,Bird\n",
    )
    .unwrap();
    assert_eq!(table.labels, ["Bird", "Cat", "Dog"]);
    let tags = [(0, 1.0), (1, 0.25), (2, 1.0)].map(|(label, confidence)| Tag { label, confidence });
    assert_eq!(table.clips.iter().map(|clip| &*clip.tags).collect::<Vec<_>>(), [&tags[..], &[]]);

    let files =
        read(|path| read_file_list(path, &Options::default()), "filename\na, b.wav\nc.wav\na, b.wav\n")
            .unwrap();
    assert_eq!(
        files.iter().map(|file| (&*file.filename, file.line)).collect::<Vec<_>>(),
        [("a, b.wav", 2), ("c.wav", 3)]
    );

    let durations = read(read_durations, "filename,duration\na.wav,10\na.wav,10.0\n").unwrap();
    assert_eq!(durations, [ClipDuration { filename: "a.wav".into(), line: 2, seconds: 10.0 }]);
    assert_refused(read(read_durations, "filename,duration\na.wav,0\n"), 2, "not above zero");
}

#[test]
fn scores_are_read_by_class() {
    let table =
        read(read_scores, ",onset,offset,Dog,Cat\n0,0.2,0.30000000000000004,-inf,2\n1,0.3,0.5,1e-3,-4\n")
            .unwrap();
    assert_eq!(table.classes, ["Dog", "Cat"]);
    assert_eq!(table.edges, [0.2, 0.30000000000000004, 0.5]);
    assert_eq!(table.scores, [[f64::NEG_INFINITY, 0.001], [2.0, -4.0]]);
}

#[test]
fn a_column_of_text_among_scores_is_no_class() {
    let table =
        read(read_scores, "filename,onset,offset,Dog,Remarks\n1.wav,0,1,0.5,\n1.wav,1,2,0.25,checked\n")
            .unwrap();
    assert_eq!((table.classes, table.scores), (vec!["Dog".to_owned()], vec![vec![0.5, 0.25]]));
}

#[test]
fn thousands_separators_are_read_where_they_can_mean_nothing_else() {
    let duration =
        |cell: &str| Ok(read(read_durations, format!("filename\tduration\na.wav\t{cell}\n"))?[0].seconds);
    for cell in ["1,234.5", "1.234,5", "1 234,5", "1\u{a0}234.5", "1'234.50"] {
        assert_eq!(duration(cell), Result::Ok(1234.5), "{cell}");
    }
    assert_eq!(duration("1 234"), Ok(1234.0));
    for cell in ["1,234", "12,34.5", "1 23", "1.2.3", "1,234,5", "1 2,5"] {
        assert!(duration(cell).is_err(), "{cell}");
    }
}

#[test]
fn bad_scores_are_refused_with_their_line() {
    for (row, cause) in [
        ("1,2,nan", "Dog \"nan\" is not a number"),
        ("1,2,0.5x", "Dog \"0.5x\" is not a number"),
        ("1,2,", "Dog is empty"),
        ("1,2", "Dog is empty"),
        ("1,2,0.5,0.5", "4 cells"),
        ("1,2,inf", "infinite"),
        ("1,1e9,0", "beyond the limit"),
        ("1.5,2,0", "gap between frames"),
        ("0.5,2,0", "frames overlap"),
        ("1,1,0", "not before its offset"),
    ] {
        assert_refused(read(read_scores, format!("onset,offset,Dog\n0,1,0\n{row}\n")), 3, cause);
    }
    assert_refused(read(read_scores, "onset,offset,Dog\n"), 1, "no frames");
    assert_refused(read(read_scores, "onset,offset\n0,1\n"), 1, "class columns");
    assert_refused(read(read_scores, "onset,offset,Dog,dog\n0,1,0,0\n"), 1, "two columns");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn scores_read_back_exactly(
        scores in proptest::collection::vec(prop_oneof![0.0..1.0, proptest::num::f64::NORMAL], 1..30),
        layout in proptest::sample::select(vec!["#\t#\t#\n", "#,#,#\r\n", "#; #; #\r\r", "\"#\",#,\"#\",\n"]),
    ) {
        let row = |cells: [String; 3]| cells.iter().fold(layout.to_owned(), |row, cell| row.replacen('#', cell, 1));
        let rows = scores.iter().zip(0..).map(|(score, at)| row([at.to_string(), (at + 1).to_string(), format!("{score:?}")]));
        let text = row(["onset", "offset", "Dog"].map(String::from)) + &rows.collect::<String>();
        prop_assert_eq!(&read(read_scores, text).unwrap().scores[0], &scores);
    }

    #[test]
    fn any_text_is_read_or_refused_at_a_line_that_exists(body in "[a1.,;\t\n\r\" é-]{0,60}") {
        let lines = 2 + body.matches(['\n', '\r']).count();
        let events = read(read_events, format!("{HEADER}{body}")).err();
        let scores = read(read_scores, format!("onset,offset,Dog\n{body}")).err();
        for error in events.iter().chain(&scores) {
            prop_assert!(error.line.is_some_and(|line| (1..=lines).contains(&line)), "{}", error);
        }
    }
}
