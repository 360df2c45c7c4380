//! The files that jobs and commands write, for programs with libtorch and without.

mod detail;
mod draft;
mod frame_scores;
pub mod model;
pub mod tables;
pub mod tensors;

pub use detail::{Detail, NetworkDetail, Scenario};
pub use draft::Draft;
pub use frame_scores::{ClipScores, SetScores, for_metrics};
