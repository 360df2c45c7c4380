//! The CRNN: convolution blocks, perhaps an embedding's fusion, a bidirectional GRU and two heads.

mod block;
mod fusion;
mod gru;
mod heads;
mod layout;
pub(crate) mod pass;

use block::Block;
use fusion::FusionLayer;
use gru::GruLayer;
pub use heads::Prediction;
use heads::{Heads, Trace};
use layout::Layout;
use pass::{Pass, Training};
use sedcoord_native::random::Key;
use sedcoord_sweep::Settings;
use tch::{Device, Tensor};

use crate::{Alone, EmbeddingShape, Path};

/// The network's structure. Student and teacher are two sets of [`Weights`] for one of these.
pub struct Crnn {
    blocks: Vec<Block>,
    fusion: Option<FusionLayer>,
    recurrent: Vec<GruLayer>,
    heads: Heads,
    parameters: Layout,
    statistics: Layout,
    input_size: [i64; 2],
    signed_input: bool,
}

/// The sizes that the data and the extractor decide. A number of classes alone stands for a network with no embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Outputs for each frame.
    pub classes: usize,
    /// The embedding that is fused, if any.
    pub embedding: Option<EmbeddingShape>,
}

impl From<usize> for Sizes {
    fn from(classes: usize) -> Sizes {
        Sizes { classes, embedding: None }
    }
}

/// A batch of windows. Features alone stand for one with no embeddings.
pub struct Input {
    /// [`scaled`](crate::scaled) features `[rows, frames, mels]`.
    pub features: Tensor,
    /// [`aligned`](crate::aligned) embeddings of any float type, if the network fuses them.
    pub embeddings: Option<Tensor>,
}

impl From<&Tensor> for Input {
    fn from(features: &Tensor) -> Input {
        Input { features: features.shallow_clone(), embeddings: None }
    }
}

/// Two flat float32 buffers.
pub struct Weights {
    /// What is learnt.
    pub parameters: Tensor,
    /// The batch norms' running statistics.
    pub statistics: Tensor,
}

impl Weights {
    /// These weights on `device`; the same memory if they are there already.
    pub fn to(&self, device: Device) -> Weights {
        Weights { parameters: self.parameters.to(device), statistics: self.statistics.to(device) }
    }

    /// A copy that shares no memory.
    pub fn snapshot(&self) -> Weights {
        Weights { parameters: self.parameters.copy(), statistics: self.statistics.copy() }
    }
}

impl Crnn {
    /// For `settings` that have been validated.
    pub fn new(settings: &Settings, sizes: impl Into<Sizes>) -> Crnn {
        let Sizes { classes, embedding } = sizes.into();
        let (model, mut parameters, mut statistics) = (&settings.model, Layout::default(), Layout::default());
        let blocks: Vec<Block> = (settings.pooling().into_iter().enumerate())
            .map(|(index, pool)| Block::new(model, index, pool, &mut parameters, &mut statistics))
            .collect();
        let (channels, hidden) = (model.channels[blocks.len() - 1] as i64, model.gru_hidden as i64);
        let fusion = embedding.map(|shape| FusionLayer::new(shape, channels, &mut parameters));
        let recurrent = (0..model.gru_layers)
            .map(|layer| {
                GruLayer::bidirectional(
                    layer,
                    if layer == 0 { channels } else { 2 * hidden },
                    hidden,
                    &mut parameters,
                )
            })
            .collect();
        let heads = Heads::new(blocks.len(), model.dropout, 2 * hidden, classes as i64, &mut parameters);
        let input_size = [settings.features.frames() as i64, settings.features.n_mels as i64];
        let signed_input = model.signed_input == Some(true);
        Crnn { blocks, fusion, recurrent, heads, parameters, statistics, input_size, signed_input }
    }

    /// Untrained weights.
    pub fn start(&self, seed: u64, device: Device) -> Weights {
        let key = Key(seed).named("weights");
        Weights { parameters: self.parameters.start(key), statistics: self.statistics.start(key) }.to(device)
    }

    /// Views of `weights` under the recipe's names.
    pub fn named<'a>(&'a self, weights: &'a Weights) -> impl Iterator<Item = (&'a str, Tensor)> {
        self.named_parameters(&weights.parameters).chain(self.statistics.named(&weights.statistics))
    }

    /// Views of a buffer that is laid out as the parameters are.
    pub fn named_parameters<'a>(&'a self, buffer: &'a Tensor) -> impl Iterator<Item = (&'a str, Tensor)> {
        self.parameters.named(buffer)
    }

    /// The multiply-accumulates of the convolutions and linear maps for one window.
    pub fn macs(&self) -> u64 {
        self.macs_on(Path::Plain, Device::Cpu)
    }

    /// Those that `path` really makes, which are fewer where it convolves by Winograd's algorithm.
    pub fn macs_on(&self, path: Path, device: Device) -> u64 {
        let (convolutional, [frames, _]) =
            self.blocks.iter().fold((0, self.input_size), |(total, size), block| {
                let (macs, size) = block.macs(size, path, device);
                (total + macs, size)
            });
        let per_frame =
            self.recurrent.iter().map(GruLayer::macs_per_frame).sum::<i64>() + self.heads.macs_per_frame();
        let fusion = self.fusion.as_ref().map_or(0, |fusion| fusion.macs(frames));
        (convolutional + fusion + frames * per_frame) as u64
    }

    /// Evaluates a batch. A row's result does not depend on the others.
    pub fn predict(&self, weights: &Weights, path: Path, input: impl Into<Input>) -> Prediction {
        self.forward(&input.into(), &mut Pass { path, weights, training: None, tape: None }).0
    }

    /// Like [`Crnn::predict`], but with the dropout masks of `seed` and the statistics of these rows, which also move
    /// the running ones.
    pub fn predict_as_in_training(
        &self,
        weights: &Weights,
        path: Path,
        input: impl Into<Input>,
        seed: u64,
    ) -> Prediction {
        let input = input.into();
        let (key, rows) =
            (Tensor::from_slice(&[seed as i64]).to(input.features.device()), input.features.size()[0]);
        let training =
            Training { collective: &Alone, key: &key, network: 0, rows: 0..rows, batch_rows: rows };
        self.forward(&input, &mut Pass { path, weights, training: Some(training), tape: None }).0
    }

    /// Whether every layer has a fused kernel on this path and device.
    pub fn is_fused(&self, path: Path, device: Device) -> bool {
        path != Path::Plain
            && self.blocks.iter().all(|block| block.is_fusable(device))
            && self.recurrent.iter().all(|layer| layer.is_fusable(device))
    }

    pub(crate) fn forward<'a>(&'a self, input: &Input, pass: &mut Pass<'a>) -> (Prediction, Trace<'a>) {
        let features = input.features.unsqueeze(3);
        let features = if self.signed_input { features * 2.0 - 1.0 } else { features };
        let convolved = self.blocks.iter().fold(features, |input, block| block.forward(&input, pass));
        pass.record(|grad, _| Some(grad.unsqueeze(2)));
        let frames = match (&self.fusion, &input.embeddings) {
            (Some(fusion), Some(embeddings)) => fusion.forward(&convolved.squeeze_dim(2), embeddings, pass),
            (None, None) => convolved.squeeze_dim(2),
            _ => panic!("a network gets embeddings if, and only if, it fuses them"),
        };
        let hidden = self.recurrent.iter().fold(frames, |input, layer| layer.forward(&input, pass));
        self.heads.forward(&hidden, pass)
    }
}
