//! Which trial to try next, and which to stop early. Every function is pure, and higher scores are better.
//!
//! ```
//! use sedcoord_search::{Dimension, Outcome, Past, Space};
//!
//! let space = Space::new(vec![Dimension::Real { low: 1e-5, high: 1e-1, log: true }]);
//! let mut history = Vec::new();
//! for _ in 0..40 {
//!     let point = sedcoord_search::suggest(&space, 7, &history, |_| true).expect("reals do not run out");
//!     let score = -(point[0].log10() + 3.0).abs();
//!     history.push(Past { point, outcome: Outcome::Finished(score) });
//! }
//! assert!(history.iter().any(|past| (past.point[0] / 1e-3 - 1.0).abs() < 0.05));
//! ```

mod asha;
mod noise;
mod parzen;
mod space;
mod tpe;

pub use asha::{Ladder, rungs};
pub use noise::p_value;
pub use space::{Dimension, Point, Space};
pub use tpe::{Outcome, Past, STARTUP_TRIALS, suggest};
