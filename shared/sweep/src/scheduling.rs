//! Where and when jobs run. None of it changes a result, so none of it is part of a task's identity.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::validate::{require, within};

/// A sweep's standing among the others on a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    /// A sweep with a higher priority takes every free device first. It stops no running task.
    pub priority: i32,
    /// Sweeps of one owner and priority get devices in proportion to this.
    pub share: u32,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self { priority: 0, share: 1 }
    }
}

impl Scheduling {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        within("scheduling.priority", self.priority, -1000..=1000)?;
        within("scheduling.share", self.share, 1..=1000)
    }
}

/// What each of a job's devices must be.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Requires {
    /// The least memory, in gigabytes as the device is sold. For a CPU slot it is the machine's.
    pub memory_gb: Option<u32>,
    /// Whole words of the model's name, in any letter case: `A100` is in `NVIDIA A100-SXM4-80GB`, and `A10` is not.
    pub model: Option<String>,
    /// Unless it is given, a job takes a GPU, or a CPU slot where no GPU worker has registered.
    pub kind: Option<DeviceKind>,
}

/// A kind of compute device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeviceKind {
    /// A CPU slot.
    Cpu,
    /// An NVIDIA GPU.
    #[serde(alias = "gpu", alias = "GPU")]
    Cuda,
}

impl Requires {
    /// Whether a device has the model and the memory that are asked for.
    pub fn admits(&self, model: &str, memory_gb: u32) -> bool {
        let has_words = |wanted: &String| {
            let (wanted, words) = (words(wanted), words(model));
            (0..words.len()).any(|start| words[start..].starts_with(&wanted))
        };
        memory_gb >= self.memory_gb.unwrap_or(0) && self.model.as_ref().is_none_or(has_words)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        within("requires.memory_gb", self.memory_gb.unwrap_or(1), 1..=8192)?;
        let is_name = |model: &String| !words(model).is_empty() && model.len() <= 128;
        require("requires.model", self.model.as_ref().is_none_or(is_name), || {
            "must be some words of a device's model, as `coord workers` shows it".into()
        })
    }
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

impl fmt::Display for Requires {
    /// Such as `a GPU named "A100" with 40 GB or more`.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.kind {
            None => "a device",
            Some(DeviceKind::Cpu) => "a CPU slot",
            Some(DeviceKind::Cuda) => "a GPU",
        })?;
        self.model.iter().try_for_each(|model| write!(formatter, " named {model:?}"))?;
        self.memory_gb.iter().try_for_each(|memory| write!(formatter, " with {memory} GB or more"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_matched_by_whole_words() {
        let admits = |model: &str| {
            Requires { model: Some(model.into()), ..Requires::default() }.admits("NVIDIA A100-SXM4-80GB", 85)
        };
        assert_eq!(
            ["a100", " A100 SXM4", "80GB", "A10", "A100 80GB"].map(admits),
            [true, true, true, false, false]
        );
    }
}
