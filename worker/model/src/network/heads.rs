//! The frame-level output, and the clip-level one that attention pools from it.
//!
//! The way back is written out, because autograd's takes three times as many launches on a GPU.

use tch::{Kind, Tensor};

use super::layout::{Layout, Slot, Start};
use super::pass::{Gradients, Pass, dropout_factors};

const ATTENTION_FLOOR: f64 = 1e-7;

/// Float32 probabilities, or their gradients.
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

/// What the heads computed on the way to a [`Prediction`].
pub struct Trace<'a> {
    heads: &'a Heads,
    weight: Tensor,
    factors: Option<Tensor>,
    dropped: Tensor,
    softmax: Tensor,
    attention: Tensor,
    total_attention: Tensor,
}

impl Heads {
    pub fn new(layer: usize, dropout: f64, inputs: i64, classes: i64, parameters: &mut Layout) -> Heads {
        let mut add = |tensor: &str, shape: &[i64]| {
            let names = ["dense", "dense_softmax"].map(|head| format!("{head}.{tensor}"));
            parameters.add_stacked(names, shape, Start::FanIn(inputs))
        };
        Heads { layer, dropout, weight: add("weight", &[classes, inputs]), bias: add("bias", &[classes]) }
    }

    pub fn forward(&self, input: &Tensor, pass: &Pass) -> (Prediction, Trace<'_>) {
        let [weight, bias] = [&self.weight, &self.bias].map(|slot| pass.value(slot).flatten(0, 1));
        let elements = input.size()[1..].iter().product();
        let factors = pass
            .mask(self.layer, elements, self.dropout)
            .map(|mask| dropout_factors(&mask, elements).view_as(input));
        let dropped = factors.as_ref().map_or_else(|| input.to_kind(Kind::Float), |factors| input * factors);
        let logits = dropped.linear(&weight, Some(bias)).chunk(2, -1);
        // The recipe's softmax runs over the classes, not over time.
        let (strong, softmax) = (logits[0].sigmoid(), logits[1].softmax(-1, Kind::Float));
        let attention = softmax.clamp_min(ATTENTION_FLOOR);
        let over_time = |values: &Tensor| values.sum_dim_intlist(1, false, Kind::Float);
        let total_attention = over_time(&attention);
        let weak = over_time(&(&strong * &attention)) / &total_attention;
        (
            Prediction { strong, weak },
            Trace { heads: self, weight, factors, dropped, softmax, attention, total_attention },
        )
    }

    pub fn macs_per_frame(&self) -> i64 {
        self.weight.len()
    }
}

impl Trace<'_> {
    /// Given the gradient of `prediction`, sets the heads' gradients and returns that of their input.
    pub fn backward(self, prediction: &Prediction, grad: Prediction, gradients: &mut Gradients) -> Tensor {
        let of_weighted_sum = (grad.weak / &self.total_attention).unsqueeze(1);
        let of_strong = grad.strong.addcmul(&of_weighted_sum, &self.attention);
        let of_attention = (&prediction.strong - prediction.weak.unsqueeze(1)) * of_weighted_sum;
        let of_softmax = self.softmax.threshold_backward(&of_attention, ATTENTION_FLOOR);
        let of_each_head = [
            Tensor::sigmoid_backward(&of_strong, &prediction.strong),
            Tensor::internal_softmax_backward_data(&of_softmax, &self.softmax, 2, Kind::Float),
        ];
        let of_logits = Tensor::cat(&of_each_head, 2).flatten(0, 1);
        let Heads { weight, bias, .. } = self.heads;
        gradients.set_later(weight, [&of_logits, &self.dropped], |[grad, input]| {
            grad.tr().mm(&input.flatten(0, 1)).view(weight.shape())
        });
        gradients.set_later(bias, [&of_logits], |[grad]| {
            grad.sum_dim_intlist(0, false, Kind::Float).view(bias.shape())
        });
        let of_dropped = of_logits.mm(&self.weight).view_as(&self.dropped);
        self.factors.into_iter().fold(of_dropped, |grad, factors| grad * factors)
    }
}
