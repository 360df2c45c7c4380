//! What this coordinator is at present, and the probes that say so.

use axum::http::StatusCode;
use axum::routing::get;
use sedcoord_proto::address::Address;
use tokio::sync::watch;
use tonic::service::Routes;

use super::engine::Engine;

#[derive(Clone)]
#[cfg_attr(not(feature = "etcd"), expect(dead_code, reason = "a lone coordinator is never a standby"))]
pub(super) enum Role {
    /// `api` serves this term's calls.
    Leader { engine: Engine, api: Routes },
    /// It passes connections on to the leader at this address.
    Standby(Address),
    /// All is well, and there will be a leader in a moment.
    Between(&'static str),
    /// It can neither lead nor follow, for this reason.
    Unfit(String),
}

impl Role {
    /// For people. It holds no secret, since the probes show it without the token.
    pub fn describe(&self) -> String {
        match self {
            Self::Leader { .. } => "leader".into(),
            Self::Standby(leader) => format!("standby of {}:{}", leader.host, leader.port),
            Self::Between(reason) => (*reason).into(),
            Self::Unfit(reason) => reason.clone(),
        }
    }
}

/// Follows the coordinator's role.
#[derive(Clone)]
pub(super) struct Standing(pub watch::Receiver<Role>);

impl Standing {
    /// The state, while this coordinator leads.
    pub fn engine(&self) -> Option<Engine> {
        match &*self.0.borrow() {
            Role::Leader { engine, .. } => Some(engine.clone()),
            _ => None,
        }
    }

    /// `/healthz` ignores etcd and the disk, which a restart would not mend. `/readyz` passes on a standby, or a
    /// rolling update would wait for ever. `/readyz/api` leaves out the artifacts, because users must still reach a
    /// leader whose storage is full.
    pub fn probes(&self) -> axum::Router {
        let roles = self.0.clone();
        let ready = move |with_storage: bool| {
            let role = roles.borrow();
            let fault = match &*role {
                Role::Unfit(reason) => Some(reason.clone()),
                Role::Leader { engine, .. } => engine.storage.fault().filter(|_| with_storage),
                Role::Standby(_) | Role::Between(_) => None,
            };
            match fault {
                Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
                None => (StatusCode::OK, role.describe() + "\n"),
            }
        };
        let api_ready = ready.clone();
        axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || ready(true)))
            .route("/readyz/api", get(async move || api_ready(false)))
    }
}
