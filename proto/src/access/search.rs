//! Finding the leader. Every address is tried at once, so that a dead or frozen coordinator delays nobody.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Code, Status};

use super::{CONNECT_TIMEOUT, Client, MAX_MESSAGE_BYTES, TLS_HINT, Token, Unreachable};
use crate::ConfirmRequest;
use crate::address::Address;
use crate::coordinator_client::CoordinatorClient;
use crate::leadership_client::LeadershipClient;

/// How long a coordinator that answers gets to have a leader.
const ELECTION_PATIENCE: Duration = Duration::from_secs(15);
/// One address may stand for several coordinators, so one silence proves little.
const SILENCES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(150);
/// A leader that hangs or is cut off is left after the two together, by when another has been elected. Leaving one
/// by mistake costs only a new connection.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(4);

/// One of the addresses that the user gave.
#[derive(Debug, Clone)]
pub(super) struct Target {
    pub address: Address,
    pub tls: Option<ClientTlsConfig>,
}

/// Why an address gave no leader. Of several, the last kind says the most.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Silent,
    /// Something took the connection and broke it.
    Broken(String),
    Untrusted(String),
    NoLeader(String),
}

impl Target {
    pub fn url(&self) -> String {
        self.address.url(self.tls.is_some())
    }

    /// The certificate is checked against the name that the user gave, whichever `socket` that name stands for.
    pub fn endpoint(&self, socket: SocketAddr) -> Result<Endpoint, tonic::transport::Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{socket}"))?
            .origin(self.url().parse().expect("it was parsed"))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .connect_timeout(CONNECT_TIMEOUT);
        match self.tls.clone() {
            Some(tls) => endpoint.tls_config(tls.domain_name(self.address.name()).timeout(CONNECT_TIMEOUT)),
            None => Ok(endpoint),
        }
    }
}

/// A client whose connection ends at the leader, and the socket by which it does.
pub(super) async fn leader(targets: &[Target], token: &Token) -> Result<(Client, SocketAddr), Unreachable> {
    let searches = targets.iter().map(|target| {
        let (target, token) = (target.clone(), token.clone());
        async move { keep_trying(&target, &token).await.map_err(|miss| (miss, target.url())) }
    });
    let all = || targets.iter().map(Target::url).collect::<Vec<_>>().join(", ");
    first_success(searches).await.map_err(|miss| match miss {
        Some((Miss::NoLeader(reason), url)) => {
            Unreachable::Silent(format!("the coordinator at {url} takes no calls: {reason}"))
        }
        Some((Miss::Untrusted(cause), url)) => Unreachable::Untrusted(url, cause),
        Some((Miss::Broken(cause), url)) => {
            Unreachable::Silent(format!("no coordinator answers at {url}: {cause} ({TLS_HINT})"))
        }
        Some((Miss::Silent, _)) | None => {
            Unreachable::Silent(format!("no coordinator answers at {}; is `coord serve` running?", all()))
        }
    })
}

async fn keep_trying(target: &Target, token: &Token) -> Result<(Client, SocketAddr), Miss> {
    let (began, mut silences) = (Instant::now(), 0);
    loop {
        // Resolved each time, since a name may stand for other machines after a failover.
        let sockets = tokio::net::lookup_host((target.address.name(), target.address.port)).await;
        let probes = sockets.into_iter().flatten().map(|socket| probe(target.clone(), socket, token.clone()));
        let miss = match first_success(probes).await {
            Ok(found) => return Ok(found),
            Err(miss) => miss.unwrap_or(Miss::Silent),
        };
        silences = if matches!(miss, Miss::NoLeader(_)) { 0 } else { silences + 1 };
        if silences == SILENCES || began.elapsed() > ELECTION_PATIENCE {
            return Err(miss);
        }
        sleep(PAUSE).await;
    }
}

async fn probe(target: Target, socket: SocketAddr, token: Token) -> Result<(Client, SocketAddr), Miss> {
    let unconnected = |error| tls_failure(&error).map_or(Miss::Silent, Miss::Untrusted);
    let probe = async {
        let channel = target.endpoint(socket).map_err(unconnected)?.connect().await.map_err(unconnected)?;
        match LeadershipClient::with_interceptor(channel.clone(), token.clone())
            .confirm(ConfirmRequest {})
            .await
        {
            Err(status) if status.code() == Code::Unavailable && status.source().is_none() => {
                Err(Miss::NoLeader(status.message().into()))
            }
            // The caller's own call will say that the token is wrong.
            Err(status) if status.code() != Code::Unauthenticated => Err(Miss::Broken(root_cause(&status))),
            _ => Ok(CoordinatorClient::with_interceptor(channel, token)),
        }
    };
    let client = timeout(CONNECT_TIMEOUT, probe).await.map_err(|_| Miss::Silent)??;
    Ok((client.max_decoding_message_size(MAX_MESSAGE_BYTES), socket))
}

/// Runs all of `tries` until one succeeds. Otherwise it gives the greatest error.
async fn first_success<T: Send + 'static, E: Ord + Send + 'static>(
    tries: impl Iterator<Item = impl Future<Output = Result<T, E>> + Send + 'static>,
) -> Result<T, Option<E>> {
    let (mut tries, mut greatest) = (tries.collect::<JoinSet<_>>(), None);
    while let Some(Ok(outcome)) = tries.join_next().await {
        match outcome {
            Ok(found) => return Ok(found),
            Err(error) => greatest = greatest.max(Some(error)),
        }
    }
    Err(greatest)
}

/// rustls's objection, if `error` comes from one. It arrives as invalid data, perhaps inside another I/O error.
pub fn tls_failure(error: &(dyn Error + 'static)) -> Option<String> {
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == ErrorKind::InvalidData => Some(error.to_string()),
        Some(error) => tls_failure(error.get_ref()?),
        None => tls_failure(error.source()?),
    }
}

/// What lies beneath tonic's "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    match (error.source(), error.downcast_ref::<Status>()) {
        (Some(source), _) => root_cause(source),
        (None, Some(status)) => status.message().to_owned(),
        (None, None) => error.to_string(),
    }
}
