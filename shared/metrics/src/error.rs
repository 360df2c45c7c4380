//! Why something cannot be scored.

/// The result of building or scoring inputs.
pub type Result<T> = std::result::Result<T, Error>;

/// Input that cannot be scored. Trying again will not help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file is at fault.
    #[error(transparent)]
    File(#[from] sedcoord_tables::Error),
    /// Values given in memory, or settings, are at fault.
    #[error("{0}")]
    Invalid(String),
}

/// Fails with `cause` unless `condition` holds.
pub(crate) fn require(condition: bool, cause: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(cause())) }
}
