//! The running coordinator: the gRPC API, `/metrics` and the probes, around one thread that owns the state.
//!
//! The `office` decides whether this coordinator leads, and starts a `term` each time that it does. The `front`
//! takes connections all the while, and treats them as the coordinator's `standing` calls for.

mod api;
#[cfg_attr(not(feature = "etcd"), path = "no_candidacy.rs")]
mod candidacy;
pub(crate) mod chunks;
mod engine;
mod file_check;
mod front;
mod mark;
mod metrics;
mod office;
#[cfg(feature = "etcd")]
mod preload;
mod score_writer;
mod session;
mod standing;
mod storage_health;
mod term;
pub mod tls;
pub mod token;
mod transfer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::access::Token;
use sedcoord_proto::credentials::Credentials;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::artifacts::Artifacts;
use crate::store::RedbStore;
use crate::store::etcd_options::EtcdOptions;
use candidacy::Candidacy;
use front::Front;
use office::Office;

/// How a coordinator is set up.
#[derive(Debug, Clone)]
pub struct Config {
    /// The folder for its store and artifacts.
    pub state: PathBuf,
    /// Where artifacts go, if not to the state folder. See [`Artifacts::open`].
    pub artifacts: Option<String>,
    /// Where the state is shared with other coordinators, in place of the state folder.
    pub etcd: Option<EtcdOptions>,
    /// The API's address.
    pub listen: SocketAddr,
    /// Whether the API speaks TLS on loopback too. On any other address it always does.
    pub always_tls: bool,
    /// Where the certificate and key for TLS are.
    pub credentials: Credentials,
    /// Where `/metrics` is served, if anywhere.
    pub metrics_listen: Option<SocketAddr>,
    /// What every call must carry.
    pub token: Token,
    /// Whether unfinished sweeps carry on without being submitted again. If not, a failure to store the
    /// state or an artifact ends the server, which otherwise keeps trying.
    pub resume: bool,
    /// How long a worker may be without a connection before its tasks go to others.
    pub lease: Duration,
}

impl Config {
    /// Whether the API speaks TLS.
    pub fn uses_tls(&self) -> bool {
        self.always_tls || !self.listen.ip().is_loopback()
    }
}

/// A coordinator that is taking calls.
pub struct Server {
    /// The API's address, with the port that it got.
    pub address: SocketAddr,
    /// Likewise for `/metrics`.
    pub metrics_address: Option<SocketAddr>,
    /// Dropping it ends the office.
    running: watch::Sender<()>,
    office: JoinSet<anyhow::Result<()>>,
    listeners: JoinSet<anyhow::Result<()>>,
}

impl Server {
    /// Starts listening. A state folder is open by then, whereas etcd may be reached only later.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let grpc = if config.uses_tls() { tls::server(&config.credentials)? } else { Default::default() };
        let artifacts = Artifacts::open(config.artifacts.as_deref(), &config.state)?;
        let (running, stopped) = watch::channel(());
        let (holder, standing) = Office::new(config.clone(), artifacts.clone(), stopped);
        let (mut office, mut listeners) = (JoinSet::new(), JoinSet::new());
        // Before the ports, since "in use" says more about a second coordinator than a taken port does.
        let folder = config.etcd.is_none().then(|| RedbStore::open(&config.state)).transpose()?;
        let (api_listener, address) = bind(config.listen).await?;
        let candidacy = config.etcd.as_ref().map(|etcd| Candidacy::new(etcd, address, config.uses_tls()));
        let candidacy = candidacy.transpose()?;
        artifacts.prepare().await?;
        let mut metrics_address = None;
        if let Some(address) = config.metrics_listen {
            let (listener, address) = bind(address).await?;
            let routes = metrics::router(standing.clone(), artifacts).merge(standing.probes());
            listeners.spawn(async { axum::serve(listener, routes).await.context("/metrics stopped") });
            metrics_address = Some(address);
        }
        match candidacy {
            Some(candidacy) => office.spawn(candidacy.pursue(holder)),
            None => {
                let first = holder.begin_alone(folder).await?;
                office.spawn(holder.hold_alone(first))
            }
        };
        listeners.spawn(Front { grpc, token: config.token, standing }.serve(api_listener));
        Ok(Self { address, metrics_address, running, office, listeners })
    }

    /// Completes only if the server cannot go on.
    pub async fn failure(&mut self) -> anyhow::Error {
        let ended = tokio::select! {
            Some(ended) = self.office.join_next() => ended,
            Some(ended) = self.listeners.join_next() => ended,
        };
        ended.map_or_else(Into::into, |result| {
            result.err().unwrap_or_else(|| anyhow::anyhow!("the server stopped"))
        })
    }

    /// Closes the store, which frees the state folder or hands over to another coordinator.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.listeners.shutdown().await;
        drop(self.running);
        self.office.join_next().await.unwrap_or(Ok(Ok(())))?
    }
}

async fn bind(address: SocketAddr) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
