//! Workers that keep to the protocol, and ranks that need each other as real ones do.

use std::collections::VecDeque;

use sedcoord_proto::artifact::{CHECKPOINT, MANIFEST};
use sedcoord_proto::device::Kind::{Cuda, Host};
use sedcoord_proto::report::End;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::task_spec::Kind as Spec;
use sedcoord_proto::{
    Artifact, Device, InspectResult, MeterResult, Phase, RankId, Report, Start, Stopped, TestSetSummary,
    TrainResult, command, failure,
};

use super::{Connection, Flaw, Message, Weather, Workload, World};
use crate::testing::{device, energy, failure, result};

/// Each one's model of GPU, and how many it has.
pub const MACHINES: [(&str, usize); 4] = [("H100", 2), ("H100", 1), ("H100", 1), ("A100", 1)];

/// Of a search's jobs. A rank takes one for each joule.
pub const EPOCHS: u32 = 4;

pub fn devices(machine: usize) -> Vec<Device> {
    let (model, count) = MACHINES[machine];
    (0..count)
        .map(|index| device(&index.to_string(), Cuda, model))
        .chain([device("host", Host, "CPU")])
        .collect()
}

pub struct Worker {
    name: String,
    pub connection: Option<usize>,
    pub leaving: bool,
    /// Running, or ended and not acknowledged.
    pub ranks: Vec<Rank>,
    pub said: Vec<Report>,
    pub heard: Vec<command::Kind>,
}

pub struct Rank {
    pub id: RankId,
    pub start: Start,
    pub end: Option<End>,
    joules: u32,
    /// How well it validates, if it trains for a search.
    merit: Option<f64>,
    /// It knows where rank 0 listens.
    has_met: bool,
    must_stop: bool,
}

impl Worker {
    pub fn boot(machine: usize, now: u64) -> Self {
        let (ranks, said, heard) = Default::default();
        Self { name: format!("m{machine}-{now}"), connection: None, leaving: false, ranks, said, heard }
    }
}

impl Rank {
    fn report(&self) -> Report {
        Report {
            id: Some(self.id.clone()),
            energy: Some(energy(&[(Phase::Train, self.joules.into())])),
            end: self.end.clone(),
            listening: (self.id.rank == 0 && self.start.world > 1 && self.joules > 0).then(|| "there".into()),
            device: self.start.device.clone(),
            curve: self.merit.map(|merit| {
                (1..=self.joules.min(EPOCHS)).map(|epoch| (epoch, merit * f64::from(epoch))).collect()
            }),
            ..Report::default()
        }
    }
}

impl World {
    /// Dials the leader, if the worker has no connection or notices now that its own is broken.
    pub fn reconnect(&mut self, machine: usize) {
        let worker = &mut self.workers[machine];
        if worker.connection.is_some_and(|own| !self.connections[own].broken) {
            return;
        }
        let hides = self.flaw == Some(Flaw::HidesRunningRanks);
        let held =
            worker.ranks.iter().filter(|rank| !hides || rank.end.is_some()).map(Rank::report).collect();
        worker.connection = Some(self.connections.len());
        self.connections.push(Connection {
            worker: worker.name.clone(),
            machine,
            term: self.coordinator.term,
            up: [Message::Hello { held, leaving: worker.leaving }].into(),
            down: VecDeque::new(),
            broken: false,
        });
    }

    pub fn crash(&mut self, machine: usize) {
        self.cut(machine);
        self.workers[machine] = Worker::boot(machine, self.now);
    }

    /// It has been told to shut down. The crash that ends it comes later.
    pub fn leave(&mut self, machine: usize) {
        let worker = &mut self.workers[machine];
        worker.leaving = true;
        worker.ranks.iter_mut().for_each(|rank| rank.must_stop = true);
        self.say(machine, Message::Leaving);
    }

    /// Takes the next command.
    pub fn obey(&mut self, machine: usize) {
        let worker = &mut self.workers[machine];
        let Some(command) = worker.connection.and_then(|own| self.connections[own].down.pop_front()) else {
            return;
        };
        let mut rank = |id: Option<&RankId>| worker.ranks.iter_mut().position(|rank| Some(&rank.id) == id);
        match &command {
            command::Kind::Start(start) => {
                self.checks.started(start, &worker.ranks);
                let (id, start, must_stop) = (start.id.clone().unwrap(), start.clone(), worker.leaving);
                let is_searched = self.workload == Workload::Searches && start.label.starts_with("train");
                return worker.ranks.push(Rank {
                    merit: is_searched.then(|| self.random.f64()),
                    id,
                    start,
                    end: None,
                    joules: 0,
                    has_met: false,
                    must_stop,
                });
            }
            command::Kind::Stop(_) if self.flaw == Some(Flaw::IgnoresStop) => {}
            command::Kind::Stop(id) => {
                rank(Some(id)).into_iter().for_each(|at| worker.ranks[at].must_stop = true)
            }
            command::Kind::Meet(meet) => {
                rank(meet.id.as_ref()).into_iter().for_each(|at| worker.ranks[at].has_met = true)
            }
            command::Kind::Allow(_) => {}
            command::Kind::Ack(id) => {
                if let Some(at) = rank(Some(id)) {
                    self.checks.acknowledged(&worker.ranks.remove(at));
                }
            }
        }
        worker.heard.push(command);
    }

