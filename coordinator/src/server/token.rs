//! Making the token, and checking it.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use sedcoord_proto::access::{AccessError, TOKEN_HEADER, Token};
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
pub fn find_or_create() -> anyhow::Result<Token> {
    if let Err(AccessError::TokenFile(file, error)) = Token::find()
        && error.kind() == ErrorKind::NotFound
    {
        create(&file).with_context(|| format!("cannot create {}", file.display()))?;
        tracing::info!("made a token in {}", file.display());
    }
    Ok(Token::find().map_err(BadInput::of)?)
}

fn create(file: &Path) -> anyhow::Result<()> {
    let folder = file.parent().context("it has no folder")?;
    sedcoord_data::create_private_dir(folder)?;
    let mut draft =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o600)).tempfile_in(folder)?;
    writeln!(draft, "{}", new_secret()?)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        // Another server that started at the same moment has made one.
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error.into()),
        _ => Ok(()),
    }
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
