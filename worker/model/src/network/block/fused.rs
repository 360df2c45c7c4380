//! The block as a library convolution and the fused kernels.

use sedcoord_native::convolution::Convolution;
use sedcoord_native::gate::{Gate, Norm, Source, Weights};
use sedcoord_native::padded;
use tch::{Kind, Tensor};

use super::Block;
use crate::network::layout::Slot;
use crate::network::pass::{Pass, conformed};

impl Block {
    pub(super) fn fused<'a>(&'a self, input: &Tensor, kind: Kind, pass: &mut Pass<'a>) -> Tensor {
        let weight = pass.value(&self.convolution_weight);
        let (source, convolution) = if self.index == 0 {
            (Source::Recomputed { input: input.contiguous(), weight }, None)
        } else {
            let convolution = Convolution::new(&conformed(input, padded(self.inputs), kind), &weight);
            (Source::Stored(convolution.output()), Some(convolution))
        };
        let gate = Gate {
            source,
            weights: self.gate_tensors(|slot| pass.value(slot)),
            norm: Norm {
                convolution_bias: pass.value(&self.convolution_bias),
                running_mean: self.running_mean.of(&pass.weights.statistics),
                running_var: self.running_var.of(&pass.weights.statistics),
                momentum: self.momentum,
                eps: self.eps,
                batch_rows: pass.training.as_ref().map_or(0, |training| training.batch_rows),
            },
            mask: self.mask(input, pass),
            pool: self.pool,
            kind,
        };
        let Some(collective) = pass.training.as_ref().map(|training| training.collective) else {
            return gate.apply(None);
        };
        let mut sums = gate.statistics();
        collective.sum(&mut sums);
        let output = gate.apply(Some(&sums));

        // The convolution's bias keeps a gradient of zero: the batch norm subtracts whatever it adds.
        pass.record(move |grad, gradients| {
            let grad = conformed(&grad, padded(self.channels), kind);
            let mut partial = gate.backward(&sums, &grad, &self.gate_tensors(|slot| gradients.of(slot)));
            collective.sum(&mut partial.sums);
            let grad = gate.finish(&sums, partial);
            drop(gate);
            let Some(convolution) = convolution else {
                gradients.of(&self.convolution_weight).copy_(&grad);
                return None;
            };
            gradients.set_later(&self.convolution_weight, [&grad, &convolution.input], |[grad, _]| {
                convolution.grad_weight(grad)
            });
            Some(convolution.grad_input(&grad))
        });
        output
    }

    fn gate_tensors(&self, tensor: impl Fn(&Slot) -> Tensor) -> Weights {
        Weights {
            norm_weight: tensor(&self.norm_weight),
            norm_bias: tensor(&self.norm_bias),
            weight: tensor(&self.gate_weight),
            bias: tensor(&self.gate_bias),
        }
    }
}
