//! Sound event detection metrics: PSDS, the F1 scores, post-processing and confidence intervals.
//!
//! ```
//! use sedcoord_metrics::{Clip, Criteria, Event, FrameScores, PostProcess, Truth};
//!
//! let bark = Event { class: 0, onset: 1.0, offset: 3.0 };
//! let clip = Clip { name: "a.wav".into(), duration: 4.0, events: vec![bark] };
//! let truth = Truth::new(vec!["Dog".into()], [clip])?;
//!
//! let output = FrameScores::new([0.0, 1.0, 2.0, 3.0, 4.0].into(), &[0.1, 0.9, 0.8, 0.2])?;
//! let frames = PostProcess::median(truth.classes(), &[3]).apply(truth.classes(), vec![output])?;
//!
//! assert_eq!(sedcoord_metrics::psds(&truth, &frames, &Criteria::SCENARIO_1)?, Some(1.0));
//! assert_eq!(sedcoord_metrics::score(&truth, &frames, 0.5)?.overall.collar_f1, Some(1.0));
//! # Ok::<(), sedcoord_metrics::Error>(())
//! ```
//!
//! Every metric is made in two stages. `count` judges each clip's detections once; `roc` and `f1` then add the
//! counts up under a weight for each clip, which is all that a bootstrap sample repeats.
//!
//! A class that the ground truth never annotates has no recall. Its own scores are `None`, and it is left out of
//! PSDS and of the macro means; its detections count only as false positives in the micro F1 scores.

mod bootstrap;
mod confusion;
mod count;
mod criteria;
mod detections;
mod error;
mod evaluation;
mod event;
mod f1;
pub mod files;
mod frames;
mod postprocess;
mod ranked;
mod roc;
mod scores;
mod tags;
mod truth;

pub use bootstrap::{Bootstrap, Difference, Interval, MAX_BOOTSTRAP_SAMPLES};
pub use confusion::{Confusion, confusion};
pub use criteria::Criteria;
pub use detections::Detections;
pub use error::{Error, Result};
pub use evaluation::{Evaluation, Options, Output, intersection_f1, psds, score};
pub use event::{Event, Repairs};
pub use f1::{BestF1, Counts, F1Kind, best_f1};
pub use frames::FrameScores;
pub use postprocess::{Csebb, MAX_MEDIAN_WIDTH, PerClass, PostProcess, TuneMethod, tune};
pub use roc::{Curve, Roc};
pub use scores::{Metric, Metrics, MicroF1, Scores};
pub use tags::tag_f1;
pub use truth::{Clip, Truth};
