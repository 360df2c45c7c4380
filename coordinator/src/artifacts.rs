//! The files that tasks make, as `TASK/ATTEMPT/NAME` in a private folder or in S3.
//!
//! Each attempt writes under its own number, so a stale one can never overwrite a valid file. The coordinator's own
//! files of scores lie beside them, as `scores/NUMBER.jsonl`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use nix::sys::stat::{Mode, umask};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig};
use sedcoord_data::create_private_dir;
use sedcoord_proto::Artifact;
use sedcoord_proto::artifact::{CHECKPOINT, CHUNK_BYTES, PREVIOUS_CHECKPOINT, is_plain_name};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::BadInput;

/// S3 takes 10 000 parts, which at this size hold the largest artifact.
const S3_PART_BYTES: usize = 8 << 20;
/// Workers try again by themselves, so a request need not be held up for minutes.
const S3_RETRY_FOR: Duration = Duration::from_secs(10);
/// Each holds up to two parts in memory.
const LARGE_UPLOADS: usize = 12;

/// Why an artifact cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum ArtifactError {
    /// Its names would lead out of the folder.
    #[error("an artifact's name must be a plain file name")]
    NotPlain,
    /// It was never stored, or has been removed.
    #[error("{0} is not there")]
    Missing(String),
    /// Trying again may help.
    #[error("the artifact storage failed: {0}")]
    Storage(#[from] object_store::Error),
}

impl From<io::Error> for ArtifactError {
    fn from(error: io::Error) -> Self {
        object_store::Error::Generic { store: "I/O", source: error.into() }.into()
    }
}

/// Where a coordinator keeps artifacts.
#[derive(Debug, Clone)]
pub struct Artifacts {
    place: Place,
    large_uploads: Arc<Semaphore>,
    runtime: Option<Handle>,
    /// The file that shows this to be the place where the state's artifacts were stored.
    mark: Arc<OnceLock<String>>,
}

#[derive(Debug, Clone)]
enum Place {
    Folder(PathBuf),
    Bucket { url: String, store: Arc<dyn ObjectStore> },
}

impl Artifacts {
    /// The default place, `artifacts` in the state folder. Touches nothing.
    pub fn in_state(state: &Path) -> io::Result<Self> {
        Ok(Self::at(Place::Folder(std::path::absolute(state)?.join("artifacts"))))
    }

