//! Why data cannot be used, sorted by who can mend it.

use std::path::{Path, PathBuf};

/// The result of reading data.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure to read or make data.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's files or settings are wrong. Trying again will not help.
    #[error(transparent)]
    Input(#[from] sedcoord_tables::Error),
    /// This machine's copy of a file is not the one in the manifest. Another machine's may be.
    #[error("{} is not the file that was inspected: {cause}", path.display())]
    Stale {
        /// The audio file.
        path: PathBuf,
        /// How it differs.
        cause: String,
    },
    /// This machine could not store something, as when its disk is full.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl Error {
    pub(crate) fn input(path: &Path, cause: impl ToString) -> Self {
        sedcoord_tables::Error::in_file(path, cause).into()
    }

    /// For `map_err` on an operation that stores something at `path`.
    pub fn writing(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }
}

impl From<sedcoord_audio::Error> for Error {
    fn from(error: sedcoord_audio::Error) -> Self {
        Self::input(&error.path, error.reason())
    }
}
