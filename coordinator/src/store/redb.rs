//! The store of a single coordinator: a file in its state folder.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    TableHandle,
};

use super::{FORMAT_VERSION, Migration, Store, Visit, Write, check_format};
use crate::BadInput;

const FILE_NAME: &str = "state.redb";
const LOCK_NAME: &str = "lock";
/// Everything is read once and then kept in memory, so redb's default of 1 GiB would be wasted.
const CACHE_BYTES: usize = 16 << 20;
/// More than a usual commit writes.
const PROBE_BYTES: usize = 1 << 20;

const FORMAT: TableDefinition<&str, u32> = TableDefinition::new("format");

/// A file in the state folder, which is locked while it is open.
pub struct RedbStore {
    database: Database,
    /// redb locks its file too, but carries on without where the file system has no locks.
    _lock: File,
}

impl RedbStore {
    /// Opens the store in `folder`, creating both if need be.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        sedcoord_data::create_private_dir(folder).map_err(BadInput::of)?;
        let lock = private_file(&folder.join(LOCK_NAME))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => in_use(folder),
            TryLockError::Error(error) => BadInput(format!(
                "{} cannot be locked ({error}), so two coordinators could damage it; give --state a folder on a local disk",
                folder.display()
            )),
        })?;
        let path = folder.join(FILE_NAME);
        // Made here because redb would make it readable by others.
        private_file(&path)?;
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(&path);
        Ok(Self { database: database.map_err(|error| refusal(error, folder))?, _lock: lock })
    }

    /// Opens the store after a failure, once the disk takes a write again. The store itself would open on a full
    /// disk, and seem well until its next large commit.
    pub fn reopen(folder: &Path) -> anyhow::Result<Self> {
        let probe = tempfile::tempfile_in(folder).and_then(|mut file| {
            std::io::Write::write_all(&mut file, &vec![1; PROBE_BYTES])?;
            file.sync_all()
        });
        probe.context("cannot store the state")?;
        Self::open(folder)
    }

    /// Like [`Store::load`], for a `folder` that no coordinator has open. Records of an older format are visited
    /// as this release's, and the file keeps that format.
    pub fn read(folder: &Path, visit: Visit) -> anyhow::Result<()> {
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
            Err(DatabaseError::RepairAborted) => read(&Self::open(folder)?.database, visit),
            opened => read(&opened.map_err(|error| refusal(error, folder))?, visit),
        }
    }
}

impl Store for RedbStore {
    fn format(&mut self) -> anyhow::Result<u32> {
        format(&self.database.begin_read()?)
    }

    fn load(&mut self, visit: Visit) -> anyhow::Result<()> {
        load(&self.database.begin_read()?, visit)
    }

    fn commit(&mut self, writes: &[Write]) -> anyhow::Result<()> {
        let transaction = self.database.begin_write()?;
        transaction.open_table(FORMAT)?.insert("version", FORMAT_VERSION)?;
        for run in writes.chunk_by(|one, next| one.table == next.table) {
            let mut table = transaction.open_table(definition(run[0].table))?;
            for Write { key, value, .. } in run {
                match value {
                    Some(value) => table.insert(key.as_str(), value.as_slice())?,
                    None => table.remove(key.as_str())?,
                };
            }
        }
        Ok(transaction.commit()?)
    }
}

fn definition(table: &str) -> TableDefinition<'_, &'static str, &'static [u8]> {
    TableDefinition::new(table)
}

fn private_file(path: &Path) -> Result<File, BadInput> {
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display())).map_err(BadInput::of)
}

fn in_use(folder: &Path) -> BadInput {
    BadInput(format!("{} is in use by a running coordinator", folder.display()))
}

fn refusal(error: DatabaseError, folder: &Path) -> BadInput {
    match error {
        DatabaseError::DatabaseAlreadyOpen => in_use(folder),
        other => BadInput(format!("cannot open {}: {other}", folder.join(FILE_NAME).display())),
    }
}

fn read(database: &impl ReadableDatabase, visit: Visit) -> anyhow::Result<()> {
    let transaction = database.begin_read()?;
    Migration::from_format(format(&transaction)?).load(|visit| load(&transaction, visit), visit)
}

fn format(transaction: &ReadTransaction) -> anyhow::Result<u32> {
    match transaction.open_table(FORMAT) {
        Err(TableError::TableDoesNotExist(_)) => Ok(FORMAT_VERSION),
        table => {
            Ok(check_format(table?.get("version")?.context("the state has no format version")?.value())?)
        }
    }
}

fn load(transaction: &ReadTransaction, visit: Visit) -> anyhow::Result<()> {
    for table in transaction.list_tables()?.filter(|table| table.name() != FORMAT.name()) {
        for entry in transaction.open_table(definition(table.name()))?.iter()? {
            let (key, value) = entry?;
            visit(table.name(), key.value(), value.value())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::store::tests::{contents, keeps_what_a_map_would};

    #[test]
    fn it_keeps_what_a_map_would_and_is_private() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        keeps_what_a_map_would(|| RedbStore::open(&folder).unwrap());
        let read = contents(|visit| RedbStore::read(&folder, visit));
        assert!(read == contents(|visit| RedbStore::open(&folder)?.load(visit)));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&folder), mode(&folder.join(FILE_NAME))), (0o700, 0o600));
    }

    #[test]
    fn a_folder_that_is_in_use_foreign_or_damaged_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let message = || RedbStore::read(folder.path(), &mut |_, _, _| Ok(())).unwrap_err().to_string();
        assert!(message().contains("not a state folder"));
        let store = RedbStore::open(folder.path()).unwrap();
        assert!(message().contains("in use"));
        assert!(RedbStore::open(folder.path()).is_err_and(|error| error.to_string().contains("in use")));
        drop(store);
        std::fs::write(folder.path().join(FILE_NAME), "not a database").unwrap();
        assert!(message().contains("cannot open"));
    }

    #[test]
    fn another_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = RedbStore::open(folder.path()).unwrap();
        let transaction = store.database.begin_write().unwrap();
        transaction.open_table(FORMAT).unwrap().insert("version", FORMAT_VERSION + 1).unwrap();
        transaction.commit().unwrap();
        assert!(store.format().unwrap_err().is::<BadInput>());
    }
}
