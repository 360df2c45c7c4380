//! Runs the kernels on every target that this CPU has. The model's tests check the best one against libtorch.

use std::cell::Cell;

use tch::{Device, Kind, Tensor};

use super::simd::TargetName;
use crate::dropout::Mask;
use crate::gate::{Gate, Norm, Source, Weights};
use crate::random::Key;
use crate::recurrence::Recurrence;
use crate::{frozen, padded};

thread_local! {
    /// This thread uses this target in place of the best one.
    pub static FORCED: Cell<Option<TargetName>> = const { Cell::new(None) };
}

/// Lists every target that this CPU can run, with the type of its activations.
pub fn all_targets() -> impl Iterator<Item = (Kind, TargetName)> {
    [Kind::Float, Kind::BFloat16]
        .into_iter()
        .flat_map(|kind| TargetName::supported(kind).map(move |name| (kind, name)))
}

/// The values depend only on the name and the shape, and bfloat16 holds them exactly.
fn random(name: &str, shape: &[i64]) -> Tensor {
    let value = |index| (Key::of_text(name).at(index as u64).0 % 255) as f32 / 128.0 - 1.0;
    Tensor::from_slice(&Vec::from_iter((0..shape.iter().product::<i64>()).map(value))).view(shape)
}

fn assert_targets_agree(results: impl Fn(Kind) -> Vec<Tensor>) {
    let on = |kind, name| {
        FORCED.set(Some(name));
        let results = results(kind);
        FORCED.set(None);
        results
    };
    let expected = on(Kind::Float, TargetName::Portable);
    for (kind, name) in all_targets() {
        for (index, (actual, expected)) in on(kind, name).iter().zip(&expected).enumerate() {
            let error =
                ((actual.to_kind(expected.kind()) - expected).norm() / expected.norm()).double_value(&[]);
            assert!(
                error < if kind == Kind::Float { 1e-4 } else { 2e-2 },
                "{name:?}: result {index} is {error} off"
            );
        }
    }
}

#[test]
fn the_block_agrees_on_every_target() {
    let (rows, time, mel) = (3, 23, 11);
    for (channels, recomputed) in [(5, true), (24, true), (16, false), (100, false)] {
        let width = padded(channels);
        let activations = |name, shape: [i64; 3]| {
            random(name, &[shape[0], shape[1], shape[2], channels]).constant_pad_nd([0, width - channels])
        };
        let weights = |scale: f64| Weights {
            norm_weight: random("norm weight", &[channels]) * scale,
            norm_bias: random("norm bias", &[channels]) * scale,
            weight: random("weight", &[channels, channels]) * scale / (channels as f64).sqrt(),
            bias: random("bias", &[channels]) * scale,
        };
        assert_targets_agree(|kind| {
            let source = if recomputed {
                Source::Recomputed {
                    input: random("input", &[rows, time, mel, 1]),
                    weight: random("filter", &[channels, 1, 3, 3]),
                }
            } else {
                Source::Stored(activations("source", [rows, time, mel]).to_kind(kind))
            };
            let ones = || Tensor::ones([channels], (Kind::Float, Device::Cpu));
            let norm = Norm {
                convolution_bias: ones(),
                running_mean: ones(),
                running_var: ones(),
                momentum: 0.5,
                eps: 1e-3,
                batch_rows: rows,
            };
            let mask = Some(Mask::draw(&Tensor::from_slice(&[7i64]), 0, 0..rows, time * mel * width, 0.3));
            let gate = Gate { source, weights: weights(1.0), norm, mask, pool: [2, 3], kind };
            let (sums, grads) = (gate.statistics(), weights(0.0));
            let output = gate.apply(Some(&sums));
            let partial =
                gate.backward(&sums, &activations("grad", [rows, time / 2, mel / 3]).to_kind(kind), &grads);
            vec![
                output,
                gate.finish(&sums, partial),
                sums,
                grads.norm_weight,
                grads.norm_bias,
                grads.weight,
                grads.bias,
            ]
        });
    }
}

#[test]
fn the_gru_agrees_on_every_target() {
    for (directions, rows, frames, hidden) in [(2, 1, 9, 7), (2, 27, 5, 48), (1, 5, 6, 70)] {
        assert_targets_agree(|kind| {
            let [input_bias, hidden_bias] =
                ["input bias", "hidden bias"].map(|name| random(name, &[directions, 3 * hidden]));
            let grad_biases = [input_bias.zeros_like(), hidden_bias.zeros_like()];
            let weight = random("weight", &[directions, 3 * hidden, hidden]) / (hidden as f64).sqrt();
            let layer = Recurrence { weight, input_bias, hidden_bias, kind };
            let (output, trace) =
                layer.forward(&random("input", &[rows, frames, directions * 3 * hidden]).to_kind(kind), true);
            let grads = layer.backward(
                &trace.unwrap(),
                &random("grad", &output.size()).to_kind(kind),
                grad_biases.each_ref(),
            );
            [output, grads.input, grads.hidden].into_iter().chain(grad_biases).collect()
        });
    }
}

#[test]
fn the_frozen_layers_agree_on_every_target() {
    assert_targets_agree(|kind| {
        let (weight, bias) = (random("weight", &[128]), random("bias", &[128]));
        let branch = random("branch", &[5, 128]).to_kind(kind);
        vec![
            frozen::attention(&random("joined", &[2, 53, 3 * 2 * 48]).to_kind(kind), 2, 50, false),
            frozen::stem(&random("image", &[2, 3, 7]), &random("filter", &[3, 3, 128]), &bias, kind),
            frozen::rectify(&random("image", &[2, 5, 7, 128]).to_kind(kind), &bias, 2),
            frozen::add_and_norm(&mut random("sum", &[5, 128]), &branch, &weight, &bias, 1e-5),
        ]
    });
}
