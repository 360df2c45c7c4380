//! What `coord` and `coord-worker` both know of their commands. Both parse those that one hands to the other, so help
//! and completions need no libtorch.

pub mod completions;
mod compute;
pub mod embed;
pub mod finding;
pub mod predict;

pub use compute::{DeviceName, PrecisionName, openmp_environment};

/// The release of libtorch that the worker is built with and runs on.
pub const LIBTORCH_RELEASE: &str = "2.11";
