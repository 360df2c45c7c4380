//! What `coord doctor` finds. The worker finds some of it, and hands it over as JSON.

use serde::{Deserialize, Serialize};

/// The state of one thing that sedcoord needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    /// Such as `libtorch`.
    pub subject: String,
    /// Whether jobs can run as they should.
    pub state: State,
    /// What was found and, unless all is well, what to do.
    pub detail: String,
}

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// All is well.
    Ok,
    /// Jobs run, but more slowly or with poorer figures.
    Warning,
    /// Jobs do not run.
    Fault,
}

impl State {
    /// A finding in this state.
    pub fn of(self, subject: &str, detail: impl Into<String>) -> Finding {
        Finding { subject: subject.into(), state: self, detail: detail.into() }
    }
}
