//! The `train` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::lists;

/// The training schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Train {
    /// Epochs in all. With 0, the weights under `start` are only evaluated.
    pub epochs: u32,
    /// Epochs over which the learning rate and the consistency weight ramp up. By default a quarter of `epochs`.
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
