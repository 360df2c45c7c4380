//! The sweep file, and the [`Settings`] of each trial that it describes.
//!
//! ```
//! let text = r#"
//!     name = "dropout"
//!     data.root = "desed"
//!     space = { "model.dropout" = [0.3, 0.5] }
//! "#;
//! let sweep = sedcoord_sweep::Sweep::parse(text, "/lab/sweep.toml".as_ref())?;
//! assert_eq!(sweep.trials()[0].settings.model.dropout, 0.3);
//! # Ok::<(), sedcoord_sweep::Error>(())
//! ```

mod additions;
mod data;
mod defaults;
mod document;
mod embedding;
mod error;
mod extractor;
mod geometry;
mod identity;
mod keys;
mod lists;
mod range;
mod rerun;
mod scheduling;
mod schema;
mod search;
mod settings;
mod space;
mod start;
mod sweep;
mod validate;
mod variant;
mod warnings;

pub use additions::known_additions;
pub use data::{Data, Missing, Source, SplitBy};
pub use embedding::{Embedding, Fusion};
pub use error::Error;
pub use extractor::{Extractor, ExtractorKind, Tap, Vector};
pub use geometry::Geometry;
pub use identity::TaskKind;
pub use scheduling::{DeviceKind, Requires, Scheduling};
pub use schema::schema;
pub use search::{EarlyStopping, Method, Search};
pub use settings::{
    Augment, Features, LrDecay, Median, Meter, Metrics, Mixup, Model, Network, Postprocess, Precision,
    Select, SelectMetric, Settings, Train, Tune,
};
pub use start::Start;
pub use sweep::{Sweep, Trial, VariantSearch};
pub use validate::Invalid;
