//! The store that several coordinators share.
//!
//! | Key, after the prefix | Holds |
//! |---|---|
//! | `format` | The version of the records' format, in decimal |
//! | `records/TABLE/KEY` | A value, or the beginning of a large one |
//! | `parts/TABLE/KEY/N` | The rest of a large one, from 1 |
//! | `journal/N`, `journal/whole` | A commit that takes several transactions, until all of them are done |
//!
//! Such a commit counts from the moment that `journal/whole` exists: the next leader finishes it. Without that key
//! no record has been touched, and the next leader discards the journal.

mod connection;
mod election;
mod fence;
mod settings;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use etcd_client::{DeleteOptions, GetOptions, KeyValue, TxnOp};
use prost::Message;

pub use self::connection::Failure;
pub use self::election::{Election, Mandate};
pub use self::fence::Fence;
pub use self::settings::Settings;
use super::{FORMAT_VERSION, Store, Visit, Write, check_format};

const FORMAT: &str = "format";
/// etcd allows 128, and a transaction also raises the sequence and may end the journal.
const MAX_OPERATIONS: usize = 126;
/// Well within etcd's 1.5 MiB for a request.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const PART_BYTES: usize = 256 << 10;
/// What an operation takes beyond its key and value, generously.
const OVERHEAD_BYTES: usize = 64;
/// etcd counts all the keys that remain for each page, so small pages would take quadratic time.
const PAGE_KEYS: i64 = 10_000;
/// How much is written between two compactions, and so about the most history that etcd holds.
const HISTORY_BYTES: usize = 64 << 20;

/// A full key, and its value or `None` to delete it.
type Change<'a> = (&'a str, Option<&'a [u8]>);

#[derive(Message)]
struct JournalPage {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<JournalEntry>,
}

#[derive(Message)]
struct JournalEntry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", optional, tag = "2")]
    value: Option<Vec<u8>>,
}

/// The records in etcd, for one term of leadership.
pub struct EtcdStore {
    fence: Fence,
    /// By `TABLE/KEY`: how many further parts a large value has.
    parts: HashMap<String, usize>,
    history_bytes: usize,
    /// As the key [`FORMAT`] has it.
    format: u32,
    /// The revision of the latest write before it was opened.
    pub last_write: i64,
}

impl EtcdStore {
    /// Finishes or discards a commit that the last leader left half done.
    pub fn open(fence: Fence) -> anyhow::Result<Self> {
        let mut store = Self::new(fence)?;
        store.fence.compact();
        if store.get(store.key("journal/whole"))?.is_some() {
            let mut number = 0;
            while let Some(page) = store.get(store.key(&format!("journal/{number}")))? {
                let page = JournalPage::decode(page.value()).context("the journal in etcd is damaged")?;
                let changes: Vec<_> =
                    page.entries.iter().map(|entry| (&*entry.key, entry.value.as_deref())).collect();
                store.apply(&changes, None)?;
                number += 1;
            }
        }
        store.fence.write(vec![store.end_journal()])?;
        store.with_layout()
    }

    /// Opens the records for a standby to load, and changes nothing. What is loaded is consistent only if no leader
    /// writes meanwhile.
    pub fn open_to_read(fence: Fence) -> anyhow::Result<Self> {
        let mut store = Self::new(fence)?;
        anyhow::ensure!(store.get(store.key("journal/whole"))?.is_none(), "a commit is half done");
        let store = store.with_layout()?;
        anyhow::ensure!(store.format == FORMAT_VERSION, "the records have yet to be migrated");
        Ok(store)
    }

    fn new(fence: Fence) -> anyhow::Result<Self> {
        let mut store =
            Self { fence, parts: HashMap::new(), history_bytes: 0, format: FORMAT_VERSION, last_write: 0 };
        store.last_write = store.get(store.key(fence::SEQUENCE))?.map_or(0, |entry| entry.mod_revision());
        Ok(store)
    }

    /// Reads the records' format, and which of them are in several parts.
    fn with_layout(self) -> anyhow::Result<Self> {
        let mut store = self;
        // Another leader may have migrated the records since this coordinator joined.
        if let Some(format) = store.get(store.key(FORMAT))? {
            store.format = format.value_str()?.parse().context("the format's version in etcd is damaged")?;
        }
        store.scan("parts/", GetOptions::new().with_keys_only(), |store, name, _| {
            let (name, _) = name.rsplit_once('/').context("a key in etcd is damaged")?;
            *store.parts.entry(name.to_owned()).or_default() += 1;
            Ok(())
        })?;
        Ok(store)
    }

    fn key(&self, name: &str) -> String {
        self.fence.settings.key(name)
    }

    fn part_key(&self, name: &str, part: usize) -> String {
        self.key(&if part == 0 { format!("records/{name}") } else { format!("parts/{name}/{part}") })
    }

    fn get(&mut self, key: String) -> anyhow::Result<Option<KeyValue>> {
        Ok(self.fence.read(key, GetOptions::new())?.take_kvs().pop())
    }

