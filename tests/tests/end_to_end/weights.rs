//! Files of weights as users bring them.

use std::fs;

use sedcoord_tests::{Home, ended_with, json, succeeded};
use tch::Tensor;
use tch::kind::FLOAT_CPU;

const SWEEP: &str = r#"epochs = 1
[extractors.ast]
kind = "ast"
weights = "ast"
[[variants]]
name = "fused"
train.steps_per_epoch = 1
embedding = { extractor = "ast", fusion = "global" }
"#;

/// Saves an AST as `transformers` does, with one layer and 8 × 2 patches.
fn save_ast(home: &Home) {
    let mut shapes = vec![
        ("embeddings.cls_token".to_owned(), vec![1, 1, 768]),
        ("embeddings.distillation_token".into(), vec![1, 1, 768]),
        ("embeddings.position_embeddings".into(), vec![1, 18, 768]),
    ];
    for (layer, shape) in [
        ("embeddings.patch_embeddings.projection", &[768, 1, 16, 16][..]),
        ("layernorm", &[768]),
        ("layers.0.layernorm_before", &[768]),
        ("layers.0.layernorm_after", &[768]),
        ("layers.0.attention.q_proj", &[768, 768]),
        ("layers.0.attention.k_proj", &[768, 768]),
        ("layers.0.attention.v_proj", &[768, 768]),
        ("layers.0.attention.o_proj", &[768, 768]),
        ("layers.0.mlp.fc1", &[3072, 768]),
        ("layers.0.mlp.fc2", &[768, 3072]),
    ] {
        shapes.extend([(format!("{layer}.weight"), shape.into()), (format!("{layer}.bias"), vec![shape[0]])]);
    }
    let tensors = shapes.into_iter().map(|(name, shape)| (name, Tensor::randn(shape, FLOAT_CPU) * 0.05));
    fs::create_dir(home.path("ast")).unwrap();
    Tensor::write_safetensors(&Vec::from_iter(tensors), home.path("ast/model.safetensors")).unwrap();
    let config = r#"{"num_hidden_layers": 1, "max_length": 32, "frequency_stride": 16, "time_stride": 16}"#;
    fs::write(home.path("ast/config.json"), config).unwrap();
}

#[test]
fn an_asts_configuration_is_part_of_its_identity_and_another_kind_of_file_is_named() {
    let home = Home::empty();
    home.synth(
        "sounds",
        "--seed 1 --clip-seconds 1 --strong 12 --weak 4 --unlabeled 4 --validation 6 --test 2",
    );
    home.write_sweep("s", "", SWEEP);
    save_ast(&home);
    let train =
        || json(&succeeded(home.coord("run s.toml --json")))["jobs"][0]["model"].as_str().unwrap().to_owned();
    let predict = |model: &str| home.coord(&format!("predict {model} sounds/audio/validation/validation"));
    let first = train();

    fs::write(home.path("ast/preprocessor_config.json"), r#"{"mean": -6.8, "std": 5.6}"#).unwrap();
    let second = train();
    assert_ne!(first, second);
    succeeded(predict(&second));
    assert!(ended_with(2, predict(&first)).1.contains("not those that the model was trained with"));

    fs::write(home.path("ast/config.json"), r#"{"hidden_act": "relu"}"#).unwrap();
    assert!(ended_with(2, home.coord("run s.toml")).1.contains(r#"config.json: hidden_act is "relu""#));

    fs::write(home.path("birdnet.tflite"), b"\x1c\0\0\0TFL3\x14\0 \0").unwrap();
    assert!(ended_with(2, predict("birdnet.tflite")).1.contains("a TensorFlow Lite model"));
    home.write_sweep("s", "start.weights = 'birdnet.tflite'", "");
    assert!(ended_with(2, home.coord("run s.toml")).1.contains("a TensorFlow Lite model"));
}
