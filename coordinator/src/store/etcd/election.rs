//! Who leads: the coordinator whose lease holds the key `leader`.
//!
//! Standbys poll that key. A watch would tell them a moment sooner, but it can lag or break without a sign.

use std::time::Duration;

use anyhow::Context;
use etcd_client::{Client, Compare, CompareOp, Error, KeyValue, PutOptions, Txn, TxnOp};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::{Connection, Failure, Kind};
use super::fence::{Fence, SEQUENCE};
use super::settings::Settings;
use super::{FORMAT, upkeep};
use crate::store::{FORMAT_VERSION, check_format};

pub(super) const LEADER: &str = "leader";
/// Between two tries to free a full etcd. The pause doubles from the first to the second.
const RECLAIM_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// One coordinator's part in the election.
pub struct Election {
    settings: Settings,
    connection: Connection,
    /// The lease that it last stood with.
    lease: Option<i64>,
    reclaim_pause: Duration,
}

/// The right to lead. Dropping it makes the store that came with it give up.
pub struct Mandate {
    lease: i64,
    /// At which the leader key was created. It rises with each term.
    pub revision: i64,
    /// etcd lets the lease run at least this long.
    sure_until: Instant,
    _held: watch::Sender<()>,
}

impl Election {
    /// Contacts nobody.
    pub fn new(settings: Settings) -> Self {
        Self { connection: settings.connection(), settings, lease: None, reclaim_pause: RECLAIM_PAUSES[0] }
    }

    /// How long a silent leader stays in office.
    pub fn lease(&self) -> Duration {
        self.settings.lease
    }

    /// The full name of one of the cluster's keys.
    pub fn key(&self, name: &str) -> String {
        self.settings.key(name)
    }

    /// Refuses a state of an unknown format, and marks a new one. An older one is for a leader to migrate.
    pub async fn check_format(&mut self) -> anyhow::Result<()> {
        let version = self.agree(FORMAT, std::future::ready(Ok(FORMAT_VERSION.to_string()))).await?;
        let foreign =
            || format!("{} in etcd is not sedcoord's; give another --etcd-prefix", self.key(FORMAT));
        check_format(version.parse().with_context(foreign).map_err(crate::BadInput::of)?)?;
        Ok(())
    }

    /// The value of a key that is written once, by the first coordinator to make a `proposal`.
    pub async fn agree(
        &mut self,
        name: &str,
        proposal: impl Future<Output = anyhow::Result<String>>,
    ) -> anyhow::Result<String> {
        if self.get(name).await?.is_none() {
            self.create(name, proposal.await?, None).await?;
        }
        let entry = self.get(name).await?.context("a key vanished from etcd")?;
        Ok(String::from_utf8_lossy(entry.value()).into_owned())
    }

    /// The URL of the coordinator that leads, if another one does.
    pub async fn leader(&mut self) -> Result<Option<String>, Failure> {
        match self.get(LEADER).await? {
            // From a term that has ended here, or a win whose answer was lost. Nobody need wait for it to lapse.
            Some(entry) if Some(entry.lease()) == self.lease => self.resign().await.map(|()| None),
            entry => Ok(entry.map(|entry| String::from_utf8_lossy(entry.value()).into_owned())),
        }
    }

    /// Whether the leader has let more than half of its lease go by without renewing it, and so is probably gone.
    pub async fn is_leader_silent(&mut self) -> Result<bool, Failure> {
        let Some(lease) = self.get(LEADER).await?.map(|entry| entry.lease()) else { return Ok(true) };
        let time =
            self.call(|mut client| async move { client.lease_time_to_live(lease, None).await }).await?;
        // etcd rounds the time that is left down to whole seconds.
        Ok(2 * time.ttl() < time.granted_ttl())
    }

    /// The revision of the latest write that any leader has made.
    pub async fn last_write(&mut self) -> Result<i64, Failure> {
        Ok(self.get(SEQUENCE).await?.map_or(0, |entry| entry.mod_revision()))
    }

    /// A way to read the records without leading. Its calls fail once `wanted` closes.
    pub fn reader(&self, wanted: watch::Receiver<()>) -> Fence {
        Fence::new(self.settings.clone(), None, wanted)
    }

