//! The Audio Spectrogram Transformer (Gong et al., 2021), in its AudioSet size.

mod checkpoint;
mod config;

pub use checkpoint::{Checkpoint, is_from_transformers};
pub use config::Config;
use tch::{Kind, Tensor};

use crate::front_end::{HOP, Kaldi};
use crate::layers::{Backend, Linear, Norm};
use crate::{Description, Network, Output, Result};

const LAYERS: usize = 12;
const WIDTH: i64 = 768;
const HEADS: i64 = 12;
const HIDDEN: i64 = 4 * WIDTH;
const PATCH: i64 = 16;
/// The class and distillation tokens, which come first.
const SPECIAL: i64 = 2;

impl Config {
    fn patch_rows(&self) -> i64 {
        (Kaldi::BANDS - PATCH) / self.frequency_stride + 1
    }

    fn patch_columns(&self) -> i64 {
        (self.frames - PATCH) / self.time_stride + 1
    }

    fn tokens(&self) -> i64 {
        SPECIAL + self.patch_rows() * self.patch_columns()
    }
}

/// AST's input has a fixed length, usually 10.24 s, so a longer clip is embedded as equal pieces.
struct Pieces {
    count: i64,
    samples: i64,
    /// The columns of patches that stand for audio and not for padding.
    columns: i64,
}

impl Pieces {
    fn of(samples: i64, config: &Config) -> Pieces {
        let count = (samples - 1) / Kaldi::max_samples(config.frames) + 1;
        let samples = ((samples + count - 1) / count).max(Kaldi::WINDOW);
        let step = config.time_stride * HOP;
        Pieces { count, samples, columns: ((samples + step / 2) / step).clamp(1, config.patch_columns()) }
    }
}

impl Checkpoint {
    /// The tokens that the last layer must compute.
    fn last_tokens(&self) -> i64 {
        if self.outputs.iter().all(|&output| output == Output::Global) {
            SPECIAL
        } else {
            self.config.tokens()
        }
    }

    pub fn describe(&self, samples: i64) -> Description {
        let pieces = Pieces::of(samples, &self.config);
        let tokens = self.config.tokens();
        let shape = |output: &Output| match output {
            Output::Global => vec![self.classes.unwrap_or(WIDTH)],
            Output::Frames => vec![WIDTH, pieces.count * tokens],
            Output::Timeline => vec![WIDTH, pieces.count * pieces.columns],
        };
        let of_layer =
            |queries| tokens * 3 * WIDTH * WIDTH + queries * WIDTH * (2 * tokens + WIDTH + 2 * HIDDEN);
        let of_piece = Kaldi::macs(pieces.samples)
            + (tokens - SPECIAL) * PATCH * PATCH * WIDTH
            + (self.depth as i64 - 1) * of_layer(tokens)
            + of_layer(self.last_tokens())
            + self.classes.unwrap_or(0) * WIDTH;
        Description {
            shapes: self.outputs.iter().map(shape).collect(),
            macs: Some((pieces.count * of_piece) as u64),
        }
    }

    pub fn load(self, backend: Backend) -> Result<Ast> {
        let (names, exact) = (self.names, backend.exact());
        let [epsilon, head_epsilon] = names.epsilons.map(|usual| self.config.epsilon.unwrap_or(usual));
        let tokens = self.config.tokens();
        let layer = |index: usize| -> Result<Layer> {
            let pair = |name: &str| self.pair(self.in_layer(index, name));
            let parts = names.query_key_value.iter().map(|name| pair(name)).collect::<Result<Vec<_>>>()?;
            let joined =
                [0, 1].map(|half| Tensor::cat(&parts.iter().map(|part| &part[half]).collect::<Vec<_>>(), 0));
            let [before, between] = names.norms.map(|name| Ok(Norm::new(pair(name)?, epsilon, backend)));
            let [project, widen, narrow] = names.dense.map(|name| Ok(Linear::new(pair(name)?, backend)));
            Ok(Layer {
                before: before?,
                query_key_value: Linear::new(joined, backend),
                backend,
                project: project?,
                between: between?,
                widen: widen?,
                narrow: narrow?,
                queries: if index + 1 == self.depth { self.last_tokens() } else { tokens },
            })
        };
        let head = |_| -> Result<(Norm, Linear)> {
            let [norm, dense] = names.head.map(|name| self.pair(self.in_head(name)));
            Ok((Norm::new(norm?, head_epsilon, exact), Linear::new(dense?, exact)))
        };
        let [patch_weight, patch_bias] = self.pair(self.in_body(names.patches))?;
        let special = [self.tensor(names.class_token)?, self.tensor(names.distillation_token)?];
        let special = Tensor::cat(&special, 1).constant_pad_nd([0, 0, 0, tokens - SPECIAL]);
        Ok(Ast {
            front_end: Kaldi::new(self.config, backend.device),
            config: self.config,
            patches: Linear::new([patch_weight.flatten(1, 3), patch_bias], backend),
            start: (self.tensor(names.positions)? + special).to(backend.device),
            layers: (0..self.depth).map(layer).collect::<Result<_>>()?,
            last_norm: Norm::new(self.pair(self.in_body(names.last_norm))?, epsilon, exact),
            head: self.classes.map(head).transpose()?,
            outputs: self.outputs,
            kind: backend.kind,
        })
    }
}

