//! The options that say where and how a command computes.

use std::str::FromStr;

use sedcoord_sweep::Precision;

/// Returns the variable that a process which computes must be started with, unless OpenMP has been told how to wait.
///
/// By default an idle OpenMP thread spins for milliseconds. That starves whatever shares its core, the other threads of
/// the job included, and counts as estimated energy. The library reads the variable as it loads, before `main`.
pub fn openmp_environment() -> Option<(&'static str, &'static str)> {
    const SPIN_COUNT: &str = "GOMP_SPINCOUNT";
    let is_set = [SPIN_COUNT, "OMP_WAIT_POLICY"].iter().any(|name| std::env::var_os(name).is_some());
    (!is_set).then_some((SPIN_COUNT, "300"))
}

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
