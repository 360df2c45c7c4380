//! `coord score`, as a user runs it.

use std::process::{Command, Output};

use sedcoord_outputs::{ClipScores, SetScores};
use serde_json::{Value, json};

const REFERENCE: &str = "--truth truth.tsv --durations durations.tsv";

/// Two clips of 180 s, so that a false positive costs 10 an hour. In `noisy`, Dog has one that outscores its events.
struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.write("truth.tsv", "filename,onset,offset,event_label\na.wav,0,3,Dog\nb.wav,0,3,Dog\n");
        files.write("durations.tsv", "filename,duration\na.wav,180\nb.wav,180\n");
        files.write("detections.tsv", "filename,onset,offset,event_label\na.wav,0,3,Dog\n");
        for (name, spike) in [("clean/a", 0.0), ("clean/b", 0.0), ("noisy/a", 0.0), ("noisy/b", 0.9)] {
            let scores = [0.8, 0.8, 0.8, 0.0, 0.0, 0.0, spike, 0.0, 0.0, 0.0];
            let rows = scores.iter().zip(0..).map(|(score, at)| format!("{at},{},{score}\n", at + 1));
            files.write(&format!("{name}.tsv"), format!("onset,offset,Dog\n{}", rows.collect::<String>()));
        }
        files
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_coord"));
        command.current_dir(self.0.path()).arg("score").args(arguments.split(' ')).output().unwrap()
    }

    fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{arguments}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn json(&self, options: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{REFERENCE} --json {options}"))).unwrap()
    }
}

#[test]
fn the_truth_may_be_audacitys_or_ravens() {
    let files = Files::new();
    files.write("marks/a.txt", "0.000000\t3.000000\tDog\n");
    files.write(
        "marks/b.Table.1.selections.txt",
        "Selection\tBegin Time (s)\tEnd Time (s)\tWho\n1\t0\t3\tDog\n",
    );
    files.write("marks/README.txt", "Marked in June.");
    let scores =
        files.text("--truth marks --label-column who --durations durations.tsv --scores noisy --json");
    assert_eq!(serde_json::from_str::<Value>(&scores).unwrap(), files.json("--scores noisy"));
}

#[test]
fn scores_are_unfiltered_unless_asked() {
    let files = Files::new();
    let plain = files.json("--scores noisy");
    for (key, value) in [("psds1", 0.9), ("psds2", 1.0), ("psds1_op", 0.9), ("collar_f1", 0.8)] {
        assert_eq!([&plain[key], &plain["per_class"]["Dog"][key]], [value; 2], "{key}");
    }
    assert_eq!(plain["counts"]["segment_f1"]["Dog"], json!({"tp": 6, "fp": 1, "n_ref": 6}));
    assert_eq!(files.json("--scores noisy --median 3")["psds1"], 1.0);
    assert_eq!(files.json("--scores noisy --median 1,Dog=3")["psds1"], 1.0);
    assert_eq!(files.json("--scores clean --csebb")["collar_f1"], 1.0);
    assert_eq!(files.json("--scores noisy --threshold 0.85")["collar_f1"], 0.0);
}

#[test]
fn detections_have_no_threshold_independent_psds() {
    let report = Files::new().json("--detections detections.tsv");
    assert_eq!(report.get("psds1"), Some(&Value::Null));
    assert_eq!([&report["psds1_op"], &report["intersection_f1"]], [0.5, 2.0 / 3.0]);
}

#[test]
fn custom_criteria_curves_and_best_thresholds() {
    let report = Files::new().json("--scores noisy --criteria max_efpr=20 --curves --best-thresholds");
    assert_eq!(report["psds_custom"], 0.5);
    assert_eq!(
        report["curves"]["psds_custom"]["overall"],
        json!({"efpr": [0.0, 10.0, 20.0], "tpr": [0.0, 1.0, 1.0]})
    );
    assert_eq!(report["best_thresholds"]["collar_f1"]["per_class"]["Dog"]["threshold"], 0.4);
}

#[test]
fn the_tables_show_scores_intervals_and_a_verdict() {
    let text = Files::new().text(&format!("{REFERENCE} --scores clean --against noisy --best-thresholds"));
    let lines: Vec<String> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "Overall 1.0000 1.0000 1.0000 1.0000 1.0000 1.0000 1.0000",
        "5th percentile 1.0000 1.0000 1.0000 1.0000 1.0000 1.0000 1.0000",
        "Dog 1.0000 above 0.4000 1.0000 above 0.4000 1.0000 above 0.4000",
    ] {
        assert!(lines.iter().any(|printed| printed == line), "{text}");
    }
    let verdict = lines.iter().find(|line| line.starts_with("PSDS1 1.0000")).unwrap();
    assert!(
        verdict.contains("0.9000 +0.1000 +0.0000 to +0.2000") && verdict.ends_with("within noise"),
        "{text}"
    );
}

