//! Data that is not DESED, all the way to its scores.

use std::f64::consts::TAU;
use std::fs;

use hound::{SampleFormat, WavSpec, WavWriter};
use sedcoord_tests::{Home, json, number, succeeded};

/// Follows the keys of `[data]` and `[features]`.
const TINY: &str = "
n_fft = 512
n_mels = 16
clip_seconds = 1.5
[meter]
seconds = 1
[model]
channels = [16, 16]
gru_hidden = 16
gru_layers = 1
dropout = 0.1
[train]
epochs = 3
warmup_epochs = 0
steps_per_epoch = 20
lr = 0.01
";

/// Writes stereo noise at 22.05 kHz, with a tone for each onset and pitch that lasts 0.6 s.
fn record(home: &Home, path: &str, seconds: f64, tones: &[(f64, f64)]) {
    let format =
        WavSpec { channels: 2, sample_rate: 22_050, bits_per_sample: 16, sample_format: SampleFormat::Int };
    fs::create_dir_all(home.path(path).parent().unwrap()).unwrap();
    let mut file = WavWriter::create(home.path(path), format).unwrap();
    let mut noise = fastrand::Rng::with_seed(
        path.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131) ^ u64::from(byte)),
    );
    for sample in 0..(seconds * 22_050.0) as usize {
        let time = sample as f64 / 22_050.0;
        let sounding = tones.iter().filter(|(onset, _)| (0.0..0.6).contains(&(time - onset)));
        let level: f64 = sounding.map(|(_, hertz)| 8000.0 * (TAU * hertz * time).sin()).sum();
        (0..2).for_each(|_| file.write_sample(level as i16 + noise.i16(-300..300)).unwrap());
    }
    file.finalize().unwrap();
}

/// A tone every 2.3 s, with each of `pitches` in turn.
fn tones(seconds: f64, pitches: &[f64]) -> Vec<(f64, f64)> {
    let onsets = (0..).map(|number| 0.4 + 2.3 * f64::from(number)).take_while(|onset| onset + 0.6 < seconds);
    onsets.zip(pitches.iter().copied().cycle()).collect()
}

#[test]
fn one_class_in_long_annotated_recordings_with_no_other_set() {
    let home = Home::empty();
    for (name, seconds) in [("dawn", 125.0), ("dusk", 31.0), ("noon", 20.5), ("night", 12.0), ("rain", 9.0)] {
        let tones = tones(seconds, &[900.0]);
        record(&home, &format!("field/{name}.wav"), seconds, &tones);
        let rows = tones.iter().map(|(onset, _)| format!("{onset}\t{}\t\r\n", onset + 0.6));
        fs::write(home.path(&format!("field/{name}.txt")), String::from_iter(rows)).unwrap();
    }
    let data = "[data]\nstrong = { audio = 'field', labels = 'field', default_label = 'Grand-duc, mâle' }\ntest_share = 0.2";
    fs::write(home.path("owls.toml"), format!("name = 'owls'\n{data}\n[features]\nsample_rate = 8000{TINY}"))
        .unwrap();

    let results = json(&succeeded(home.coord("run owls.toml --json")));
    let job = &results["jobs"][0];
    assert!(
        results["warnings"]
            .to_string()
            .contains("1 of the strong set's 5 recordings are held out as the validation set")
    );
    assert!(
        number(&job["tests"]["held_out"]["student"]["per_class"]["Grand-duc, mâle"]["collar_f1"]) > 0.9,
        "{job}"
    );
    let events = succeeded(home.coord(&format!("predict {} field/dawn.wav", job["model"].as_str().unwrap())));
    assert_eq!(
        events.lines().filter(|line| line.ends_with("\tGrand-duc, mâle")).count(),
        tones(125.0, &[0.0]).len()
    );
}

