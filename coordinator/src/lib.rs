//! The coordinator and the `coord` command.
//!
//! Decisions are pure: the [`planner`] says which tasks a sweep wants, the [`scheduler`] where they run, and
//! [`cluster`] joins the two. The [`server`] puts I/O around them, and commits their records to the [`store`]
//! before it tells anyone anything.

pub mod artifacts;
pub mod cli;
pub mod cluster;
mod forecast;
mod init;
pub mod job_files;
pub mod planner;
pub mod results;
pub mod scheduler;
pub mod score;
mod score_files;
pub mod server;
pub mod status;
pub mod store;
mod table;
#[cfg(test)]
mod testing;

/// The user's input is wrong, which calls for exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

impl BadInput {
    /// With the messages of `error` and its causes.
    pub fn of(error: impl Into<anyhow::Error>) -> Self {
        Self(format!("{:#}", error.into()))
    }
}
