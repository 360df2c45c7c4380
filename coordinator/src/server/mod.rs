//! The running coordinator: the gRPC API and `/metrics`, around one thread that owns the state.

mod api;
mod engine;
mod metrics;
pub mod tls;
pub mod token;
mod transfer;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use sedcoord_proto::access::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, Token};
use sedcoord_proto::coordinator_server::CoordinatorServer;
use sedcoord_proto::credentials::Credentials;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;

use crate::artifacts::Artifacts;
use crate::cluster::{Cluster, Records};
use crate::store::{RedbStore, Store};
use engine::Engine;

/// How a coordinator is set up.
#[derive(Debug, Clone)]
pub struct Config {
    /// The folder for its store and artifacts.
    pub state: PathBuf,
    /// Where artifacts go, if not to the state folder. See [`Artifacts::open`].
    pub artifacts: Option<String>,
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
    /// Whether unfinished sweeps carry on without being submitted again.
    pub resume: bool,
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
    engine: Engine,
    engine_thread: JoinSet<anyhow::Result<()>>,
    listeners: JoinSet<anyhow::Result<()>>,
}

impl Server {
    /// Opens the state and starts listening.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let grpc = if config.uses_tls() { tls::server(&config.credentials)? } else { Default::default() };
        let mut store = RedbStore::open(&config.state)?;
        let mut cluster = Cluster::restore(Records::load(|visit| store.load(visit))?)?;
        cluster.pause(|_| !config.resume);
        let artifacts = Artifacts::open(config.artifacts.as_deref(), &config.state)?;
        artifacts.prepare().await?;
        let (api_listener, address) = bind(config.listen).await?;
        let metrics_listener = match config.metrics_listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };

        let (engine, run) = Engine::new(cluster, Box::new(store), artifacts.clone());
        let (mut engine_thread, mut listeners) = (JoinSet::new(), JoinSet::new());
        engine_thread.spawn_blocking(run);
        let api = CoordinatorServer::new(api::Api { engine: engine.clone(), artifacts: artifacts.clone() })
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let serve = grpc
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .add_service(InterceptedService::new(api, token::guard(&config.token)))
            // Nagle's delay would add 40 ms to every small task.
            .serve_with_incoming(TcpIncoming::from(api_listener).with_nodelay(Some(true)));
        listeners.spawn(async { serve.await.context("the API stopped") });
        let metrics_address = metrics_listener.map(|(listener, address)| {
            let serve = axum::serve(listener, metrics::router(engine.clone(), artifacts));
            listeners.spawn(async { serve.await.context("/metrics stopped") });
            address
        });
        Ok(Self { address, metrics_address, engine, engine_thread, listeners })
    }

    /// Completes only if the server breaks, as when its disk is full.
    pub async fn failure(&mut self) -> anyhow::Error {
        let ended = tokio::select! {
            Some(ended) = self.engine_thread.join_next() => ended,
            Some(ended) = self.listeners.join_next() => ended,
        };
        ended.map_or_else(Into::into, |result| {
            result.err().unwrap_or_else(|| anyhow::anyhow!("the server stopped"))
        })
    }

    /// Closes the store, which frees the state folder. Attempts that are under way will count as preempted.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        self.listeners.shutdown().await;
        self.engine.stop().await;
        self.engine_thread.join_next().await.unwrap_or(Ok(Ok(())))?
    }
}

async fn bind(address: SocketAddr) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
