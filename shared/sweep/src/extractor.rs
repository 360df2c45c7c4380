//! A frozen network that turns audio into embeddings, and the place in it that they are taken from.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A frozen network and its weights.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extractor {
    /// Which network.
    pub kind: ExtractorKind,
    /// A file, a folder that `transformers` saved, or `hf://OWNER/NAME[@REVISION][/FILE]`.
    pub weights: PathBuf,
    /// The rate in hertz at which a TorchScript file takes its waveforms. 16 000 if not given.
    #[serde(default)]
    pub sample_rate: Option<u32>,
}

/// The networks that can be extractors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExtractorKind {
    /// PANNs' Cnn14 for 16 kHz.
    Panns,
    /// The Audio Spectrogram Transformer.
    Ast,
    /// Any program from waveforms to embeddings.
    Torchscript,
}

/// Where in the network an embedding is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tap {
    /// Cnn14's block or AST's layer, counted from 1. If not given, the last; but block 3 for Cnn14's frames.
    pub layer: Option<usize>,
    /// What the global embedding is.
    pub vector: Vector,
}

/// The choices of global embedding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Vector {
    /// The layer's output, pooled over the clip.
    #[default]
    Pooled,
    /// The output of the trained classification head, before its sigmoid.
    Logits,
}

impl Extractor {
    /// The rate that Cnn14 and AST were trained at.
    pub const USUAL_SAMPLE_RATE: u32 = 16_000;

    /// The rate in hertz of the waveforms that it takes.
    pub fn rate(&self) -> u32 {
        self.sample_rate.unwrap_or(Self::USUAL_SAMPLE_RATE)
    }

    /// What follows `hf://`, if the weights are on the Hugging Face Hub.
    pub fn hub_reference(&self) -> Option<&str> {
        self.weights.to_str()?.strip_prefix("hf://")
    }

    /// Checks what can be checked without the weights. The error is a sentence for the user.
    pub fn check(&self, tap: Tap) -> Result<(), String> {
        let (kind, rate) = (self.kind, self.rate());
        if !(1000..=384_000).contains(&rate) {
            return Err(format!("an extractor's sample rate must be 1000 to 384000 Hz, not {rate}"));
        }
        let Some(layers) = kind.layers() else {
            let refusal = "a TorchScript file decides its own output, so it has no layer or logits to choose";
            return if tap == Tap::default() { Ok(()) } else { Err(refusal.into()) };
        };
        if rate != Self::USUAL_SAMPLE_RATE {
            return Err(format!("{kind} works at 16000 Hz, not {rate}; audio is resampled for it"));
        }
        match tap.layer {
            Some(layer) if !(1..=layers).contains(&layer) => {
                Err(format!("{kind} has layers 1 to {layers}, not {layer}"))
            }
            Some(layer) if layer < layers && tap.vector == Vector::Logits => {
                Err(format!("the logits of {kind} follow layer {layers}, not {layer}"))
            }
            _ => Ok(()),
        }
    }
}

impl ExtractorKind {
    /// How many blocks or layers a [`Tap`] can choose from.
    pub fn layers(self) -> Option<usize> {
        match self {
            ExtractorKind::Panns => Some(6),
            ExtractorKind::Ast => Some(12),
            ExtractorKind::Torchscript => None,
        }
    }
}

impl fmt::Display for ExtractorKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            ExtractorKind::Panns => "panns",
            ExtractorKind::Ast => "ast",
            ExtractorKind::Torchscript => "torchscript",
        })
    }
}
