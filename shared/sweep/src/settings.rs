//! Everything that a job can be told. Each default is that of the DCASE 2022 Task 4 recipe.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// The training schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Train {
    /// Epochs in all. With 0, the weights under `start` are only evaluated.
    pub epochs: u32,
    /// Epochs over which the learning rate and the consistency weight ramp up. May be 0, or exceed `epochs`.
    pub warmup_epochs: u32,
    /// By default an epoch ends when the first pool runs out.
    pub steps_per_epoch: Option<u32>,
    /// The strong, weak and unlabeled rows of a batch. A share may be 0, as it is by default without that set.
    #[serde(deserialize_with = "lists::shares")]
    pub batch: [usize; 3],
    /// Adam's learning rate after the ramp.
    pub lr: f64,
    /// What the learning rate does after the ramp.
    pub lr_decay: LrDecay,
    /// Each step takes this share of every weight, times the learning rate, as AdamW does.
    pub weight_decay: f64,
    /// The largest norm of the whole gradient. 0 sets no limit.
    pub clip_norm: f64,
    /// Devices that one job trains on.
    pub devices: u32,
    /// Which implementation computes the network.
    pub precision: Precision,
    /// The cap on the teacher's decay.
    pub ema_decay: f64,
    /// The weight of the consistency losses after the ramp.
    pub consistency_weight: f64,
    /// What picks the best epoch.
    pub select: Select,
    /// Epochs from one validation to the next.
    pub validate_every: u32,
}

impl Train {
    /// Steps in an epoch, given the windows in the strong, weak and unlabeled pools. Unless it is set, an
    /// epoch ends when the first pool runs out.
    pub fn epoch_steps(&self, pool_sizes: [usize; 3]) -> u32 {
        self.steps_per_epoch.unwrap_or_else(|| {
            let batches =
                pool_sizes.iter().zip(self.batch).filter_map(|(pool, share)| pool.checked_div(share));
            u32::try_from(batches.min().unwrap_or(1)).unwrap_or(u32::MAX).max(1)
        })
    }
}

impl Default for Train {
    fn default() -> Self {
        Self {
            epochs: 200,
            warmup_epochs: 50,
            steps_per_epoch: None,
            batch: [12, 12, 24],
            lr: 1e-3,
            lr_decay: LrDecay::None,
            weight_decay: 0.0,
            clip_norm: 0.0,
            devices: 1,
            precision: Precision::Auto,
            ema_decay: 0.999,
            consistency_weight: 2.0,
            select: Select::default(),
            validate_every: 1,
        }
    }
}

/// The learning rate's course after the ramp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LrDecay {
    /// It stays.
    None,
    /// It follows half a cosine, to 0 at the last step.
    Cosine,
}

/// Which implementation computes the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// The tuned path, in bfloat16 where the device has it.
    Auto,
    /// The plain float32 path.
    F32,
}

/// The validation score that picks the best epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Select {
    /// The score.
    pub metric: SelectMetric,
    /// Whose score.
    pub network: Network,
}

/// A score on validation data; higher is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SelectMetric {
    /// Tagging F1 on the held-out weak clips plus intersection F1 on the validation set.
    #[default]
    Recipe,
    /// PSDS, scenario 1.
    Psds1,
    /// PSDS, scenario 2.
    Psds2,
    /// The two added up.
    PsdsSum,
}

/// One of the two networks of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    /// The one that gets the gradients.
    #[default]
    Student,
    /// The student's moving average.
    Teacher,
}

/// Augmentation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Augment {
    /// What mixup does to the targets.
    pub mixup: Mixup,
    /// The chance that a step is mixed.
    pub mixup_probability: f64,
    /// Mixing weights are drawn from Beta(alpha, alpha).
    pub mixup_alpha: f64,
    /// Mix embeddings as their features are mixed. The recipe leaves them alone.
    pub mixup_embeddings: bool,
    /// Each clip is rolled in time, with its targets, by up to this long either way.
    pub frame_shift_seconds: f64,
    /// FilterAugment: each clip gets a random frequency response within this many decibels either way.
    pub filter_db: f64,
    /// The longest stretch of time that a mask blanks.
    pub time_mask_seconds: f64,
    /// The most mel bands that a mask blanks.
    pub frequency_mask_bands: usize,
    /// The masks of each of those two kinds in a clip.
    pub masks: usize,
}

impl Default for Augment {
    fn default() -> Self {
        Self {
            mixup: Mixup::Soft,
            mixup_probability: 0.5,
            mixup_alpha: 0.2,
            mixup_embeddings: false,
            frame_shift_seconds: 0.0,
            filter_db: 0.0,
            time_mask_seconds: 0.0,
            frequency_mask_bands: 0,
            masks: 1,
        }
    }
}

/// The kind of mixup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mixup {
    /// Targets are mixed with the features' weights.
    Soft,
    /// A target is on if it is on in either clip.
    Hard,
    /// No mixup.
    Off,
}

/// From frame scores to events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Postprocess {
    /// The median filter.
    pub median: Median,
    /// The threshold of the F1 scores.
    pub threshold: f64,
    /// A second post-processing, tuned on validation data and reported beside this one.
    pub tune: Tune,
}

impl Default for Postprocess {
    fn default() -> Self {
        Self { median: Median::All(Median::RECIPE_WIDTH), threshold: 0.5, tune: Tune::None }
    }
}

/// Widths of the median filter, in frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a width in frames, or a table from class to width")]
pub enum Median {
    /// The same for every class.
    All(usize),
    /// By class name. A class that is left out gets the recipe's width.
    PerClass(BTreeMap<String, usize>),
}

impl Median {
    const RECIPE_WIDTH: usize = 7;

    /// The width of each of `classes`.
    pub fn widths(&self, classes: &[String]) -> Vec<usize> {
        let width = |class| match self {
            Self::All(width) => *width,
            Self::PerClass(widths) => widths.get(class).copied().unwrap_or(Self::RECIPE_WIDTH),
        };
        classes.iter().map(width).collect()
    }

    /// The classes that are given a width of their own.
    pub fn named_classes(&self) -> Vec<&str> {
        match self {
            Self::All(_) => Vec::new(),
            Self::PerClass(widths) => widths.keys().map(String::as_str).collect(),
        }
    }
}

/// What is tuned on validation data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tune {
    /// Nothing.
    None,
    /// A median width for each class.
    Median,
    /// Change-detection sound event bounding boxes.
    Csebb,
}

/// Switches that bring back two of the recipe's oddities, for comparison with published scores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Ignore detections in clips without events, but still count those clips' duration. The recipe does.
    pub drop_eventless_clips: bool,
    /// End scores where the recording ends. The recipe keeps detections in a short clip's padding.
    pub cut_at_duration: bool,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { drop_eventless_clips: false, cut_at_duration: true }
    }
}
