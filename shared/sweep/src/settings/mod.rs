//! Everything that a job can be told. Each default is that of the DCASE 2022 Task 4 recipe.

mod augment;
mod scoring;
mod train;

use std::collections::BTreeMap;

pub use augment::{Augment, Mixup};
use schemars::JsonSchema;
pub use scoring::{Median, Meter, Metrics, Postprocess, Tune};
use serde::{Deserialize, Serialize};
pub use train::{LrDecay, Network, Precision, Select, SelectMetric, Train};

use crate::{Data, Embedding, Extractor, Requires, Start, lists};

/// The settings of one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where the audio and its labels are.
    pub data: Data,
    /// How audio becomes the network's input.
    pub features: Features,
    /// The CRNN's shape.
    pub model: Model,
    /// Frozen networks by name. A sweep's trial keeps only the one that its embedding names.
    pub extractors: BTreeMap<String, Extractor>,
    /// The embedding that the CRNN fuses, if any.
    pub embedding: Option<Embedding>,
    /// A trained model to begin with, in place of random weights.
    pub start: Option<Start>,
    /// The mean-teacher schedule.
    pub train: Train,
    /// What is done to a batch before the networks see it.
    pub augment: Augment,
    /// How frame scores become events.
    pub postprocess: Postprocess,
    /// What is scored.
    pub metrics: Metrics,
    /// How inference energy is measured.
    pub meter: Meter,
    /// What each of a job's devices must be.
    pub requires: Requires,
}

/// The mel front end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Features {
    /// Audio is resampled to this rate, in hertz.
    pub sample_rate: u32,
    /// Samples in a frame; even.
    pub n_fft: usize,
    /// Samples from one frame to the next.
    pub hop: usize,
    /// Mel bands.
    pub n_mels: usize,
    /// The lower edge of the first band, in hertz.
    pub f_min: f64,
    /// The upper edge of the last band, in hertz. By default, half the sample rate.
    pub f_max: f64,
    /// The length of the window that the network sees.
    pub clip_seconds: f64,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            sample_rate: 16_000,
            n_fft: 2048,
            hop: 256,
            n_mels: 128,
            f_min: 0.0,
            f_max: 8000.0,
            clip_seconds: 10.0,
        }
    }
}

/// The CRNN.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// The output channels of each convolution block.
    pub channels: Vec<usize>,
    /// A `[time, mel]` pair for each block. By default the first two halve time, and all share the mel bands.
    #[serde(deserialize_with = "lists::pairs")]
    pub pooling: Option<Vec<[usize; 2]>>,
    /// GRU units in each direction.
    pub gru_hidden: usize,
    /// Stacked bidirectional GRU layers.
    pub gru_layers: usize,
    /// The share of activations dropped, in every block and after the GRU.
    pub dropout: f64,
    /// The weight of the latest batch in batch norm's running statistics.
    pub norm_momentum: f64,
    /// Added to the variance in batch norm.
    pub norm_eps: f64,
    /// Scale each window's features to [-1, 1], as the recipe has since April 2024, and not to [0, 1].
    pub signed_input: Option<bool>,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            channels: vec![16, 32, 64, 128, 128, 128, 128],
            pooling: None,
            gru_hidden: 128,
            gru_layers: 2,
            dropout: 0.5,
            norm_momentum: 0.99,
            norm_eps: 1e-3,
            signed_input: None,
        }
    }
}
