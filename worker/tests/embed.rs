//! `coord-worker embed`, with an extractor whose embeddings are the audio itself.

use std::collections::HashMap;
use std::fs;
use std::process::{Command, Output};

use tch::{CModule, Kind, Tensor};
use tempfile::TempDir;

const RATE: u32 = 8000;

/// A folder with `model.pt`, whose frames are the first two samples of each second.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let example = [Tensor::zeros([1, RATE.into()], tch::kind::FLOAT_CPU)];
    let mut forward = |inputs: &[Tensor]| vec![inputs[0].unfold(1, 2, RATE.into()) * 32768.0];
    let module = CModule::create_by_tracing("Extractor", "forward", &example, &mut forward).unwrap();
    module.save(folder.path().join("model.pt")).unwrap();
    folder
}

/// Each sample is `first` plus the number of its second.
fn write_wav(folder: &TempDir, name: &str, seconds: f64, first: i16) {
    let samples = (0..(seconds * f64::from(RATE)) as u32).map(|index| first + (index / RATE) as i16);
    let data: Vec<u8> = samples.flat_map(i16::to_le_bytes).collect();
    let words = |values: &[u32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>();
    let (len, format) = (data.len() as u32, words(&[16, 0x1_0001, RATE, 2 * RATE, 0x10_0002]));
    let parts = [b"RIFF", &words(&[36 + len])[..], b"WAVEfmt ", &format, b"data", &words(&[len]), &data];
    fs::write(folder.path().join(name), parts.concat()).unwrap();
}

fn embed(folder: &TempDir, arguments: &str) -> Output {
    let arguments =
        format!("embed --extractor torchscript --weights model.pt --sample-rate {RATE} {arguments}");
    Command::new(env!("CARGO_BIN_EXE_coord-worker"))
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap()
}

fn embedded(folder: &TempDir, arguments: &str) -> HashMap<String, Tensor> {
    let output = embed(folder, &format!("{arguments} --out out.safetensors"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Tensor::read_safetensors(folder.path().join("out.safetensors")).unwrap().into_iter().collect()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_kind(Kind::Double).try_into().unwrap()
}

#[test]
fn each_file_gives_one_row_and_a_long_one_also_gives_its_windows() {
    let folder = folder();
    write_wav(&folder, "tiny.wav", 0.02, 100);
    write_wav(&folder, "long.wav", 95.0, 0);
    write_wav(&folder, "overrun.wav", 10.05, 200);

    let tensors = embedded(&folder, "tiny.wav long.wav overrun.wav");
    assert_eq!([&tensors["global"], &tensors["frame"]].map(Tensor::size), [vec![3, 2], vec![3, 2, 10]]);
    let starts = [0.0, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0, 85.0];
    assert_eq!(
        numbers(&tensors["global"].select(1, 0)),
        [10.0, starts.iter().sum::<f64>() / 10.0 + 4.5, 204.5]
    );
    assert_eq!(numbers(&tensors["frame"].select(1, 0).select(1, 9)), [0.0, 9.0, 209.0]);
    assert_eq!(numbers(&tensors["window_file"]), [1.0; 10]);
    assert_eq!(numbers(&tensors["window_start"]), starts);
    assert_eq!(numbers(&tensors["window_frame"].select(1, 1).select(1, 0)), starts);
    assert_eq!(numbers(&tensors["window_global"].select(1, 1)), starts.map(|start| start + 4.5));

    assert_eq!(embedded(&folder, "overrun.wav --only global").keys().collect::<Vec<_>>(), ["global"]);
}

#[test]
fn bad_input_exits_with_2_and_writes_nothing() {
    let folder = folder();
    write_wav(&folder, "clip.wav", 1.0, 0);
    for (arguments, words) in [
        ("clip.wav absent.wav --out out", "absent.wav"),
        ("model.pt --out out", "model.pt"),
        ("clip.wav --layer 2 --out out", "no layer"),
        ("clip.wav --out absent/out", "cannot write absent/out"),
        ("clip.wav --out ./model.pt", "an input"),
    ] {
        let output = embed(&folder, arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(words), "{arguments}: {message}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}
