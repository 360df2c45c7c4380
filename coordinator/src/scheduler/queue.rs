//! The waiting tasks, in lanes. Tasks in a lane can run on the same devices, so only the first of each need be
//! looked at, and one that cannot start holds back no other lane.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use sedcoord_proto::TaskRecord;

use super::retry;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub sweep: String,
    pub host_only: bool,
    pub model_group: Option<String>,
    pub width: usize,
    /// Workers on which the task has failed.
    pub avoid: BTreeSet<String>,
}

impl Lane {
    pub fn of(record: &TaskRecord) -> Self {
        let task = record.asked();
        Self {
            sweep: task.sweep.clone(),
            host_only: task.needs.as_ref().is_some_and(|needs| needs.host_only),
            model_group: task.model_group().map(str::to_owned),
            width: task.width(),
            avoid: retry::workers_to_avoid(record),
        }
    }
}

/// The least starts first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    priority: Reverse<u32>,
    ticket: u64,
    pub task: String,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    lanes: BTreeMap<Lane, BTreeSet<Place>>,
    /// Kept while a task runs, so that another attempt does not go to the back.
    tickets: HashMap<String, u64>,
    tickets_issued: u64,
}

impl Queue {
    pub fn insert(&mut self, record: &TaskRecord) {
        let place = self.place(record);
        self.lanes.entry(Lane::of(record)).or_default().insert(place);
    }

    /// `record` must not have changed since it was inserted.
    pub fn remove(&mut self, record: &TaskRecord) {
        let (lane, place) = (Lane::of(record), self.place(record));
        let places = self.lanes.get_mut(&lane).expect("a queued task's lane exists");
        assert!(places.remove(&place), "a queued task is in its lane");
        if places.is_empty() {
            self.lanes.remove(&lane);
        }
    }

    pub fn forget(&mut self, task: &str) {
        self.tickets.remove(task);
    }

    /// Each lane, with its first task and its length.
    pub fn lanes(&self) -> impl Iterator<Item = (&Lane, &Place, usize)> {
        self.lanes.iter().filter_map(|(lane, places)| Some((lane, places.first()?, places.len())))
    }

    fn place(&mut self, record: &TaskRecord) -> Place {
        let task = record.asked();
        let ticket = *self.tickets.entry(task.id.clone()).or_insert_with(|| {
            self.tickets_issued += 1;
            self.tickets_issued
        });
        Place { priority: Reverse(task.priority), ticket, task: task.id.clone() }
    }
}
