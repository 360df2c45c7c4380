//! How commands that are given a state folder find the `coord run` that is using it.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use sedcoord_proto::access::{Access, Token};

const FILE_NAME: &str = "running";

/// A private file with the run's address and token. Its lock tells it from one that a killed run has left.
pub(super) struct Signpost {
    path: PathBuf,
    _locked: File,
}

impl Signpost {
    /// The caller holds the state folder's own lock.
    pub fn put_up(state: &Path, address: &str, secret: &str) -> io::Result<Self> {
        let path = state.join(FILE_NAME);
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        writeln!(file, "{address} {secret}")?;
        file.lock()?;
        Ok(Self { path, _locked: file })
    }

    /// The way to the run that is using `state`, if one is.
    pub fn read(state: &Path) -> anyhow::Result<Option<Access>> {
        let Ok(file) = File::open(state.join(FILE_NAME)) else { return Ok(None) };
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        let text = io::read_to_string(file)?;
        let (address, secret) = text.split_once(' ').unwrap_or_default();
        Ok(Some(Access::new(&[address.to_owned()], Token::new(secret)?, &Default::default())?))
    }
}

impl Drop for Signpost {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}
