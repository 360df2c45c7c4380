//! Tasks coming into the queue and leaving it, and the deletion of their records.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use sedcoord_proto::task_record::State;
use sedcoord_proto::{Artifact, Task, TaskRecord};

use super::live::RankEnd;
use super::{Effects, Millis, Scheduler, TaskId, Terms, rank_ids, retry};

impl Scheduler {
    /// Whether the task is queued, or would be if its attempt ended.
    pub fn is_wanted(&self, id: &str) -> bool {
        self.queue.wish(id).is_some()
    }

    /// Deletes the tasks that were only ever run for `sweep` or for sweeps deleted before it, unless they are `used`
    /// by another. Returns how many went, and how many of the sweep's stayed.
    pub fn delete_tasks_of(
        &mut self,
        sweep: &str,
        used: &HashSet<TaskId>,
        now: Millis,
        effects: &mut Effects,
    ) -> [u64; 2] {
        // These have been told to stop, and their last files are of no use now. Each keeps its device until it is gone.
        let stopping = self.running().filter(|(record, live)| {
            let is_own = record.attempts.last().is_some_and(|attempt| attempt.sweep == sweep);
            is_own && live.stopping && !used.contains(record.asked().id.as_str())
        });
        for rank in Vec::from_iter(stopping.flat_map(|(record, _)| rank_ids(record))) {
            self.end_rank(&rank, RankEnd::Preempted, now, effects);
        }

        let (mut doomed, mut kept) = (Vec::new(), Vec::new());
        let (mut freed_files, mut used_files) = (BTreeSet::new(), BTreeSet::new());
        for (id, record) in self.tasks.iter().filter(|(_, record)| record.state() != State::Deleting) {
            let mut payers = record.attempts.iter().map(|attempt| attempt.sweep.as_str());
            let score_file = record.scores().and_then(|scores| Some(scores.stored.as_ref()?.file));
            let is_free = !used.contains(id) && record.state() != State::Running;
            if is_free && payers.clone().all(|payer| payer == sweep || payer.is_empty()) {
                doomed.push(id.clone());
                freed_files.extend(score_file);
            } else {
                kept.extend(payers.any(|payer| payer == sweep).then(|| id.clone()));
                used_files.extend(score_file);
            }
        }
        effects.unused_score_files.extend(freed_files.difference(&used_files));
        // A later sweep of the same name must not inherit their energy.
        for id in &kept {
            let attempts = self.tasks.edit(id).attempts.iter_mut();
            attempts.filter(|attempt| attempt.sweep == sweep).for_each(|attempt| attempt.sweep.clear());
        }
        self.tallies.remove(sweep);
        doomed.sort();
        for id in &doomed {
            let task = Some(Task { id: id.to_string(), ..Task::default() });
            let marker = TaskRecord { task, state: State::Deleting.into(), ..TaskRecord::default() };
            let record = std::mem::replace(self.tasks.edit(id), marker);
            if record.state() == State::Succeeded {
                self.release_group(&record);
            }
        }
        let counts = [doomed.len(), kept.len()].map(|count| count as u64);
        effects.doomed.extend(doomed);
        counts
    }

    /// Takes note that a task's file is not among the artifacts. Returns the task, if that file was part of its result.
    pub fn forget_artifact(&mut self, lost: &Artifact) -> Option<TaskId> {
        let record = self.tasks.get(&lost.task).filter(|record| record.state() == State::Succeeded)?;
        let id = self.tasks.id(&lost.task).filter(|_| record.artifact(&lost.name).as_ref() == Some(lost))?;
        self.tasks.edit(&id).artifacts.remove(&lost.name);
        Some(id)
    }

    /// Takes note that a task has to do without this checkpoint. If it had succeeded before, all of its work is then
    /// a repeat.
    pub fn note_lost_checkpoint(&mut self, lost: &Artifact) {
        let Some((id, _)) = self.running.get_key_value(lost.task.as_str()) else { return };
        let record = self.tasks.running(id);
        if let Some(last) =
            record.last_success().filter(|_| record.artifact(&lost.name).as_ref() == Some(lost))
        {
            self.tasks.edit(id).attempts[last + 1].starts_over = true;
        }
    }

    /// Makes the task unfinished, with a new allowance of attempts. An attempt that is under way will not count.
    pub fn reopen(&mut self, id: &TaskId, now: Millis, effects: &mut Effects) {
        match self.tasks.state(id) {
            State::Running => {
                self.running.get_mut(id).expect("it is running").is_void = true;
                self.stop_attempt(id, now, effects);
            }
            State::Succeeded | State::Failed => {
                let record = self.tasks.edit(id);
                record.failure = None;
                record.checkpoint_step = 0;
                record.forgiven_attempts = record.attempts.len() as u32;
                record.set_state(State::Waiting);
                effects.touched.push(id.clone());
            }
            State::Waiting | State::Deleting => {}
        }
    }

    pub(super) fn want(&mut self, id: TaskId, terms: Arc<Terms>, now: Millis) {
        match self.tasks.state(&id) {
            State::Succeeded | State::Failed => {}
            State::Running => {
                self.charge(&id, Some(terms.clone()));
                self.queue.set_terms(&id, terms);
            }
            State::Deleting => drop(self.queue.set_terms(&id, terms)),
            State::Waiting => {
                let since = self.queue.set_terms(&id, terms).unwrap_or(now);
                let avoid = self.tasks.get(&id).map(|record| retry::workers_to_avoid(&record));
                self.queue.enter(&id, avoid.unwrap_or_default(), since);
            }
        }
    }

    pub(super) fn withdraw(&mut self, id: &TaskId, now: Millis, effects: &mut Effects) {
        self.queue.forget(id);
        self.stop_attempt(id, now, effects);
    }

    pub(super) fn revive(&mut self, id: TaskId, submission: u64, effects: &mut Effects) {
        if self.tasks.state(&id) != State::Failed {
            return;
        }
        let record = self.tasks.edit(&id);
        record.failure = None;
        record.forgiven_attempts = record.attempts.len() as u32;
        record.set_state(State::Waiting);
        let task = record.task.as_mut().expect("a record has its task");
        task.submission = task.submission.max(submission);
        effects.touched.push(id);
    }

    pub(super) fn erase(&mut self, id: TaskId, now: Millis) {
        if self.tasks.state(&id) == State::Deleting {
            self.tasks.remove(&id);
            self.queue.enter(&id, Default::default(), now);
        }
    }

    /// Counts a running task's devices towards the shares of `terms`, and no longer towards any others.
    pub(super) fn charge(&mut self, id: &str, terms: Option<Arc<Terms>>) {
        let live = self.running.get_mut(id).expect("it is running");
        let devices = live.watts.len() as isize;
        terms.iter().for_each(|terms| self.shares.add(terms, devices));
        if let Some(earlier) = std::mem::replace(&mut live.charged, terms) {
            self.shares.add(&earlier, -devices);
        }
    }
}
