//! Self-attention with several heads.

use half::bf16;
use tch::{Device, Kind, Tensor};

use crate::cpu::{Stored, attention};
use crate::{CHANNEL_GROUP, Element, elements, elements_mut, runtime};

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
    fn run<T: Stored + Element>(joined: &Tensor, sizes: [i64; 5], in_integers: bool) -> Tensor {
        let [rows, _, queries, heads, width] = sizes;
        let mut output = Tensor::empty([rows, queries, heads * width], (T::KIND, Device::Cpu));
        let [rows, tokens, queries, heads, width] = sizes.map(|size| size as usize);
        let shape = attention::Shape { rows, tokens, queries, heads, width, in_integers };
        attention::attend::<T>(shape, elements(joined), elements_mut(&mut output));
        output
    }
    let (rows, tokens, values) = joined.size3().expect("rows of tokens");
    let width = values / (3 * heads);
    if !runtime::prefers_own_products(joined.device(), joined.kind()) || width % CHANNEL_GROUP != 0 {
        return plain_attention(joined, heads, queries);
    }
    let run = if joined.kind() == Kind::BFloat16 { run::<bf16> } else { run::<f32> };
    run(&joined.contiguous(), [rows, tokens, queries, heads, width], in_integers)
}
