//! The whole product, used as a researcher uses it.

mod bad_input;
mod checkpoints;
mod cluster;
mod deploy;
mod embeddings;
mod export;
mod install;
mod jobs;
mod own_data;
mod predict;
mod ranks;
mod recipe;
mod released;
mod report;
mod search;
mod slurm;
mod start;
mod tutorial;
mod weights;
mod workers;