struct Layer {
    before: Norm,
    query_key_value: Linear,
    backend: Backend,
    project: Linear,
    between: Norm,
    widen: Linear,
    narrow: Linear,
    /// How many of the first tokens it gives.
    queries: i64,
}

impl Layer {
    /// The tokens are `sum + branch`, coming in and going out: the addition waits for the norm that reads its result.
    fn apply(&self, (mut sum, branch): (Tensor, Tensor)) -> (Tensor, Tensor) {
        let joined = self.query_key_value.apply(&self.before.add_and_apply(&mut sum, &branch));
        let attended = self.project.apply(&self.backend.attend(&joined, HEADS, self.queries));
        let mut sum = sum.narrow(1, 0, self.queries).contiguous();
        let hidden = self.widen.apply_gelu(&self.between.add_and_apply(&mut sum, &attended));
        (sum, self.narrow.apply(&hidden))
    }
}

pub struct Ast {
    front_end: Kaldi,
    config: Config,
    patches: Linear,
    /// The position table, with the special tokens added to its first rows.
    start: Tensor,
    layers: Vec<Layer>,
    last_norm: Norm,
    head: Option<(Norm, Linear)>,
    outputs: Vec<Output>,
    kind: Kind,
}

impl Ast {
    /// Float32 `[rows, tokens, WIDTH]`, for waveforms that are one piece each.
    fn tokens(&self, waveforms: &Tensor) -> Tensor {
        let bands_first = self.front_end.features(waveforms).to_kind(self.kind).transpose(1, 2);
        let patches = bands_first.unfold(1, PATCH, self.config.frequency_stride).unfold(
            2,
            PATCH,
            self.config.time_stride,
        );
        let patches =
            self.patches.apply(&patches.reshape([-1, self.config.tokens() - SPECIAL, PATCH * PATCH]));
        let start =
            (self.start.repeat([waveforms.size()[0], 1, 1]), patches.constant_pad_nd([0, 0, SPECIAL, 0]));
        let (mut sum, branch) = self.layers.iter().fold(start, |tokens, layer| layer.apply(tokens));
        self.last_norm.add_and_apply(&mut sum, &branch)
    }
}

impl Network for Ast {
    fn embed(&self, waveforms: &Tensor) -> Result<Vec<Tensor>> {
        let (rows, samples) = (waveforms.size()[0], waveforms.size()[1]);
        let pieces = Pieces::of(samples, &self.config);
        let padded = waveforms.constant_pad_nd([0, pieces.count * pieces.samples - samples]);
        let tokens = self.tokens(&padded.reshape([-1, pieces.samples]));
        let joined = |sequences: &Tensor| sequences.reshape([rows, -1, WIDTH]).transpose(1, 2);
        let take = |output: &Output| match output {
            Output::Global => {
                let mut vectors = tokens.narrow(1, 0, SPECIAL).mean_dim(1, false, Kind::Float);
                if let Some((norm, dense)) = &self.head {
                    vectors = dense.apply(&norm.apply(&vectors));
                }
                vectors.view([rows, pieces.count, -1]).mean_dim(1, false, Kind::Float)
            }
            Output::Frames => joined(&tokens),
            Output::Timeline => {
                let patches = tokens.narrow(1, SPECIAL, self.config.tokens() - SPECIAL);
                let grid = patches.unflatten(1, [self.config.patch_rows(), self.config.patch_columns()]);
                joined(&grid.narrow(2, 0, pieces.columns).mean_dim(1, false, Kind::Float))
            }
        };
        Ok(self.outputs.iter().map(take).collect())
    }
}
