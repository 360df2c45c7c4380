//! The files that tasks make, in a private folder: `artifacts/TASK/ATTEMPT/NAME` under the state folder.
//!
//! Each attempt writes under its own number, so a stale one can never overwrite a valid file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sedcoord_data::create_private_dir;
use sedcoord_proto::Artifact;
use sedcoord_proto::artifact::is_plain_name;
use tempfile::NamedTempFile;

/// The artifact folder of one state folder.
#[derive(Debug, Clone)]
pub struct Artifacts {
    root: PathBuf,
}

impl Artifacts {
    /// Touches nothing.
    pub fn in_state(state: &Path) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(state)?.join("artifacts") })
    }

    /// Discards uploads that a crash cut short. The caller holds the state folder's lock.
    pub fn prepare(&self) -> anyhow::Result<()> {
        if self.incoming().exists() {
            fs::remove_dir_all(self.incoming())?;
        }
        Ok(create_private_dir(&self.incoming())?)
    }

    /// `None` if the artifact's names would lead out of the folder.
    pub fn path(&self, artifact: &Artifact) -> Option<PathBuf> {
        let Artifact { task, attempt, name } = artifact;
        (is_plain_name(task) && is_plain_name(name))
            .then(|| self.root.join(task).join(attempt.to_string()).join(name))
    }

    /// A file to receive an upload in, which is removed unless it is given to [`Artifacts::keep`].
    pub fn receive(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.incoming())
    }

    /// Moves a whole upload to `path`, and returns once it would survive a power cut.
    pub fn keep(&self, upload: NamedTempFile, path: &Path) -> anyhow::Result<()> {
        upload.as_file().sync_all()?;
        create_private_dir(path.parent().unwrap_or(&self.root))?;
        upload.persist(path)?;
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Failing to is no harm beyond the space, so it is only logged.
    pub fn remove(&self, artifact: &Artifact) {
        if let Some(Err(error)) = self.path(artifact).map(fs::remove_file) {
            tracing::warn!("cannot remove an outdated {}: {error}", artifact.name);
        }
    }

    fn incoming(&self) -> PathBuf {
        self.root.join(".incoming")
    }
}
