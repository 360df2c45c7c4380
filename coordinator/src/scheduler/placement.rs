//! Gives waiting tasks to free devices, and explains why the others wait.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use sedcoord_proto::artifact::CHECKPOINT;
use sedcoord_proto::task_record::State;
use sedcoord_proto::{
    Artifact, Attempt, NUMERICS_VERSION, Rank, Start, Task, TaskRecord, TaskSpec, command, device,
};

use super::queue::Lane;
use super::seats::Demand;
use super::{Effects, Live, Millis, Needs, Order, Scheduler, TaskId, Terms, rank_ids, retry};

/// Tasks of one sweep that wait for the same devices.
pub struct Waiting<'a> {
    /// The next to start.
    pub first: &'a TaskId,
    /// What it is wanted on.
    pub terms: &'a Terms,
    /// When that one was queued, or when this coordinator took over.
    pub since: Millis,
    /// How many they are.
    pub tasks: usize,
    /// Why they have not started.
    pub reason: String,
    /// The workers could not run them even when idle.
    pub cannot_fit: bool,
}

impl Scheduler {
    /// Starts every task that can start, each with the order that `describe` gives for it.
    pub fn dispatch(&mut self, now: Millis, effects: &mut Effects, describe: impl Fn(&str, &Terms) -> Order) {
        if !std::mem::take(&mut self.may_start) {
            return;
        }
        if self.fleet.awaits_gpu {
            let mut devices = self.running().filter_map(|(record, _)| record.last_rank()).map(Rank::on);
            let on_gpu = devices.any(|device| device.kind() == device::Kind::Cuda);
            drop(devices);
            self.fleet.awaits_gpu = on_gpu;
        }
        while let Some((id, ranks)) = self.next_placement() {
            let order = describe(&id, &self.queue.wish(&id).expect("it is queued").lane.terms);
            self.start(id, order, ranks, now, effects);
        }
    }

