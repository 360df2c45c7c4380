//! Joins a frozen embedding to each frame of the convolution blocks' output.

mod encoder;

use encoder::Encoder;
use sedcoord_sweep::Fusion;
use tch::{Kind, Tensor};

use super::layout::{Layout, Slot, Start};
use super::pass::{Pass, along, conformed};
use crate::{EmbeddingShape, Path};

const NORM_EPS: f64 = 1e-5;

/// From `[rows, frames, channels]` and [`aligned`](crate::aligned) embeddings to `[rows, frames, channels]`.
pub struct FusionLayer {
    channels: i64,
    /// `None` if the embedding has a vector for each frame.
    summary: Option<Summary>,
    join: Affine,
}

/// Brings a window's embedding down to one vector as wide as a frame.
struct Summary {
    encoder: Option<Encoder>,
    shrink: Affine,
    norm: Affine,
}

struct Affine {
    weight: Slot,
    bias: Slot,
}

/// The parameters that one pass has read, as leaves of autograd.
struct Parameters<'a, 'pass> {
    pass: &'pass Pass<'a>,
    leaves: Vec<(&'a Slot, Tensor)>,
    /// The encoder's last state and the pass that it came from, if fused kernels computed it outside autograd.
    encoded: Option<(Tensor, Pass<'a>)>,
}

impl<'a> Parameters<'a, '_> {
    /// Each slot may be read once.
    fn read(&mut self, slot: &'a Slot, kind: Kind) -> Tensor {
        let leaf = self.pass.leaf(&self.pass.value(slot));
        let value = leaf.to_kind(kind);
        self.leaves.push((slot, leaf));
        value
    }
}

impl Affine {
    fn linear(name: &str, inputs: i64, outputs: i64, parameters: &mut Layout) -> Affine {
        Affine {
            weight: parameters.add(format!("{name}.weight"), &[outputs, inputs], Start::FanIn(inputs)),
            bias: parameters.add(format!("{name}.bias"), &[outputs], Start::FanIn(inputs)),
        }
    }

    fn read<'a>(&'a self, parameters: &mut Parameters<'a, '_>, kind: Kind) -> [Tensor; 2] {
        [&self.weight, &self.bias].map(|slot| parameters.read(slot, kind))
    }
}

impl FusionLayer {
    pub fn new(shape: EmbeddingShape, channels: i64, parameters: &mut Layout) -> FusionLayer {
        let width = shape.width as i64;
        let summary = matches!(shape.fusion, Fusion::Global | Fusion::Frame).then(|| {
            let encoder =
                (shape.fusion == Fusion::Frame).then(|| Encoder::new(width, shape.steps as i64, parameters));
            let summarised = if encoder.is_some() { Encoder::OUTPUTS } else { width };
            let shrink = Affine::linear("shrink_emb.0", summarised, channels, parameters);
            let norm = Affine {
                weight: parameters.add("shrink_emb.1.weight".into(), &[channels], Start::Constant(1.0)),
                bias: parameters.add("shrink_emb.1.bias".into(), &[channels], Start::Constant(0.0)),
            };
            Summary { encoder, shrink, norm }
        });
        let joined = channels + if summary.is_some() { channels } else { width };
        FusionLayer { channels, summary, join: Affine::linear("cat_tf", joined, channels, parameters) }
    }

    /// This uses libtorch's operations and autograd, bar the encoder on a CPU. A tuned path lowers the large products'
    /// precision.
    pub fn forward<'a>(&'a self, input: &Tensor, embeddings: &Tensor, pass: &mut Pass<'a>) -> Tensor {
        let kind = if let Path::Tuned(kind) = pass.path { kind } else { Kind::Float };
        let input = pass.leaf(&conformed(input, self.channels, kind));
        let mut parameters = Parameters { pass, leaves: Vec::new(), encoded: None };
        let joined = match &self.summary {
            Some(summary) => summary.forward(embeddings, kind, &mut parameters).unsqueeze(1).to_kind(kind),
            None => embeddings.to_kind(kind),
        };
        // Two products give that of the concatenation, without copying a summary to every frame.
        let [weight, bias] = self.join.read(&mut parameters, kind);
        let halves = weight.split_with_sizes([self.channels, joined.size()[2]], 1);
        let output = input.linear(&halves[0], None::<Tensor>) + joined.linear(&halves[1], Some(bias));
        let (result, Parameters { leaves, encoded, .. }) = (output.detach(), parameters);
        pass.record(move |grad, gradients| {
            let inputs: Vec<&Tensor> = encoded.iter().map(|(state, _)| state).chain([&input]).collect();
            let objective = along(&output, &conformed(&grad, self.channels, kind));
            let mut grads = gradients.differentiate(&objective, &leaves, &inputs);
            if let Some((_, branch)) = encoded {
                branch.backward_stages(grads.remove(0), gradients);
            }
            grads.pop()
        });
        result
    }

    /// For one window of `frames` frames.
    pub fn macs(&self, frames: i64) -> i64 {
        let Some(Summary { encoder, shrink, .. }) = &self.summary else {
            return frames * self.join.weight.len();
        };
        encoder.as_ref().map_or(0, Encoder::macs)
            + shrink.weight.len()
            + (frames + 1) * self.join.weight.len() / 2
    }
}

impl Summary {
    /// Float32 `[rows, channels]`.
    fn forward<'a>(&'a self, embeddings: &Tensor, kind: Kind, parameters: &mut Parameters<'a, '_>) -> Tensor {
        let vector = match &self.encoder {
            Some(encoder) => encoder.forward(&embeddings.to_kind(kind), parameters),
            None => embeddings.squeeze_dim(1).to_kind(Kind::Float),
        };
        let [[weight, bias], [scale, shift]] =
            [&self.shrink, &self.norm].map(|affine| affine.read(parameters, Kind::Float));
        vector.linear(&weight, Some(bias)).layer_norm(
            self.norm.weight.shape(),
            Some(scale),
            Some(shift),
            NORM_EPS,
            false,
        )
    }
}
