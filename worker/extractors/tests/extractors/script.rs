//! TorchScript files, traced here.

use sedcoord_extractors::Output;
use sedcoord_sweep::{ExtractorKind, Precision, Tap};
use tch::{CModule, Kind, Tensor};
use tempfile::TempPath;

use crate::{ALL, device, distance, expect_refusal, noise, request, weights};

fn traced(forward: impl Fn(&Tensor) -> Tensor) -> TempPath {
    let path = tempfile::NamedTempFile::with_suffix(".pt").unwrap().into_temp_path();
    let mut forward = |inputs: &[Tensor]| vec![forward(&inputs[0])];
    CModule::create_by_tracing("Extractor", "forward", &[noise(&[1, 40])], &mut forward)
        .unwrap()
        .save(&path)
        .unwrap();
    path
}

#[test]
fn frames_are_turned_and_their_mean_is_the_global_embedding() {
    let file = traced(|waveforms| waveforms.unfold(1, 4, 4).square());
    let request = request(ExtractorKind::Torchscript, &file, Tap::default(), &ALL).unwrap();
    let description = request.describe(400).unwrap();
    assert_eq!((description.shapes, description.macs), (vec![vec![4], vec![4, 100], vec![4, 100]], None));

    let waveforms = noise(&[3, 400]);
    let outputs = request.load(device(), Precision::Auto).unwrap().embed(&waveforms).unwrap();
    let expected = waveforms.view([3, 100, 4]).square().transpose(1, 2);
    assert!(distance(&outputs[1], &expected) < 1e-6);
    assert!(distance(&outputs[0], &expected.mean_dim(2, false, Kind::Float)) < 1e-6);
}

#[test]
fn a_file_that_breaks_the_contract_is_bad_input() {
    let asking = |file: &TempPath, output| {
        request(ExtractorKind::Torchscript, file, Tap::default(), &[output]).unwrap()
    };
    let refused = |file, output, words| expect_refusal(asking(&file, output).describe(400), words);
    refused(weights::save(&weights::cnn14(1)), Output::Global, &["torch.jit.save"]);
    expect_refusal(sedcoord_extractors::StateDict::open(&traced(Tensor::square)), &["a TorchScript program"]);
    refused(traced(|waveforms| waveforms.narrow(1, 0, 8)), Output::Frames, &["no frames"]);
    refused(traced(|waveforms| waveforms.view([1, -1, 4])), Output::Frames, &["[1, 200, 4] for 2 rows"]);
    refused(traced(|waveforms| waveforms.view([1, 40])), Output::Global, &["fails on waveforms of [2, 400]"]);

    let file = traced(Tensor::log);
    let model = asking(&file, Output::Global).load(device(), Precision::Auto).unwrap();
    expect_refusal(model.embed(&noise(&[1, 40])), &["NaN"]);
}
