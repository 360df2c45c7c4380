//! Where the records survive a restart.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use prost::Message;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
};

use crate::BadInput;
use crate::cluster::Records;

/// Raise it when records that this release writes would be misread by the one before.
const FORMAT_VERSION: u32 = 1;
const FILE_NAME: &str = "state.redb";
/// Everything is read once and then kept in memory, so redb's default of 1 GiB would be wasted.
const CACHE_BYTES: usize = 16 << 20;

const FORMAT: TableDefinition<&str, u32> = TableDefinition::new("format");
const SWEEPS: TableDefinition<&str, &[u8]> = TableDefinition::new("sweeps");
const TASKS: TableDefinition<&str, &[u8]> = TableDefinition::new("tasks");

/// Durable storage with one writer.
pub trait Store: Send {
    /// Everything that has been committed.
    fn load(&self) -> anyhow::Result<Records>;
    /// Stores all of `records` or none, and returns once they would survive a power cut.
    fn commit(&mut self, records: &Records) -> anyhow::Result<()>;
}

/// A file in the state folder, locked while it is open.
pub struct RedbStore(Database);

impl RedbStore {
    /// Opens the store in `folder`, creating both if need be.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        sedcoord_data::create_private_dir(folder).map_err(BadInput::of)?;
        let path = folder.join(FILE_NAME);
        // Made here because redb would make it readable by others.
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot open {}", path.display())).map_err(BadInput::of)?;
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(&path);
        Ok(Self(database.map_err(|error| refusal(error, folder))?))
    }

    /// Reads the store in `folder`, which no coordinator may have open.
    pub fn read(folder: &Path) -> anyhow::Result<Records> {
        let path = folder.join(FILE_NAME);
        if !path.is_file() {
            return Err(BadInput(format!(
                "{} is not a state folder: it has no {FILE_NAME}",
                folder.display()
            ))
            .into());
        }
        match Database::builder().set_cache_size(CACHE_BYTES).open_read_only(path) {
            // Its coordinator was killed, and only a writer can repair the file.
            Err(DatabaseError::RepairAborted) => Self::open(folder)?.load(),
            opened => load(&opened.map_err(|error| refusal(error, folder))?.begin_read()?),
        }
    }
}

impl Store for RedbStore {
    fn load(&self) -> anyhow::Result<Records> {
        load(&self.0.begin_read()?)
    }

    fn commit(&mut self, records: &Records) -> anyhow::Result<()> {
        let transaction = self.0.begin_write()?;
        {
            transaction.open_table(FORMAT)?.insert("version", FORMAT_VERSION)?;
            let mut sweeps = transaction.open_table(SWEEPS)?;
            for sweep in &records.sweeps {
                sweeps.insert(sweep.name.as_str(), sweep.encode_to_vec().as_slice())?;
            }
            let mut tasks = transaction.open_table(TASKS)?;
            for task in &records.tasks {
                tasks.insert(task.asked().id.as_str(), task.encode_to_vec().as_slice())?;
            }
        }
        Ok(transaction.commit()?)
    }
}

fn refusal(error: DatabaseError, folder: &Path) -> BadInput {
    BadInput(match error {
        DatabaseError::DatabaseAlreadyOpen => {
            format!("{} is in use by a running coordinator", folder.display())
        }
        other => format!("cannot open {}: {other}", folder.join(FILE_NAME).display()),
    })
}

fn load(transaction: &ReadTransaction) -> anyhow::Result<Records> {
    let version = match transaction.open_table(FORMAT) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(Records::default()),
        table => table?.get("version")?.context("the state has no format version")?.value(),
    };
    if version > FORMAT_VERSION {
        let message =
            format!("the state has format {version}, and this sedcoord reads up to {FORMAT_VERSION}");
        return Err(BadInput(format!("{message}; use a newer release")).into());
    }
    Ok(Records { sweeps: load_table(transaction, SWEEPS)?, tasks: load_table(transaction, TASKS)? })
}

fn load_table<M: Message + Default>(
    transaction: &ReadTransaction,
    table: TableDefinition<&str, &[u8]>,
) -> anyhow::Result<Vec<M>> {
    let table = transaction.open_table(table)?;
    table.iter()?.map(|entry| M::decode(entry?.1.value()).context("a stored record is damaged")).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use sedcoord_proto::{SweepRecord, Task, TaskRecord};

    use super::*;

    fn records(checkpoint_step: u64) -> Records {
        let task = Some(Task { id: "a".into(), ..Task::default() });
        Records {
            sweeps: vec![SweepRecord { name: "sweep".into(), ..SweepRecord::default() }],
            tasks: vec![TaskRecord { task, checkpoint_step, ..TaskRecord::default() }],
        }
    }

    #[test]
    fn the_latest_commit_is_there_after_reopening_and_is_private() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        let mut store = RedbStore::open(&folder).unwrap();
        assert_eq!(store.load().unwrap(), Records::default());
        store.commit(&records(1)).unwrap();
        store.commit(&records(2)).unwrap();
        drop(store);
        assert_eq!(RedbStore::read(&folder).unwrap(), records(2));
        assert_eq!(RedbStore::open(&folder).unwrap().load().unwrap(), records(2));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&folder), mode(&folder.join(FILE_NAME))), (0o700, 0o600));
    }

    #[test]
    fn a_folder_that_is_in_use_foreign_or_damaged_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let message = || RedbStore::read(folder.path()).unwrap_err().to_string();
        assert!(message().contains("not a state folder"));
        let store = RedbStore::open(folder.path()).unwrap();
        assert!(message().contains("in use"));
        assert!(RedbStore::open(folder.path()).is_err_and(|error| error.to_string().contains("in use")));
        drop(store);
        std::fs::write(folder.path().join(FILE_NAME), "not a database").unwrap();
        assert!(message().contains("cannot open"));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = RedbStore::open(folder.path()).unwrap();
        let transaction = store.0.begin_write().unwrap();
        transaction.open_table(FORMAT).unwrap().insert("version", FORMAT_VERSION + 1).unwrap();
        transaction.commit().unwrap();
        assert!(store.load().unwrap_err().to_string().contains("newer release"));
    }
}
