//! The real planner and scheduler, in a world of simulated workers, connections and storage that one seed drives.
//!
//! A history is a run of faults and users' commands, and then a calm in which all work must finish. The [`checks`]
//! watch throughout. `SEDCOORD_HISTORIES=FIRST..END` chooses the seeds, to replay one or to run more.

mod checks;
mod coordinator;
mod users;
mod worker;

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use sedcoord_proto::{Report, command};

use crate::scheduler::Millis;
use crate::testing::Disk;
use checks::Checks;
use coordinator::Coordinator;
use worker::Worker;

const HISTORIES: u64 = if cfg!(debug_assertions) { 100 } else { 2000 };
const STEPS: usize = 1200;
/// Several times what the longest calm takes.
const CALM_ROUNDS: usize = 1000;
const LEASE: Millis = 30_000;

/// What may go wrong in a history.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Weather {
    /// Everything.
    Stormy,
    /// Connections and coordinators fail, but no worker stays away for a lease and no user stops anything.
    Failovers,
    Calm,
}

/// What the users submit.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Workload {
    /// Small sweeps that share tasks, some on several devices.
    Grids,
    /// Sweeps that TPE and ASHA steer.
    Searches,
}

/// A bug planted around the real code, to show that the checks would see one.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    AnswersBeforeCommit,
    HidesRunningRanks,
    OverstatesEnergy,
    AltersStoredResults,
    IgnoresStop,
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant)]
enum Message {
    Hello { held: Vec<Report>, leaving: bool },
    Report(Report),
    Leaving,
    Closed,
}

/// Messages arrive in order or not at all, as over TCP, but each end learns of a break in its own time.
struct Connection {
    worker: String,
    machine: usize,
    /// That of the coordinator that was dialled. A later one never sees it.
    term: u64,
    up: VecDeque<Message>,
    down: VecDeque<command::Kind>,
    /// Nothing more gets in.
    broken: bool,
}

struct World {
    random: Rng,
    weather: Weather,
    workload: Workload,
    flaw: Option<Flaw>,
    now: Millis,
    disk: Disk,
    coordinator: Coordinator,
    connections: Vec<Connection>,
    /// One for each machine. A crash puts a new one in its place.
    workers: Vec<Worker>,
    /// How often the training data has been changed.
    data_version: u32,
    checks: Checks,
}

impl World {
    fn new(seed: u64, weather: Weather, workload: Workload, flaw: Option<Flaw>) -> Self {
        let disk = Disk::default();
        Self {
            random: Rng::with_seed(seed),
            weather,
            workload,
            flaw,
            now: 1,
            coordinator: Coordinator::take_over(&disk, 0, 1),
            disk,
            connections: Vec::new(),
            workers: (0..worker::MACHINES.len()).map(|machine| Worker::boot(machine, 0)).collect(),
            data_version: 0,
            checks: Checks::default(),
        }
    }

    fn live(mut self) -> Self {
        // Some histories have rare faults, so that work gets far, and some have them all the time.
        let ordinary = self.random.u32(150..1500);
        self.submit();
        for _ in 0..STEPS {
            self.step(ordinary);
        }
        if self.weather == Weather::Failovers {
            self.calm_down();
            match self.workload {
                Workload::Grids => self.checks.nothing_was_started_twice(),
                Workload::Searches => self.checks.no_finished_seed_is_pruned(&self.coordinator.cluster),
            }
        } else {
            self.calm_down();
            self.mend_what_failed();
            self.calm_down();
        }
        self.checks.every_job_has_its_results(&self.coordinator.cluster);
        self.fail_over();
        self
    }

    fn step(&mut self, ordinary: u32) {
        self.now += self.random.u64(1..500);
        let (machine, stormy) = (self.random.usize(..self.workers.len()), self.weather == Weather::Stormy);
        match self.random.u32(..ordinary) {
            0..3 => self.submit(),
            3..6 => self.fail_over(),
            6..8 => {
                // The write went through, but the leader was gone before it heard so.
                self.store();
                self.fail_over();
            }
            8..14 => self.cut(machine),
            14..24 => self.repeat_a_message(machine),
            24..26 if stormy => self.crash(machine),
            26..27 if stormy => self.leave(machine),
            27..33 if stormy => self.pass_time(LEASE / 2),
            33..43 if stormy => self.meddle(),
            _ => match self.random.u32(..16) {
                0..4 => self.receive(machine),
                4..8 => self.obey(machine),
                8..13 => self.work(machine),
                13..15 => self.commit(),
                _ => self.reconnect(machine),
            },
        }
    }

