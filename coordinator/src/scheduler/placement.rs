//! Gives waiting tasks to free devices, and explains why the others wait.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use sedcoord_proto::artifact::CHECKPOINT;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{
    Artifact, Attempt, Command, Rank, RankId, Start, TaskRecord, WaitingTasks, command, device,
};

use super::fleet::Demand;
use super::queue::Lane;
use super::{Effects, Live, Millis, Scheduler};

impl Scheduler {
    /// Starts every task that can start. A free device goes to the sweep that has the fewest.
    pub fn dispatch(&mut self, now: Millis, effects: &mut Effects) {
        while let Some((id, ranks)) = self.next_placement() {
            self.start(&id, ranks, now, effects);
        }
    }

    /// What `sweep` has in the queue, and why it has not started.
    pub fn waiting(&self, sweep: &str) -> Vec<WaitingTasks> {
        let lanes = self.queue.lanes().filter(|(lane, ..)| lane.sweep == sweep);
        lanes
            .map(|(lane, first, count)| WaitingTasks {
                tasks: count as u64,
                first: self.tasks[&first.task].asked().label.clone(),
                too_wide: self.fleet.is_too_small(&self.demand(lane)),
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
        let model = held.map(|(model, _)| model.as_str());
        Demand { host_only: lane.host_only, model, avoid: &lane.avoid, width: lane.width }
    }

    /// A wide task whose turn has come holds the free devices that it will need, and keeps its turn until it
    /// starts. Otherwise narrow tasks would take each device as it came free.
    fn next_placement(&mut self) -> Option<(String, Vec<Rank>)> {
        self.holders.retain(|id| self.tasks[id].state() == State::Queued);
        let held: Vec<Lane> = self.holders.iter().map(|id| Lane::of(&self.tasks[id])).collect();
        let mut others: Vec<_> = self.queue.lanes().filter(|(lane, ..)| !held.contains(lane)).collect();
        others
            .sort_by_key(|(lane, first, _)| (self.shares.get(&lane.sweep).map_or(0, |share| *share), *first));
        let others = others.into_iter().map(|(lane, first, _)| (lane, &first.task));

        let (mut reserved, mut new_holders, mut placement) = (BTreeSet::new(), Vec::new(), None);
        for (lane, id) in held.iter().zip(&self.holders).chain(others) {
            let seats = self.fleet.gather(&self.demand(lane), &reserved);
            if seats.len() == lane.width {
                let rank = |seat @ (worker, _): (&str, _)| Rank {
                    worker: worker.to_owned(),
                    device: Some(self.fleet.device(seat).clone()),
                    energy: None,
                };
                placement = Some((id.clone(), seats.into_iter().map(rank).collect()));
                break;
            }
            if !seats.is_empty() && !self.holders.contains(id) {
                new_holders.push(id.clone());
            }
            reserved.extend(seats);
        }
        self.holders.extend(new_holders);
        placement
    }

    fn start(&mut self, id: &str, ranks: Vec<Rank>, now: Millis, effects: &mut Effects) {
        let mut record = self.tasks.remove(id).expect("it is queued");
        self.queue.remove(&record);
        let task = record.asked();
        let inputs =
            task.inputs.iter().filter_map(|input| self.tasks.get(&input.task)?.artifact(&input.name));
        let inputs: Vec<Artifact> = inputs.chain(record.artifact(CHECKPOINT)).collect();
        let addresses: BTreeSet<IpAddr> = ranks.iter().map(|rank| self.fleet.address(&rank.worker)).collect();
        let others =
            |index| ranks.iter().enumerate().filter(move |(other, _)| *other != index).map(|(_, rank)| rank);
        let sharers = |index: usize| {
            others(index).filter(|other| other.on().shares_hardware(ranks[index].on())).count()
        };
        let gloo =
            ranks[0].on().kind() != device::Kind::Cuda || (0..ranks.len()).any(|index| sharers(index) > 0);
        for (index, rank) in ranks.iter().enumerate() {
            // Collectives have no authentication, so on one host they stay off the network.
            let address = if addresses.len() == 1 {
                Ipv4Addr::LOCALHOST.into()
            } else {
                self.fleet.address(&rank.worker)
            };
            let neighbours = others(index).filter(|other| other.worker == rank.worker);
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
                address: address.to_string(),
                gloo,
                neighbours: neighbours.map(|other| other.on().name.clone()).collect(),
                sharers: sharers(index) as u32,
            };
            effects.commands.push((rank.worker.clone(), Command { kind: Some(command::Kind::Start(start)) }));
        }
        let sweep = task.sweep.clone();
        *self.shares.entry(sweep.clone()).or_default() += ranks.len();
        let live = Live::new(ranks.len(), now);
        self.running.entry(sweep.clone()).or_default().insert(id.to_owned(), live);
        record.attempts.push(Attempt { sweep, ranks, started_at: now, ..Attempt::default() });
        record.set_state(State::Running);
        self.hold_group(&record);
        self.tasks.insert(id.to_owned(), record);
        effects.changed.insert(id.to_owned());
    }
}
