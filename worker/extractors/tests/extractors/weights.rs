//! Weights made by the rule that the reference data was made with, under the published names.

use sedcoord_native::random::Key;
use tch::Tensor;
use tempfile::TempPath;

pub type Weights = Vec<(String, Tensor)>;

pub fn filled(name: &str, shape: &[i64]) -> Tensor {
    let count: i64 = shape.iter().product();
    let unit = (3.0 * shape[0] as f64 / count as f64).sqrt();
    let (centre, scale) = match shape.len() {
        _ if name.starts_with("input.") => (0.0, 1.0),
        _ if name == "bn0.running_mean" => (-25.0, 5.0),
        _ if name == "bn0.running_var" => (200.0, 100.0),
        _ if name.ends_with("running_var") => (1.0, 0.5),
        _ if name.ends_with("_token") || name.ends_with("pos_embed") => (0.0, 0.5),
        1 if name.ends_with(".weight") => (1.0, 0.2),
        1 => (0.0, 0.1),
        _ if name.starts_with("cnn.cnn.conv") || name.starts_with("dense") => (0.0, 2.0 * unit),
        _ if name.starts_with("conv_block") || name.ends_with("qkv.weight") => (0.0, 1.5 * unit),
        _ => (0.0, unit),
    };
    let key = Key::of_text(&format!("golden:{name}"));
    let value = |index| (centre + scale * ((key.at(index).0 >> 40) as f64 / f64::from(1 << 23) - 1.0)) as f32;
    Tensor::from_slice(&(0..count as u64).map(value).collect::<Vec<_>>()).view(shape)
}

fn add(weights: &mut Weights, name: &str, shape: &[i64]) {
    weights.push((name.into(), filled(name, shape)));
}

fn add_with_bias(weights: &mut Weights, name: &str, shape: &[i64]) {
    add(weights, &format!("{name}.weight"), shape);
    add(weights, &format!("{name}.bias"), &shape[..1]);
}

fn add_batch_norm(weights: &mut Weights, name: &str, len: i64) {
    for part in ["weight", "bias", "running_mean", "running_var"] {
        add(weights, &format!("{name}.{part}"), &[len]);
    }
}

/// The first `blocks` of Cnn14, and with all six its head.
pub fn cnn14(blocks: usize) -> Weights {
    let mut weights = Weights::new();
    add_batch_norm(&mut weights, "bn0", 64);
    for (block, widths) in (1..=blocks).zip([1, 64, 128, 256, 512, 1024, 2048].windows(2)) {
        for (step, inputs) in (1..).zip(widths) {
            add(&mut weights, &format!("conv_block{block}.conv{step}.weight"), &[widths[1], *inputs, 3, 3]);
            add_batch_norm(&mut weights, &format!("conv_block{block}.bn{step}"), widths[1]);
        }
    }
    if blocks == 6 {
        add_with_bias(&mut weights, "fc1", &[2048, 2048]);
        add_with_bias(&mut weights, "fc_audioset", &[527, 2048]);
    }
    weights
}

/// AST with its first `layers`.
pub fn ast(layers: usize) -> Weights {
    let mut weights = Weights::new();
    for (name, tokens) in [("v.cls_token", 1), ("v.dist_token", 1), ("v.pos_embed", 1214)] {
        add(&mut weights, name, &[1, tokens, 768]);
    }
    let mut add = |name: &str, shape: &[i64]| add_with_bias(&mut weights, name, shape);
    add("v.patch_embed.proj", &[768, 1, 16, 16]);
    add("v.norm", &[768]);
    add("mlp_head.0", &[768]);
    add("mlp_head.1", &[527, 768]);
    for layer in 0..layers {
        let mut add = |name, shape: &[i64]| add(&format!("v.blocks.{layer}.{name}"), shape);
        add("norm1", &[768]);
        add("norm2", &[768]);
        add("attn.qkv", &[2304, 768]);
        add("attn.proj", &[768, 768]);
        add("mlp.fc1", &[3072, 768]);
        add("mlp.fc2", &[768, 3072]);
    }
    weights
}

pub fn save(weights: &Weights) -> TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    Tensor::write_safetensors(weights, &path).unwrap();
    path
}
