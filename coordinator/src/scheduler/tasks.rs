//! The tasks' records. Those that are not running stay encoded, and mostly out of memory.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use prost::Message;
use sedcoord_proto::TaskRecord;
use sedcoord_proto::task_record::State;

use super::shelf::{Parcel, Shelf};

/// A task's identity. Plans, the queue and the records all name each task, and share the text.
pub type TaskId = Arc<str>;

/// The records of the tasks that have ever started, by identity.
#[derive(Debug, Default)]
pub struct Tasks {
    records: HashMap<TaskId, Kept>,
    changed: BTreeSet<TaskId>,
    shelf: Shelf,
}

#[derive(Debug, Clone)]
enum Kept {
    /// Running, or changed and not yet stored.
    Open(Box<TaskRecord>),
    Packed(State, Parcel),
}

impl Kept {
    fn read(&self) -> Cow<'_, TaskRecord> {
        match self {
            Self::Open(record) => Cow::Borrowed(record),
            Self::Packed(_, parcel) => {
                Cow::Owned(TaskRecord::decode(&*parcel.open()).expect("it was checked"))
            }
        }
    }
}

impl Tasks {
    /// The task's record. Unless it is running this decodes it, which takes microseconds.
    pub fn get(&self, id: &str) -> Option<Cow<'_, TaskRecord>> {
        self.records.get(id).map(Kept::read)
    }

    /// Decodes nothing. A task that has never started is waiting.
    pub fn state(&self, id: &str) -> State {
        match self.records.get(id) {
            None => State::Waiting,
            Some(Kept::Open(record)) => record.state(),
            Some(Kept::Packed(state, _)) => *state,
        }
    }

    /// Every record, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&TaskId, Cow<'_, TaskRecord>)> {
        self.records.iter().map(|(id, kept)| (id, kept.read()))
    }

    pub(super) fn running(&self, id: &str) -> &TaskRecord {
        let Kept::Open(record) = &self.records[id] else { unreachable!("a running task's record is open") };
        record
    }

    /// `bytes` are `record`, encoded.
    pub(super) fn load(&mut self, id: TaskId, record: TaskRecord, bytes: &[u8]) {
        let kept = match record.state() {
            State::Running => Kept::Open(record.into()),
            state => Kept::Packed(state, self.shelf.put(bytes)),
        };
        self.records.insert(id, kept);
    }

    /// The record, which is made if there is none, and stored afterwards.
    pub(super) fn edit(&mut self, id: &TaskId) -> &mut TaskRecord {
        self.changed.insert(id.clone());
        let kept = self.records.entry(id.clone()).or_insert_with(|| Kept::Open(Box::default()));
        if matches!(kept, Kept::Packed(..)) {
            *kept = Kept::Open(kept.read().into_owned().into());
        }
        let Kept::Open(record) = kept else { unreachable!("it was just opened") };
        record
    }

    /// A running task's record, for a change that need not be stored at once.
    pub(super) fn edit_quietly(&mut self, id: &str) -> &mut TaskRecord {
        let Some(Kept::Open(record)) = self.records.get_mut(id) else { unreachable!("it is running") };
        record
    }

    /// The shared text of `id`, if it has a record.
    pub(super) fn id(&self, id: &str) -> Option<TaskId> {
        self.records.get_key_value(id).map(|(id, _)| id.clone())
    }

    pub(super) fn remove(&mut self, id: &TaskId) {
        self.records.remove(id);
        self.changed.insert(id.clone());
    }

    pub(super) fn take_changes(&mut self) -> Vec<(TaskId, Option<Vec<u8>>)> {
        let changed = std::mem::take(&mut self.changed);
        let encode = |id: TaskId| {
            let bytes = self.records.get_mut(&id).map(|kept| {
                let record = kept.read();
                let (state, bytes) = (record.state(), record.encode_to_vec());
                if state != State::Running {
                    *kept = Kept::Packed(state, self.shelf.put(&bytes));
                }
                bytes
            });
            (id, bytes)
        };
        changed.into_iter().map(encode).collect()
    }

    pub(super) fn excerpt<'a>(&self, ids: impl Iterator<Item = &'a TaskId>) -> Self {
        let ids = Vec::from_iter(ids);
        // Growing the map step by step would take twice the memory.
        let mut records = HashMap::with_capacity(ids.len().min(self.records.len()));
        records.extend(ids.into_iter().filter_map(|id| Some((id.clone(), self.records.get(id)?.clone()))));
        Self { records, ..Self::default() }
    }
}
