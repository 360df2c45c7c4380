//! The one kind of failure: something is wrong with a file.

use std::path::{Path, PathBuf};

/// The result of reading a table.
pub type Result<T> = std::result::Result<T, Error>;

/// A file that cannot be used. Trying again will not help. It prints as `path:line: cause`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    /// The file or folder.
    pub path: PathBuf,
    /// The line, counted from 1, unless the whole file is at fault.
    pub line: Option<usize>,
    /// What is wrong, for the user.
    pub cause: String,
}

impl Error {
    /// An error about a whole file.
    pub fn in_file(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), line: None, cause: cause.to_string() }
    }

    /// An error about one line of a file.
    pub fn at_line(path: &Path, line: usize, cause: impl ToString) -> Self {
        Self { line: Some(line), ..Self::in_file(path, cause) }
    }
}

/// Users' text as a message shows it: quoted, with control characters escaped, and cut if long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// How many `names` there are, with the first few, as in `4 (a, b, c, …)`.
pub fn counted(names: &[impl AsRef<str>]) -> String {
    let shown = Vec::from_iter(names.iter().take(3).map(|name| name.as_ref().replace(char::is_control, " ")));
    let more = if shown.len() < names.len() { ", …" } else { "" };
    format!("{} ({}{more})", names.len(), shown.join(", "))
}
