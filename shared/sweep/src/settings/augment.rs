//! The `augment` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
