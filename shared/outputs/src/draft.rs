//! A file for the user that appears whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

/// A file being written. It is discarded unless it is [kept](Draft::keep).
pub struct Draft {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
}

impl Draft {
    /// Starts the file that will replace `path`, and makes its folder. The umask sets its mode.
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let create = || {
            // Renaming would put a file in the place of a device such as /dev/null.
            if path.metadata().is_ok_and(|existing| !existing.is_file()) {
                return Err(io::Error::other("it is not a file"));
            }
            let folder = std::path::absolute(path)?.with_file_name("");
            fs::create_dir_all(&folder)?;
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
        };
        Ok(Self { path: path.into(), file: BufWriter::new(create().with_context(|| unwritable(path))?) })
    }

    /// Adds to the file.
    pub fn add(&mut self, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
        self.file.write_all(bytes.as_ref()).with_context(|| unwritable(&self.path))
    }

    /// Gives the file its name.
    pub fn keep(self) -> anyhow::Result<()> {
        let keep =
            || anyhow::Ok(self.file.into_inner().map_err(|error| error.into_error())?.persist(&self.path)?);
        keep().map(drop).with_context(|| unwritable(&self.path))
    }

    /// Replaces `path` with `bytes`.
    pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
        let mut draft = Self::new(path)?;
        draft.add(bytes)?;
        draft.keep()
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
