//! What is wrong with a sweep file, and where.

use std::fmt;
use std::path::{Path, PathBuf};

/// A sweep file that cannot be used. It is always the input that is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// The sweep file.
    pub path: PathBuf,
    /// Counted from 1; absent when the fault is something that the file leaves out.
    pub line: Option<usize>,
    /// The cause.
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.path.display(), self.message)
    }
}

/// An [`Error`] whose place is still a byte offset.
pub(crate) struct Fault {
    pub offset: Option<usize>,
    pub message: String,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Self {
        Self { offset: None, message: message.into() }
    }

    pub fn at<T>(place: &toml::Spanned<T>, message: impl Into<String>) -> Self {
        Self { offset: Some(place.span().start), message: message.into() }
    }

    pub fn locate(self, path: &Path, text: &str) -> Error {
        let line =
            self.offset.map(|offset| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        // The message quotes the file, which must not be able to drive a terminal.
        Error { path: path.to_owned(), line, message: self.message.replace(char::is_control, " ") }
    }
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        Self { offset: error.span().map(|span| span.start), message: error.message().to_owned() }
    }
}
