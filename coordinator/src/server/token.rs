//! Making the token, and checking it.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use sedcoord_proto::access::{AccessError, TOKEN_HEADER, Token};
use sedcoord_proto::credentials::Credentials;
use tempfile::NamedTempFile;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::BadInput;

/// 256 random bits, in hexadecimal.
pub fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot draw a token: {error}"))?;
    Ok(blake3::Hash::from_bytes(bytes).to_string())
}

/// The user's token. If there is none, a private file is made with a new one.
pub fn find_or_create(credentials: &Credentials) -> anyhow::Result<Token> {
    if let Err(AccessError::TokenFile(file, error)) = credentials.token()
        && error.kind() == ErrorKind::NotFound
    {
        create(&file)?;
        tracing::info!("made a token in {}", file.display());
    }
    Ok(credentials.token().map_err(BadInput::of)?)
}

/// Puts a new token in `file`, unless one is there, as when another server started at the same moment.
pub(super) fn create(file: &Path) -> anyhow::Result<()> {
    match private_draft(file, &format!("{}\n", new_secret()?))?.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => {
            Err(failed.error).with_context(|| format!("cannot create {}", file.display()))
        }
        _ => Ok(()),
    }
}

/// `text` in a file of mode 0600, ready to be renamed to `file`.
pub(super) fn private_draft(file: &Path, text: &str) -> anyhow::Result<NamedTempFile> {
    let write = || {
        let folder = file.parent().context("it has no folder")?;
        sedcoord_data::create_private_dir(folder)?;
        let mut draft =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o600)).tempfile_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        anyhow::Ok(draft)
    };
    write().with_context(|| format!("cannot create {}", file.display()))
}

/// Refuses every call that lacks `token`.
pub(super) fn guard(token: &Token) -> impl Interceptor + Clone + use<> {
    // Hashes have one length, and `blake3::Hash` compares them in constant time.
    let expected = blake3::hash(token.header());
    move |request: Request<()>| match request.metadata().get(TOKEN_HEADER) {
        Some(given) if blake3::hash(given.as_bytes()) == expected => Ok(request),
        _ => Err(Status::unauthenticated(
            "the token is missing or wrong; set SEDCOORD_TOKEN to the coordinator's",
        )),
    }
}
