//! Term after term. A store that fails ends the term and not the process: nothing that it failed to keep was
//! acknowledged, so workers still hold it, and the next term gets it from them.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinError;

use super::Config;
use super::standing::{Role, Standing};
use super::term::Term;
use crate::artifacts::Artifacts;
use crate::store::RedbStore;

/// After a failed term. It also lets a fitter coordinator win the next.
pub(super) const REST: Duration = Duration::from_secs(2);

pub(super) struct Office {
    pub config: Config,
    pub artifacts: Artifacts,
    role: watch::Sender<Role>,
    running: watch::Receiver<()>,
}

impl Office {
    /// It is held until `running` closes.
    pub fn new(config: Config, artifacts: Artifacts, running: watch::Receiver<()>) -> (Self, Standing) {
        let (role, roles) = watch::channel(Role::Unfit("it is starting".into()));
        (Self { config, artifacts, role, running }, Standing(roles))
    }

    /// Begins a term on the state folder, which is opened unless `store` is given.
    pub async fn begin_alone(&self, store: Option<RedbStore>) -> anyhow::Result<Term> {
        let folder = self.config.state.clone();
        let open = move || Ok((store.map_or_else(|| RedbStore::reopen(&folder), Ok)?, None));
        let term = Term::begin(&self.config, &self.artifacts, open).await?;
        self.announce(term.role());
        Ok(term)
    }

    /// Leads without an election.
    pub async fn hold_alone(self, first: Term) -> anyhow::Result<()> {
        let mut opened = Ok(first);
        loop {
            let error = match opened {
                Ok(mut term) => match self.unless_stopped(term.failure()).await {
                    Some(error) => error,
                    None => return term.end().await,
                },
                Err(error) => error,
            };
            if !self.config.resume || is_bug(&error) {
                return Err(error);
            }
            self.announce(Role::Unfit(format!("{error:#}")));
            if self.unless_stopped(tokio::time::sleep(REST)).await.is_none() {
                return Ok(());
            }
            opened = self.begin_alone(None).await;
        }
    }

    /// A new role ends the connections of the old one, so the same is not announced twice.
    pub fn announce(&self, role: Role) {
        let description = role.describe();
        if self.role.borrow().describe() != description {
            match role {
                Role::Unfit(_) => tracing::error!("{description}; trying again"),
                _ => tracing::info!("{description}"),
            }
            self.role.send_replace(role);
        }
    }

    /// `None` if the server is stopped first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut running = self.running.clone();
        tokio::select! {
            biased;
            _ = running.changed() => None,
            outcome = work => Some(outcome),
        }
    }
}

/// A panic is a broken invariant, which another term would only meet again.
pub(super) fn is_bug(error: &anyhow::Error) -> bool {
    error.is::<JoinError>()
}

impl Drop for Office {
    /// The engine's thread lasts as long as a handle to it does, and the role holds one.
    fn drop(&mut self) {
        self.role.send_replace(Role::Unfit("it is shutting down".into()));
    }
}