    /// Each of the machine's running ranks uses a joule, and may end.
    pub fn work(&mut self, machine: usize) {
        for index in 0..self.workers[machine].ranks.len() {
            let rank = &mut self.workers[machine].ranks[index];
            if rank.end.is_some() {
                continue;
            }
            rank.joules += 1;
            self.checks.used(&rank.id, rank.joules);
            let (id, step) = (rank.id.clone(), rank.joules.into());
            if id.rank == 0 && self.random.u32(..8) == 0 {
                self.upload(
                    Artifact { task: id.task, attempt: id.attempt, name: CHECKPOINT.into() },
                    Some(step),
                );
            }
            self.workers[machine].ranks[index].end = self.fate(machine, index);
            let mut report = self.workers[machine].ranks[index].report();
            if self.flaw == Some(Flaw::OverstatesEnergy) {
                report.energy = Some(energy(&[(Phase::Train, 2.0 * step as f64)]));
            }
            self.workers[machine].said.push(report.clone());
            self.say(machine, Message::Report(report));
        }
    }

    fn fate(&mut self, machine: usize, index: usize) -> Option<End> {
        let rank = &self.workers[machine].ranks[index];
        let is_peer = |other: &&Rank| RankId { rank: rank.id.rank, ..other.id.clone() } == rank.id;
        let peers = || self.workers.iter().flat_map(|worker| &worker.ranks).filter(is_peer);
        // A rank hangs without its peers, so only the coordinator's word can end it then.
        let may_finish = match rank.id.rank {
            0 if rank.merit.is_some() => rank.joules >= EPOCHS,
            0 => {
                peers().filter(|peer| peer.has_met && peer.end.is_none()).count() + 1
                    == rank.start.world as usize
            }
            _ => peers().any(|peer| peer.id.rank == 0 && matches!(peer.end, Some(End::Result(_)))),
        };
        match self.random.u32(..60) {
            0..3 if self.weather == Weather::Stormy => {
                Some(failure(failure::Kind::try_from(self.random.i32(-4..5).max(0)).unwrap()))
            }
            3..30 if rank.must_stop => Some(End::Stopped(Stopped {})),
            40.. if may_finish && rank.id.rank > 0 => Some(End::Result(Default::default())),
            40.. if may_finish => {
                let (id, start) = (rank.id.clone(), rank.start.clone());
                let answer = self.answer(&id, &start);
                self.checks.answered(&id, &answer);
                Some(result(answer))
            }
            _ => None,
        }
    }

    /// No two answers to one task are equal, and a training's tells which data it read.
    fn answer(&mut self, id: &RankId, start: &Start) -> Answer {
        let serial = self.random.u64(..1 << 50);
        match start.spec.as_ref().and_then(|spec| spec.kind.as_ref()).unwrap() {
            Spec::Inspect(_) => {
                self.upload(
                    Artifact { task: id.task.clone(), attempt: id.attempt, name: MANIFEST.into() },
                    None,
                );
                let tests =
                    [("dev_test".into(), TestSetSummary { clips: serial, ..Default::default() })].into();
                let training_digest = self.data_version.to_string();
                Answer::Inspect(InspectResult { training_digest, tests, ..Default::default() })
            }
            Spec::Train(_) => {
                let manifest = start.inputs.iter().find(|input| input.name == MANIFEST);
                let path = manifest.map(|manifest| self.checks.data_of(&manifest.task)).unwrap_or_default();
                Answer::Train(TrainResult { objective: serial as f64, path, ..Default::default() })
            }
            Spec::Evaluate(_) => Answer::Evaluate(Default::default()),
            Spec::Meter(_) => {
                let disturbed = self.weather == Weather::Stormy && self.random.u32(..8) == 0;
                Answer::Meter(MeterResult {
                    joules_per_clip: Some(serial as f64),
                    disturbed,
                    ..Default::default()
                })
            }
        }
    }

    fn say(&mut self, machine: usize, message: Message) {
        let connection = self.workers[machine].connection.map(|own| &mut self.connections[own]);
        connection.filter(|own| !own.broken).into_iter().for_each(|own| own.up.push_back(message.clone()));
    }
}
