//! The options that say where and how a command computes.

use std::str::FromStr;

use sedcoord_sweep::Precision;

/// A value of `--device`, or one entry of `--devices`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeviceName {
    /// A share of the CPU.
    Cpu,
    /// A GPU, by its place among those that CUDA shows.
    Cuda(usize),
}

impl FromStr for DeviceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse().ok())
                .map(Self::Cuda)
                .ok_or("a device is `cpu` or `cuda:N`"),
        }
    }
}

/// A value of `--precision`.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum PrecisionName {
    Auto,
    F32,
}

impl From<PrecisionName> for Precision {
    fn from(name: PrecisionName) -> Precision {
        match name {
            PrecisionName::Auto => Precision::Auto,
            PrecisionName::F32 => Precision::F32,
        }
    }
}
