//! Self-attention with several heads.

use tch::{Device, Tensor};

use crate::cpu::attention;
use crate::cpu::simd::{TargetName, dispatch, groups, groups_mut};
use crate::{CHANNEL_GROUP, elements, elements_mut, runtime};

/// From `[rows, tokens, 3 × width]`, which holds the queries, keys and values, to `[rows, queries, width]` for the
/// first tokens, by libtorch's fused attention.
pub fn plain_attention(joined: &Tensor, heads: i64, queries: i64) -> Tensor {
    let parts = joined.unflatten(2, [3, heads, -1]).permute([2, 0, 3, 1, 4]);
    let (query, key, value) = (parts.get(0).narrow(2, 0, queries), parts.get(1), parts.get(2));
    Tensor::scaled_dot_product_attention(&query, &key, &value, None::<Tensor>, 0.0, false, None, false)
        .transpose(1, 2)
        .flatten(2, 3)
}

/// As [`plain_attention`], but by our own kernel on a CPU without matrix units, where libtorch's goes through MKL.
/// `in_integers` rounds queries and keys as [`super::IntegerLinear`] rounds its operands.
pub fn attention(joined: &Tensor, heads: i64, queries: i64, in_integers: bool) -> Tensor {
    let (rows, tokens, values) = joined.size3().expect("rows of tokens");
    let (width, kind) = (values / (3 * heads), joined.kind());
    if !runtime::prefers_own_matmul(joined.device(), kind) || width % CHANNEL_GROUP != 0 {
        return plain_attention(joined, heads, queries);
    }
    let (joined, mut output) =
        (joined.contiguous(), Tensor::empty([rows, queries, heads * width], (kind, Device::Cpu)));
    let [rows, tokens, queries, heads, width] =
        [rows, tokens, queries, heads, width / CHANNEL_GROUP].map(|size| size as usize);
    let shape = attention::Shape { rows, tokens, queries, heads, width, in_integers };
    dispatch!(TargetName::best(kind), T => {
        attention::attend::<T>(shape, groups(elements(&joined)), groups_mut(elements_mut(&mut output)))
    });
    output
}
