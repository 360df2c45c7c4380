//! `coord predict` on a user's recordings, with small untrained models.

use std::fs;

use sedcoord_tests::{Home, ended_with, json, number, succeeded};
use tch::kind::FLOAT_CPU;
use tch::{Kind, Tensor};

const CLASSES: [&str; 3] = ["Cat", "Dog, big", "Wind"];
/// Windows of a second, with 15 frames of 64 ms.
const SETTINGS: &str = r#"{"features": {"clip_seconds": 1, "n_fft": 512, "n_mels": 16},
    "model": {"channels": [4, 4], "gru_hidden": 4, "gru_layers": 1}}"#;
const FRAME_SAMPLES: i64 = 1024;

/// A model whose output `n` is class `order[n]`. The tensors depend on `seed` alone.
fn save_model(home: &Home, name: &str, seed: f64, order: [i64; 3], tuned: &str) {
    let mut shapes = vec![("dense.weight".to_owned(), vec![3, 8]), ("dense.bias".into(), vec![3])];
    shapes.extend([("dense_softmax.weight".into(), vec![3, 8]), ("dense_softmax.bias".into(), vec![3])]);
    for (block, inputs) in [(0, 1), (1, 4)] {
        shapes.push((format!("cnn.cnn.conv{block}.weight"), vec![4, inputs, 3, 3]));
        shapes.push((format!("cnn.cnn.glu{block}.linear.weight"), vec![4, 4]));
        let norm =
            ["weight", "bias", "running_mean", "running_var"].map(|part| format!("batchnorm{block}.{part}"));
        let vectors =
            norm.into_iter().chain([format!("conv{block}.bias"), format!("glu{block}.linear.bias")]);
        shapes.extend(vectors.map(|name| (format!("cnn.cnn.{name}"), vec![4])));
    }
    for layer in ["ih_l0", "hh_l0", "ih_l0_reverse", "hh_l0_reverse"] {
        shapes.extend([
            (format!("rnn.rnn.weight_{layer}"), vec![12, 4]),
            (format!("rnn.rnn.bias_{layer}"), vec![12]),
        ]);
    }
    let mut file = sedcoord_outputs::tensors::Writer::new(&sedcoord_outputs::model::FORMAT);
    for (index, (name, shape)) in shapes.into_iter().enumerate() {
        let steps = Tensor::arange(shape.iter().product::<i64>(), FLOAT_CPU) + seed + index as f64;
        let tensor = (steps.square() * 1.7).sin().view(&shape[..]);
        let tensor = match &name {
            name if name.starts_with("dense") => tensor.index_select(0, &Tensor::from_slice(&order)),
            name if name.ends_with("running_var") => tensor.abs() + 0.1,
            _ => tensor,
        };
        let bytes =
            Vec::<f32>::try_from(tensor.flatten(0, -1)).unwrap().into_iter().flat_map(f32::to_le_bytes);
        let shape = shape.iter().map(|&size| size as usize).collect();
        file.add_bytes(format!("sed_student.{name}"), safetensors::Dtype::F32, shape, bytes.collect());
    }
    file.note("settings", &json(SETTINGS));
    file.note("classes", &order.map(|class| CLASSES[class as usize]));
    file.note("extractor_digest", &());
    file.note("tuned_postprocess", &json(&format!("[{tuned}, null]")));
    fs::write(home.path(name), file.to_bytes().unwrap()).unwrap();
}

/// Bursts of a rising tone, as 16-bit samples.
fn sound(seconds: f64, rate: u32) -> Tensor {
    let time = Tensor::arange((seconds * f64::from(rate)) as i64, (Kind::Double, tch::Device::Cpu))
        / f64::from(rate);
    let tone = ((&time * 300.0 + 900.0) * &time).sin() * ((&time * 5.0).sin().relu() + 0.001);
    (tone * 20_000.0).to_kind(Kind::Int16)
}

