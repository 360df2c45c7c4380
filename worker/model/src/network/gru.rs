//! One GRU layer, from `[rows, frames, inputs]` to `[rows, frames, directions × hidden]`.

use sedcoord_native::recurrence::Recurrence;
use tch::{Device, Kind, Tensor};

use super::layout::{Layout, Slot, Start};
use super::pass::{Pass, along, conformed};
use crate::Path;

/// Each slot stacks one tensor for each direction.
pub struct GruLayer {
    inputs: i64,
    hidden: i64,
    pub input_weight: Slot,
    pub hidden_weight: Slot,
    pub input_bias: Slot,
    pub hidden_bias: Slot,
}

impl GruLayer {
    pub fn bidirectional(layer: usize, inputs: i64, hidden: i64, parameters: &mut Layout) -> GruLayer {
        let names =
            |tensor: &str| ["", "_reverse"].map(|direction| format!("rnn.rnn.{tensor}_l{layer}{direction}"));
        GruLayer::new(names, inputs, hidden, parameters)
    }

    /// `names` gives a tensor's full name in each direction, from PyTorch's short one such as `weight_ih`.
    pub fn new<const DIRECTIONS: usize>(
        names: impl Fn(&str) -> [String; DIRECTIONS],
        inputs: i64,
        hidden: i64,
        parameters: &mut Layout,
    ) -> GruLayer {
        let mut add =
            |tensor: &str, shape: &[i64]| parameters.add_stacked(names(tensor), shape, Start::FanIn(hidden));
        GruLayer {
            inputs,
            hidden,
            input_weight: add("weight_ih", &[3 * hidden, inputs]),
            hidden_weight: add("weight_hh", &[3 * hidden, hidden]),
            input_bias: add("bias_ih", &[3 * hidden]),
            hidden_bias: add("bias_hh", &[3 * hidden]),
        }
    }

    /// The layer must be bidirectional.
    pub fn forward<'a>(&'a self, input: &Tensor, pass: &mut Pass<'a>) -> Tensor {
        match pass.path {
            Path::Tuned(kind) if self.is_fusable(input.device()) => self.fused(input, kind, true, pass),
            _ => self.plain(input, pass),
        }
    }

    pub fn is_fusable(&self, device: Device) -> bool {
        Recurrence::supports(device, self.hidden)
    }

    pub fn macs_per_frame(&self) -> i64 {
        self.input_weight.len() + self.hidden_weight.len()
    }

    fn plain<'a>(&'a self, input: &Tensor, pass: &mut Pass<'a>) -> Tensor {
        let parameters = [&self.input_weight, &self.hidden_weight, &self.input_bias, &self.hidden_bias]
            .map(|slot| (slot, pass.leaf(&pass.value(slot))));
        let by_direction =
            [0, 1].map(|direction| parameters.each_ref().map(|(_, stack)| stack.get(direction)));
        let input = pass.leaf(&conformed(input, self.inputs, Kind::Float));
        let state = Tensor::zeros([2, input.size()[0], self.hidden], (Kind::Float, input.device()));
        let (output, _) =
            input.gru(&state, by_direction.as_flattened(), true, 1, 0.0, pass.tape.is_some(), true, true);
        let result = output.detach();
        pass.record(move |grad, gradients| {
            gradients.differentiate(&along(&output, &grad.reshape_as(&output)), &parameters, &[&input]).pop()
        });
        result
    }

    /// Runs the fused kernels. The backward pass ends here unless `input_has_grad`.
    pub fn fused<'a>(
        &'a self,
        input: &Tensor,
        kind: Kind,
        input_has_grad: bool,
        pass: &mut Pass<'a>,
    ) -> Tensor {
        let input = conformed(input, self.inputs, kind);
        let input_weight = pass.value(&self.input_weight).to_kind(kind).flatten(0, 1);
        let recurrence = Recurrence {
            weight: pass.value(&self.hidden_weight),
            input_bias: pass.value(&self.input_bias),
            hidden_bias: pass.value(&self.hidden_bias),
            kind,
        };
        let (output, trace) =
            recurrence.forward(&input.linear(&input_weight, None::<Tensor>), pass.tape.is_some());
        pass.record(move |grad, gradients| {
            let trace = trace.expect("a recorded pass is traced");
            let biases = [&self.input_bias, &self.hidden_bias].map(|slot| gradients.of(slot));
            let grads = recurrence.backward(
                &trace,
                &conformed(&grad, self.input_bias.shape()[0] * self.hidden, kind),
                biases.each_ref(),
            );
            gradients.set_later(&self.hidden_weight, [&grads.hidden, &trace.previous], |[grad, previous]| {
                grad.transpose(1, 2).bmm(previous)
            });
            gradients.set_later(&self.input_weight, [&grads.input, &input], |[grad, input]| {
                grad.tr().mm(&input.flatten(0, 1)).view(self.input_weight.shape())
            });
            input_has_grad.then(|| grads.input.mm(&input_weight).view_as(&input))
        });
        output
    }
}
