//! The block in libtorch's float32 operations.

use sedcoord_native::padded;
use tch::{Kind, Tensor};

use super::Block;
use crate::network::pass::{Pass, Training, along, conformed, dropout_factors};

impl Block {
    pub(super) fn plain<'a>(&'a self, input: &Tensor, pass: &mut Pass<'a>) -> Tensor {
        let leaf = |slot| (slot, pass.leaf(&pass.value(slot)));
        let convolution = [&self.convolution_weight, &self.convolution_bias].map(leaf);
        let gate = [&self.norm_weight, &self.norm_bias, &self.gate_weight, &self.gate_bias].map(leaf);
        let [norm_weight, norm_bias, gate_weight, gate_bias] = gate.each_ref().map(|(_, leaf)| leaf);

        let input = pass.leaf(&conformed(input, self.inputs, Kind::Float));
        let convolved =
            input.permute([0, 3, 1, 2]).conv2d(&convolution[0].1, Some(&convolution[1].1), 1, 1, 1, 1);
        let convolved = convolved.permute([0, 2, 3, 1]);
        // Autograd cannot see the other ranks, so it stops on both sides of the statistics.
        let source = pass.leaf(&convolved);
        let moments = pass.leaf(&self.moments(&source.detach(), pass));
        let normalised =
            (&source - moments.get(0)) * ((moments.get(1) + self.eps).rsqrt() * norm_weight) + norm_bias;
        let mut gated = normalised.linear(gate_weight, Some(gate_bias)) * normalised.sigmoid();
        if let Some(mask) = self.mask(&input, pass) {
            let (rows, time, mel, _) = gated.size4().expect("a block's input has four dimensions");
            let factors = dropout_factors(&mask, time * mel * padded(self.channels));
            gated = gated.g_mul(&factors.view([rows, time, mel, -1]).narrow(3, 0, self.channels));
        }
        let pooled = gated.permute([0, 3, 1, 2]).avg_pool2d(self.pool, self.pool, 0, false, true, None);
        let output = pooled.permute([0, 2, 3, 1]);

        let (result, training) = (output.detach(), pass.training.clone());
        pass.record(move |grad, gradients| {
            let training = training.expect("only training passes are recorded");
            let objective = along(&output, &conformed(&grad, self.channels, Kind::Float));
            let mut grads = gradients.differentiate(&objective, &gate, &[&source, &moments]);
            training.collective.sum(&mut grads[1]);
            let of_moments = &grads[1] / count(&source, &training);
            let centred = source.detach() - moments.detach().get(0);
            let of_source = &grads[0] + of_moments.get(0) + centred * (2.0 * of_moments.get(1));
            let inputs = if self.index == 0 { vec![] } else { vec![&input] };
            gradients.differentiate(&along(&convolved, &of_source), &convolution, &inputs).pop()
        });
        result
    }

    /// The mean and variance to normalise by, as `[2, channels]`. In training it updates the running ones.
    fn moments(&self, source: &Tensor, pass: &Pass) -> Tensor {
        let [mut running_mean, mut running_var] =
            [&self.running_mean, &self.running_var].map(|slot| slot.of(&pass.weights.statistics));
        let Some(training) = &pass.training else {
            return Tensor::stack(&[running_mean, running_var], 0);
        };
        let count = count(source, training);
        let batch_mean = |values: &Tensor| {
            let by_frame = values.sum_dim_intlist(2, false, Kind::Float);
            let mut sum = by_frame.sum_dim_intlist([0, 1].as_slice(), false, Kind::Double);
            training.collective.sum(&mut sum);
            (sum / count).to_kind(Kind::Float)
        };
        let mean = batch_mean(source);
        let variance = batch_mean(&(source - &mean).square_());
        let _ = running_mean.lerp_(&mean, self.momentum);
        let _ = running_var.lerp_(&(&variance * (count / (count - 1.0).max(1.0))), self.momentum);
        Tensor::stack(&[mean, variance], 0)
    }
}

/// The positions in the whole batch.
fn count(source: &Tensor, training: &Training) -> f64 {
    let size = source.size();
    (training.batch_rows * size[1] * size[2]) as f64
}