fn save_wav(home: &Home, name: &str, samples: &Tensor, sample_rate: u32, channels: u16) {
    let format = hound::WavSpec {
        channels,
        sample_rate,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
    let mut file = hound::WavWriter::create(home.path(name), format).unwrap();
    for sample in Vec::<i16>::try_from(samples).unwrap() {
        (0..channels).for_each(|_| file.write_sample(sample).unwrap());
    }
    file.finalize().unwrap();
}

/// The rows of a table of frame scores, times and all.
pub fn rows(home: &Home, path: &str) -> Vec<Vec<f64>> {
    let table = fs::read_to_string(home.path(path)).unwrap();
    table.lines().skip(1).map(|line| line.split('\t').map(|cell| cell.parse().unwrap()).collect()).collect()
}

#[test]
fn a_long_recording_is_the_weighted_mean_of_its_windows_at_any_rate() {
    let home = Home::empty();
    save_model(&home, "model", 1.0, [0, 1, 2], "null");
    let long = sound(2.4, 16_000);
    save_wav(&home, "audio/long.wav", &long, 16_000, 1);
    save_wav(&home, "audio/day 2/stereo.wav", &sound(2.4, 44_100), 44_100, 2);
    save_wav(&home, "audio/blip.wav", &sound(0.01, 16_000), 16_000, 1);
    // Half a window is 8 frames, and the last window is moved back.
    let starts = [0, 8, 16, 21];
    for start in starts {
        save_wav(
            &home,
            &format!("audio/{start}.wav"),
            &long.narrow(0, start * FRAME_SAMPLES, 16_000),
            16_000,
            1,
        );
    }
    succeeded(home.coord("predict model audio --scores out --precision f32"));

    let (whole, windows) =
        (rows(&home, "out/long.tsv"), starts.map(|start| rows(&home, &format!("out/{start}.tsv"))));
    assert_eq!((whole.len(), whole[35][1], windows[0][14][1]), (36, 2.4, 0.96));
    for (frame, row) in (0..).zip(&whole) {
        let covering =
            || starts.iter().zip(&windows).filter(move |(start, _)| (0..15).contains(&(frame - *start)));
        let weight = |start: &i64| (frame - start + 1).min(15 - (frame - start)) as f64;
        let sum: f64 =
            covering().map(|(start, rows)| weight(start) * rows[(frame - start) as usize][2]).sum();
        let mean = sum / covering().map(|(start, _)| weight(start)).sum::<f64>();
        assert!(
            (row[2] - mean).abs() < 1e-6 && (row[0] - frame as f64 * 0.064).abs() < 1e-9,
            "frame {frame}"
        );
    }
    assert!((windows[0][10][2] - windows[1][2][2]).abs() > 1e-4, "the windows agree anyway");
    let resampled = rows(&home, "out/day 2/stereo.tsv");
    assert!(
        resampled.len() == 36
            && resampled.iter().zip(&whole).all(|(a, b)| a[1] == b[1] && (a[2] - b[2]).abs() < 0.1)
    );
    assert_eq!(
        rows(&home, "out/blip.tsv").iter().map(|row| (row[0], row[1])).collect::<Vec<_>>(),
        [(0.0, 0.01)]
    );
}

#[test]
fn bad_files_leave_nothing_and_stop_nothing() {
    let home = Home::empty();
    save_model(&home, "model", 1.0, [0, 1, 2], "null");
    for name in ["a", "cut", "z"] {
        save_wav(&home, &format!("audio/{name}.wav"), &sound(30.0, 8000), 8000, 1);
    }
    save_wav(&home, "audio/empty.wav", &sound(0.0, 8000), 8000, 1);
    fs::write(home.path("audio/cut.wav"), &fs::read(home.path("audio/a.wav")).unwrap()[..400_000]).unwrap();
    fs::write(home.path("audio/notes.mp3"), "not audio").unwrap();

    let command = "predict model audio absent.wav --scores out --audacity labels --threshold 0 --json";
    let (events, errors) = ended_with(2, home.coord(command));
    for words in ["cut.wav: the audio is truncated", "empty.wav", "notes.mp3", "absent.wav", "4 of 6 files"] {
        assert!(errors.contains(words), "{errors}");
    }
    let events = json(&events);
    let last = json(r#"{"filename": "z.wav", "onset": 0.0, "offset": 30.0, "event_label": "Wind"}"#);
    assert_eq!((events.as_array().unwrap().len(), &events[5]), (6, &last));
    assert_eq!(["out", "labels"].map(|folder| fs::read_dir(home.path(folder)).unwrap().count()), [2, 2]);
    let labels = fs::read_to_string(home.path("labels/a.txt")).unwrap();
    assert_eq!(labels.lines().nth(1), Some("0.000000\t30.000000\tDog, big"));

    // Labels may be a person's own, but scores can be made again.
    assert!(ended_with(2, home.coord(command)).1.contains("a.txt exists"));
    succeeded(home.coord("predict model audio/a.wav --audacity labels --overwrite --threshold 1"));
    assert_eq!(fs::read_to_string(home.path("labels/a.txt")).unwrap(), "");
    fs::write(home.path("out/z.tsv"), "onset\toffset\tevent_label\n").unwrap();
    assert!(
        ended_with(2, home.coord("predict model audio/a.wav audio/z.wav --scores out"))
            .1
            .contains("z.tsv exists")
    );
}

#[test]
fn a_mixed_folder_is_listed_in_order_and_no_audio_in_it_goes_unnamed() {
    let home = Home::empty();
    save_model(&home, "model", 1.0, [0, 1, 2], "null");
    // The first file is decoded beside the others, and ends long after them.
    save_wav(&home, "audio/a.wav", &sound(40.0, 8000), 8000, 1);
    let files: [(&str, &[u8]); 6] = [
        ("b.M4A", include_bytes!("../../../shared/audio/tests/files/tone.m4a")),
        ("._b.M4A", b"\0\x05\x16\x07"),
        ("c.opus", include_bytes!("../../../shared/audio/tests/files/tone.opus")),
        ("d.wv", b"wvpk...."),
        ("e.part", include_bytes!("../../../shared/audio/tests/files/tone.mp3")),
        ("f.ogg", &include_bytes!("../../../shared/audio/tests/files/tone.ogg")[..3000]),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(home.path(&format!("audio/{name}")), bytes).unwrap());
    let (events, errors) = ended_with(2, home.coord("predict model audio --threshold 0 --scores all"));
    let cats = Vec::from_iter(events.lines().filter_map(|line| line.strip_suffix("\tCat")));
    assert_eq!(cats, ["a.wav\t0\t40", "b.M4A\t0\t0.5", "c.opus\t0\t0.5"]);
    let expected = [
        "\"e.part\"",
        "`ffmpeg -i audio/d.wv audio/d.flac`",
        "f.ogg: the audio is truncated",
        "2 of 5 files",
    ];
    assert!(
        errors.lines().count() == 4 && errors.lines().zip(expected).all(|(line, words)| line.contains(words)),
        "{errors}"
    );

    succeeded(home.coord("predict model audio/a.wav --scores alone"));
    let [together, alone] = ["all/a.tsv", "alone/a.tsv"].map(|table| rows(&home, table).concat());
    assert!(together.len() == alone.len() && together.iter().zip(alone).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn models_are_averaged_class_by_class_and_a_tuned_post_processing_is_used() {
    let home = Home::empty();
    save_model(&home, "first", 1.0, [0, 1, 2], r#"{"method": "median", "default": 41}"#);
    save_model(&home, "second", 2.0, [0, 1, 2], "null");
    save_model(&home, "shuffled", 2.0, [2, 0, 1], "null");
    save_wav(&home, "a.wav", &sound(8.0, 16_000), 16_000, 1);
    let predict = |options: &str| succeeded(home.coord(&format!("predict {options} a.wav --precision f32")));
    for options in ["first --scores 1", "second --scores 2", "first --with shuffled --scores both"] {
        predict(options);
    }
    let [first, second, both] =
        ["1", "2", "both"].map(|folder| rows(&home, &format!("{folder}/a.tsv")).concat());
    assert!(first != second && both.len() == first.len());
    assert!(first.iter().zip(second).zip(both).all(|((a, b), mean)| ((a + b) / 2.0 - mean).abs() < 1e-6));

    let threshold = first.chunks(5).map(|row| row[2]).sum::<f64>() / (first.len() / 5) as f64;
    let [usual, unfiltered, median] = ["", " --postprocess none", " --postprocess median"]
        .map(|option| json(&predict(&format!("first --json --threshold {threshold}{option}"))));
    assert!(usual != unfiltered && usual != median, "{usual}");
    assert!(median.as_array().unwrap().is_sorted_by_key(|event| number(&event["onset"])));
    for (options, words) in
        [("second --postprocess tuned", "no tuned"), ("first --classes a,b,c", "describes itself")]
    {
        assert!(ended_with(2, home.coord(&format!("predict {options} a.wav"))).1.contains(words));
    }
}
