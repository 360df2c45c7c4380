//! Parity with the reference implementations, within the tolerances that come with their data.

use std::collections::HashMap;
use std::path::PathBuf;

use sedcoord_extractors::{Output, Request};
use sedcoord_model::{Crnn, EmbeddingShape, Input, Path, Sizes, aligned};
use sedcoord_sweep::{ExtractorKind, Fusion, Precision, Settings, Tap, Vector};
use tch::{Device, Kind, Tensor};

use crate::{device, distance, request, rounding, weights};

const BOTH: [Output; 2] = [Output::Global, Output::Frames];

fn folder() -> PathBuf {
    let beside_checkout = || concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared").into();
    std::env::var_os("SEDCOORD_TEST_SHARED").map_or_else(beside_checkout, PathBuf::from).join("golden/model")
}

fn clips() -> Tensor {
    let clip = |index| {
        let mut samples =
            sedcoord_audio::load(&folder().join(format!("audio/clip{index}.wav")), 16_000).unwrap();
        samples.resize(160_000, 0.0);
        Tensor::from_slice(&samples)
    };
    Tensor::stack(&[0, 1].map(clip), 0)
}

/// Float32 must meet each tolerance on every element. A reduced precision is held to its own rounding.
fn compare(file: &str, request: &Request, named: impl Fn(&[Tensor]) -> Vec<(&'static str, Tensor, f64)>) {
    let golden = Tensor::read_safetensors(folder().join(format!("{file}.safetensors"))).unwrap();
    let golden: HashMap<String, Tensor> = golden.into_iter().collect();
    for precision in [Precision::F32, Precision::Auto] {
        let model = request.load(device(), precision).unwrap();
        let outputs = model.embed(&clips()).unwrap();
        for (name, actual, tolerance) in named(&outputs).into_iter().chain(fused(&outputs)) {
            let (path, relative) = (model.path(), distance(&actual, &golden[name]));
            let largest = (actual.to(Device::Cpu) - &golden[name]).abs().max().double_value(&[]);
            println!("{file} {name}, {path}: largest difference {largest:.1e}, relative {relative:.1e}");
            assert!(if path.ends_with("f32") { largest <= tolerance } else { relative <= rounding(path) });
        }
    }
}

/// The paper's two systems on these global and frame embeddings.
fn fused(outputs: &[Tensor]) -> Vec<(&'static str, Tensor, f64)> {
    let features = Tensor::read_safetensors(folder().join("features.safetensors")).unwrap();
    let (_, features) = features.iter().find(|(name, _)| name == "scaled").unwrap();
    let systems = [
        (Fusion::Global, "crnn_global.strong", "crnn_global.weak"),
        (Fusion::Frame, "crnn_frame.strong", "crnn_frame.weak"),
    ];
    let predict = |((fusion, strong, weak), output)| {
        let embeddings = aligned(output, fusion, 156);
        let [steps, width] = [1, 2].map(|dimension| embeddings.size()[dimension] as usize);
        let sizes = Sizes { classes: 10, embedding: Some(EmbeddingShape { fusion, width, steps }) };
        let network = Crnn::new(&Settings::default(), sizes);
        let filled = network.start(0, device());
        for (name, mut tensor) in network.named(&filled) {
            tensor.copy_(&weights::filled(name, &tensor.size()));
        }
        let input = Input { features: features.transpose(1, 2).to(device()), embeddings: Some(embeddings) };
        let prediction = network.predict(&filled, Path::Plain, input);
        [(strong, prediction.strong.transpose(1, 2), 1e-4), (weak, prediction.weak, 1e-4)]
    };
    systems.into_iter().zip(outputs).flat_map(predict).collect()
}

fn of_frames(frames: &Tensor, [rows, columns]: [i64; 2], tolerance: f64) -> Vec<(&'static str, Tensor, f64)> {
    let sampled = frames.slice(1, None, None, rows).slice(2, None, None, columns);
    vec![("frame_sub", sampled, tolerance), ("frame_mean", frames.mean_dim(2, false, Kind::Float), tolerance)]
}

#[test]
#[ignore = "needs ../shared"]
fn cnn14_matches() {
    let file = weights::save(&weights::cnn14(6));
    compare("cnn14", &request(ExtractorKind::Panns, &file, Tap::default(), &BOTH).unwrap(), |outputs| {
        let mut named = of_frames(&outputs[1], [13, 2], 5e-4);
        named.push(("global", outputs[0].shallow_clone(), 1e-3));
        named
    });
}

#[test]
#[ignore = "needs ../shared"]
fn ast_matches() {
    let file = weights::save(&weights::ast(12));
    let logits = Tap { vector: Vector::Logits, layer: None };
    let request = request(ExtractorKind::Ast, &file, logits, &BOTH).unwrap();
    // Counted with PyTorch's FlopCounterMode, plus the spectrum's last bin, which Kaldi leaves out.
    assert_eq!(request.describe(160_000).unwrap().macs, Some(130_547_076_352 + 998 * 128));
    compare("ast", &request, |outputs| {
        let mut named = of_frames(&outputs[1], [7, 11], 2e-4);
        // That the pooled output is this mean is checked on fewer layers.
        named.push(("pooled", outputs[1].narrow(2, 0, 2).mean_dim(2, false, Kind::Float), 2e-4));
        named.push(("global", outputs[0].shallow_clone(), 2e-4));
        named
    });
}
