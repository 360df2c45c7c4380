//! Where the records survive a restart: tables of keys and bytes, with one writer.

#[cfg(feature = "etcd")]
pub mod etcd;
pub mod etcd_options;
mod migration;
mod redb;
#[cfg(test)]
mod tests;

pub use self::migration::Migration;
pub use self::redb::RedbStore;
use crate::BadInput;

/// Raise it when records that this release writes would be misread by the one before, or the other way round, and
/// add a step to the [`Migration`].
const FORMAT_VERSION: u32 = 3;
/// The format of the first release.
const OLDEST_FORMAT_VERSION: u32 = 2;

/// One change to a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    /// A word in lower case. A table exists once something is written to it.
    pub table: &'static str,
    /// Any text of up to a few kilobytes.
    pub key: String,
    /// Of any size. `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

/// Takes a table, a key and its value. An error ends the load.
pub type Visit<'a> = &'a mut dyn FnMut(&str, &str, &[u8]) -> anyhow::Result<()>;

/// Durable storage with one writer. Its calls block, so they belong on a thread of their own.
pub trait Store: Send {
    /// The format that the records are in. It is an error if this release can neither read nor migrate it.
    fn format(&mut self) -> anyhow::Result<u32>;

    /// Visits everything that has been committed, in the order of the tables' names and then of the keys.
    fn load(&mut self, visit: Visit) -> anyhow::Result<()>;

    /// Stores all of `writes` or none, however many they are, and returns once they would survive a power cut. Of
    /// two writes to one key the later counts. The store then has this release's format, so the first commit to an
    /// older one must be its [`Migration`].
    ///
    /// After an error, such as no longer being the leader, it is unknown which of the two happened. The caller
    /// then tells nobody anything, and drops the store and all that it has built from it.
    fn commit(&mut self, writes: &[Write]) -> anyhow::Result<()>;

    /// About how many writes should share a commit under load: more would delay readers and gain little.
    fn best_commit_size(&self) -> usize {
        256
    }
}

fn check_format(version: u32) -> Result<u32, BadInput> {
    if (OLDEST_FORMAT_VERSION..=FORMAT_VERSION).contains(&version) {
        return Ok(version);
    }
    Err(BadInput(format!(
        "the state has format {version}, and this sedcoord reads formats {OLDEST_FORMAT_VERSION} to {FORMAT_VERSION}; \
         use the release that wrote it"
    )))
}
