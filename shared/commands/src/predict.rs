//! The options of `coord predict`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};
use sedcoord_sweep::{Fusion, Network};

use crate::embed::{Details, KindName};
use crate::{DeviceName, PrecisionName};

/// Print the events that a trained model finds in audio files
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A sedcoord model, or a checkpoint or state dict of the DCASE recipe's CRNN
    pub model: PathBuf,
    /// Audio files of any length, or folders of them
    #[arg(required = true)]
    pub audio: Vec<PathBuf>,
    /// Average the scores with another model's. Give it once for each
    #[arg(long = "with", value_name = "MODEL")]
    pub others: Vec<PathBuf>,
    /// Also write each clip's unfiltered frame scores to a table in this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub scores: Option<PathBuf>,
    /// Also write each clip's events to a label file for Audacity in this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub audacity: Option<PathBuf>,
    /// Replace label files that exist, and tables that hold something else than these classes' scores
    #[arg(long)]
    pub overwrite: bool,
    /// Which of the model's networks [default: the student]
    #[arg(long, value_enum, ignore_case = true)]
    pub network: Option<NetworkName>,
    /// The score above which a frame is part of an event [default: the model's, else 0.5]
    #[arg(long, value_parser = |text: &str| within(text, 0.0..=1.0))]
    pub threshold: Option<f64>,
    /// What is done to the scores before the threshold [default: tuned if the model has one, else median]
    #[arg(long, value_enum, ignore_case = true)]
    pub postprocess: Option<PostprocessName>,
    /// The share of a window that the next one covers too, in a recording longer than one
    #[arg(long, default_value_t = sedcoord_sweep::Geometry::DEFAULT_OVERLAP, value_parser = |text: &str| within(text, 0.0..=0.9))]
    pub overlap: f64,
    /// The weights of the model's extractor [default: where they were in training]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// `auto` is bfloat16 where the device has it [default: as in training, else auto]
    #[arg(long, value_enum)]
    pub precision: Option<PrecisionName>,
    /// `cpu` or `cuda:0` [default: the GPU if there is one]
    #[arg(long)]
    pub device: Option<DeviceName>,
    /// Print JSON instead of a table
    #[arg(long)]
    pub json: bool,
    /// What the recipe's files do not say.
    #[command(flatten, next_help_heading = "For the recipe's checkpoints and state dicts")]
    pub foreign: Foreign,
}

/// What a file that sedcoord did not write leaves unsaid.
#[derive(Debug, clap::Args)]
pub struct Foreign {
    /// The names of the outputs, in order [default: DESED's ten]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub classes: Option<Vec<String>>,
    /// Whether its features were scaled to [-1, 1], as by the recipe since April 2024, and not to [0, 1]
    #[arg(long, value_name = "BOOL")]
    pub signed_input: Option<bool>,
    /// The network whose embeddings it fuses
    #[arg(long, value_enum, ignore_case = true, requires = "weights")]
    pub extractor: Option<KindName>,
    /// How it fuses them, where neither its tensors nor its settings tell
    #[arg(long, value_enum, ignore_case = true, requires = "extractor")]
    pub fusion: Option<AlignmentName>,
    /// The rest of the extractor's description.
    #[command(flatten)]
    pub details: Details,
}

impl Foreign {
    /// Whether none of these options is given.
    pub fn is_empty(&self) -> bool {
        let Self { classes, signed_input, extractor, details, .. } = self;
        classes.is_none() && signed_input.is_none() && extractor.is_none() && *details == Details::default()
    }
}

/// A value of `--network`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum NetworkName {
    Student,
    Teacher,
}

impl From<NetworkName> for Network {
    fn from(name: NetworkName) -> Network {
        match name {
            NetworkName::Student => Network::Student,
            NetworkName::Teacher => Network::Teacher,
        }
    }
}

/// A value of `--postprocess`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PostprocessName {
    Tuned,
    Median,
    None,
}

/// A value of `--fusion`: the two fusions that have the same tensors.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum AlignmentName {
    Pool1d,
    Interpolate,
}

impl From<AlignmentName> for Fusion {
    fn from(name: AlignmentName) -> Fusion {
        match name {
            AlignmentName::Pool1d => Fusion::Pool1d,
            AlignmentName::Interpolate => Fusion::Interpolate,
        }
    }
}

fn within(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let value = text.parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
}
