//! The `embedding` table: which frozen embedding a network gets, and how.

use serde::{Deserialize, Serialize};

/// How an embedding joins the output of the convolution blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fusion {
    /// One vector for the clip, shrunk and joined to every frame.
    Global,
    /// A GRU reads the sequence, and its last output is joined as a global embedding is.
    Frame,
    /// The sequence is averaged into the network's frames.
    Pool1d,
    /// Each of the network's frames takes the nearest step of the sequence.
    Interpolate,
}
