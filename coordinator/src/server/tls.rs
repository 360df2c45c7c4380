//! The coordinator's certificates: making them, and serving with them.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use sedcoord_proto::access::CONNECT_TIMEOUT;
use sedcoord_proto::credentials::{AUTHORITY_FILE, CERTIFICATE_FILE, Credentials, KEY_FILE, TOKEN_FILE};
use time::{Duration, OffsetDateTime};
use tonic::transport::{Identity, ServerTlsConfig};

use super::token;
use crate::BadInput;

const VALID_FOR: Duration = Duration::days(3650);
/// Other machines' clocks may be behind.
const BACKDATED_BY: Duration = Duration::days(1);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Writes a new authority, a certificate from it for `hosts` and loopback, and a token if there is none. The
/// authority's key is never stored, so it can vouch for nothing else.
pub fn create(credentials: &Credentials, hosts: &[String]) -> anyhow::Result<()> {
    let mut authority = parameters("sedcoord authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = parameters("sedcoord coordinator", [hosts, &LOOPBACK.map(String::from)].concat())?;
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    // As a client's, it lets coordinators into an etcd that trusts the same authority.
    server.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = server.signed_by(&key, &authority)?;

    for (name, text) in [
        (KEY_FILE, key.serialize_pem()),
        (CERTIFICATE_FILE, certificate.pem()),
        (AUTHORITY_FILE, authority.pem()),
    ] {
        let file = credentials.path(name)?;
        token::private_draft(&file, &text)?.persist(&file)?;
    }
    token::create(&credentials.path(TOKEN_FILE)?)
}

fn parameters(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::now_utc();
    (parameters.not_before, parameters.not_after) = (now - BACKDATED_BY, now + VALID_FOR);
    Ok(parameters)
}

/// A gRPC server that speaks TLS with the certificate and key in `credentials`.
pub(super) fn server(credentials: &Credentials) -> Result<tonic::transport::Server, BadInput> {
    let [certificate, key] =
        [CERTIFICATE_FILE, KEY_FILE].map(|name| credentials.pem(name).map_err(BadInput::of));
    let tls =
        ServerTlsConfig::new().identity(Identity::from_pem(certificate?, key?)).timeout(CONNECT_TIMEOUT);
    tonic::transport::Server::builder().tls_config(tls).map_err(|error| {
        BadInput::of(
            anyhow::Error::new(error).context(format!("cannot use {CERTIFICATE_FILE} with {KEY_FILE}")),
        )
    })
}
