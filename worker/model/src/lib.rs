//! The DCASE 2022 CRNN and its mean-teacher training step.
//!
//! There is one network and one step. A [`Path`] only chooses how the convolution blocks and the GRU are computed.
//! Failures of libtorch or of the device are panics, as they are in `tch`.

mod collective;
mod embedding;
mod input;
mod network;
mod path;
mod rows;
pub mod self_check;
pub mod training;

pub use collective::{Alone, Collective};
pub use embedding::{EmbeddingShape, aligned};
pub use input::{FrontEnd, scaled};
pub use network::{Crnn, Input, Prediction, Sizes, Weights};
pub use path::Path;
pub use rows::{RowSource, Rows};
