//! Random histories of faults, with what must hold through all of them.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each worker's model and number of devices.
const FLEET: [(&str, usize); 3] = [("H100", 2), ("A100", 1), ("H100", 1)];
const WORKERS: usize = FLEET.len();
const TASKS: usize = 6;
/// Tasks with lower numbers are a group. The others may be wide.
const GROUPED: usize = 2;
/// More devices than the workers have of any model.
const TOO_WIDE: u32 = 4;

#[derive(Debug, Clone)]
enum Step {
    /// A task, and how many devices it asks for this time.
    Want(usize, u32),
    Withdraw(usize),
    Join(usize),
    Leave(usize),
    Lose(usize),
    /// Any attempt that was ever started reports again, however stale it is.
    Work(prop::sample::Index),
    Checkpoint(prop::sample::Index),
    End(prop::sample::Index, u8),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..TASKS, 1..=TOO_WIDE).prop_map(|(task, devices)| Step::Want(task, devices)),
        1 => (0..TASKS).prop_map(Step::Withdraw),
        4 => (0..WORKERS).prop_map(Step::Join),
        1 => (0..WORKERS).prop_map(Step::Leave),
        1 => (0..WORKERS).prop_map(Step::Lose),
        3 => any::<prop::sample::Index>().prop_map(Step::Work),
        2 => any::<prop::sample::Index>().prop_map(Step::Checkpoint),
        8 => (any::<prop::sample::Index>(), 0..8u8).prop_map(|(which, how)| Step::End(which, how)),
        1 => Just(Step::Restart),
    ]
}

/// The workers' own view, against which the scheduler is checked.
#[derive(Default)]
struct World {
    scheduler: Scheduler,
    stored: Tasks,
    submissions: u64,
    /// Every rank ever started, with its worker and the joules that it has reported.
    ranks: Vec<(String, RankId, f64)>,
    /// By worker and device.
    busy: HashMap<(String, String), RankId>,
    winners: HashMap<String, usize>,
}

impl World {
    fn take(&mut self, step: Step) {
        let worker = |number: usize| format!("w{number}");
        match step {
            Step::Want(number, devices) => {
                self.submissions += 1;
                let needs = Some(match number {
                    ..GROUPED => Needs { model_group: Some("g".into()), ..Needs::default() },
                    _ => Needs { devices, ..Needs::default() },
                });
                self.tell(Event::Wanted(Task {
                    needs,
                    submission: self.submissions,
                    ..task("a", &number.to_string())
                }));
            }
            Step::Withdraw(number) => self.tell(Event::Withdrawn(number.to_string())),
            Step::Join(number) => {
                self.busy.retain(|(name, _), _| *name != worker(number));
                let (model, count) = FLEET[number];
                let devices = (0..count).map(|index| device(&index.to_string(), Cuda, model)).collect();
                self.tell(joined(&worker(number), devices));
            }
            Step::Leave(number) => self.tell(Event::Leaving(worker(number))),
            Step::Lose(number) => self.tell(Event::Lost(worker(number))),
            Step::Restart => self.scheduler = Scheduler::restore(self.stored.values().cloned().collect()),
            _ if self.ranks.is_empty() => {}
            Step::Work(which) => self.report(which.index(self.ranks.len()), None),
            Step::Checkpoint(which) => {
                let (_, id, joules) = which.get(&self.ranks);
                let (artifact, checkpoint_step) = (checkpoint(&id.task, id.attempt), Some(*joules as u64));
                self.tell(Event::Stored { artifact, checkpoint_step });
            }
            Step::End(which, how) => {
                let end = match Kind::try_from(i32::from(how)) {
                    Ok(kind) => failure(kind),
                    Err(_) if how == 5 => report::End::Stopped(Stopped {}),
                    Err(_) => success(),
                };
                self.report(which.index(self.ranks.len()), Some(end));
            }
        }
    }

    fn report(&mut self, index: usize, end: Option<report::End>) {
        self.ranks[index].2 += 1.0;
        let (worker, id, joules) = self.ranks[index].clone();
        self.busy.retain(|_, running| end.is_none() || *running != id);
        let report = Report {
            id: Some(id),
            energy: Some(energy(&[(Phase::Train, joules)])),
            end,
            listening: Some("here".into()),
            ..Report::default()
        };
        for _ in 0..2 {
            self.tell(Event::Reported { worker: worker.clone(), report: report.clone() });
        }
    }

    fn tell(&mut self, event: Event) {
        // Far enough apart for every report to be stored.
        let now = self.ranks.iter().map(|rank| rank.2 as u64).sum::<u64>() * ENERGY_SAVE_INTERVAL;
        let mut effects = Effects::default();
        self.scheduler.apply(event, now, &mut effects);
        self.scheduler.dispatch(now, &mut effects);
        self.stored
            .extend(effects.changed.into_iter().map(|id| (id.clone(), self.scheduler.tasks()[&id].clone())));
        let known = self.ranks.len();
        for (worker, command) in effects.commands {
            if let Some(command::Kind::Start(Start { id: Some(id), device, .. })) = command.kind {
                assert_eq!(
                    self.stored[&id.task].attempts.len(),
                    id.attempt as usize,
                    "stored before it is sent"
                );
                assert!(self.ranks.iter().all(|rank| rank.1 != id), "an attempt's number is used once");
                assert_eq!(
                    self.busy.insert((worker.clone(), device), id.clone()),
                    None,
                    "a device is given out once"
                );
                self.ranks.push((worker, id, 0.0));
            }
        }
        for gang in self.ranks[known..].chunk_by(|a, b| a.1.task == b.1.task) {
            let record = &self.stored[&gang[0].1.task];
            let ranks = &record.attempts.last().unwrap().ranks;
            assert_eq!(gang.len(), record.asked().width(), "all ranks start at once");
            assert!(ranks.iter().all(|rank| rank.on().model == ranks[0].on().model), "ranks have one model");
        }
    }

    fn check(&mut self) {
        let counted: f64 = self.scheduler.joules("a").into_iter().flat_map(Joules::values).sum();
        assert_eq!(counted, self.ranks.iter().map(|rank| rank.2).sum::<f64>(), "energy is counted once");
        let mut group_models = HashSet::new();
        for (id, record) in self.scheduler.tasks() {
            if record.state() == State::Succeeded {
                self.winners.entry(id.clone()).or_insert(record.attempts.len());
                group_models
                    .extend(record.asked().model_group().map(|_| &record.last_rank().unwrap().on().model));
            }
        }
        assert!(group_models.len() <= 1, "a group's results come from one model");
        for (id, attempts) in &self.winners {
            let record = &self.scheduler.tasks()[id];
            assert_eq!(
                (record.state(), record.attempts.len()),
                (State::Succeeded, *attempts),
                "a result stays"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_lost_or_counted_twice_and_all_finishes_once_faults_stop(steps in prop::collection::vec(step(), 0..80)) {
        let mut world = World::default();
        let healing = (0..WORKERS).map(Step::Join).chain((0..TASKS).map(|task| Step::Want(task, 1 + task as u32 % 3)));
        // It is first in the queue, and must hold nothing back.
        world.take(Step::Want(TASKS, TOO_WIDE));
        for step in steps.into_iter().chain(healing) {
            world.take(step);
            world.check();
        }
        while let Some(index) = world.ranks.iter().position(|(_, id, _)| world.busy.values().any(|busy| busy == id)) {
            world.report(index, Some(success()));
            world.check();
        }
        prop_assert_eq!(world.winners.len(), TASKS);
        prop_assert!(world.scheduler.workers().iter().all(|worker| worker.busy == 0));
    }
}