    /// Without faults, until nothing is left to do.
    fn calm_down(&mut self) {
        let may_be_lost = std::mem::replace(&mut self.weather, Weather::Calm) != Weather::Failovers;
        self.undrain();
        for _ in 0..CALM_ROUNDS {
            self.now += 1;
            for machine in 0..self.workers.len() {
                if self.workers[machine].leaving {
                    self.crash(machine);
                }
                self.reconnect(machine);
                self.work(machine);
                while self.connections.iter().any(|to| to.machine == machine && !to.up.is_empty()) {
                    self.receive(machine);
                }
                self.commit();
                while self.workers[machine]
                    .connection
                    .is_some_and(|own| !self.connections[own].down.is_empty())
                {
                    self.obey(machine);
                }
            }
            self.undrain();
            self.pass_time(if may_be_lost { LEASE / 4 } else { 0 });
            self.commit();
            if checks::is_at_rest(self) {
                return;
            }
        }
        panic!(
            "all work finishes once the faults stop: {:#?}",
            self.coordinator.cluster.status(&Default::default())
        );
    }

    /// Some of what was on its way still arrives, perhaps long after.
    fn cut(&mut self, machine: usize) {
        let Some(own) = self.workers[machine].connection else { return };
        let connection = &mut self.connections[own];
        if !std::mem::replace(&mut connection.broken, true) {
            // A greeting that comes after the next one undoes the starts that followed that one.
            let arriving = if self.weather == Weather::Failovers { 0 } else { connection.up.len() };
            connection.up.truncate(self.random.usize(..=arriving));
            connection.up.push_back(Message::Closed);
            connection.down.truncate(self.random.usize(..=connection.down.len()));
        }
    }

    /// A report or a command from any time before, other than a start.
    fn repeat_a_message(&mut self, machine: usize) {
        let worker = &self.workers[machine];
        let Some(connection) =
            worker.connection.map(|own| &mut self.connections[own]).filter(|own| !own.broken)
        else {
            return;
        };
        connection.up.extend(self.random.choice(&worker.said).cloned().map(Message::Report));
        connection.down.extend(self.random.choice(&worker.heard).cloned());
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEDCOORD_HISTORIES") else { return 0..HISTORIES };
    let (first, end) = range.split_once("..").expect("write FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// The world at the history's end, or the check that it failed.
fn history(seed: u64, weather: Weather, flaw: Option<Flaw>) -> Result<World, String> {
    history_of(Workload::Grids, seed, weather, flaw)
}

fn history_of(workload: Workload, seed: u64, weather: Weather, flaw: Option<Flaw>) -> Result<World, String> {
    let outcome = catch_unwind(AssertUnwindSafe(|| World::new(seed, weather, workload, flaw).live()));
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => format!("seed {seed}: {message}"),
        Err(panic) => format!("seed {seed}: {:?}", panic.downcast_ref::<&str>()),
    })
}

#[test]
fn through_any_faults_nothing_is_lost_or_counted_twice_and_all_work_finishes() {
    let mut seen = checks::Coverage::default();
    let mut failures = Vec::new();
    for seed in seeds() {
        match history(seed, Weather::Stormy, None) {
            Ok(world) => seen.add(&world.checks.coverage),
            Err(check) => failures.push(check),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{seen:?}");
    assert!(
        seeds().count() < 100 || seen.is_thorough(),
        "the histories must reach the cases that matter: {seen:?}"
    );
}

#[test]
fn failovers_and_broken_connections_restart_no_task() {
    for seed in seeds().step_by(4) {
        history(seed, Weather::Failovers, None).unwrap_or_else(|check| panic!("{check}"));
    }
}

#[test]
fn searches_keep_their_decisions_through_faults_and_prune_no_finished_seed() {
    let mut seen = checks::Coverage::default();
    for seed in seeds().step_by(8) {
        for weather in [Weather::Stormy, Weather::Failovers] {
            let world = history_of(Workload::Searches, seed, weather, None);
            seen.add(&world.unwrap_or_else(|check| panic!("{weather:?}, {check}")).checks.coverage);
        }
    }
    println!("{seen:?}");
    assert!(
        seeds().count() < 1000 || seen.has_searched(),
        "the searches must reach the cases that matter: {seen:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [7, 7].map(|seed| history(seed, Weather::Stormy, None).unwrap().disk.0);
    assert!(first == second);
}

#[test]
fn each_check_catches_a_planted_bug() {
    for (flaw, check) in [
        (Flaw::AnswersBeforeCommit, "nothing that was acknowledged is lost"),
        (Flaw::HidesRunningRanks, "a device is given out once"),
        (Flaw::OverstatesEnergy, "energy is counted once"),
        (Flaw::AltersStoredResults, "a task has one result"),
        (Flaw::IgnoresStop, "all work finishes"),
    ] {
        let mut failures = (0..200).filter_map(|seed| history(seed, Weather::Stormy, Some(flaw)).err());
        assert!(failures.any(|failure| failure.contains(check)), "{flaw:?} went unseen");
    }
}
