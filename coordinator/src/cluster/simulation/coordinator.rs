//! What the engine does around the cluster, with a store that a crash can cut off at any point.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use sedcoord_proto::{Artifact, command};

use super::{Flaw, LEASE, Message, World, worker};
use crate::cluster::Cluster;
use crate::scheduler::{Event, Millis, TaskId};
use crate::testing::Disk;

pub struct Coordinator {
    pub cluster: Cluster,
    pub term: u64,
    /// Each worker's current connection.
    pub links: BTreeMap<String, usize>,
    /// Commands that wait for the commit, each with its connection.
    outbox: Vec<(usize, command::Kind)>,
    /// Deleted tasks whose files are being removed.
    pub removing: Vec<TaskId>,
}

impl Coordinator {
    pub fn take_over(disk: &Disk, term: u64, now: Millis) -> Self {
        let mut cluster = disk.restore(now);
        cluster.set_lease(Duration::from_millis(LEASE));
        Self { cluster, term, links: BTreeMap::new(), outbox: Vec::new(), removing: Vec::new() }
    }
}

impl World {
    /// One call to the engine.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Cluster, Millis) -> T) -> T {
        let Coordinator { cluster, links, outbox, .. } = &mut self.coordinator;
        let answer = call(cluster, self.now);
        let commands = cluster.effects.commands.drain(..);
        outbox.extend(commands.filter_map(|(worker, command)| Some((*links.get(&worker)?, command.kind?))));
        if self.flaw == Some(Flaw::AnswersBeforeCommit) {
            self.send_commands();
        }
        answer
    }

    pub fn pass_time(&mut self, time: Millis) {
        self.call(|cluster, now| cluster.handle(Event::Elapsed(time), now));
    }

    /// Takes the next message on any of the connections that the machine's workers have ever made.
    pub fn receive(&mut self, machine: usize) {
        let all = self.connections.iter().enumerate();
        let waiting =
            all.filter(|(_, from)| from.machine == machine && !from.up.is_empty()).map(|(index, _)| index);
        let Some(index) = self.random.choice(waiting.collect::<Vec<_>>()) else { return };
        let connection = &mut self.connections[index];
        let (message, worker) = (connection.up.pop_front().expect("one waits"), connection.worker.clone());
        let links = &mut self.coordinator.links;
        let event = match message {
            _ if connection.term != self.coordinator.term => return,
            Message::Hello { held, leaving } => {
                if let Some(earlier) = links.insert(worker.clone(), index) {
                    self.connections[earlier].broken = true;
                }
                let (address, devices) = (Ipv4Addr::LOCALHOST.into(), worker::devices(machine));
                Event::Joined { worker, address, devices, held, leaving, capabilities: Default::default() }
            }
            _ if links.get(&worker) != Some(&index) => return,
            Message::Report(report) => Event::Reported { worker, report },
            Message::Leaving => Event::Leaving(worker),
            Message::Closed => {
                links.remove(&worker);
                Event::Disconnected(worker)
            }
        };
        self.call(|cluster, now| cluster.handle(event, now));
    }

    /// An upload is a call of its own, so it may come from a worker that has no connection for its reports.
    pub fn upload(&mut self, artifact: Artifact, checkpoint_step: Option<u64>) {
        self.call(|cluster, now| cluster.handle(Event::Stored { artifact, checkpoint_step }, now));
    }

    pub fn store(&mut self) {
        let mut writes = self.coordinator.cluster.take_changes();
        if writes.is_empty() {
            return;
        }
        if self.flaw == Some(Flaw::AltersStoredResults) {
            self.checks.swap_a_result(&mut writes);
        }
        self.checks.stored(&writes, &self.coordinator.cluster);
        self.disk.commit(writes);
    }

    pub fn commit(&mut self) {
        self.store();
        self.send_commands();
        let Coordinator { cluster, removing, .. } = &mut self.coordinator;
        removing.append(&mut cluster.effects.doomed);
        if !removing.is_empty() && self.random.u32(..4) == 0 {
            let removed = Event::Erased(removing.split_off(self.random.usize(..removing.len())));
            self.call(|cluster, now| cluster.handle(removed, now));
        }
    }

    /// The leader dies or is fenced off, and all that it has not stored is lost. What it had sent is still on its way,
    /// and workers go on talking to it until they notice.
    pub fn fail_over(&mut self) {
        self.coordinator = Coordinator::take_over(&self.disk, self.coordinator.term + 1, self.now);
        self.checks.restored(&self.coordinator.cluster);
        self.connections.iter_mut().for_each(|connection| connection.broken = true);
    }

    fn send_commands(&mut self) {
        for (connection, command) in self.coordinator.outbox.drain(..) {
            self.checks.sent(&command);
            let connection = &mut self.connections[connection];
            connection.down.extend((!connection.broken).then_some(command));
        }
    }
}
