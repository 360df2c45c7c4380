//! A dense layer for CPUs whose quickest products are of 16-bit integers. It takes and gives float32.

use tch::{Device, Kind, Tensor};

use crate::cpu::integer::{Columns, TILE_ROWS};
use crate::cpu::simd::{LANES, groups};
use crate::{elements, elements_mut, runtime};

/// Enough rows to pay for reading the weights, and few enough that they stay near the core.
const BLOCK_ROWS: usize = 24 * TILE_ROWS;

/// A dense layer with rounded weights.
pub struct IntegerLinear {
    weight: Columns,
    bias: Vec<f32>,
    inputs: usize,
}

impl IntegerLinear {
    /// `weight` is float32 `[out, in]`, and both are multiples of [`crate::CHANNEL_GROUP`].
    pub fn new(weight: &Tensor, bias: &Tensor) -> IntegerLinear {
        let (outputs, inputs) = weight.size2().expect("the weight is a matrix");
        let (bias, inputs) = (elements::<f32>(bias).to_vec(), inputs as usize);
        assert!(bias.len() == outputs as usize && bias.len().is_multiple_of(LANES));
        IntegerLinear { weight: Columns::new(elements(weight), inputs), bias, inputs }
    }

    /// Maps the last axis. With `with_gelu`, the exact GELU follows.
    pub fn apply(&self, input: &Tensor, with_gelu: bool) -> Tensor {
        let (input, mut size, outputs) = (input.contiguous(), input.size(), self.bias.len());
        assert_eq!(size.pop(), Some(self.inputs as i64));
        size.push(outputs as i64);
        let mut output = Tensor::empty(size, (Kind::Float, Device::Cpu));
        let (input, bias) = (elements::<f32>(&input), groups(&self.bias));
        let rows = input.len() / self.inputs;
        let blocks = rows.div_ceil(BLOCK_ROWS).next_multiple_of(tch::get_num_threads() as usize);
        let block_rows = rows.div_ceil(blocks).next_multiple_of(TILE_ROWS);
        runtime::for_each_chunk(elements_mut(&mut output), block_rows * outputs, |block, result| {
            let input = &input[block * block_rows * self.inputs..][..result.len() / outputs * self.inputs];
            self.weight.multiply(input, result, Some(bias), with_gelu);
        });
        output
    }
}
