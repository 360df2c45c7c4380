//! What Cnn14 and AST give on each path, at each tap and for any length of clip.

use sedcoord_extractors::Output;
use sedcoord_sweep::{ExtractorKind, Precision, Tap, Vector};
use tch::{Kind, Tensor};
use tempfile::TempPath;

use crate::{ALL, device, distance, expect_refusal, layer, noise, request, rounding, weights};

/// Each network with its first layers only.
fn shallow(cnn14_blocks: usize, ast_layers: usize) -> [(ExtractorKind, TempPath, Tap); 2] {
    [
        (ExtractorKind::Panns, weights::save(&weights::cnn14(cnn14_blocks)), layer(cnn14_blocks)),
        (ExtractorKind::Ast, weights::save(&weights::ast(ast_layers)), layer(ast_layers)),
    ]
}

#[test]
fn the_default_path_agrees_with_the_plain_one_in_a_batch_and_alone() {
    let waveforms = noise(&[2, 17_000]) * Tensor::from_slice(&[0.5f32, 0.01]).view([2, 1]);
    for (kind, file, tap) in shallow(4, 2) {
        let request = request(kind, &file, tap, &ALL).unwrap();
        let expected = request.load(device(), Precision::F32).unwrap().embed(&waveforms).unwrap();
        let model = request.load(device(), Precision::Auto).unwrap();
        let (together, alone) =
            (model.embed(&waveforms).unwrap(), model.embed(&waveforms.narrow(0, 1, 1)).unwrap());
        for ((expected, together), alone) in expected.iter().zip(&together).zip(&alone) {
            assert!(distance(together, expected) < rounding(model.path()), "{kind}");
            assert!(distance(alone, &expected.narrow(0, 1, 1)) < rounding(model.path()), "{kind}");
            assert!(distance(&expected.get(0), &expected.get(1)) > 0.1, "{kind} hears no difference");
        }
    }
}

#[test]
fn tiny_silent_and_long_clips_give_the_shapes_described() {
    for (kind, file, tap) in shallow(2, 1) {
        let request = request(kind, &file, tap, &ALL).unwrap();
        let model = request.load(device(), Precision::Auto).unwrap();
        for waveform in [noise(&[1, 1]), noise(&[1, 320]), noise(&[1, 16_001]) * 0.0, noise(&[1, 170_001])] {
            let shapes: Vec<_> =
                model.embed(&waveform).unwrap().iter().map(|output| output.get(0).size()).collect();
            assert_eq!(shapes, request.describe(waveform.numel()).unwrap().shapes, "{kind}");
        }
    }
}

#[test]
fn asts_outputs_are_views_of_its_tokens() {
    let (file, waveform) = (weights::save(&weights::ast(1)), noise(&[1, 32_000]));
    let embed = |outputs: &[Output], waveforms: &Tensor| {
        let request = request(ExtractorKind::Ast, &file, layer(1), outputs).unwrap();
        request.load(device(), Precision::F32).unwrap().embed(waveforms).unwrap()
    };
    let [global, tokens, timeline] = &embed(&ALL, &waveform)[..] else { panic!("three were asked for") };
    assert!(distance(global, &tokens.narrow(2, 0, 2).mean_dim(2, false, Kind::Float)) < 1e-6);
    assert!(distance(&embed(&[Output::Global], &waveform)[0], global) < 1e-5);
    // Two seconds are 20 columns of patches, and patch (band, column) is token 2 + 101 × band + column.
    let bands: Vec<Tensor> = (0..12).map(|band| tokens.narrow(2, 2 + 101 * band, 20)).collect();
    assert!(distance(timeline, &Tensor::stack(&bands, 0).mean_dim(0, false, Kind::Float)) < 1e-6);

    let halves = noise(&[2, 96_000]);
    let (apart, whole) = (embed(&ALL, &halves), embed(&ALL, &halves.view([1, -1])));
    assert!(distance(&whole[0], &apart[0].mean_dim(0, true, Kind::Float)) < 1e-5);
    assert!(distance(&whole[2], &Tensor::cat(&apart[2].split(1, 0), 2)) < 1e-5);
}

#[test]
fn cnn14s_taps_have_the_published_shapes_and_its_logits_are_the_heads() {
    let weights = weights::cnn14(6);
    let (file, logits) = (weights::save(&weights), Tap { vector: Vector::Logits, layer: None });
    let request = |tap, outputs: &[Output]| request(ExtractorKind::Panns, &file, tap, outputs).unwrap();
    let whole = request(Tap::default(), &ALL).describe(160_000).unwrap();
    assert_eq!(whole.shapes, [vec![2048], vec![2048, 125], vec![2048, 125]]);
    // Counted with PyTorch's FlopCounterMode.
    assert_eq!(whole.macs, Some(20_053_117_504));
    assert!(
        request(Tap::default(), &[Output::Frames]).describe(160_000).unwrap().macs
            < whole.macs.map(|macs| macs / 2)
    );

    let embed = |tap| {
        let model = request(tap, &[Output::Global]).load(device(), Precision::F32).unwrap();
        model.embed(&noise(&[1, 320])).unwrap().remove(0).to(tch::Device::Cpu)
    };
    let [.., hidden, hidden_bias, classes, classes_bias] = &weights[..] else {
        panic!("the head comes last")
    };
    let expected = embed(Tap::default())
        .linear(&hidden.1, Some(&hidden_bias.1))
        .relu()
        .linear(&classes.1, Some(&classes_bias.1));
    assert!(distance(&embed(logits), &expected) < 1e-5);
}

#[test]
fn a_tap_that_the_network_lacks_is_refused() {
    let refused = |kind, tap, words| expect_refusal(request(kind, "unread".as_ref(), tap, &ALL), words);
    refused(ExtractorKind::Panns, layer(7), &["1 to 6"]);
    refused(ExtractorKind::Ast, layer(0), &["1 to 12"]);
    refused(ExtractorKind::Ast, Tap { layer: Some(3), vector: Vector::Logits }, &["follow layer 12"]);
    refused(ExtractorKind::Torchscript, layer(1), &["no layer"]);
}

#[test]
fn bfloat16_stays_close_to_float32_on_any_device() {
    for (kind, file, tap) in shallow(3, 1) {
        let request = request(kind, &file, tap, &[Output::Global]).unwrap();
        let embed =
            |kind| request.load_plain(device(), kind).unwrap().embed(&noise(&[1, 5000])).unwrap().remove(0);
        let moved = distance(&embed(Kind::BFloat16), &embed(Kind::Float));
        assert!(moved > 0.0 && moved < rounding("bf16"), "{kind} moved by {moved}");
    }
}
