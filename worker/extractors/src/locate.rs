//! From what a user wrote for `weights` to a file on this machine.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use sedcoord_sweep::Extractor;
use ureq::tls::{RootCerts, TlsConfig};

use crate::format::describe_folder;
use crate::{Error, Result};

/// What `transformers` calls a model's weights, the better format first.
const USUAL_FILES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];
/// The folder in which Hugging Face's tools list the files that a model does not have.
const ABSENT: &str = ".no_exist";
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(2 * 3600);

/// The file that holds an extractor's weights.
///
/// `hf://` weights are looked for in sedcoord's cache and in that of Hugging Face's own tools, and downloaded only if
/// neither has them. A copy is never refreshed, so a sweep's weights do not change under it. `progress` is
/// called for each mebibyte downloaded.
pub fn locate(extractor: &Extractor, progress: impl Fn()) -> Result<PathBuf> {
    let path = &extractor.weights;
    if let Some(reference) = extractor.hub_reference() {
        return Hub::from_environment()?.fetch(&Reference::parse(reference)?, progress);
    }
    if fs::metadata(path).map_err(|error| Error::in_file(path, error))?.is_dir() {
        let lacking = || {
            let other = describe_folder(path).map(|other| format!("; {other}")).unwrap_or_default();
            Error::in_file(path, format!("the folder has no {}{other}", USUAL_FILES.join(" or ")))
        };
        return first_file(path, &USUAL_FILES).ok_or_else(lacking);
    }
    Ok(path.clone())
}

/// The file called `name` that lies beside the located `weights`, or `None` if the model has no such file. On the Hub
/// it is looked for and kept as the weights are.
pub(crate) fn locate_beside(extractor: &Extractor, weights: &Path, name: &str) -> Result<Option<PathBuf>> {
    match extractor.hub_reference() {
        Some(reference) => {
            Hub::from_environment()?.fetch_beside(&Reference::parse(reference)?, weights, name)
        }
        None => Ok(Some(weights.with_file_name(name)).filter(|path| path.symlink_metadata().is_ok())),
    }
}

fn first_file(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

struct Reference<'a> {
    text: &'a str,
    owner: &'a str,
    name: &'a str,
    revision: &'a str,
    /// The names to try, in order.
    files: Vec<&'a str>,
}

impl Reference<'_> {
    fn parse(text: &str) -> Result<Reference<'_>> {
        let mut parts = text.trim_end_matches('/').splitn(3, '/');
        let (owner, model) = (parts.next().unwrap_or(""), parts.next().unwrap_or(""));
        let (name, revision) = model.split_once('@').unwrap_or((model, "main"));
        let files = parts.next().map_or(USUAL_FILES.to_vec(), |file| vec![file]);
        // Each part becomes a folder's name, and goes into an address unescaped.
        let plain = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-=+".contains(c))
        };
        if ![owner, name, revision].into_iter().chain(files[0].split('/')).all(plain) {
            return Err(Error::Input(format!(
                "hf://{text} is not of the form hf://OWNER/NAME[@REVISION][/FILE]"
            )));
        }
        Ok(Reference { text, owner, name, revision, files })
    }
}

struct Hub {
    endpoint: String,
    token: Option<String>,
    offline: bool,
    /// That of Hugging Face's tools, which is only read.
    their_cache: PathBuf,
    our_cache: PathBuf,
}

