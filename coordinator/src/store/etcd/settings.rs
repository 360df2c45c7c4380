//! The user's options for etcd, checked. No message repeats text that may hold a password.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use sedcoord_proto::address::Address;
use sedcoord_proto::credentials::pem_in;

use super::connection::Connection;
use crate::store::etcd_options::{EtcdOptions, PASSWORD_VARIABLE};

const DEFAULT_PORT: u16 = 2379;

/// How to reach etcd, and where in it the keys are.
#[derive(Clone)]
pub struct Settings {
    pub(super) urls: Vec<String>,
    pub(super) options: ConnectOptions,
    /// Ends with a slash.
    pub(super) prefix: String,
    /// Of the leader key.
    pub(super) lease: Duration,
}

impl Settings {
    /// Reads the files that `options` name, and contacts nobody.
    pub fn check(options: &EtcdOptions) -> anyhow::Result<Self> {
        let mut connect = ConnectOptions::new().with_require_leader(true);
        if let Some(user) = &options.user {
            ensure!(!user.contains(':'), "--etcd-user takes only the name; {}", password_hint());
            connect = connect.with_user(user, password(options.password_file.as_deref())?);
        }
        if let Some(authority) = &options.authority {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(pem(authority)?));
            if let Some((certificate, key)) = options.certificate.as_ref().zip(options.key.as_ref()) {
                tls = tls.identity(Identity::from_pem(pem(certificate)?, pem(key)?));
            }
            connect = connect.with_tls(tls);
        }
        let urls = options.urls.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let urls: Vec<_> = urls.map(|text| url(text, options)).collect::<anyhow::Result<_>>()?;
        ensure!(!urls.is_empty(), "--etcd names no member");
        Ok(Self {
            urls,
            options: connect,
            prefix: format!("{}/", options.prefix.trim_end_matches('/')),
            lease: Duration::from_secs(options.election_seconds.into()),
        })
    }

    /// A connection of its own, so that a large write never holds up the lease's renewal.
    pub(super) fn connection(&self) -> Connection {
        Connection::new(self.urls.clone(), self.options.clone())
    }

    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

fn url(text: &str, options: &EtcdOptions) -> anyhow::Result<String> {
    ensure!(
        !text.contains('@'),
        "--etcd takes no user or password; give --etcd-user, and {}",
        password_hint()
    );
    let address = Address::parse(text, DEFAULT_PORT)
        .with_context(|| format!("{text:?} is not an address of etcd; write it as https://HOST:2379"))?;
    let has_authority = options.authority.is_some();
    let tls = address.tls.unwrap_or(has_authority || !address.is_loopback());
    ensure!(!tls || has_authority, "etcd at {text} needs --etcd-ca; or write http:// if it has no TLS");
    ensure!(tls || !has_authority, "with --etcd-ca, {text} must start with https://");
    ensure!(
        tls || options.user.is_none() || address.is_loopback(),
        "{text} would show etcd's password to the network; use https:// and --etcd-ca"
    );
    Ok(address.url(tls))
}

fn password(file: Option<&Path>) -> anyhow::Result<String> {
    let text = match (file, std::env::var(PASSWORD_VARIABLE)) {
        // The name is not repeated, in case it is the password itself.
        (Some(file), _) => std::fs::read_to_string(file).context("cannot read --etcd-password-file")?,
        (None, Ok(text)) => text,
        (None, Err(_)) => bail!("--etcd-user needs a password; {}", password_hint()),
    };
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn password_hint() -> String {
    format!("put the password in {PASSWORD_VARIABLE} or --etcd-password-file")
}

fn pem(file: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(pem_in(&text, file)?)
}
