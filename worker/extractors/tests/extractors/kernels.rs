//! The fused kernels against libtorch's operations. On a CPU their bfloat16 forms need no special instructions.

use sedcoord_native::frozen::{self, channels_first, channels_last};
use sedcoord_native::runtime;
use tch::{Kind, Tensor};

use crate::weights::filled;
use crate::{device, distance};

/// Each type that the device has kernels for, and the distance that rounding to it explains.
fn kinds() -> impl Iterator<Item = (Kind, f64)> {
    [(Kind::BFloat16, 3e-3), (Kind::Float, 1e-6)].into_iter().take(if device().is_cuda() { 1 } else { 2 })
}

fn input(name: &str, shape: &[i64]) -> Tensor {
    filled(&format!("input.{name}"), shape).to(device())
}

#[test]
fn the_stem_is_a_convolution_and_a_relu() {
    let (image, weight, bias) =
        (input("image", &[2, 5, 37]), input("weight", &[3, 3, 64]), input("bias", &[64]));
    let expected =
        image.unsqueeze(1).conv2d(&weight.permute([2, 0, 1]).unsqueeze(1), Some(&bias), 1, 1, 1, 1).relu();
    for (kind, limit) in kinds() {
        assert!(distance(&frozen::stem(&image, &weight, &bias, kind), &channels_last(&expected)) < limit);
    }
}

#[test]
fn rectifying_drops_an_odd_edge_as_pooling_does() {
    for ((kind, limit), pool) in kinds().flat_map(|kind| [(kind, 1), (kind, 2)]) {
        let (image, bias) = (input("image", &[2, 5, 91, 48]).to_kind(kind), input("bias", &[48]));
        let expected = channels_first(&(&image + &bias).relu()).avg_pool2d(pool, pool, 0, false, true, None);
        assert!(distance(&frozen::rectify(&image, &bias, pool), &channels_last(&expected)) < limit);
    }
}

#[test]
fn adding_and_normalising_updates_the_sum() {
    let (weight, bias) = (input("weight", &[768]), input("bias", &[768]));
    for (kind, limit) in kinds() {
        let (mut sum, branch) =
            (input("sum", &[3, 7, 768]) + 2.0, input("branch", &[3, 7, 768]).to_kind(kind));
        let expected = &sum + &branch;
        let normed = frozen::add_and_norm(&mut sum, &branch, &weight, &bias, 0.1);
        assert!(sum.equal(&expected));
        assert!(
            distance(&normed, &expected.layer_norm([768], Some(&weight), Some(&bias), 0.1, false)) < limit
        );
    }
}

#[test]
fn attention_agrees_for_any_count_of_tokens_and_queries() {
    for ((kind, limit), [tokens, queries]) in
        kinds().flat_map(|kind| [[1, 1], [16, 2], [101, 101], [70, 49]].map(|counts| (kind, counts)))
    {
        let joined = (input("joined", &[2, tokens, 3 * 3 * 32]) * 4.0).to_kind(kind);
        let expected =
            frozen::plain_attention(&joined.to_kind(Kind::Double), 3, queries).to_kind(Kind::Float);
        assert!(
            distance(&frozen::attention(&joined, 3, queries, false), &expected) < limit,
            "{tokens} tokens"
        );
        if runtime::prefers_integers(device()) && kind == Kind::Float {
            assert!(
                distance(&frozen::attention(&joined, 3, queries, true), &expected) < 1e-3,
                "{tokens} tokens"
            );
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_integer_layer_agrees_for_any_count_of_rows() {
    let (weight, bias) = (filled("input.weight", &[48, 96]), filled("input.bias", &[48]));
    let layer = frozen::IntegerLinear::new(&weight, &bias);
    for rows in [1, 4, 11, 121, 487] {
        let tokens = filled("input.tokens", &[1, rows, 96]);
        let expected = tokens.linear(&weight, Some(&bias));
        assert!(distance(&layer.apply(&tokens, false), &expected) < 2e-4, "{rows} rows");
        assert!(distance(&layer.apply(&tokens, true), &expected.gelu("none")) < 2e-4, "{rows} rows");
    }
}
