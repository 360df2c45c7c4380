//! The bidirectional GRU of `frame` fusion, of which only the output at the last step is read.

use tch::{Device, Kind, Tensor};

use super::Parameters;
use crate::Path;
use crate::network::gru::GruLayer;
use crate::network::layout::{Layout, Slot};

const HIDDEN: i64 = 512;

pub struct Encoder {
    steps: i64,
    forward: GruLayer,
    reverse: GruLayer,
}

impl Encoder {
    pub const OUTPUTS: i64 = 2 * HIDDEN;

    pub fn new(inputs: i64, steps: i64, parameters: &mut Layout) -> Encoder {
        let [forward, reverse] = ["", "_reverse"].map(|direction| {
            GruLayer::new(
                |tensor| [format!("frame_embs_encoder.{tensor}_l0{direction}")],
                inputs,
                HIDDEN,
                parameters,
            )
        });
        Encoder { steps, forward, reverse }
    }

    /// Goes from `[rows, steps, inputs]` to float32 `[rows, OUTPUTS]`.
    pub(super) fn forward<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let forward = if parameters.pass.path != Path::Plain && sequence.device() == Device::Cpu {
            self.fused(sequence, parameters)
        } else {
            self.by_libtorch(sequence, parameters)
        };
        // At the last step the reverse direction has seen one input, so its hidden weights only ever meet zeros.
        let GruLayer { input_weight, input_bias, hidden_bias, .. } = &self.reverse;
        let [weight, bias] = [input_weight, input_bias].map(|slot| read(slot, sequence.kind(), parameters));
        let projected = sequence.select(1, -1).linear(&weight, Some(bias));
        let reverse = cell(&projected, &read(hidden_bias, Kind::Float, parameters), &forward.zeros_like());
        Tensor::cat(&[forward, reverse], 1)
    }

    pub fn macs(&self) -> i64 {
        self.steps * self.forward.macs_per_frame() + self.reverse.input_weight.len()
    }

    /// Returns the forward direction's last state. On a GPU this is cuDNN's GRU.
    fn by_libtorch<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let GruLayer { input_weight, hidden_weight, input_bias, hidden_bias, .. } = &self.forward;
        let weights = [input_weight, hidden_weight, input_bias, hidden_bias]
            .map(|slot| read(slot, sequence.kind(), parameters));
        let start = Tensor::zeros([1, sequence.size()[0], HIDDEN], (sequence.kind(), sequence.device()));
        let (_, last) =
            sequence.gru(&start, &weights, true, 1, 0.0, parameters.pass.tape.is_some(), false, true);
        last.squeeze_dim(0).to_kind(Kind::Float)
    }

    /// Returns the forward direction's last state, by the CPU's fused kernels.
    fn fused<'a>(&'a self, sequence: &Tensor, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let (mut branch, kind, steps) = (parameters.pass.branch(), sequence.kind(), sequence.size()[1]);
        let last = self.forward.fused(sequence, kind, false, &mut branch).select(1, -1).to_kind(Kind::Float);
        branch.record(move |grad, _| {
            Some(grad.to_kind(kind).unsqueeze(1).constant_pad_nd([0, 0, steps - 1, 0]))
        });
        let last = branch.leaf(&last);
        parameters.encoded = Some((last.shallow_clone(), branch));
        last
    }
}

/// Reads a tensor of a layer that has one direction.
fn read<'a>(slot: &'a Slot, kind: Kind, parameters: &mut Parameters<'a, '_>) -> Tensor {
    parameters.read(slot, kind).squeeze_dim(0)
}

/// The next state, from the projections of the input and of the state. Gates are in the order reset, update, new.
fn cell(of_input: &Tensor, of_state: &Tensor, state: &Tensor) -> Tensor {
    let [of_input, of_state] = [of_input, of_state].map(|gates| gates.to_kind(Kind::Float).chunk(3, -1));
    let [reset, update] = [0, 1].map(|gate| (&of_input[gate] + &of_state[gate]).sigmoid());
    of_input[2].addcmul(&reset, &of_state[2]).tanh().lerp_tensor(state, &update)
}
