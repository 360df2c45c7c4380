//! The DCASE 2022 CRNN and its mean-teacher training step.
//!
//! There is one network and one step. A [`Path`] only chooses how the convolution blocks and the GRU are computed.
//! Failures of libtorch or of the device are panics, as they are in `tch`.

mod collective;
mod input;
mod mels;
mod network;
mod path;
pub mod self_check;
pub mod training;

pub use collective::{Alone, Collective};
pub use input::{FrontEnd, scaled};
pub use mels::Mels;
pub use network::{Crnn, Prediction, Weights};
pub use path::Path;
