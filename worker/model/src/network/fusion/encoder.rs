//! The bidirectional GRU of `frame` fusion, of which only the output at the last step is read.

use tch::{Device, Kind, Tensor};

use super::Parameters;
use crate::Path;
use crate::network::layout::{Layout, Slot, Start};

const HIDDEN: i64 = 512;

pub struct Encoder {
    steps: i64,
    forward: Direction,
    reverse: Direction,
}

struct Direction {
    input_weight: Slot,
    hidden_weight: Slot,
    input_bias: Slot,
    hidden_bias: Slot,
}

impl Encoder {
    pub const OUTPUTS: i64 = 2 * HIDDEN;

    pub fn new(inputs: i64, steps: i64, parameters: &mut Layout) -> Encoder {
        let [forward, reverse] = ["", "_reverse"].map(|direction| {
            let mut add = |tensor: &str, shape: &[i64]| {
                parameters.add(
                    format!("frame_embs_encoder.{tensor}_l0{direction}"),
                    shape,
                    Start::FanIn(HIDDEN),
                )
            };
            Direction {
                input_weight: add("weight_ih", &[3 * HIDDEN, inputs]),
                hidden_weight: add("weight_hh", &[3 * HIDDEN, HIDDEN]),
                input_bias: add("bias_ih", &[3 * HIDDEN]),
                hidden_bias: add("bias_hh", &[3 * HIDDEN]),
            }
        });
        Encoder { steps, forward, reverse }
    }

    /// From `[rows, steps, inputs]` to float32 `[rows, OUTPUTS]`.
    pub(super) fn forward<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let forward = if parameters.pass.path != Path::Plain && sequence.device() == Device::Cpu {
            self.forward.by_cells(sequence, parameters)
        } else {
            self.forward.by_libtorch(sequence, parameters)
        };
        // At the last step the reverse direction has seen one input, so its hidden weights only ever meet zeros.
        let projected = self.reverse.projected(&sequence.select(1, -1), parameters);
        let reverse =
            cell(&projected, &parameters.read(&self.reverse.hidden_bias, Kind::Float), &forward.zeros_like());
        Tensor::cat(&[forward, reverse], 1)
    }

    pub fn macs(&self) -> i64 {
        let Direction { input_weight, hidden_weight, .. } = &self.forward;
        self.steps * (input_weight.len() + hidden_weight.len()) + self.reverse.input_weight.len()
    }
}

impl Direction {
    /// The last state. On a GPU this is cuDNN's GRU.
    fn by_libtorch<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let slots = [&self.input_weight, &self.hidden_weight, &self.input_bias, &self.hidden_bias];
        let weights = slots.map(|slot| parameters.read(slot, sequence.kind()));
        let start = Tensor::zeros([1, sequence.size()[0], HIDDEN], (sequence.kind(), sequence.device()));
        let (_, last) =
            sequence.gru(&start, &weights, true, 1, 0.0, parameters.pass.tape.is_some(), false, true);
        last.squeeze_dim(0).to_kind(Kind::Float)
    }

    /// The last state. The input's product has the sequence's precision and the state stays float32, a mix that
    /// libtorch's GRU for CPUs does not offer.
    fn by_cells<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let [weight, bias] =
            [&self.hidden_weight, &self.hidden_bias].map(|slot| parameters.read(slot, Kind::Float));
        let start = Tensor::zeros([sequence.size()[0], HIDDEN], (Kind::Float, sequence.device()));
        let steps = self.projected(sequence, parameters).unbind(1);
        steps.iter().fold(start, |state, input| cell(input, &state.linear(&weight, Some(&bias)), &state))
    }

    fn projected<'a>(&'a self, input: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let [weight, bias] =
            [&self.input_weight, &self.input_bias].map(|slot| parameters.read(slot, input.kind()));
        input.linear(&weight, Some(bias))
    }
}

/// The next state, from the projections of the input and of the state. Gates are in the order reset, update, new.
fn cell(of_input: &Tensor, of_state: &Tensor, state: &Tensor) -> Tensor {
    let [of_input, of_state] = [of_input, of_state].map(|gates| gates.to_kind(Kind::Float).chunk(3, -1));
    let [reset, update] = [0, 1].map(|gate| (&of_input[gate] + &of_state[gate]).sigmoid());
    of_input[2].addcmul(&reset, &of_state[2]).tanh().lerp_tensor(state, &update)
}