    /// Tries to become the leader, at `url`.
    pub async fn stand(&mut self, url: &str) -> Result<Option<(Mandate, Fence)>, Failure> {
        let (asked_at, seconds) = (Instant::now(), self.settings.lease.as_secs() as i64);
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        let lease = self.call(grant).await?.id();
        self.lease = Some(lease);
        let Some(revision) =
            self.create(LEADER, url.into(), Some(PutOptions::new().with_lease(lease))).await?
        else {
            return Ok(None);
        };
        self.reclaim_pause = RECLAIM_PAUSES[0];
        let (held, deposed) = watch::channel(());
        let mandate = Mandate { lease, revision, sure_until: asked_at + self.settings.lease, _held: held };
        Ok(Some((mandate, Fence::new(self.settings.clone(), Some(revision), deposed))))
    }

    /// Renews the lease for as long as that works, and then says why it does not.
    pub async fn keep(&mut self, mut mandate: Mandate) -> anyhow::Error {
        let mut last_failure = String::new();
        loop {
            let asked_at = Instant::now();
            match timeout_at(mandate.sure_until, self.renew(&mandate)).await {
                Ok(Ok(true)) => {
                    mandate.sure_until = asked_at + self.settings.lease;
                    last_failure.clear();
                }
                Ok(Ok(false)) => return anyhow::anyhow!("its lease in etcd has ended"),
                Ok(Err(failure)) => last_failure = format!(" ({failure})"),
                Err(_) => {}
            }
            sleep(self.settings.lease / if last_failure.is_empty() { 8 } else { 40 }).await;
            if Instant::now() >= mandate.sure_until {
                return anyhow::anyhow!("it could not renew its lease in time{last_failure}");
            }
        }
    }

    /// Frees the leader key at once, if this coordinator holds it.
    pub async fn resign(&mut self) -> Result<(), Failure> {
        let Some(lease) = self.lease else { return Ok(()) };
        let revoke = |mut client: Client| async move {
            match client.lease_revoke(lease).await {
                Err(Error::GRpcStatus(status)) if status.code() == tonic::Code::NotFound => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        self.call(revoke).await?;
        self.lease = None;
        Ok(())
    }

    /// Whether the mandate still holds.
    async fn renew(&mut self, mandate: &Mandate) -> Result<bool, Failure> {
        let (lease, revision, key) = (mandate.lease, mandate.revision, self.key(LEADER));
        self.call(|mut client| async move {
            // The stream's first answer is the renewal. Ending it in order keeps etcd's log quiet.
            let mut answers = match client.lease_keep_alive(lease).await {
                Err(Error::LeaseKeepAliveError(_)) => return Ok(false),
                opened => opened?.1,
            };
            answers.message().await?;
            Ok(client.get(key, None).await?.kvs().iter().any(|entry| entry.create_revision() == revision))
        })
        .await
    }

    async fn get(&mut self, name: &str) -> Result<Option<KeyValue>, Failure> {
        let key = self.key(name);
        Ok(self.call(|mut client| async move { client.get(key, None).await }).await?.take_kvs().pop())
    }

    /// The key's revision, unless it was there already.
    async fn create(
        &mut self,
        name: &str,
        value: String,
        options: Option<PutOptions>,
    ) -> Result<Option<i64>, Failure> {
        let key = self.key(name);
        let absent = Compare::create_revision(key.as_str(), CompareOp::Equal, 0);
        let transaction = Txn::new().when([absent]).and_then([TxnOp::put(key, value, options)]);
        let answer = self.call(|mut client| async move { client.txn(transaction).await }).await?;
        Ok(answer.header().filter(|_| answer.succeeded()).map(|header| header.revision()))
    }

    /// Short enough that a member that hangs leaves time to renew the lease at another.
    async fn call<T, F: Future<Output = Result<T, Error>>>(
        &mut self,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Failure> {
        let outcome = self.connection.call(self.settings.lease / 3, call).await;
        if outcome.as_ref().is_err_and(|failure| failure.kind == Kind::NoSpace) {
            sleep(self.reclaim_pause).await;
            self.reclaim_pause = (2 * self.reclaim_pause).min(RECLAIM_PAUSES[1]);
            upkeep::reclaim(&self.settings, &mut self.connection).await;
        }
        outcome
    }
}
