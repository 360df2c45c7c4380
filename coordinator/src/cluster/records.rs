//! How the state lies in the store's tables, and how a cluster is rebuilt from them.

use std::collections::BTreeMap;

use anyhow::Context;
use prost::Message;
use sedcoord_proto::SweepRecord;

use super::Cluster;
use crate::planner::{News, Plan, Submission};
use crate::scheduler::{Millis, TaskId};
use crate::store::{Visit, Write};

/// `PlanChange`s, by submission and place.
const CHANGES: &str = "changes";
/// Numbers, in decimal.
const COUNTERS: &str = "counters";
/// Nothing, by worker.
const DRAINED: &str = "drained";
/// `SweepRecord`s, by submission.
const SWEEPS: &str = "sweeps";
/// `TaskRecord`s, by identity.
const TASKS: &str = "tasks";
/// It outlives a deleted sweep, so that no later submission takes that one's inspections for its own.
const SUBMISSIONS: &str = "submissions";
const MARKED_AT: &str = "marked_at";

impl Cluster {
    /// Carries on from everything that `load` visits. Attempts that were under way still are, until their workers'
    /// leases run out.
    pub fn restore(load: impl FnOnce(Visit) -> anyhow::Result<()>, now: Millis) -> anyhow::Result<Self> {
        let (mut cluster, mut submissions) = (Self::default(), BTreeMap::new());
        load(&mut |table, key, bytes| {
            let loaded = cluster.load(table, key, bytes, &mut submissions);
            loaded.with_context(|| format!("the stored record {table}/{key} is damaged"))
        })?;
        for submission in submissions.into_values() {
            cluster.history.entry(submission.record.name.clone()).or_default().push(submission);
        }
        for (name, history) in &mut cluster.history {
            let latest = Plan::restore(history.pop().expect("a name has a submission"))?;
            if let Some(earlier) = history.pop_if(|_| !latest.is_inspected()) {
                cluster.outgoing.insert(name.clone(), Plan::restore(earlier)?);
            }
            cluster.plans.insert(name.clone(), latest);
        }
        cluster.outgoing.values_mut().for_each(|plan| plan.begin(&cluster.scheduler));
        for (name, plan) in &mut cluster.plans {
            cluster.outgoing.get(name).into_iter().for_each(|earlier| plan.inherit_ids(earlier));
            plan.begin(&cluster.scheduler);
        }
        // Some may have been told to stop.
        let running = cluster.scheduler.running().map(|(record, _)| TaskId::from(record.asked().id.as_str()));
        cluster.reconcile(&running.collect::<Vec<_>>(), now);
        cluster.advance(now);
        Ok(cluster)
    }

    /// What has changed since the last call. It must be stored before any of the effects is acted on.
    pub fn take_changes(&mut self) -> Vec<Write> {
        let mut writes = std::mem::take(&mut self.writes);
        let tasks = self.scheduler.take_changed_tasks().into_iter();
        writes.extend(tasks.map(|(id, value)| Write { table: TASKS, key: id.to_string(), value }));
        let drains = self.scheduler.take_changed_drains().into_iter();
        writes.extend(drains.map(|(key, drained)| Write {
            table: DRAINED,
            key,
            value: drained.then(Vec::new),
        }));
        writes
    }

    /// The time after which the mark among a state folder's artifacts is named, once it has a name.
    pub fn marked_at(&self) -> Option<Millis> {
        self.marked_at
    }

    /// Gives the mark its name.
    pub fn set_marked_at(&mut self, time: Millis) {
        self.marked_at = Some(time);
        self.writes.push(Write {
            table: COUNTERS,
            key: MARKED_AT.into(),
            value: Some(time.to_string().into()),
        });
    }

    fn load(
        &mut self,
        table: &str,
        key: &str,
        bytes: &[u8],
        submissions: &mut BTreeMap<u64, Submission>,
    ) -> anyhow::Result<()> {
        match (table, key.split_once('/')) {
            (CHANGES, Some((submission, _))) => {
                submissions.entry(submission.parse()?).or_default().changes.push(Message::decode(bytes)?);
            }
            (COUNTERS, _) if key == SUBMISSIONS => self.submissions = str::from_utf8(bytes)?.parse()?,
            (COUNTERS, _) if key == MARKED_AT => self.marked_at = Some(str::from_utf8(bytes)?.parse()?),
            (DRAINED, _) => self.scheduler.load_drained(key),
            (SWEEPS, _) => submissions.entry(key.parse()?).or_default().record = Message::decode(bytes)?,
            (TASKS, _) => self.scheduler.load_task(bytes, &mut self.effects)?,
            _ => anyhow::bail!("it is of no known kind"),
        }
        Ok(())
    }
}

pub(super) fn count_of_submissions(count: u64) -> Write {
    Write { table: COUNTERS, key: SUBMISSIONS.into(), value: Some(count.to_string().into()) }
}

pub(super) fn sweep(record: &SweepRecord) -> Write {
    Write { table: SWEEPS, key: record.submission.to_string(), value: Some(record.encode_to_vec()) }
}

/// What stores the parts of a submission that `news` says have changed.
pub(super) fn news(submission: &Submission, news: &News) -> impl Iterator<Item = Write> {
    let Submission { record, changes } = submission;
    let added = (changes.len() - news.changes..changes.len())
        .map(|index| Write { value: Some(changes[index].encode_to_vec()), ..no_change(record, index) });
    news.record.then(|| sweep(record)).into_iter().chain(added)
}

pub(super) fn erase(Submission { record, changes }: &Submission) -> impl Iterator<Item = Write> {
    let own = Write { table: SWEEPS, key: record.submission.to_string(), value: None };
    (0..changes.len()).map(|index| no_change(record, index)).chain([own])
}

/// The zeros make the order of the keys that of the changes.
fn no_change(record: &SweepRecord, index: usize) -> Write {
    Write { table: CHANGES, key: format!("{}/{index:09}", record.submission), value: None }
}
