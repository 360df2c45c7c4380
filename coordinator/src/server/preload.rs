//! Loads the state on a standby while a silent leader's lease runs out, so that the two waits overlap.

use std::thread::JoinHandle;

use tokio::sync::watch;

use super::engine::now;
use crate::cluster::Cluster;
use crate::store::Store;
use crate::store::etcd::{Election, EtcdStore, Failure};

/// A load that is under way or done. Dropping it gives the load up.
pub(super) struct Preload {
    /// The revision of the latest write before the load began.
    last_write: i64,
    thread: JoinHandle<anyhow::Result<Cluster>>,
    _wanted: watch::Sender<()>,
}

impl Preload {
    /// Keeps a load in `current` for as long as the leader is silent.
    pub async fn update(current: &mut Option<Self>, election: &mut Election) -> Result<(), Failure> {
        if !election.is_leader_silent().await? {
            *current = None;
        } else if current.is_none() {
            let last_write = election.last_write().await?;
            let (wanted, is_wanted) = watch::channel(());
            let reader = election.reader(is_wanted);
            let thread = std::thread::spawn(move || {
                let mut store = EtcdStore::open_to_read(reader)?;
                Cluster::restore(|visit| store.load(visit), now())
            });
            *current = Some(Self { last_write, thread, _wanted: wanted });
        }
        Ok(())
    }

    /// Waits for the cluster, if nothing was written between the start of the load and the opening of `store`.
    pub fn finish(self, store: &EtcdStore) -> Option<Cluster> {
        if self.last_write != store.last_write {
            return None;
        }
        let loaded = self.thread.join().ok()?;
        loaded.inspect_err(|error| tracing::debug!("loading the state again: {error:#}")).ok()
    }
}
