//! How clients and workers reach the coordinator, and the token that every call carries.

mod search;

use std::fmt;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Request, Status};

use self::search::Target;
pub use self::search::{root_cause, tls_failure};
use crate::address::Address;
use crate::coordinator_client::CoordinatorClient;
use crate::credentials::{AUTHORITY_FILE, Credentials};

/// Where `coord serve` listens, and clients look, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
/// The environment variable that holds the token.
pub const TOKEN_VARIABLE: &str = "SEDCOORD_TOKEN";
/// The request header that carries the token.
pub const TOKEN_HEADER: &str = "authorization";
/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How long opening a connection may take, and then its TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Plain gRPC to a port that expects TLS fails with no word on why.
pub const TLS_HINT: &str = "if it uses TLS, its address starts with https://";
const DEFAULT_PORT: u16 = 7470;

/// A client that sends the token with every call.
pub type Client = CoordinatorClient<InterceptedService<Channel, Token>>;

/// The user's address or token cannot be used. Trying again will not help.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The address does not parse.
    #[error("{0:?} is not a coordinator's address; write it as http://{DEFAULT_ADDRESS}")]
    Address(String),
    /// Plain gRPC would show the token to the network.
    #[error("{0} is not on loopback, so it needs TLS: start it with https://")]
    NeedsTls(String),
    /// A certificate or key is missing or unreadable.
    #[error("the API needs TLS here, and {} cannot be read; `coord certs HOST` on the coordinator's machine makes it", .0.display())]
    TlsFile(PathBuf, #[source] io::Error),
    /// A certificate or key is in another format.
    #[error("{} is not in PEM format", .0.display())]
    NotPem(PathBuf),
    /// The certificate does not parse, or the host's name cannot be checked against one.
    #[error("cannot set up TLS for {0} with {AUTHORITY_FILE}")]
    Tls(String, #[source] tonic::transport::Error),
    /// The token cannot travel in a header.
    #[error("the token must be one word of printable ASCII characters")]
    TokenText,
    /// There is no default place for the token file.
    #[error("there is no home folder for the credentials; give --credentials")]
    NoHome,
    /// The token file is missing or unreadable.
    #[error("no token: set {TOKEN_VARIABLE}, or start `coord serve` once to create {}", .0.display())]
    TokenFile(PathBuf, #[source] io::Error),
}

/// The shared secret. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct Token(MetadataValue<Ascii>);

impl Token {
    /// Surrounding white space, such as a file's last newline, is not part of the token.
    pub fn new(secret: &str) -> Result<Self, AccessError> {
        let secret = secret.trim();
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(AccessError::TokenText);
        }
        let mut header: MetadataValue<Ascii> =
            format!("Bearer {secret}").parse().map_err(|_| AccessError::TokenText)?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    /// What [`TOKEN_HEADER`] must hold.
    pub fn header(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(hidden)")
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(TOKEN_HEADER, self.0.clone());
        Ok(request)
    }
}

/// The option by which every client names the coordinator.
#[derive(Debug, Clone, clap::Args)]
pub struct Coordinators {
    /// The coordinator's URL. Of several, separated by commas, the leader is found
    #[arg(long = "coordinator", env = "SEDCOORD_COORDINATOR", value_name = "URL")]
    #[arg(value_delimiter = ',', default_value = DEFAULT_ADDRESS)]
    pub addresses: Vec<String>,
    /// What it is reached with.
    #[command(flatten)]
    pub credentials: Credentials,
}

impl Coordinators {
    /// The addresses, with the user's token and certificate.
    pub fn access(&self) -> Result<Access, AccessError> {
        Access::new(&self.addresses, self.credentials.token()?, &self.credentials)
    }
}

/// No leader could be reached.
#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    /// Trying again may help.
    #[error("{0}")]
    Silent(String),
    /// What answered could not prove itself to be the coordinator. Trying again will not help.
    #[error(
        "TLS with {0} failed: {1}. {AUTHORITY_FILE} must be the coordinator's, and `coord certs` must have named this host"
    )]
    Untrusted(String, String),
}

/// Checked addresses, with the token for them.
#[derive(Debug, Clone)]
pub struct Access {
    targets: Vec<Target>,
    token: Token,
}

impl Access {
    /// Each address is a URL, or `HOST[:PORT]`, which stands for `http` on loopback and `https` elsewhere.
    pub fn new(addresses: &[String], token: Token, credentials: &Credentials) -> Result<Self, AccessError> {
        let targets = addresses.iter().map(|address| target(address.trim(), credentials));
        Ok(Self { targets: targets.collect::<Result<_, _>>()?, token })
    }

    /// Connects to the leader, and waits for one that is being elected. When a call fails because the leader has
    /// gone, connect again: the client itself tries no other address.
    pub async fn connect(&self) -> Result<Client, Unreachable> {
        Ok(self.reach().await?.0)
    }

    /// Like [`Access::connect`], and gives the `IP:PORT` that answered too.
    pub async fn reach(&self) -> Result<(Client, String), Unreachable> {
        let (client, socket) = search::leader(&self.targets, &self.token).await?;
        Ok((client, socket.to_string()))
    }
}

/// The address, and whether it takes TLS.
fn parse(text: &str) -> Result<(Address, bool), AccessError> {
    let address = Address::parse(text, DEFAULT_PORT).ok_or_else(|| AccessError::Address(text.to_owned()))?;
    match (address.tls, address.is_loopback()) {
        (Some(false), false) => Err(AccessError::NeedsTls(text.to_owned())),
        (tls, on_loopback) => Ok((address, tls.unwrap_or(!on_loopback))),
    }
}

fn target(text: &str, credentials: &Credentials) -> Result<Target, AccessError> {
    let (address, tls) = parse(text)?;
    let authority = tls.then(|| credentials.pem(AUTHORITY_FILE)).transpose()?;
    let tls = authority.map(|pem| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)));
    let target = Target { address, tls };
    // Made only so that a damaged certificate shows now.
    let endpoint = target.endpoint((Ipv4Addr::LOCALHOST, 0).into());
    endpoint.map(|_| target).map_err(|error| AccessError::Tls(text.to_owned(), error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_go_without_tls() {
        let url = |text| parse(text).map(|(address, tls)| address.url(tls) + "/");
        for (address, expected) in [
            ("127.0.0.1:1", "http://127.0.0.1:1/"),
            ("HTTP://localhost", "http://localhost:7470/"),
            ("http://[::1]:1/", "http://[::1]:1/"),
            ("https://localhost:1", "https://localhost:1/"),
            ("2001:db8::1", "https://[2001:db8::1]:7470/"),
            ("192.0.2.1:1", "https://192.0.2.1:1/"),
            ("cluster.invalid", "https://cluster.invalid:7470/"),
        ] {
            assert_eq!(url(address).unwrap(), expected);
        }
        assert!(matches!(url("http://cluster.invalid:1"), Err(AccessError::NeedsTls(_))));
        for address in ["", "two words", "ftp://localhost:1", "localhost:99999"] {
            assert!(matches!(url(address), Err(AccessError::Address(_))), "{address}");
        }
    }

    #[test]
    fn a_token_is_trimmed_and_never_printed() {
        let token = Token::new("s3cret\r\n").unwrap();
        assert_eq!(token.header(), b"Bearer s3cret");
        assert!(!format!("{token:?}").contains("s3cret"));
        assert!(Token::new(" \n").is_err() && Token::new("a b").is_err());
    }
}