#[test]
fn a_jobs_scores_on_long_recordings_are_those_of_its_model_in_use() {
    let home = Home::empty();
    // Windows last 1.5 s. These clips fit one, overrun it by under and over 1%, and make several.
    let sets: [(&str, &[f64]); 3] =
        [("train", &[30.0]), ("validation", &[11.3]), ("test", &[1.2, 1.51, 1.53, 3.0, 7.77, 26.4])];
    let mut data = String::new();
    for (set, lengths) in sets {
        let mut truth = "filename\tonset\toffset\tevent_label\n".to_owned();
        for (clip, &seconds) in lengths.iter().enumerate() {
            let tones = tones(seconds, &[900.0]);
            record(&home, &format!("{set}/{clip}.wav"), seconds, &tones);
            truth.extend(
                tones.iter().map(|(onset, _)| format!("{clip}.wav\t{onset}\t{}\tOwl\n", onset + 0.6)),
            );
        }
        fs::write(home.path(&format!("{set}.tsv")), truth).unwrap();
        let key = match set {
            "train" => "strong",
            "test" => "tests.field",
            other => other,
        };
        data += &format!("{key} = {{ audio = '{set}', labels = '{set}.tsv' }}\n");
    }
    let sweep = format!("name = 'owls'\n[data]\n{data}[features]\nsample_rate = 8000{TINY}precision = 'f32'");
    fs::write(home.path("owls.toml"), sweep.replace("epochs = 3", "epochs = 1")).unwrap();
    let results = json(&succeeded(home.coord("run owls.toml --json")));
    let job = &results["jobs"][0];

    for (set, scores) in
        [("test", &job["tests"]["field"]["student"]), ("validation", &job["validation"]["student"])]
    {
        succeeded(
            home.coord(&format!("predict {} {set} --scores {set}-scores", job["model"].as_str().unwrap())),
        );
        let command =
            format!("score --truth {set}.tsv --audio {set} --scores {set}-scores --median 7 --json");
        let deployed = json(&succeeded(home.coord(&command)));
        for metric in ["psds1", "psds2", "segment_f1", "collar_f1"] {
            assert!((number(&deployed[metric]) - number(&scores[metric])).abs() < 1e-9, "{set}: {metric}");
        }
        assert!(number(&scores["psds2"]) > 0.1, "{scores}");
    }
    let stored = fs::read(home.path(job["tests"]["field"]["scores"].as_str().unwrap())).unwrap();
    let stored = sedcoord_outputs::SetScores::from_bytes("scores", stored).unwrap();
    assert_eq!(stored.clips.len(), 6);
    for clip in stored.clips {
        let deployed =
            crate::predict::rows(&home, &format!("test-scores/{}", clip.name.replace(".wav", ".tsv")));
        assert_eq!(deployed.len(), clip.values[0].len(), "{}", clip.name);
        for ((row, edges), &score) in deployed.iter().zip(clip.edges.windows(2)).zip(&clip.values[0]) {
            assert!(
                row[..2] == *edges && (row[2] - f64::from(score)).abs() < 1e-5,
                "{}: {row:?}, {score}",
                clip.name
            );
        }
    }
}

#[test]
fn merged_and_chosen_classes_with_groups_tiny_clips_and_missing_audio() {
    let home = Home::empty();
    let labels = [(500.0, "Hoot, low"), (650.0, "hoot"), (4000.0, "Très aigu"), (1800.0, "Ignored")];
    let table = |folder: &str, clips: usize, pitches: &[f64]| {
        let mut rows = "filename;onset;offset;event_label;group\n".to_owned();
        for clip in 0..clips {
            let tones = tones(10.0, pitches);
            record(&home, &format!("{folder}/{clip}.wav"), 10.0, &tones);
            for (onset, hertz) in tones {
                let label = labels.iter().find(|(pitch, _)| *pitch == hertz).unwrap().1;
                rows += &format!("{clip}.wav;{onset};{};{label};{folder} {}\n", onset + 0.6, clip / 2);
            }
        }
        record(&home, &format!("{folder}/tiny.wav"), 0.001, &[]);
        fs::write(home.path(&format!("{folder}.csv")), rows + "tiny.wav\ngone.wav\n").unwrap();
    };
    table("train", 8, &labels.map(|(hertz, _)| hertz));
    table("test", 2, &[500.0, 1800.0]);
    record(&home, "weak/0.wav", 1.0, &[(0.1, 500.0)]);
    fs::write(home.path("weak.tsv"), "filename\tevent_labels\n0.wav\tHoot, low\n").unwrap();
    let data = "[data]
        strong = { audio = 'train', labels = 'train.csv' }
        weak = { audio = 'weak', labels = 'weak.tsv' }
        tests.coast = { audio = 'test', labels = 'test.csv' }
        missing = 'skip'
        merge = { 'Owl, any' = ['Hoot, low', 'hoot'] }
        classes = ['Très aigu', 'Owl, any']";
    let sweep =
        format!("name = 'mixed'\n{data}\n[features]\nsample_rate = 32000\nhop = 512{TINY}batch = [10, 1, 0]");
    fs::write(home.path("mixed.toml"), sweep).unwrap();

    let table = succeeded(home.coord("run mixed.toml"));
    let mut rows = table.lines().skip_while(|line| !line.starts_with("On coast"));
    assert!(
        rows.next().unwrap().ends_with("Missing clips") && rows.take(2).all(|row| row.ends_with(" 1")),
        "{table}"
    );
    let paper = succeeded(home.coord("results mixed --state runs/mixed --tables markdown"));
    assert!(paper.contains("| PSDS 1, coast (1 clip missing) |") && !paper.contains("coast |"), "{paper}");
    let results = json(&succeeded(home.coord("results mixed --state runs/mixed --json")));
    let (job, test) = (&results["jobs"][0], &results["jobs"][0]["tests"]["coast"]);
    assert_eq!(
        [
            &job["missing_clips"],
            &test["missing_clips"],
            &test["clips"],
            &results["summary"][0]["missing_clips"]["coast"]
        ],
        [1, 1, 3, 1]
    );
    // All four events are found, with at most one false alarm.
    assert!(number(&test["student"]["per_class"]["Owl, any"]["collar_f1"]) > 0.88, "{test}");
    assert!(number(&job["validation"]["student"]["per_class"]["Très aigu"]["collar_f1"]) > 0.9, "{job}");
}

