//! Mean-teacher training: a [`Schedule`] plans steps from the seed alone, and a [`Trainer`] takes them.

mod adam;
mod batch;
mod distortion;
mod loss;
mod schedule;
mod step;
mod trainer;

pub use adam::Adam;
pub use batch::Examples;
pub use loss::Losses;
pub use schedule::{Mix, Plan, Schedule};
pub use step::State;
pub use trainer::Trainer;
