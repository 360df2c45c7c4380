//! The options of `coord embed`.

use std::path::PathBuf;

use clap::ValueEnum;
use sedcoord_sweep::{Extractor, ExtractorKind, Tap, Vector};

use crate::{DeviceName, PrecisionName};

/// Write a frozen network's embeddings of audio files
#[derive(Debug, clap::Args)]
pub struct Args {
    /// What embeds them.
    #[command(flatten)]
    pub choice: Choice,
    /// Audio files, each of which gives one row
    #[arg(required = true)]
    pub audio: Vec<PathBuf>,
    /// The file to write
    #[arg(long, value_name = "FILE.safetensors")]
    pub out: PathBuf,
    /// `auto` is bfloat16 where the device has it
    #[arg(long, value_enum, default_value_t = PrecisionName::Auto)]
    pub precision: PrecisionName,
    /// `cpu` or `cuda:0` [default: the GPU if there is one]
    #[arg(long)]
    pub device: Option<DeviceName>,
}

/// The network, and what to take from it.
#[derive(Debug, clap::Args)]
pub struct Choice {
    /// The network
    #[arg(long, value_enum, ignore_case = true)]
    extractor: KindName,
    /// A file, a folder that `transformers` saved, or hf://OWNER/NAME
    #[arg(long, value_name = "FILE")]
    weights: PathBuf,
    /// Compute just one of the two embeddings
    #[arg(long, value_enum)]
    pub only: Option<OutputName>,
    #[command(flatten)]
    details: Details,
}

/// How an extractor is used, where that is not the usual way.
#[derive(Debug, Default, PartialEq, clap::Args)]
pub struct Details {
    /// Cnn14's block (1 to 6) or AST's layer (1 to 12) [default: the last, but block 3 for Cnn14's frames]
    #[arg(long)]
    layer: Option<usize>,
    /// Take the classification head's output as the global embedding
    #[arg(long)]
    logits: bool,
    /// The rate at which a TorchScript file takes its waveforms [default: 16000]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
}

/// A value of `--extractor`.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum KindName {
    #[value(alias = "cnn14")]
    Panns,
    Ast,
    Torchscript,
}

/// A value of `--only`.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum OutputName {
    Global,
    Frame,
}

impl Choice {
    /// The network, and the place in it.
    pub fn extractor(&self) -> (Extractor, Tap) {
        self.details.of(self.extractor, self.weights.clone())
    }
}

impl Details {
    /// The network of this kind with these weights, and the place in it.
    pub fn of(&self, kind: KindName, weights: PathBuf) -> (Extractor, Tap) {
        let kind = match kind {
            KindName::Panns => ExtractorKind::Panns,
            KindName::Ast => ExtractorKind::Ast,
            KindName::Torchscript => ExtractorKind::Torchscript,
        };
        let vector = if self.logits { Vector::Logits } else { Vector::Pooled };
        (Extractor { kind, weights, sample_rate: self.sample_rate }, Tap { layer: self.layer, vector })
    }
}
