//! The block as a library convolution and the fused kernels.

use sedcoord_native::convolution::{self, Operand};
use sedcoord_native::gate::{Gate, Norm, Source, Weights};
use sedcoord_native::padded;
use tch::{Kind, Tensor};

use super::Block;
use crate::network::layout::Slot;
use crate::network::pass::{Pass, conformed};

impl Block {
    pub(super) fn fused<'a>(&'a self, input: &Tensor, kind: Kind, pass: &mut Pass<'a>) -> Tensor {
        let weight = pass.value(&self.convolution_weight);
        let (source, operands) = if self.index == 0 {
            (Source::Recomputed { input: input.contiguous(), weight }, None)
        } else {
            let (input, filter) = (conformed(input, padded(self.inputs), kind), self.filter(&weight, kind));
            (Source::Stored(convolution::forward(&input, &filter)), Some((input, filter)))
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
            let Some((input, filter)) = operands else {
                gradients.of(&self.convolution_weight).copy_(&grad);
                return None;
            };
            gradients.set_later(&self.convolution_weight, [&grad, &input, &filter], |[grad, input, filter]| {
                self.weight_within(&convolution::backward(grad, input, filter, Operand::Weight))
            });
            Some(convolution::backward(&grad, &input, &filter, Operand::Input))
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

    /// The convolution's weight with padded channels, channels last.
    fn filter(&self, weight: &Tensor, kind: Kind) -> Tensor {
        let mut filter = Tensor::empty([padded(self.channels), 3, 3, padded(self.inputs)], (kind, weight.device()));
        if filter.numel() > weight.numel() {
            let _ = filter.zero_();
        }
        self.weight_within(&filter).copy_(weight);
        filter
    }

    fn weight_within(&self, filter: &Tensor) -> Tensor {
        filter.narrow(0, 0, self.channels).narrow(3, 0, self.inputs).permute([0, 3, 1, 2])
    }
}