impl Hub {
    fn from_environment() -> Result<Hub> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let cache = dirs::cache_dir().ok_or(Error::Machine("there is no cache folder; set HOME".into()))?;
        let home = variable("HF_HOME").map_or(cache.join("huggingface"), PathBuf::from);
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str());
        Ok(Hub {
            endpoint: variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()),
            token: variable("HF_TOKEN"),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
            their_cache: variable("HF_HUB_CACHE").map_or(home.join("hub"), PathBuf::from),
            our_cache: cache.join("sedcoord/hub"),
        })
    }

    fn fetch(&self, reference: &Reference, progress: impl Fn()) -> Result<PathBuf> {
        let Reference { text, files, .. } = reference;
        let (ours, theirs) = (self.our_folder(reference), self.their_folder(reference, "snapshots"));
        if let Some(path) = first_file(&ours, files).or_else(|| first_file(&theirs, files)) {
            return Ok(path);
        }
        if self.offline {
            return Err(Error::Input(format!(
                "hf://{text} has not been downloaded, and HF_HUB_OFFLINE is set"
            )));
        }
        for file in files {
            if let Some(path) = self.request(reference, file, &progress)? {
                return Ok(path);
            }
        }
        Err(Error::Input(format!("the Hub has no {} at hf://{text}", files.join(" or "))))
    }

    fn fetch_beside(&self, reference: &Reference, weights: &Path, name: &str) -> Result<Option<PathBuf>> {
        let file = Path::new(reference.files[0]).with_file_name(name);
        let ours = self.our_folder(reference);
        if let Some(path) =
            [weights.with_file_name(name), ours.join(&file)].into_iter().find(|path| path.is_file())
        {
            return Ok(Some(path));
        }
        // Both caches remember that the Hub lacks a file by an empty one, so that it is asked only once.
        let absent = ours.join(ABSENT).join(&file);
        if absent.exists() || self.their_folder(reference, ABSENT).join(&file).exists() {
            return Ok(None);
        }
        if self.offline {
            return Err(Error::Input(format!(
                "the {name} of hf://{} has not been downloaded, and HF_HUB_OFFLINE is set; unset it once, or copy the \
                 model into a folder and name that",
                reference.text
            )));
        }
        let found = self.request(reference, &file.to_string_lossy(), || ())?;
        if found.is_none() {
            // If this cannot be written, the Hub is only asked again.
            create_parent(&absent).and_then(|_| fs::write(&absent, "")).ok();
        }
        Ok(found)
    }

    fn our_folder(&self, reference: &Reference) -> PathBuf {
        self.our_cache.join(reference.owner).join(reference.name).join(reference.revision)
    }

    /// The revision's folder within one `part` of Hugging Face's cache.
    fn their_folder(&self, reference: &Reference, part: &str) -> PathBuf {
        let Reference { owner, name, revision, .. } = reference;
        let model = self.their_cache.join(format!("models--{owner}--{name}"));
        let commit = fs::read_to_string(model.join("refs").join(revision)).unwrap_or(revision.to_string());
        model.join(part).join(commit.trim())
    }

    /// Downloads `file` into our cache, and returns `None` if the Hub lacks it.
    fn request(&self, reference: &Reference, file: &str, progress: impl Fn()) -> Result<Option<PathBuf>> {
        let Reference { text, owner, name, revision, .. } = reference;
        let url = format!("{}/{owner}/{name}/resolve/{revision}/{file}", self.endpoint.trim_end_matches('/'));
        let path = self.our_folder(reference).join(file);
        match self.download(&url, &path, progress) {
            Ok(()) => Ok(Some(path)),
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(ureq::Error::StatusCode(status @ (401 | 403))) => {
                let advice = "check the name; a private or gated model needs HF_TOKEN";
                Err(Error::Input(format!("the Hub refuses hf://{text} (HTTP {status}): {advice}")))
            }
            Err(error) => Err(Error::Machine(format!("cannot download {file} of hf://{text}: {error}"))),
        }
    }

    /// `path` appears whole or not at all, so processes that want it at once need no lock.
    fn download(&self, url: &str, path: &Path, progress: impl Fn()) -> std::result::Result<(), ureq::Error> {
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .root_certs(RootCerts::PlatformVerifier);
        let agent = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(ANSWER_DEADLINE))
            .timeout_recv_response(Some(ANSWER_DEADLINE))
            .timeout_recv_body(Some(DOWNLOAD_DEADLINE))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .build()
            .new_agent();
        let mut request = agent.get(url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut body = request.call()?.into_body().into_reader();
        tracing::info!("downloading {}", path.display());
        let mut file = tempfile::NamedTempFile::new_in(create_parent(path)?)?;
        while io::copy(&mut io::Read::take(&mut body, 1 << 20), &mut file)? > 0 {
            progress();
        }
        file.as_file().sync_all()?;
        file.persist(path).map_err(io::Error::from)?;
        Ok(())
    }
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().expect("a cached file is in a folder");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
}

#[cfg(test)]
mod tests;
