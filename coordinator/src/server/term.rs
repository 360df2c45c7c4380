//! One spell as the leader. All of its state is built afresh from the store, and dropped at its end.

use sedcoord_proto::access::MAX_MESSAGE_BYTES;
use sedcoord_proto::coordinator_server::CoordinatorServer;
use sedcoord_proto::leadership_server::{Leadership, LeadershipServer};
use sedcoord_proto::{ConfirmRequest, Confirmed};
use tokio::runtime::Handle;
use tokio::task::{JoinSet, spawn_blocking};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};

use super::api::Api;
use super::engine::{Engine, now};
use super::score_writer::ScoreWriter;
use super::standing::Role;
use super::{Config, mark, token};
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::score_files;
use crate::store::{Migration, Store};

pub(super) struct Term {
    engine: Engine,
    api: Routes,
    thread: JoinSet<anyhow::Result<()>>,
    /// Whether it waits for room when an artifact cannot be stored.
    waits_for_storage: bool,
}

impl Term {
    /// Loads the store that `open` gives, and starts the engine on it. `open` may also give the cluster, if it has
    /// been loaded from the very records that the store has now.
    pub async fn begin<S: Store + 'static>(
        config: &Config,
        artifacts: &Artifacts,
        open: impl FnOnce() -> anyhow::Result<(S, Option<Cluster>)> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let Config { resume, lease, .. } = *config;
        let (place, is_alone) = (artifacts.clone(), config.etcd.is_none());
        let restore = move || {
            let (mut store, preloaded) = open()?;
            let mut cluster = preloaded.map_or_else(|| load(&mut store), Ok)?;
            cluster.pause(|_| !resume, now());
            cluster.set_lease(lease);
            if is_alone {
                Handle::current().block_on(mark::settle(&mut cluster, &place, now()))?;
            }
            move_scores(&mut cluster, &mut store, &place)?;
            anyhow::Ok((cluster, store))
        };
        let (cluster, store) = spawn_blocking(restore).await??;
        let (engine, run) = Engine::new(cluster, Box::new(store), artifacts.clone());
        let mut thread = JoinSet::new();
        thread.spawn_blocking(run);

        let scores = ScoreWriter::start(artifacts.clone());
        let calls =
            CoordinatorServer::new(Api { engine: engine.clone(), artifacts: artifacts.clone(), scores })
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let guard = token::guard(&config.token);
        let api = Routes::new(InterceptedService::new(calls, guard.clone()))
            .add_service(LeadershipServer::with_interceptor(InOffice, guard));
        Ok(Self { engine, api, thread, waits_for_storage: resume })
    }

    pub fn role(&self) -> Role {
        Role::Leader { engine: self.engine.clone(), api: self.api.clone() }
    }

    /// Completes if the engine ends by itself, as when a commit fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        let (storage, waits) = (self.engine.storage.clone(), self.waits_for_storage);
        tokio::select! {
            ended = self.ended() => ended.err().unwrap_or_else(|| anyhow::anyhow!("the engine stopped")),
            reason = storage.failure(), if !waits => anyhow::anyhow!(reason),
        }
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

fn load(store: &mut impl Store) -> anyhow::Result<Cluster> {
    let mut migration = Migration::from_format(store.format()?);
    let cluster = Cluster::restore(|visit| migration.load(|visit| store.load(visit), visit), now())?;
    // A state that cannot be restored is left as its own release can read it.
    migration.commit(store)?;
    Ok(cluster)
}

/// Completes the [`Migration`] by moving full scores from the records to the artifacts.
///
/// A record is valid with its scores in either place. So this goes in small commits, which need little room in etcd,
/// and a leader that is cut short or cannot reach the artifacts leaves the rest to the next.
fn move_scores(cluster: &mut Cluster, store: &mut impl Store, artifacts: &Artifacts) -> anyhow::Result<()> {
    let runtime = Handle::current();
    while let Some(moved) = cluster.scheduler_mut().replace_full_scores(store.best_commit_size(), |scores| {
        anyhow::ensure!(runtime.block_on(artifacts.is_marked())?, "the artifacts are not the state's own");
        runtime.block_on(score_files::store(artifacts, scores))
    }) {
        if let Err(error) = moved {
            tracing::warn!("some scores stay in the state until the next restart: {error}");
            break;
        }
        store.commit(&cluster.take_changes())?;
    }
    Ok(())
}

struct InOffice;

#[tonic::async_trait]
impl Leadership for InOffice {
    async fn confirm(&self, _: Request<ConfirmRequest>) -> Result<Response<Confirmed>, Status> {
        Ok(Response::new(Confirmed {}))
    }
}