    /// Visits the keys under `folder`, which ends with a slash, without that beginning.
    fn scan(
        &mut self,
        folder: &str,
        options: GetOptions,
        mut visit: impl FnMut(&mut Self, &str, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let folder = self.key(folder);
        // `0` follows `/`.
        let options = options.with_range(format!("{}0", &folder[..folder.len() - 1])).with_limit(PAGE_KEYS);
        let mut from = folder.clone().into_bytes();
        loop {
            let page = self.fence.read_page(from, options.clone())?;
            for entry in page.kvs() {
                visit(self, &entry.key_str()?[folder.len()..], entry.value())?;
            }
            match page.kvs().last() {
                Some(last) if page.more() => from = [last.key(), b"\0"].concat(),
                // Had another leader written between the pages, this fenced read would fail.
                _ => return self.get(folder).map(drop),
            }
        }
    }

    /// The changes to etcd's keys that `writes` come to. A transaction may name a key only once.
    fn translate<'a>(&mut self, writes: &'a [Write]) -> BTreeMap<String, Option<&'a [u8]>> {
        let mut changes = BTreeMap::new();
        for Write { table, key, value } in writes {
            let name = format!("{table}/{key}");
            let bytes = value.as_deref().unwrap_or_default();
            let (before, now) =
                (self.parts.remove(&name).unwrap_or(0), bytes.len().saturating_sub(1) / PART_BYTES);
            let mut parts = bytes.chunks(PART_BYTES);
            changes.insert(self.part_key(&name, 0), value.as_ref().map(|_| parts.next().unwrap_or_default()));
            changes.extend((1..=before.max(now)).map(|part| (self.part_key(&name, part), parts.next())));
            if now > 0 {
                self.parts.insert(name, now);
            }
        }
        changes
    }

    fn write_journal(&mut self, changes: &[Change]) -> anyhow::Result<()> {
        let pages = batches(changes, usize::MAX);
        for (number, page) in pages.iter().enumerate() {
            let entry =
                |(key, value): &Change| JournalEntry { key: key.to_string(), value: value.map(Vec::from) };
            let page = JournalPage { entries: page.iter().map(entry).collect() }.encode_to_vec();
            self.history_bytes += page.len();
            let mut operations = vec![TxnOp::put(self.key(&format!("journal/{number}")), page, None)];
            if number + 1 == pages.len() {
                operations.push(TxnOp::put(self.key("journal/whole"), "", None));
            }
            self.fence.write(operations)?;
        }
        Ok(())
    }

    fn end_journal(&self) -> TxnOp {
        TxnOp::delete(self.key("journal/"), Some(DeleteOptions::new().with_prefix()))
    }

    /// `finally` joins the last transaction.
    fn apply(&mut self, changes: &[Change], mut finally: Option<TxnOp>) -> anyhow::Result<()> {
        let batches = batches(changes, MAX_OPERATIONS);
        for (number, batch) in batches.iter().enumerate() {
            let operations = batch.iter().map(|&(key, value)| match value {
                Some(value) => TxnOp::put(key, value, None),
                None => TxnOp::delete(key, None),
            });
            self.fence.write(operations.chain(finally.take_if(|_| number + 1 == batches.len())).collect())?;
            self.history_bytes += batch.iter().map(size).sum::<usize>() + OVERHEAD_BYTES;
        }
        Ok(())
    }
}

impl Store for EtcdStore {
    fn format(&mut self) -> anyhow::Result<u32> {
        Ok(check_format(self.format)?)
    }

    /// What one transaction holds, with a little to spare. A larger commit is written twice, through the journal.
    fn best_commit_size(&self) -> usize {
        MAX_OPERATIONS - 6
    }

    fn load(&mut self, visit: Visit) -> anyhow::Result<()> {
        self.scan("records/", GetOptions::new(), |store, name, beginning| {
            let damaged = || format!("the record {name} in etcd is damaged");
            let (table, key) = name.split_once('/').with_context(damaged)?;
            let mut value = std::borrow::Cow::from(beginning);
            for part in 1..=store.parts.get(name).copied().unwrap_or(0) {
                value.to_mut().extend(store.get(store.part_key(name, part))?.with_context(damaged)?.value());
            }
            visit(table, key, &value)
        })
    }

    fn commit(&mut self, writes: &[Write]) -> anyhow::Result<()> {
        let version = FORMAT_VERSION.to_string();
        let mut changes = self.translate(writes);
        if std::mem::replace(&mut self.format, FORMAT_VERSION) != FORMAT_VERSION {
            changes.insert(self.key(FORMAT), Some(version.as_bytes()));
        }
        let changes: Vec<Change> = changes.iter().map(|(key, value)| (key.as_str(), *value)).collect();
        let journalled = batches(&changes, MAX_OPERATIONS).len() > 1;
        if journalled {
            self.write_journal(&changes)?;
        }
        self.apply(&changes, journalled.then(|| self.end_journal()))?;
        if self.history_bytes >= HISTORY_BYTES {
            self.history_bytes = 0;
            self.fence.compact();
        }
        Ok(())
    }
}

fn size((key, value): &Change) -> usize {
    key.len() + value.map_or(0, <[u8]>::len) + OVERHEAD_BYTES
}

/// Cuts `changes` into runs of at most `most` that each fit a request.
fn batches<'a, 'b>(mut changes: &'a [Change<'b>], most: usize) -> Vec<&'a [Change<'b>]> {
    let mut batches = Vec::new();
    while !changes.is_empty() {
        let mut bytes = 0;
        let fitting = changes.iter().take(most).take_while(|change| {
            bytes += size(change);
            bytes <= MAX_REQUEST_BYTES
        });
        let (batch, rest) = changes.split_at(fitting.count().max(1));
        batches.push(batch);
        changes = rest;
    }
    batches
}
