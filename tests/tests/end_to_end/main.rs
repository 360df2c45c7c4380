//! The whole product, used as a researcher uses it.

mod bad_input;
mod cluster;
mod embeddings;
mod jobs;
mod ranks;
