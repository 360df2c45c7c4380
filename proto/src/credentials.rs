//! The folder that holds the token and the certificates.

use std::path::{Path, PathBuf};

use crate::access::{AccessError, TOKEN_VARIABLE, Token};

/// The file of the token, which every machine needs.
pub const TOKEN_FILE: &str = "token";
/// The certificate by which workers and clients know the coordinator.
pub const AUTHORITY_FILE: &str = "ca.pem";
/// The coordinator's certificate.
pub const CERTIFICATE_FILE: &str = "server.pem";
/// The coordinator's private key.
pub const KEY_FILE: &str = "server-key.pem";

/// The option that names the folder.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Credentials {
    /// The folder of the token and the certificates [default: sedcoord in the user's configuration folder]
    #[arg(long = "credentials", env = "SEDCOORD_CREDENTIALS", value_name = "DIR")]
    pub folder: Option<PathBuf>,
}

impl Credentials {
    /// Where the file called `name` belongs.
    pub fn path(&self, name: &str) -> Result<PathBuf, AccessError> {
        let folder = self.folder.clone().or_else(|| Some(dirs::config_dir()?.join("sedcoord")));
        Ok(folder.ok_or(AccessError::NoHome)?.join(name))
    }

    /// From `SEDCOORD_TOKEN`, else from the folder.
    pub fn token(&self) -> Result<Token, AccessError> {
        if let Some(secret) = std::env::var_os(TOKEN_VARIABLE).filter(|secret| !secret.is_empty()) {
            return Token::new(&secret.to_string_lossy());
        }
        let file = self.path(TOKEN_FILE)?;
        Token::new(&std::fs::read_to_string(&file).map_err(|error| AccessError::TokenFile(file, error))?)
    }

    /// The text of one of the files that TLS needs.
    pub fn pem(&self, name: &str) -> Result<String, AccessError> {
        let file = self.path(name)?;
        match std::fs::read_to_string(&file) {
            Ok(text) => pem_in(&text, &file),
            Err(error) => Err(AccessError::TlsFile(file, error)),
        }
    }
}

/// The `text` of a PEM `file` from its first marker on. An editor's byte order mark would hide that from the parser.
pub fn pem_in(text: &str, file: &Path) -> Result<String, AccessError> {
    let start = text.find("-----BEGIN ").ok_or_else(|| AccessError::NotPem(file.to_owned()))?;
    Ok(text[start..].to_owned())
}
