//! The whole product, used as a researcher uses it.

mod bad_input;
mod checkpoints;
mod cluster;
mod embeddings;
mod jobs;
mod predict;
mod ranks;
mod recipe;
mod search;
mod start;
