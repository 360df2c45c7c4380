//! The `[start]` table: the weights that a job begins with.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A trained model to train further or, with `train.epochs = 0`, only to evaluate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// A sedcoord model, or a checkpoint or state dict of the DCASE recipe's CRNN.
    pub weights: PathBuf,
    /// The names of its outputs in order, if the file does not give them. DESED's ten if not given.
    #[serde(default)]
    pub classes: Option<Vec<String>>,
}
