//! How clients and workers reach the coordinator, and the token that every call carries.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::coordinator_client::CoordinatorClient;

/// Where `coord serve` listens, and clients look, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
/// The environment variable that holds the token.
pub const TOKEN_VARIABLE: &str = "SEDCOORD_TOKEN";
/// The request header that carries the token.
pub const TOKEN_HEADER: &str = "authorization";
/// Each side pings the other this often.
pub const PING_INTERVAL: Duration = Duration::from_secs(10);
/// A connection whose ping stays unanswered this long is dropped.
pub const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A client that sends the token with every call.
pub type Client = CoordinatorClient<InterceptedService<Channel, Token>>;

/// The user's address or token cannot be used. Trying again will not help.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The address does not parse.
    #[error("{0:?} is not a coordinator's address; write it as http://{DEFAULT_ADDRESS}")]
    Address(String),
    /// Plain gRPC would show the token to the network.
    #[error(
        "{0} needs TLS, which this version lacks: the API works only in plain text on a loopback address"
    )]
    NeedsTls(String),
    /// The token cannot travel in a header.
    #[error("the token must be one word of printable ASCII characters")]
    TokenText,
    /// There is no default place for the token file.
    #[error("there is no home folder for the token file; set {TOKEN_VARIABLE}")]
    NoHome,
    /// The token file is missing or unreadable.
    #[error("no token: set {TOKEN_VARIABLE}, or start `coord serve` once to create {}", .0.display())]
    TokenFile(PathBuf, #[source] std::io::Error),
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

    /// From `SEDCOORD_TOKEN`, else from [`Token::file`].
    pub fn find() -> Result<Self, AccessError> {
        if let Some(secret) = std::env::var_os(TOKEN_VARIABLE).filter(|secret| !secret.is_empty()) {
            return Self::new(&secret.to_string_lossy());
        }
        let file = Self::file()?;
        Self::new(&std::fs::read_to_string(&file).map_err(|error| AccessError::TokenFile(file, error))?)
    }

    /// `sedcoord/token` in the user's configuration folder.
    pub fn file() -> Result<PathBuf, AccessError> {
        Ok(dirs::config_dir().ok_or(AccessError::NoHome)?.join("sedcoord/token"))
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
    /// The coordinator's URL. Of several, separated by commas, the first that answers is used
    #[arg(long = "coordinator", env = "SEDCOORD_COORDINATOR", value_name = "URL")]
    #[arg(value_delimiter = ',', default_value = DEFAULT_ADDRESS)]
    pub addresses: Vec<String>,
}

/// No coordinator answered. Trying again may help.
#[derive(Debug, thiserror::Error)]
#[error("no coordinator answers at {addresses}; is `coord serve` running?")]
pub struct Unreachable {
    addresses: String,
    source: Option<tonic::transport::Error>,
}

/// Checked addresses, with the token for them.
#[derive(Debug, Clone)]
pub struct Access {
    endpoints: Vec<Endpoint>,
    token: Token,
}

impl Access {
    /// Each address is `HOST:PORT` or `http://HOST:PORT`, on loopback.
    pub fn new(addresses: &[String], token: Token) -> Result<Self, AccessError> {
        let endpoints = addresses.iter().map(|address| endpoint(address.trim())).collect::<Result<_, _>>()?;
        Ok(Self { endpoints, token })
    }

    /// Connects to the first address that answers.
    pub async fn connect(&self) -> Result<Client, Unreachable> {
        Ok(self.reach().await?.0)
    }

    /// Like [`Access::connect`], and gives the `HOST:PORT` that answered too.
    pub async fn reach(&self) -> Result<(Client, String), Unreachable> {
        let mut source = None;
        for endpoint in &self.endpoints {
            match endpoint.connect().await {
                Ok(channel) => {
                    let client = CoordinatorClient::with_interceptor(channel, self.token.clone());
                    let uri = endpoint.uri();
                    let port =
                        uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
                    let address = format!("{}:{port}", uri.host().unwrap_or_default());
                    return Ok((client.max_decoding_message_size(MAX_MESSAGE_BYTES), address));
                }
                Err(error) => source = Some(error),
            }
        }
        let addresses: Vec<String> =
            self.endpoints.iter().map(|endpoint| endpoint.uri().to_string()).collect();
        Err(Unreachable { addresses: addresses.join(", "), source })
    }
}

fn endpoint(address: &str) -> Result<Endpoint, AccessError> {
    let malformed = || AccessError::Address(address.to_owned());
    let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    let endpoint = Endpoint::from_shared(url).map_err(|_| malformed())?;
    let host = endpoint.uri().host().ok_or_else(malformed)?;
    let on_loopback = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    match endpoint.uri().scheme_str() {
        Some("http") if on_loopback => Ok(endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)),
        Some("http" | "https") => Err(AccessError::NeedsTls(address.to_owned())),
        _ => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_are_accepted() {
        for address in ["127.0.0.1:1", "http://localhost:1", "http://[::1]:1/"] {
            assert!(endpoint(address).is_ok(), "{address}");
        }
        for address in ["192.0.2.1:1", "http://cluster.invalid:1", "https://localhost:1"] {
            assert!(matches!(endpoint(address), Err(AccessError::NeedsTls(_))), "{address}");
        }
        for address in ["", "two words", "ftp://localhost:1"] {
            assert!(matches!(endpoint(address), Err(AccessError::Address(_))), "{address}");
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
