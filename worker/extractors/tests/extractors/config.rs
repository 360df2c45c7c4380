//! The configuration that `transformers` saves beside an AST.

use std::fs;

use sedcoord_extractors::{Error, Output, Request};
use sedcoord_sweep::{ExtractorKind, Precision, Tap};
use serde_json::{Value, json};
use tch::Tensor;
use tempfile::TempDir;

use crate::weights::{self, Weights};
use crate::{ALL, device, distance, expect_refusal, layer, noise, request};

/// An AST of one layer, under the names of `transformers` 5, whose table of positions has this many tokens.
fn small_ast(tokens: i64) -> Weights {
    let names = [("blocks", "layers"), ("attn.proj", "attention.o_proj"), ("v.", "")];
    let projections = ["attention.q_proj", "attention.k_proj", "attention.v_proj"];
    let mut weights = crate::files::renamed(&weights::ast(1), &names, projections);
    let positions = weights.iter_mut().find(|(name, _)| name.ends_with("position_embeddings")).unwrap();
    positions.1 = positions.1.narrow(1, 0, tokens).contiguous();
    weights
}

fn folder(weights: &Weights) -> TempDir {
    let folder = TempDir::new().unwrap();
    Tensor::write_safetensors(weights, folder.path().join("model.safetensors")).unwrap();
    folder
}

fn configured(folder: &TempDir, network: Value, front_end: Value) -> Result<Request, Error> {
    fs::write(folder.path().join("config.json"), network.to_string()).unwrap();
    fs::write(folder.path().join("preprocessor_config.json"), front_end.to_string()).unwrap();
    request(ExtractorKind::Ast, folder.path(), Tap::default(), &ALL)
}

fn frames(request: Request) -> Tensor {
    request.load(device(), Precision::F32).unwrap().embed(&noise(&[1, 8000])).unwrap().remove(1)
}

#[test]
fn the_strides_the_length_and_the_scaling_are_followed() {
    let network =
        json!({"num_hidden_layers": 1, "max_length": 64, "frequency_stride": 16, "time_stride": 12});
    let mut weights = small_ast(2 + 8 * 5);
    let original = folder(&weights);
    let scaled =
        configured(&original, network.clone(), json!({"max_length": 64, "mean": -7, "std": 3})).unwrap();
    assert_eq!(scaled.describe(16_000).unwrap().shapes, [vec![768], vec![768, 2 * 42], vec![768, 2 * 4]]);

    // Scaling the features is the same as folding (x + 7) / 6 into the first layer.
    let place = |ending| weights.iter().position(|(name, _)| name.ends_with(ending)).unwrap();
    let (kernel, bias) = (place("projection.weight"), place("projection.bias"));
    weights[kernel].1 = &weights[kernel].1 / 6.0;
    weights[bias].1 =
        &weights[bias].1 + weights[kernel].1.sum_dim_intlist(&[1i64, 2, 3][..], false, None) * 7.0;
    let folded = folder(&weights);
    let unscaled = configured(&folded, network.clone(), json!({"do_normalize": false})).unwrap();
    assert_ne!(scaled.configuration(), unscaled.configuration());
    let expected = frames(unscaled);
    assert!(distance(&frames(scaled), &expected) < 1e-5);

    let mut network = network;
    network["layer_norm_eps"] = json!(0.1);
    let other_norms = configured(&folded, network, json!({"do_normalize": false})).unwrap();
    assert!(distance(&frames(other_norms), &expected) > 1e-3);
    let too_deep = request(ExtractorKind::Ast, folded.path(), layer(2), &[Output::Global]).unwrap();
    expect_refusal(too_deep.describe(16_000), &["1 layers, not 2"]);
}

#[test]
fn the_published_settings_are_the_defaults_and_what_cannot_be_followed_is_named() {
    let model = folder(&vec![("embeddings.distillation_token".into(), noise(&[1, 1, 768]))]);
    let network =
        json!({"layer_norm_eps": 1e-12, "max_length": 1024, "time_stride": 10, "hidden_act": "gelu"});
    let front_end = json!({"do_normalize": true, "mean": -4.2677393, "std": 4.5689974, "padding_value": 0.0});
    assert_eq!(configured(&model, network, front_end).unwrap().configuration(), "");

    for (key, value) in [
        ("hidden_act", json!("relu")),
        ("num_attention_heads", json!(8)),
        ("num_hidden_layers", json!(24)),
        ("qkv_bias", json!(false)),
        ("time_stride", json!(0)),
        ("model_type", json!("vit")),
    ] {
        let refused = configured(&model, json!({key: value}), json!({}));
        expect_refusal(refused, &["/config.json", &format!("{key} is {value}")]);
    }
    for (key, value) in [
        ("sampling_rate", json!(32_000)),
        ("num_mel_bins", json!(64)),
        ("max_length", json!(512)),
        ("std", json!(0)),
        ("mean", json!([1, 2])),
    ] {
        let refused = configured(&model, json!({}), json!({key: value}));
        expect_refusal(refused, &["preprocessor_config.json", &format!("{key} is {value}")]);
    }
    expect_refusal(configured(&model, json!([]), json!({})), &["config.json", "not a JSON object"]);

    // The authors' own files have no configuration, so one that lies beside them belongs to something else.
    let authors = folder(&vec![("v.dist_token".into(), noise(&[1, 1, 768]))]);
    assert_eq!(configured(&authors, json!({"model_type": "bert"}), json!({})).unwrap().configuration(), "");
}