    /// What `sweep` has in the queue.
    pub fn waiting(&self, sweep: &str) -> impl Iterator<Item = Waiting<'_>> {
        self.queue.heads().filter(move |head| head.lane.terms.sweep == sweep).map(|head| Waiting {
            first: head.task,
            terms: &head.lane.terms,
            since: self.queue.wish(head.task).and_then(|wish| wish.queued_at).expect("it is queued"),
            tasks: head.length,
            reason: self.reason(head.lane),
            cannot_fit: self.fleet.cannot_fit(&self.demand(head.lane)),
        })
    }

    /// Why the task has not started, if it is wanted and not running.
    pub fn why_waiting(&self, id: &str) -> Option<String> {
        match (self.queue.wish(id)?, self.tasks.state(id)) {
            (_, State::Running) => None,
            (_, State::Deleting) => {
                Some("the files of a deleted sweep's copy of it are being removed".into())
            }
            (wish, _) => Some(self.reason(&wish.lane)),
        }
    }

    /// Whether workers take tasks, but none has the device model that the group of `needs` is held to.
    pub fn is_stranded(&self, needs: &Needs) -> bool {
        let demand = Demand { needs, model: self.group_model(needs), avoid: &BTreeSet::new() };
        demand.model.is_some() && self.fleet.cannot_fit(&demand)
    }

    /// Whether the task could go to a worker on which it has not failed. One that is away may be such a worker.
    pub(super) fn can_move(&self, record: &TaskRecord) -> bool {
        let Some(wish) = self.queue.wish(&record.asked().id) else { return true };
        let avoid = retry::workers_to_avoid(record);
        self.away.keys().any(|worker| !avoid.contains(worker))
            || self.fleet.has_alternative(&Demand { avoid: &avoid, ..self.demand(&wish.lane) })
    }

    pub(super) fn hold_group(&mut self, record: &TaskRecord) {
        if let (Some(group), Some(rank)) = (&record.asked().model_group, record.last_rank()) {
            self.group_models.entry(group.clone()).or_insert_with(|| (rank.on().model.clone(), 0)).1 += 1;
        }
    }

    pub(super) fn release_group(&mut self, record: &TaskRecord) {
        let Some(group) = &record.asked().model_group else { return };
        let (_, holders) = self.group_models.get_mut(group).expect("a task that ran holds its group");
        *holders -= 1;
        if *holders == 0 {
            self.group_models.remove(group);
        }
    }

    fn group_model(&self, needs: &Needs) -> Option<&str> {
        self.group_models.get(needs.model_group.as_ref()?).map(|(model, _)| model.as_str())
    }

    fn demand<'a>(&'a self, lane: &'a Lane) -> Demand<'a> {
        Demand { needs: &lane.terms.needs, model: self.group_model(&lane.terms.needs), avoid: &lane.avoid }
    }

    fn reason(&self, lane: &Lane) -> String {
        let demand = self.demand(lane);
        if let Some(setting) = self.fleet.unreadable_setting(&demand) {
            return format!(
                "it uses `{setting}`, which the workers' release does not have; upgrade one of them"
            );
        }
        if self.fleet.devices_for(demand.needs) == 0
            && let Some(fault) = self.fleet.first_fault()
        {
            return format!("no device that fits takes tasks, and {fault}");
        }
        if let Some(reason) = demand.needs.host_only.then(|| self.why_no_host_seat(&demand)).flatten() {
            return reason.into();
        }
        let reason = self.fleet.why_waiting(&demand);
        let can_run = |demand: &Demand| !demand.needs.host_only && self.fleet.has_alternative(demand);
        let mut ahead = self.queue.heads().map(|head| head.lane);
        match ahead.find(|other| other.terms.priority > lane.terms.priority && can_run(&self.demand(other))) {
            Some(other) if can_run(&demand) => {
                format!("{reason}, and {} has a higher priority", other.terms.sweep)
            }
            _ => reason,
        }
    }

    /// A wide task whose turn has come holds the free devices that it will need, and keeps its turn until it
    /// starts. Otherwise narrow tasks would take each device as it came free.
    fn next_placement(&mut self) -> Option<(TaskId, Vec<Rank>)> {
        self.holders.retain(|id| self.queue.wish(id).is_some_and(|wish| wish.queued_at.is_some()));
        let lane_of = |id| &self.queue.wish(id).expect("it is queued").lane;
        let mut turns: Vec<(&Lane, &TaskId)> = self.holders.iter().map(|id| (lane_of(id), id)).collect();
        let mut others: Vec<_> =
            self.queue.heads().filter(|head| turns.iter().all(|(held, _)| *held != head.lane)).collect();
        others.sort_by_cached_key(|head| self.shares.turn(head));
        turns.extend(others.into_iter().map(|head| (head.lane, head.task)));
        turns.sort_by_key(|(lane, _)| Reverse(lane.terms.priority));

        let (mut reserved, mut new_holders, mut placement) = (BTreeSet::new(), Vec::new(), None);
        for (lane, id) in turns {
            let seats = if lane.terms.needs.host_only {
                Vec::from_iter(self.host_seat(&self.demand(lane), &lane.terms))
            } else {
                self.fleet.gather(&self.demand(lane), &reserved)
            };
            if seats.len() == lane.terms.needs.width() {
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

    fn start(&mut self, id: TaskId, order: Order, ranks: Vec<Rank>, now: Millis, effects: &mut Effects) {
        let waited_millis = now.saturating_sub(self.queue.leave(&id).expect("it is queued"));
        let terms = self.queue.wish(&id).expect("it is wanted").lane.terms.clone();
        let mut record = std::mem::take(self.tasks.edit(&id));
        record.task = Some(Task {
            id: id.to_string(),
            label: order.label.clone(),
            submission: terms.submission.max(record.task.as_ref().map_or(0, |task| task.submission)),
            spec: Some(TaskSpec { kind: order.spec.kind.clone(), ..TaskSpec::default() }),
            model_group: terms.needs.model_group.clone(),
        });
        self.running.insert(id.clone(), Live::new(ranks.len(), now));
        let sweep = terms.sweep.clone();
        let attempt = Attempt {
            sweep,
            ranks,
            started_at: now,
            waited_millis,
            starts_over: record.artifact(CHECKPOINT).is_none()
                && record.last_success().is_some_and(|last| last + 1 == record.attempts.len()),
            numerics_version: Some(NUMERICS_VERSION),
            ..Attempt::default()
        };
        self.tally_of(&terms.sweep).add_start(&attempt, record.attempts.len());
        record.attempts.push(attempt);
        record.set_state(State::Running);
        self.charge(&id, Some(terms));
        self.hold_group(&record);
        self.start_ranks(&record, order, effects);
        *self.tasks.edit(&id) = record;
        effects.touched.push(id);
    }

    fn start_ranks(&mut self, record: &TaskRecord, order: Order, effects: &mut Effects) {
        let ranks = &record.attempts.last().expect("it has just started").ranks;
        let inputs = order.inputs.iter().filter_map(|(task, name)| self.tasks.get(task)?.artifact(name));
        let inputs: Vec<Artifact> = inputs.chain(record.artifact(CHECKPOINT)).collect();
        let addresses: BTreeSet<IpAddr> = ranks.iter().map(|rank| self.fleet.address(&rank.worker)).collect();
        let others =
            |index| ranks.iter().enumerate().filter(move |(other, _)| *other != index).map(|(_, rank)| rank);
        let sharers = |index: usize| {
            others(index).filter(|other| other.on().shares_hardware(ranks[index].on())).count()
        };
        let gloo =
            ranks[0].on().kind() != device::Kind::Cuda || (0..ranks.len()).any(|index| sharers(index) > 0);
        for (index, (id, rank)) in rank_ids(record).zip(ranks).enumerate() {
            // Collectives have no authentication, so on one host they stay off the network.
            let address = if addresses.len() == 1 {
                Ipv4Addr::LOCALHOST.into()
            } else {
                self.fleet.address(&rank.worker)
            };
            let neighbours = others(index).filter(|other| other.worker == rank.worker);
            assert!(
                self.fleet.occupy(&rank.worker, &rank.on().name, id.clone()),
                "a device is given out once"
            );
            let start = Start {
                id: Some(id),
                world: ranks.len() as u32,
                device: rank.on().name.clone(),
                label: order.label.clone(),
                spec: Some(order.spec.clone()),
                inputs: inputs.clone(),
                address: address.to_string(),
                gloo,
                neighbours: neighbours.map(|other| other.on().name.clone()).collect(),
                sharers: sharers(index) as u32,
                allowance: self.allowance(record, index),
            };
            effects.send(&rank.worker, command::Kind::Start(start));
        }
    }
}
