//! The defaults that depend on other settings, or on the release under which a sweep began.
//!
//! [`Settings::default`] also fills the gaps in stored settings, so its values never change. To change a default,
//! add a [`Defaults`] version and set the key here. A sweep that has begun then keeps the version that it began with.

use serde::{Deserialize, Serialize};
use toml::de::DeTable;

use crate::document::find;
use crate::{Settings, SplitBy};

/// The warm-up is this many times shorter than the training, as the recipe's 50 epochs of 200 are.
const EPOCHS_PER_WARMUP_EPOCH: u32 = 4;

/// A version of the values that a sweep file's missing keys take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Defaults {
    /// The warm-up is 50 epochs, and held-out sets follow the classes. Sweeps that name no version have this one.
    #[default]
    V1,
    /// The warm-up is a quarter of the epochs, and held-out sets follow the tables' labels.
    V2,
}

impl Defaults {
    pub const LATEST: Self = Self::V2;

    /// The keys whose defaults are not those of `earlier`.
    pub fn changed_since(self, earlier: Self) -> &'static [&'static str] {
        if self == earlier { &[] } else { &["train.warmup_epochs", "data.split_by"] }
    }

    /// Completes the `settings` that were read from `table`.
    pub fn apply(self, table: &DeTable, Settings { data, features, train, .. }: &mut Settings) {
        let lacks = |key| find(table, key).is_none();
        if lacks("features.f_max") {
            features.f_max = f64::from(features.sample_rate) / 2.0;
        }
        let present = [&data.strong, &data.weak, &data.unlabeled].map(|pool| data.has(pool));
        // With no labelled set at all, the error is to be about the data and not the batch.
        if lacks("train.batch") && (present[0] || present[1]) {
            train.batch = std::array::from_fn(|pool| if present[pool] { train.batch[pool] } else { 0 });
        }
        if lacks("train.warmup_epochs") && self >= Self::V2 {
            train.warmup_epochs = train.epochs / EPOCHS_PER_WARMUP_EPOCH;
        }
        if lacks("data.split_by") && self < Self::V2 {
            data.split_by = SplitBy::Classes;
        }
    }
}