#[test]
fn tuned_post_processing_is_saved_and_applied() {
    let files = Files::new();
    for method in ["csebb", "median"] {
        files.write("tuned.json", files.text(&format!("{REFERENCE} --scores noisy --tune {method}")));
        let psds1 = if method == "median" { 1.0 } else { 0.9 };
        assert_eq!(files.json("--scores noisy --postprocess tuned.json")["psds1"], psds1, "{method}");
    }
}

#[test]
fn durations_can_come_from_the_audio() {
    let files = Files::new();
    // 90 s of 8-bit mono at 1 kHz.
    let samples = 90_000_u32;
    let header = [36 + samples, 16, 0x0001_0001, 1000, 1000, 0x0008_0001, samples].map(u32::to_le_bytes);
    let wav =
        [b"RIFF", &header[0][..], b"WAVEfmt ", &header[1..6].concat(), b"data", &header[6], &[128; 90_000]]
            .concat();
    files.write("audio/a.wav", &wav);
    let arguments = "--truth truth.tsv --audio audio --scores noisy --json";
    assert!(
        String::from_utf8_lossy(&files.run(arguments).stderr)
            .contains("truth.tsv:3: \"b.wav\" has no duration")
    );
    files.write("audio/b.wav", &wav);
    assert_eq!(serde_json::from_str::<Value>(&files.text(arguments)).unwrap()["psds1"], 0.8);
}

#[test]
fn repairs_are_noted_on_standard_error() {
    let files = Files::new();
    files.write("truth.tsv", "filename,onset,offset,event_label\na.wav,0,3,Dog\na.wav,0,3,Dog\nb.wav,,,\n");
    let output = files.run(&format!("{REFERENCE} --scores clean"));
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("overlap or repeat: 1"));
}