#[test]
fn a_confidence_is_learnt_and_the_stored_scores_give_the_jobs_own_results() {
    let home = Home::empty();
    let mut rows = "filename,onset,offset,event_label,confidence\n".to_owned();
    for clip in 0..8 {
        let tones = tones(10.0, &[500.0, 2500.0]);
        record(&home, &format!("field/={clip}.wav"), 10.0, &tones);
        for (onset, hertz) in tones {
            let label = if hertz == 500.0 { "=Sure,1" } else { "Unsure,0.3" };
            rows += &format!("={clip}.wav,{onset},{},{label}\n", onset + 0.6);
        }
    }
    fs::write(home.path("field.csv"), rows).unwrap();
    let data = "[data]\nstrong = { audio = 'field', labels = 'field.csv' }\ntest_share = 0.25";
    fs::write(home.path("soft.toml"), format!("name = 'soft'\n{data}\n[features]\nsample_rate = 8000{TINY}"))
        .unwrap();
    let results = json(&succeeded(home.coord("run soft.toml --json")));
    let (job, test) = (&results["jobs"][0], &results["jobs"][0]["tests"]["held_out"]);
    assert!(test["student"]["per_class"]["Unsure"]["collar_f1"].is_null(), "{test}");

    let score = |output: &str| {
        json(&succeeded(home.coord(&format!("score --truth field.csv --audio field --json {output}"))))
    };
    let again = score(&format!("--scores {} --median 7", test["scores"].as_str().unwrap()));
    for metric in ["psds1", "psds2_op", "collar_f1", "segment_f1"] {
        assert_eq!(again[metric], test["student"][metric], "{metric}");
    }

    let events =
        succeeded(home.coord(&format!("predict {} field --scores frames", job["model"].as_str().unwrap())));
    assert!(
        events.lines().skip(1).all(|line| line.starts_with("'=") && line.ends_with("\t'=Sure")),
        "{events}"
    );
    fs::write(home.path("events.tsv"), events).unwrap();
    assert!(number(&score("--detections events.tsv")["collar_f1"]) > 0.9);
    // The second tone sounds from 2.7 to 3.3 s. So short a training brings its score only part of the way to 0.3.
    let frames = fs::read_to_string(home.path("frames/=0.tsv")).unwrap();
    let cells = |line: &str| Vec::from_iter(line.split('\t').map(|cell| cell.parse::<f64>().unwrap()));
    let unsure = |seconds| frames.lines().skip(1).map(cells).find(|frame| frame[1] > seconds).unwrap()[3];
    let (during, between) = (unsure(3.0), unsure(4.2));
    assert!(3.0 * between < during && during < 0.5, "{during} during the tone, and {between} after it");
}
