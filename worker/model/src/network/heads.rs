//! The frame-level output, and the clip-level one that attention pools from it.

use tch::{Kind, Tensor};

use super::layout::{Layout, Slot, Start};
use super::pass::{Gradients, Pass, dropout_factors};

const ATTENTION_FLOOR: f64 = 1e-7;

/// Float32 probabilities.
pub struct Prediction {
    /// `[rows, frames, classes]`.
    pub strong: Tensor,
    /// `[rows, classes]`.
    pub weak: Tensor,
}

/// Each slot stacks the frame classifier's tensor and the attention's.
pub struct Heads {
    /// Its number among the layers that have dropout.
    layer: usize,
    dropout: f64,
    weight: Slot,
    bias: Slot,
}

/// What a loss on a [`Prediction`] can be differentiated by.
pub struct Leaves<'a> {
    input: Tensor,
    parameters: [(&'a Slot, Tensor); 2],
}

impl Heads {
    pub fn new(layer: usize, dropout: f64, inputs: i64, classes: i64, parameters: &mut Layout) -> Heads {
        let mut add = |tensor: &str, shape: &[i64]| {
            let names = ["dense", "dense_softmax"].map(|head| format!("{head}.{tensor}"));
            parameters.add_stacked(names, shape, Start::FanIn(inputs))
        };
        Heads { layer, dropout, weight: add("weight", &[classes, inputs]), bias: add("bias", &[classes]) }
    }

    pub fn forward(&self, input: &Tensor, pass: &Pass) -> (Prediction, Leaves<'_>) {
        let parameters = [&self.weight, &self.bias].map(|slot| (slot, pass.leaf(&pass.value(slot))));
        let input = pass.leaf(input);
        let elements = input.size()[1..].iter().product();
        let dropped = match pass.mask(self.layer, elements, self.dropout) {
            Some(mask) => &input * dropout_factors(&mask, elements).view_as(&input),
            None => input.to_kind(Kind::Float),
        };
        let logits = dropped.linear(&parameters[0].1.flatten(0, 1), Some(parameters[1].1.flatten(0, 1))).chunk(2, -1);
        let strong = logits[0].sigmoid();
        // The recipe's softmax runs over the classes, not over time.
        let attention = logits[1].softmax(-1, Kind::Float).clamp_min(ATTENTION_FLOOR);
        let over_time = |values: &Tensor| values.sum_dim_intlist(1, false, Kind::Float);
        let weak = over_time(&(&strong * &attention)) / over_time(&attention);
        (Prediction { strong, weak }, Leaves { input, parameters })
    }

    pub fn macs_per_frame(&self) -> i64 {
        self.weight.len()
    }
}

impl Leaves<'_> {
    /// Sets the heads' gradients, and returns that of their input.
    pub fn differentiate(&self, loss: &Tensor, gradients: &Gradients) -> Tensor {
        gradients.differentiate(loss, &self.parameters, &[&self.input]).remove(0)
    }
}