    /// At `url`, which is a folder, `file://FOLDER` or `s3://BUCKET/PREFIX`, or else in the state folder. S3 is
    /// set up by the `AWS_` variables. Touches nothing.
    pub fn open(url: Option<&str>, state: &Path) -> anyhow::Result<Self> {
        let Some(url) = url.map(str::trim).filter(|url| !url.is_empty()) else {
            return Ok(Self::in_state(state)?);
        };
        let wrong = |why: String| BadInput::of(anyhow::anyhow!("--artifacts {url}: {why}"));
        let (scheme, path) = url.split_once("://").unwrap_or(("file", url));
        let place = match scheme.to_ascii_lowercase().as_str() {
            "file" => std::path::absolute(path).map(Place::Folder).map_err(Into::into),
            "s3" => bucket(path.trim_end_matches('/')),
            _ => Err(anyhow::anyhow!("give a folder or s3://BUCKET/PREFIX")),
        };
        Ok(Self::at(place.map_err(|error| wrong(error.to_string()))?))
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            large_uploads: Semaphore::new(LARGE_UPLOADS).into(),
            runtime: Handle::try_current().ok(),
            mark: Arc::default(),
        }
    }

    /// Makes the folder, and proves that files can be stored, so that a mistake shows before anything has trained.
    /// From here on every file that the process creates is private.
    pub async fn prepare(&self) -> anyhow::Result<()> {
        let probe = Key::from(format!(".probe-{:016x}", getrandom::u64()?));
        let prepare = async {
            if let Place::Folder(root) = &self.place {
                // object_store has no setting for the modes of what it creates.
                umask(Mode::S_IRWXG | Mode::S_IRWXO);
                if !root.is_dir() {
                    create_private_dir(root)?;
                    File::open(root.parent().unwrap_or(root))?.sync_all()?;
                }
            }
            let store = self.store()?;
            store.put(&probe, Vec::new().into()).await.map_err(ArtifactError::from)?;
            store.delete(&probe).await.map_err(ArtifactError::from)?;
            anyhow::Ok(())
        };
        // object_store's messages already hold their causes.
        prepare.await.map_err(|error| anyhow::anyhow!("{error}")).with_context(|| match &self.place {
            Place::Folder(root) => format!("cannot keep artifacts in {}", root.display()),
            Place::Bucket { url, .. } => format!(
                "cannot keep artifacts in {url}; check the bucket, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, \
                 AWS_REGION, AWS_ENDPOINT and AWS_ALLOW_HTTP"
            ),
        })
    }

    /// Leaves an empty file with a new name, by which other coordinators can tell that they see the same place.
    pub async fn leave_mark(&self) -> anyhow::Result<String> {
        let mark = format!("cluster-{:016x}", getrandom::u64()?);
        self.put_mark(&mark).await?;
        Ok(mark)
    }

    /// Leaves an empty file called `mark`.
    pub async fn put_mark(&self, mark: &str) -> Result<(), ArtifactError> {
        self.store()?.put(&mark.into(), Vec::new().into()).await?;
        Ok(())
    }

    /// Names the mark that [`Artifacts::is_marked`] looks for. A state has one mark for life.
    pub fn expect_mark(&self, mark: String) {
        self.mark.get_or_init(|| mark);
    }

    /// Whether the state's mark is here. If not, a missing file may only mean a wrong option or an empty mount.
    pub async fn is_marked(&self) -> Result<bool, ArtifactError> {
        let Some(mark) = self.mark.get() else { return Ok(false) };
        let is_marked = self.has_mark(mark).await?;
        if !is_marked {
            tracing::warn!(
                "the earlier artifacts are not here, since the file {mark} is missing, so no lost file is made again. \
                 Check --artifacts and its mount. If they are gone for good, put an empty file of that name there"
            );
        }
        Ok(is_marked)
    }

    /// Whether `mark` was left here.
    pub async fn has_mark(&self, mark: &str) -> Result<bool, ArtifactError> {
        self.has(&mark.into()).await
    }

    /// The artifact's path or URL. `None` if its names would lead out of the folder.
    pub fn location(&self, artifact: &Artifact) -> Option<String> {
        let key = key(artifact).ok()?;
        Some(match &self.place {
            Place::Folder(root) => root.join(key.as_ref()).to_string_lossy().into_owned(),
            Place::Bucket { url, .. } => format!("{url}/{key}"),
        })
    }

    /// The artifact whose [`Artifacts::location`] is `location`, wherever artifacts are kept.
    pub fn locate(location: &str) -> Option<Artifact> {
        let mut parts = location.rsplit('/');
        let (name, attempt, task) = (parts.next()?.into(), parts.next()?.parse().ok()?, parts.next()?.into());
        Some(Artifact { task, attempt, name })
    }

    /// The file appears whole, and would survive a power cut, once the writer has shut down. One that is given
    /// up must be aborted.
    pub fn writer(&self, artifact: &Artifact) -> Result<BufWriter, ArtifactError> {
        let part = if matches!(self.place, Place::Folder(_)) { CHUNK_BYTES } else { S3_PART_BYTES };
        Ok(BufWriter::with_capacity(self.store()?, key(artifact)?, part).with_max_concurrency(1))
    }

    /// To be held while more than a chunk is written, so that memory does not grow with the workers.
    pub async fn turn_for_large_upload(&self) -> SemaphorePermit<'_> {
        self.large_uploads.acquire().await.expect("it is never closed")
    }

    /// The artifact's bytes, in pieces that each fit a message.
    pub async fn read(
        &self,
        artifact: &Artifact,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, ArtifactError>>, ArtifactError> {
        let payload = match self.store()?.get(&key(artifact)?).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(ArtifactError::Missing(self.location(artifact).unwrap_or_default()));
            }
            found => found?.payload,
        };
        Ok(match payload {
            GetResultPayload::Stream(pieces) => pieces.map_ok(Vec::from).err_into().boxed(),
            // object_store would go to another thread for every 8 KiB.
            GetResultPayload::File(file, _) => {
                try_unfold(tokio::fs::File::from_std(file), |mut file| async move {
                    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                    Ok((file.read_buf(&mut chunk).await? > 0).then_some((chunk, file)))
                })
                .boxed()
            }
        })
    }

    /// Whether the artifact is there.
    pub async fn exists(&self, artifact: &Artifact) -> Result<bool, ArtifactError> {
        self.has(&key(artifact)?).await
    }

    async fn has(&self, key: &Key) -> Result<bool, ArtifactError> {
        match self.store()?.head(key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// Copies within the storage: a hard link in a folder.
    pub async fn copy(&self, from: &Artifact, to: &Artifact) -> Result<(), ArtifactError> {
        Ok(self.store()?.copy(&key(from)?, &key(to)?).await?)
    }

    /// Removes the artifact in the background, and with a checkpoint the one before. Failing to is no harm beyond
    /// the space, so it is only logged.
    pub fn remove(&self, artifact: &Artifact) {
        if artifact.name == CHECKPOINT {
            self.remove(&artifact.named(PREVIOUS_CHECKPOINT));
        }
        let (Ok(store), Ok(key), Some(runtime)) = (self.store(), key(artifact), &self.runtime) else {
            return;
        };
        runtime.spawn(async move {
            match store.delete(&key).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => tracing::warn!("cannot remove the outdated {key}: {error}"),
            }
        });
    }

    /// Removes the files of all of a task's attempts.
    pub async fn remove_task(&self, task: &str) -> anyhow::Result<()> {
        anyhow::ensure!(is_plain_name(task), ArtifactError::NotPlain);
        match &self.place {
            // object_store would leave the folders, and uploads that a crash cut short.
            Place::Folder(root) => match tokio::fs::remove_dir_all(root.join(task)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            },
            Place::Bucket { store, .. } => {
                let keys = store.list(Some(&task.into())).map_ok(|object| object.location).boxed();
                Ok(store.delete_stream(keys).try_for_each(async |_| Ok(())).await?)
            }
        }
    }

    /// Stores a new file of scores, which would survive a power cut.
    pub async fn write_score_file(&self, file: u64, lines: Vec<u8>) -> Result<(), ArtifactError> {
        self.store()?.put(&score_key(file), lines.into()).await?;
        Ok(())
    }

    /// Whether that file of scores is there.
    pub async fn has_score_file(&self, file: u64) -> Result<bool, ArtifactError> {
        self.has(&score_key(file)).await
    }

    /// Some ranges of a file of scores. `None` if the file is not there.
    pub async fn read_score_file(
        &self,
        file: u64,
        ranges: &[Range<u64>],
    ) -> Result<Option<Vec<Vec<u8>>>, ArtifactError> {
        // A copy of a state folder may have been made without its artifacts.
        if matches!(&self.place, Place::Folder(root) if !root.exists()) {
            return Ok(None);
        }
        match self.store()?.get_ranges(&score_key(file), ranges).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            lines => Ok(Some(lines?.into_iter().map(Vec::from).collect())),
        }
    }

    /// Removes files of scores. Failing to is no harm beyond the space, so it is only logged.
    pub async fn remove_score_files(self, files: Vec<u64>) {
        let store: Result<Arc<dyn ObjectStore>, ArtifactError> = match &self.place {
            // The last file takes its folder with it.
            Place::Folder(root) => LocalFileSystem::new_with_prefix(root)
                .map(|folder| Arc::new(folder.with_automatic_cleanup(true)) as _)
                .map_err(Into::into),
            Place::Bucket { .. } => self.store(),
        };
        let Ok(store) = store.inspect_err(|error| tracing::warn!("cannot remove scores: {error}")) else {
            return;
        };
        for key in files.into_iter().map(score_key) {
            match store.delete(&key).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => tracing::warn!("cannot remove the unused {key}: {error}"),
            }
        }
    }

    fn store(&self) -> Result<Arc<dyn ObjectStore>, ArtifactError> {
        Ok(match &self.place {
            Place::Folder(root) => Arc::new(LocalFileSystem::new_with_prefix(root)?.with_fsync(true)),
            Place::Bucket { store, .. } => store.clone(),
        })
    }
}

