//! Gives waiting tasks to free devices, and explains why the others wait.

use sedcoord_proto::artifact::CHECKPOINT;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{Artifact, Attempt, Command, Rank, RankId, Start, TaskRecord, WaitingTasks, command};

use super::fleet::Demand;
use super::queue::Lane;
use super::{Effects, Live, Millis, Scheduler};

impl Scheduler {
    /// Starts every task that can start. A free device goes to the sweep with the fewest tasks running.
    pub fn dispatch(&mut self, now: Millis, effects: &mut Effects) {
        while let Some((id, rank)) = self.next_placement() {
            self.start(&id, vec![rank], now, effects);
        }
    }

    /// What `sweep` has in the queue, and why it has not started.
    pub fn waiting(&self, sweep: &str) -> Vec<WaitingTasks> {
        let lanes = self.queue.lanes().filter(|(lane, ..)| lane.sweep == sweep);
        lanes
            .map(|(lane, first, count)| WaitingTasks {
                tasks: count as u64,
                first: self.tasks[&first.task].asked().label.clone(),
                reason: self.fleet.why_waiting(&self.demand(lane)),
            })
            .collect()
    }

    /// Whether workers are registered, but none with the device model that `group` is held to.
    pub fn is_stranded(&self, group: &str) -> bool {
        self.group_models.get(group).is_some_and(|(model, _)| self.fleet.lacks_model(model))
    }

    /// Whether a worker on which the task has not failed could take it.
    pub(super) fn can_move(&self, record: &TaskRecord) -> bool {
        self.fleet.has_alternative(&self.demand(&Lane::of(record)))
    }

    pub(super) fn hold_group(&mut self, record: &TaskRecord) {
        if let (Some(group), Some(rank)) = (record.asked().model_group(), record.last_rank()) {
            self.group_models.entry(group.to_owned()).or_insert_with(|| (rank.on().model.clone(), 0)).1 += 1;
        }
    }

    pub(super) fn release_group(&mut self, record: &TaskRecord) {
        let Some(group) = record.asked().model_group() else { return };
        let (_, holders) = self.group_models.get_mut(group).expect("a running task holds its group");
        *holders -= 1;
        if *holders == 0 {
            self.group_models.remove(group);
        }
    }

    fn demand<'a>(&'a self, lane: &'a Lane) -> Demand<'a> {
        let held = lane.model_group.as_ref().and_then(|group| self.group_models.get(group));
        Demand { host_only: lane.host_only, model: held.map(|(model, _)| model.as_str()), avoid: &lane.avoid }
    }

    fn next_placement(&self) -> Option<(String, Rank)> {
        let placeable = self.queue.lanes().filter_map(|(lane, first, _)| {
            let share = self.running.get(&lane.sweep).map_or(0, |running| running.len());
            Some(((share, first), self.fleet.find_free(&self.demand(lane))?))
        });
        let ((_, first), (worker, device)) = placeable.min_by_key(|(order, _)| *order)?;
        Some((
            first.task.clone(),
            Rank { worker: worker.to_owned(), device: Some(device.clone()), energy: None },
        ))
    }

    fn start(&mut self, id: &str, ranks: Vec<Rank>, now: Millis, effects: &mut Effects) {
        let mut record = self.tasks.remove(id).expect("it is queued");
        self.queue.remove(&record);
        let task = record.asked();
        let inputs =
            task.inputs.iter().filter_map(|input| self.tasks.get(&input.task)?.artifact(&input.name));
        let inputs: Vec<Artifact> = inputs.chain(record.artifact(CHECKPOINT)).collect();
        for (index, rank) in ranks.iter().enumerate() {
            let attempt = record.attempts.len() as u32 + 1;
            let rank_id = RankId { task: id.to_owned(), attempt, rank: index as u32 };
            self.fleet.take(&rank.worker, &rank.on().name, rank_id.clone());
            let start = Start {
                id: Some(rank_id),
                world: ranks.len() as u32,
                device: rank.on().name.clone(),
                label: task.label.clone(),
                spec: task.spec.clone(),
                inputs: inputs.clone(),
            };
            effects.commands.push((rank.worker.clone(), Command { kind: Some(command::Kind::Start(start)) }));
        }
        let sweep = task.sweep.clone();
        let live = Live { saved_at: now, ..Live::default() };
        self.running.entry(sweep.clone()).or_default().insert(id.to_owned(), live);
        record.attempts.push(Attempt { sweep, ranks, started_at: now, ..Attempt::default() });
        record.set_state(State::Running);
        self.hold_group(&record);
        self.tasks.insert(id.to_owned(), record);
        effects.changed.insert(id.to_owned());
    }
}
