//! One spell as the leader. All of its state is built afresh from the store, and dropped at its end.

use sedcoord_proto::access::MAX_MESSAGE_BYTES;
use sedcoord_proto::coordinator_server::CoordinatorServer;
use sedcoord_proto::leadership_server::{Leadership, LeadershipServer};
use sedcoord_proto::{ConfirmRequest, Confirmed};
use tokio::task::{JoinSet, spawn_blocking};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};

use super::api::Api;
use super::engine::{Engine, now};
use super::standing::Role;
use super::{Config, token};
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::store::{Migration, Store};

pub(super) struct Term {
    engine: Engine,
    api: Routes,
    thread: JoinSet<anyhow::Result<()>>,
}

impl Term {
    /// Loads the store that `open` gives, and starts the engine on it.
    pub async fn begin<S: Store + 'static>(
        config: &Config,
        artifacts: &Artifacts,
        open: impl FnOnce() -> anyhow::Result<S> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let Config { resume, lease, .. } = *config;
        let restore = move || {
            let mut store = open()?;
            let mut migration = Migration::from_format(store.format()?);
            let mut cluster =
                Cluster::restore(|visit| migration.load(|visit| store.load(visit), visit), now())?;
            // A state that cannot be restored is left as its own release can read it.
            migration.commit(&mut store)?;
            cluster.pause(|_| !resume, now());
            cluster.set_lease(lease);
            anyhow::Ok((cluster, store))
        };
        let (cluster, store) = spawn_blocking(restore).await??;
        let (engine, run) = Engine::new(cluster, Box::new(store), artifacts.clone());
        let mut thread = JoinSet::new();
        thread.spawn_blocking(run);

        let calls = CoordinatorServer::new(Api { engine: engine.clone(), artifacts: artifacts.clone() })
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let guard = token::guard(&config.token);
        let api = Routes::new(InterceptedService::new(calls, guard.clone()))
            .add_service(LeadershipServer::with_interceptor(InOffice, guard));
        Ok(Self { engine, api, thread })
    }

    pub fn role(&self) -> Role {
        Role::Leader { engine: self.engine.clone(), api: self.api.clone() }
    }

    /// Completes if the engine ends by itself, as when a commit fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        self.ended().await.err().unwrap_or_else(|| anyhow::anyhow!("the engine stopped"))
    }

    /// Returns once the store is closed and every worker's call has been ended.
    pub async fn end(mut self) -> anyhow::Result<()> {
        self.engine.stop().await;
        self.ended().await
    }

    async fn ended(&mut self) -> anyhow::Result<()> {
        self.thread.join_next().await.unwrap_or(Ok(Ok(())))?
    }
}

struct InOffice;

#[tonic::async_trait]
impl Leadership for InOffice {
    async fn confirm(&self, _: Request<ConfirmRequest>) -> Result<Response<Confirmed>, Status> {
        Ok(Response::new(Confirmed {}))
    }
}
