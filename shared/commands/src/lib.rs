//! The commands that `coord` hands to `coord-worker`. Both parse them, so help and completions need no libtorch.

mod compute;
pub mod embed;
pub mod predict;

pub use compute::{DeviceName, PrecisionName};

/// The release of libtorch that the worker is built with and runs on.
pub const LIBTORCH_RELEASE: &str = "2.11";
