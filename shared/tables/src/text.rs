//! From a file to its text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::MAX_TABLE_BYTES;
use crate::error::{Error, Result};

/// Gives a file's text to `read`.
pub(crate) fn with_text<T>(path: &Path, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    with_any_text(path, |text, malformed| malformed.map_or_else(|| read(text), Err))
}

/// Gives a file's text to `read` even if it is not UTF-8, and then with the error. Such text can still show whether
/// the file was meant as a table.
pub(crate) fn with_any_text<T>(
    path: &Path,
    read: impl FnOnce(&str, Option<Error>) -> Result<T>,
) -> Result<T> {
    let bytes = read_bytes(path).map_err(|cause| Error::in_file(path, format!("cannot be read: {cause}")))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let malformed = is_malformed.then(|| {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        Error::at_line(path, line, "this is not UTF-8 text; save the table as UTF-8 TSV or CSV")
    });
    read(&text, malformed)
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = || std::io::Error::other(format!("it is larger than {} GiB", MAX_TABLE_BYTES >> 30));
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    // A pipe has no size until it has been read.
    if file.take(MAX_TABLE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    Ok(bytes)
}
