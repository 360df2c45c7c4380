//! Mel features and embeddings on disk, made once however many jobs want them.
//!
//! A *collection* holds the rows that one choice of settings gives. In it a set is cut into shards, each named by a
//! digest of its audio. Errors are those of [`sedcoord_data`]: audio that is no longer the manifest's is
//! [`Stale`](sedcoord_data::Error::Stale).

mod collection;
mod embeddings;
mod mels;
mod shard;
mod upkeep;

pub use embeddings::{Embeddings, Survey};
pub use mels::Mels;
pub use upkeep::{Entry, list};