#[test]
fn bad_input_exits_with_2_and_names_the_cause() {
    let files = Files::new();
    files.write("nan/a.tsv", "onset,offset,Dog\n0,1,0.5\n1,2,nan\n");
    files.write("newer.json", r#"{"version": 2, "postprocess": {"method": "other"}}"#);
    for (options, cause) in [
        ("--scores nan", "nan/a.tsv:3: Dog \"nan\" is not a number"),
        ("--scores nowhere", "nowhere: cannot be read"),
        ("--scores clean --median 0", "from 1 to 999"),
        ("--scores clean --median 3,5", "second time"),
        ("--scores clean --median Cow=3", "\"Cow\""),
        ("--scores clean --criteria dtc=70", "at most 1"),
        ("--scores clean --bootstrap 1000000", "from 2 to 10000"),
        ("--scores clean --threshold nan", "finite"),
        ("--scores clean --postprocess newer.json", "version 2"),
        ("--scores clean --median 3 --csebb", "cannot be used with"),
        ("--detections detections.tsv --median 3", "cannot be used with"),
    ] {
        let output = files.run(&format!("{REFERENCE} {options}"));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{options}: {message}");
        assert!(output.stdout.is_empty());
    }
}

#[test]
fn a_confidence_chooses_annotations_and_ranks_detections() {
    let files = Files::new();
    let rows = "a.wav,0,3,Dog,0.9\nb.wav,0,3,Dog,0.6\nb.wav,50,51,Dog,0.5\na.wav,9,10,Cat,0.1\n";
    files.write("soft.csv", format!("filename,onset,offset,event_label,confidence\n{rows}"));
    let scored = |options: &str| {
        let report = files.json(&format!("--detections soft.csv{options}"));
        [&report["psds1"], &report["psds1_op"], &report["collar_f1"]].map(Value::as_f64)
    };
    assert_eq!(scored(""), [Some(1.0), Some(1.0), Some(0.8)]);
    assert_eq!(scored(" --threshold 0.5"), [Some(1.0); 3]);
    assert_eq!(scored(" --threshold 0.6")[2], Some(2.0 / 3.0));
    assert_eq!(scored(" --detections-confidence-column none"), [None, Some(0.9), Some(0.8)]);
    assert_eq!(
        files.json("--detections soft.csv --best-thresholds")["best_thresholds"]["collar_f1"]["macro"],
        1.0
    );
    assert!(
        files.json("--detections detections.tsv --threshold 0.5")["notes"]
            .to_string()
            .contains("changes nothing")
    );

    files.write("truth.tsv", format!("filename,onset,offset,event_label,confidence\n{rows}"));
    assert_eq!(files.json("--scores clean")["collar_f1"], 1.0);
    assert_eq!(files.json("--scores clean --confidence-column none --classes Dog")["collar_f1"], 0.8);
}

#[test]
fn classes_are_chosen_and_merged_in_the_truth_and_the_output_alike() {
    let files = Files::new();
    files.write(
        "truth.tsv",
        "filename\tonset\toffset\tevent_label\na.wav\t0\t3\tPug,small\nb.wav\t0\t3\tdog\nb.wav\t5\t6\tCar\n",
    );
    files.write("breeds/a.tsv", "onset,offset,Dog,Collie,Cow\n0,2,0.9,0,1\n2,3,0,0.9,1\n3,180,0,0,1\n");
    files.write("breeds/b.tsv", "onset,offset,Dog,Collie,Cow\n0,3,0,0.9,1\n3,180,0,0,1\n");
    files.write("breeds.txt", "a.wav\t0\t3\tCollie\nb.wav\t0\t3\tDog\nb.wav\t7\t8\tCow\n");
    for system in ["--scores breeds", "--detections breeds.txt"] {
        let report = files.json(&format!("{system} --merge Dog=Pug,small,Collie --classes Dog"));
        assert_eq!([&report["collar_f1"], &report["micro"]["collar_f1"], &report["psds1_op"]], [1.0; 3]);
        assert_eq!(Vec::from_iter(report["per_class"].as_object().unwrap().keys()), ["Dog"]);
    }
    for (options, cause) in [
        ("", "with --classes"),
        (" --classes Dog,Fox", "names \"Fox\""),
        (" --merge Dog", "CLASS=LABEL"),
        (" --merge Dog=Collie --merge Cow=Collie", "in both"),
        (" --merge Dog=Collie --classes Collie", "makes part of"),
    ] {
        let message = files.refusal(&format!("{REFERENCE} --scores breeds{options}"));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_advice_of_each_refusal_leads_to_the_right_score() {
    let files = Files::new();
    files.write("marks/a.txt", "0\t3\t\n");
    files.write("marks/b.txt", "0\t3\t\n");
    files.write("own.csv", "take,t0,t1,who\na.wav,0,3,Dog\nb.wav,0,3,Dog\n");
    let header = "Selection,Begin Time (s),End Time (s),Common Name,Species Code,Begin Path,File Offset (s)";
    files.write(
        "birdnet.txt",
        format!("{header}\n1,0,3,Dog,dog1,D:\\a.wav,0\n2,180,183,Dog,dog1,D:\\b.wav,0\n"),
    );
    files.write("two.csv", "filename,onset,offset,event_label\na.wav,0,3,Dog\nb.wav,0,3,dog\n");
    let own = |prefix: &str| {
        let columns = [("filename", "take"), ("onset", "t0"), ("offset", "t1"), ("label", "who")];
        Vec::from_iter(columns.map(|(column, name)| format!("--{prefix}{column}-column {name}"))).join(" ")
    };
    for (truth, detections, advice) in [
        ("marks", "truth.tsv", "--default-label Dog"),
        ("truth.tsv", "marks", "--default-label Dog"),
        ("truth.tsv", "birdnet.txt", "--detections-label-column common_name"),
        ("birdnet.txt", "truth.tsv", "--label-column common_name"),
        ("own.csv", "own.csv", &own("")),
        ("truth.tsv", "own.csv", &own("detections-")),
        ("two.csv", "two.csv", "--merge Dog=dog"),
    ] {
        let command = format!("--truth {truth} --durations durations.tsv --detections {detections} --json");
        let message = files.refusal(&command);
        assert!(advice.split(' ').step_by(2).all(|option| message.contains(option)), "{message}");
        let report: Value = serde_json::from_str(&files.text(&format!("{command} {advice}"))).unwrap();
        assert_eq!(report["collar_f1"], 1.0, "{command}");
    }
    assert_eq!(files.json("--detections birdnet.txt --label-column common_name")["collar_f1"], 1.0);
    let message = files.refusal(&format!("{REFERENCE} --detections detections.tsv --label-column who"));
    assert!(message.contains("no column is named who"), "{message}");
}

#[test]
fn times_are_compared_with_the_durations() {
    let files = Files::new();
    files.write("ms.tsv", "filename,onset,offset,event_label\na.wav,500,3000,Dog\n");
    files.write("long.tsv", "filename,duration\na.wav,180000\nb.wav,180000\n");
    files.write("night.txt", "Begin Time (s),End Time (s),Begin File,Species\n90,91,b.wav,Dog\n95,96,b.wav,Dog\n99,100,b.wav,Dog\n181,182,b.wav,Dog\n");
    for (arguments, cause) in [
        (
            "--truth ms.tsv --durations durations.tsv --scores clean",
            "1 of 1 events start after their audio ends",
        ),
        ("--truth truth.tsv --durations durations.tsv --detections ms.tsv", "1 of 1 detections start after"),
        ("--truth night.txt --durations durations.tsv --scores clean", "File Offset"),
        ("--truth truth.tsv --durations long.tsv --scores clean", "must both be seconds"),
    ] {
        let message = files.refusal(arguments);
        assert!(message.contains(cause), "{message}");
    }
    assert!(files.json("--scores clean")["notes"].to_string().contains("0 to 10 s of a's 180 s"));
    assert!(
        files
            .text("--truth truth.tsv --durations long.tsv --detections truth.tsv --json")
            .contains("not in seconds")
    );
}

#[test]
fn output_may_have_a_file_for_each_recording_in_folders() {
    let files = Files::new();
    files.write("truth.tsv", "filename,onset,offset,event_label\nnorth/a.wav,0,3,Dog\nsouth/a.wav,5,8,Dog\n");
    files.write("durations.tsv", "filename,duration\nnorth/a.wav,180\nsouth/a.wav,180\n");
    files.write("nested/north/a.tsv", "onset,offset,Dog\n0,3,0.9\n3,180,0\n");
    files.write("nested/south/a.tsv", "onset,offset,Dog\n0,5,0\n5,8,0.9\n8,180,0\n");
    files.write("nested/summary.csv", "psds\n0.5\n");
    for (site, times) in [("north", "0,3"), ("south", "5,8")] {
        let table = format!("Start (s),End (s),Common name,File\n{times},Dog,/mnt/card/{site}/a.wav\n");
        files.write(&format!("out/{site}/a.BirdNET.results.csv"), table);
    }
    for system in ["--scores nested", "--detections out"] {
        let report = files.json(system);
        assert_eq!([&report["psds1_op"], &report["collar_f1"]], [1.0; 2], "{system}");
    }
}

#[test]
fn a_jobs_stored_scores_are_scored_on_their_own_clips() {
    let files = Files::new();
    let clip = ClipScores {
        name: "b.wav".into(),
        edges: vec![0.0, 3.0, 180.0],
        values: [vec![0.9, 0.0], vec![0.4, 0.0]],
    };
    files.write(
        "scores.safetensors",
        SetScores { classes: vec!["Dog".into()], clips: vec![clip] }.to_bytes().unwrap(),
    );
    let student = files.json("--scores scores.safetensors");
    assert_eq!((&student["clips"], &student["collar_f1"]), (&json!(1), &json!(1.0)));
    assert_eq!(files.json("--scores scores.safetensors --network teacher")["collar_f1"], 0.0);
    assert!(files.refusal(&format!("{REFERENCE} --scores clean --network teacher")).contains("names none"));
    assert!(files.refusal(&format!("{REFERENCE} --detections scores.safetensors")).contains("as --scores"));
    files.write("other.safetensors", "not one");
    assert!(
        files.refusal(&format!("{REFERENCE} --scores other.safetensors")).contains("is not a scores file")
    );
}

#[test]
fn tables_that_name_their_labels_differently_are_told_how_to_agree() {
    let files = Files::new();
    files.write("raven/a.txt", "Selection\tBegin Time (s)\tEnd Time (s)\tWho\n1\t0\t3\tDog\n");
    files.write("raven/b.txt", "Selection\tBegin Time (s)\tEnd Time (s)\tSpecies\n1\t0\t3\tDog\n");
    let mixed = files.refusal("--truth raven --durations durations.tsv --scores clean --label-column Who");
    assert!(mixed.contains("b.txt") && mixed.contains("rename it to Who"), "{mixed}");
}

#[test]
fn a_comparison_with_a_jobs_stored_scores_keeps_to_their_clips() {
    let files = Files::new();
    files.write(
        "truth.tsv",
        "filename,onset,offset,event_label\na.wav,0,3,Dog\nb.wav,0,3,Dog\nc.wav,0,3,Dog\n",
    );
    files.write("durations.tsv", "filename,duration\na.wav,180\nb.wav,180\nc.wav,180\n");
    files.write("clean/c.tsv", "onset,offset,Dog\n0,3,0.8\n3,10,0\n");
    let clip = |name: &str| ClipScores {
        name: name.into(),
        edges: vec![0.0, 3.0, 180.0],
        values: [vec![0.9, 0.0], vec![0.4, 0.0]],
    };
    let scores = SetScores { classes: vec!["Dog".into()], clips: vec![clip("a.wav"), clip("b.wav")] };
    files.write("scores.safetensors", scores.to_bytes().unwrap());
    assert_eq!(files.json("--scores scores.safetensors --against clean")["clips"], 2);
}
