//! A leader's transactions. Each applies only while its term lasts, and exactly once.
//!
//! The first is ensured by comparing the leader key's create revision. For the second, every write also compares
//! and raises the version of the key `sequence`. So a write that timed out can be sent again, and a copy of it that
//! arrives late cannot undo a newer one.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use etcd_client::{
    Client, Compare, CompareOp, Error, GetOptions, GetResponse, KvClient, Txn, TxnOp, TxnOpResponse,
    TxnResponse,
};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::connection::{Connection, Kind};
use super::election::LEADER;
use super::settings::Settings;
use super::upkeep;

pub(super) const SEQUENCE: &str = "sequence";
/// For a transaction's first try. Each further one gets as much again.
const FIRST_LIMIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A leader that cannot write for this long makes way for another.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const DEPOSED: &str = "this coordinator is no longer the leader";

/// The way to etcd for one term. Its calls block.
pub struct Fence {
    pub(super) settings: Settings,
    connection: Connection,
    /// At which the leader key was created. `None` for a standby, which may only read.
    revision: Option<i64>,
    /// Read before the first write.
    sequence: Option<i64>,
    /// Closed when the term ends.
    deposed: watch::Receiver<()>,
    runtime: Handle,
}

impl Fence {
    pub(super) fn new(settings: Settings, revision: Option<i64>, deposed: watch::Receiver<()>) -> Self {
        let (connection, runtime) = (settings.connection(), Handle::current());
        Self { settings, connection, revision, sequence: None, deposed, runtime }
    }

    pub(super) fn read(
        &mut self,
        key: impl Into<Vec<u8>>,
        options: GetOptions,
    ) -> anyhow::Result<GetResponse> {
        let answer = self
            .send(Txn::new().when(Vec::from_iter(self.leads())).and_then([TxnOp::get(key, Some(options))]))?;
        ensure!(answer.succeeded(), DEPOSED);
        ranges(&answer).next().context("etcd did not answer a read")
    }

    /// Like [`Fence::read`], but unfenced, since the client copies all that a transaction returns. What it gives
    /// holds if a fenced call succeeds afterwards.
    pub(super) fn read_page(&mut self, key: Vec<u8>, options: GetOptions) -> anyhow::Result<GetResponse> {
        self.call(|mut client| {
            let (key, options) = (key.clone(), options.clone());
            async move { client.get(key, Some(options)).await }
        })
    }

    /// Adds one operation of its own to `operations`.
    pub(super) fn write(&mut self, mut operations: Vec<TxnOp>) -> anyhow::Result<()> {
        let leads = self.leads().context("only a leader may write")?;
        let key = self.settings.key(SEQUENCE);
        let before = match self.sequence {
            Some(sequence) => sequence,
            None => self.read(key.as_str(), GetOptions::new())?.kvs().first().map_or(0, |key| key.version()),
        };
        operations.push(TxnOp::put(key.as_str(), "", None));
        let answer = self.send(
            Txn::new()
                .when([leads, Compare::version(key.as_str(), CompareOp::Equal, before)])
                .and_then(operations)
                .or_else([TxnOp::get(self.settings.key(LEADER), None), TxnOp::get(key, None)]),
        )?;
        if !answer.succeeded() {
            let found: Vec<_> = ranges(&answer).flat_map(|mut range| range.take_kvs()).collect();
            let applied_before = matches!(&found[..], [leader, sequence]
                if Some(leader.create_revision()) == self.revision && sequence.version() == before + 1);
            ensure!(applied_before, DEPOSED);
        }
        self.sequence = Some(before + 1);
        Ok(())
    }

    pub(super) fn compact(&mut self) {
        let compact = upkeep::compact(&self.settings, &mut self.connection);
        self.runtime.block_on(unless_deposed(&mut self.deposed, compact)).ok();
    }

    fn leads(&self) -> Option<Compare> {
        Some(Compare::create_revision(self.settings.key(LEADER), CompareOp::Equal, self.revision?))
    }

    fn send(&mut self, transaction: Txn) -> anyhow::Result<TxnResponse> {
        self.call(|mut client| {
            let transaction = transaction.clone();
            async move { client.txn(transaction).await }
        })
    }

    fn call<T, F: Future<Output = Result<T, Error>>>(
        &mut self,
        call: impl Fn(KvClient) -> F,
    ) -> anyhow::Result<T> {
        let call = |client: Client| call(client.kv_client().max_decoding_message_size(usize::MAX));
        let tries = persist(&self.settings, &mut self.connection, call);
        self.runtime.block_on(unless_deposed(&mut self.deposed, tries))?
    }
}

async fn unless_deposed<T>(
    deposed: &mut watch::Receiver<()>,
    work: impl Future<Output = T>,
) -> anyhow::Result<T> {
    tokio::select! {
        biased;
        _ = deposed.changed() => bail!(DEPOSED),
        outcome = work => Ok(outcome),
    }
}

async fn persist<T, F: Future<Output = Result<T, Error>>>(
    settings: &Settings,
    connection: &mut Connection,
    call: impl Fn(Client) -> F,
) -> anyhow::Result<T> {
    let (began, mut limit, mut reclaimed) = (Instant::now(), FIRST_LIMIT, false);
    loop {
        match connection.call(limit, &call).await {
            Ok(answer) => return Ok(answer),
            Err(failure) if failure.kind == Kind::NoSpace => {
                ensure!(!reclaimed, failure);
                upkeep::reclaim(settings, connection).await;
                reclaimed = true;
            }
            Err(failure) if began.elapsed() > GIVE_UP_AFTER => return Err(failure.into()),
            Err(failure) => {
                tracing::debug!("trying again: {failure}");
                limit = (limit + FIRST_LIMIT).min(GIVE_UP_AFTER / 3);
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

fn ranges(answer: &TxnResponse) -> impl Iterator<Item = GetResponse> {
    answer.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Get(range) => Some(range),
        _ => None,
    })
}