fn key(Artifact { task, attempt, name }: &Artifact) -> Result<Key, ArtifactError> {
    let plain = is_plain_name(task) && is_plain_name(name);
    plain.then(|| format!("{task}/{attempt}/{name}").into()).ok_or(ArtifactError::NotPlain)
}

fn score_key(file: u64) -> Key {
    format!("scores/{file:016x}.jsonl").into()
}

/// `path` is `BUCKET` or `BUCKET/PREFIX`.
fn bucket(path: &str) -> anyhow::Result<Place> {
    let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
    anyhow::ensure!(is_plain_name(bucket), "{bucket:?} is not a bucket's name");
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, as the API's TLS does")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let store = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RetryConfig { retry_timeout: S3_RETRY_FOR, max_retries: 3, ..RetryConfig::default() })
        // A download is one request, which lasts as long as its reader takes. It is silence that must end it.
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1day")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s")
        .build()?;
    Ok(Place::Bucket {
        url: format!("s3://{path}"),
        store: Arc::new(PrefixStore::new(store, Key::parse(prefix)?)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_names_its_artifact_and_never_leaves_the_folder() {
        let artifact = Artifact { task: "abc".into(), attempt: 12, name: "model.safetensors".into() };
        for url in ["/data/files", "FILE:///data/files/", " /data/files "] {
            let artifacts = Artifacts::open(Some(url), Path::new("/state")).unwrap();
            let location = artifacts.location(&artifact).unwrap();
            assert_eq!(location, "/data/files/abc/12/model.safetensors");
            assert_eq!(Artifacts::locate(&location).unwrap(), artifact);
            assert_eq!(artifacts.location(&artifact.named("../x")), None);
            assert_eq!(artifacts.location(&Artifact { task: "..".into(), ..artifact.clone() }), None);
        }
        assert!(Artifacts::open(Some("ftp://files"), Path::new("/state")).unwrap_err().is::<BadInput>());
    }
}
