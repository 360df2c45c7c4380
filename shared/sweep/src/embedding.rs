//! The `embedding` table: which frozen embedding a network gets, and how.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Extractor, Settings, Tap, Vector};

/// A frozen embedding that the network fuses with its own features.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Embedding {
    /// The name of a table under `extractors`.
    pub extractor: String,
    /// How it joins the network.
    pub fusion: Fusion,
    /// Cnn14's block or AST's layer, counted from 1. By default the last, but block 3 for Cnn14's frames.
    #[serde(default)]
    pub layer: Option<usize>,
    /// What a global embedding is.
    #[serde(default)]
    pub vector: Vector,
}

/// How an embedding joins the output of the convolution blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fusion {
    /// One vector for the clip, shrunk and joined to every frame.
    Global,
    /// A GRU reads the sequence, and its last output is joined as a global embedding is.
    Frame,
    /// The sequence is averaged into the network's frames.
    Pool1d,
    /// Each of the network's frames takes the nearest step of the sequence.
    Interpolate,
}

impl Embedding {
    /// Where in the extractor it is taken.
    pub fn tap(&self) -> Tap {
        Tap { layer: self.layer, vector: self.vector }
    }
}

impl Settings {
    /// The embedding that the network fuses and the extractor that makes it, if there is one.
    pub fn embedded(&self) -> Option<(&Embedding, &Extractor)> {
        let embedding = self.embedding.as_ref()?;
        Some((embedding, self.extractors.get(&embedding.extractor)?))
    }

    /// The settings that decide the embedding, or `null`. The extractor's name and path are not among them:
    /// the caller adds a digest of the weights.
    pub fn embedding_identity(&self) -> Value {
        json!(self.embedded().map(|(embedding, extractor)| json!({
            "extractor": extractor.kind,
            "sample_rate": extractor.rate(),
            "fusion": embedding.fusion,
            "layer": embedding.layer,
            "vector": embedding.vector,
        })))
    }
}
