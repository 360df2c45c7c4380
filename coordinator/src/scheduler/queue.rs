//! The wanted tasks. Those that wait do so in lanes: tasks in a lane can run on the same devices, so only the first
//! of each need be looked at, and one that cannot start holds back no other lane.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Millis, TaskId, Terms};

/// Divisible by every share up to 16, so that those compare exactly.
const SHARE_UNIT: usize = 720_720;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub terms: Arc<Terms>,
    /// Workers on which the task has failed.
    pub avoid: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct Wish {
    pub lane: Lane,
    /// Kept while the task runs, so that another attempt does not go to the back.
    ticket: u64,
    /// Since when it has been in its lane, if it is.
    pub queued_at: Option<Millis>,
}

/// A lane's first task.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub lane: &'a Lane,
    pub task: &'a TaskId,
    pub ticket: u64,
    pub length: usize,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    wishes: HashMap<TaskId, Wish>,
    /// By ticket.
    lanes: BTreeMap<Lane, BTreeMap<u64, TaskId>>,
    tickets_issued: u64,
}

impl Queue {
    pub fn wish(&self, id: &str) -> Option<&Wish> {
        self.wishes.get(id)
    }

    /// Notes that the task is wanted, and leaves it out of the lanes. Returns since when it had been in one.
    pub fn set_terms(&mut self, id: &TaskId, terms: Arc<Terms>) -> Option<Millis> {
        let queued_at = self.leave(id);
        let lane = Lane { terms, avoid: BTreeSet::new() };
        match self.wishes.get_mut(id) {
            Some(wish) => wish.lane = lane,
            None => {
                self.tickets_issued += 1;
                self.wishes.insert(id.clone(), Wish { lane, ticket: self.tickets_issued, queued_at: None });
            }
        }
        queued_at
    }

    /// Puts the task in its lane, if it is wanted.
    pub fn enter(&mut self, id: &TaskId, avoid: BTreeSet<String>, since: Millis) {
        let Some(wish) = self.wishes.get_mut(id) else { return };
        assert!(wish.queued_at.replace(since).is_none(), "a task is in one lane");
        wish.lane.avoid = avoid;
        self.lanes.entry(wish.lane.clone()).or_default().insert(wish.ticket, id.clone());
    }

    /// Takes the task out of its lane, and returns since when it was there.
    pub fn leave(&mut self, id: &str) -> Option<Millis> {
        let wish = self.wishes.get_mut(id)?;
        let since = wish.queued_at.take()?;
        let places = self.lanes.get_mut(&wish.lane).expect("a queued task's lane exists");
        places.remove(&wish.ticket);
        if places.is_empty() {
            self.lanes.remove(&wish.lane);
        }
        Some(since)
    }

    pub fn forget(&mut self, id: &str) {
        self.leave(id);
        self.wishes.remove(id);
        // A large sweep would otherwise leave its room taken for good.
        if self.wishes.len() < self.wishes.capacity() / 8 {
            self.wishes.shrink_to_fit();
        }
    }

    pub fn heads(&self) -> impl Iterator<Item = Head<'_>> {
        self.lanes.iter().filter_map(|(lane, places)| {
            let (&ticket, task) = places.first_key_value()?;
            Some(Head { lane, task, ticket, length: places.len() })
        })
    }
}

/// How many compute devices each owner and each sweep has.
#[derive(Debug, Default)]
pub(super) struct Shares {
    owners: HashMap<String, usize>,
    sweeps: HashMap<String, usize>,
}

impl Shares {
    pub fn add(&mut self, terms: &Terms, devices: isize) {
        if terms.needs.host_only {
            return;
        }
        for (counts, name) in [(&mut self.owners, &terms.owner), (&mut self.sweeps, &terms.sweep)] {
            let count = counts.entry(name.clone()).or_default();
            *count = count.checked_add_signed(devices).expect("only what was added is taken away");
            if *count == 0 {
                counts.remove(name);
            }
        }
    }

    pub fn of_sweep(&self, sweep: &str) -> usize {
        self.sweeps.get(sweep).copied().unwrap_or(0)
    }

    /// Among lanes of one priority, the least takes the next free device.
    pub fn turn(&self, head: &Head) -> impl Ord + use<> {
        let terms = &head.lane.terms;
        let held = |counts: &HashMap<String, usize>, name| counts.get(name).copied().unwrap_or(0);
        let of_share = held(&self.sweeps, &terms.sweep) * SHARE_UNIT / terms.share.max(1) as usize;
        (held(&self.owners, &terms.owner), of_share, Reverse(terms.follows_up), head.ticket)
    }
}
