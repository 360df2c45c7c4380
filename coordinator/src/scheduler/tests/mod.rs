//! Stories of tasks and workers.

mod random;
mod wide;

use sedcoord_proto::artifact::CHECKPOINT;
use sedcoord_proto::device::Kind::{Cpu, Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{
    EnergySource, Needs, Phase, RankId, Start, Stopped, TaskSpec, TrainResult, TrainSpec, command, device,
    report, task_result, task_spec,
};

use super::*;
use crate::testing::{device, energy, failure, joined, result};

fn task(sweep: &str, id: &str) -> Task {
    let spec = TaskSpec { kind: Some(task_spec::Kind::Train(TrainSpec::default())), ..TaskSpec::default() };
    Task {
        id: id.into(),
        label: id.into(),
        sweep: sweep.into(),
        submission: 1,
        spec: Some(spec),
        ..Task::default()
    }
}

fn success() -> report::End {
    result(task_result::Kind::Train(TrainResult::default()))
}

fn checkpoint(task: &str, attempt: u32) -> Artifact {
    Artifact { task: task.into(), attempt, name: CHECKPOINT.into() }
}

#[derive(Default)]
struct Story {
    scheduler: Scheduler,
    effects: Effects,
    last_start: Start,
}

impl Story {
    /// One worker `w`, running the task `t`.
    fn running() -> Self {
        let mut story = Self::default();
        story.join("w", Cuda, "H100");
        assert_eq!(story.tell(Event::Wanted(task("a", "t"))), ["t#1 on w"]);
        story
    }

    /// Returns the commands that follow.
    fn tell(&mut self, event: Event) -> Vec<String> {
        self.scheduler.apply(event, 0, &mut self.effects);
        self.scheduler.dispatch(0, &mut self.effects);
        let describe = |(worker, command): (String, Command)| match command.kind.unwrap() {
            command::Kind::Start(start) => {
                let id = start.id.clone().unwrap();
                self.last_start = start;
                format!("{}#{} on {worker}", id.task, id.attempt)
            }
            command::Kind::Stop(id) => format!("stop {}#{}", id.task, id.attempt),
            command::Kind::Meet(meet) => format!("{worker} meets at {}", meet.rendezvous),
            command::Kind::Ack(id) => format!("ack {}#{}", id.task, id.attempt),
        };
        self.effects.commands.drain(..).map(describe).collect()
    }

    fn join(&mut self, worker: &str, kind: device::Kind, model: &str) -> Vec<String> {
        self.tell(joined(worker, vec![device("d", kind, model)]))
    }

    fn report(
        &mut self,
        worker: &str,
        (task, attempt): (&str, u32),
        joules: f64,
        end: Option<report::End>,
    ) -> Vec<String> {
        let id = Some(RankId { task: task.into(), attempt, rank: 0 });
        let report = Report { id, energy: Some(energy(&[(Phase::Train, joules)])), end, ..Report::default() };
        self.tell(Event::Reported { worker: worker.into(), report })
    }

    fn end(&mut self, worker: &str, attempt: (&str, u32), end: report::End) -> Vec<String> {
        self.report(worker, attempt, 0.0, Some(end))
    }

    fn store_checkpoint(&mut self, attempt: u32, step: u64) {
        self.tell(Event::Stored { artifact: checkpoint("t", attempt), checkpoint_step: Some(step) });
    }

    fn record(&self) -> &TaskRecord {
        &self.scheduler.tasks()["t"]
    }

    fn joules(&self) -> f64 {
        self.scheduler.joules("a").unwrap()[&(EnergySource::Nvml, Phase::Train)]
    }

    fn reason(&self) -> String {
        self.scheduler.waiting("a")[0].reason.clone()
    }
}

#[test]
fn bad_input_and_a_jobs_own_failure_are_never_retried() {
    for kind in [Kind::Input, Kind::Job] {
        let mut story = Story::running();
        assert!(story.end("w", ("t", 1), failure(kind)).is_empty());
        assert_eq!((story.record().state(), story.effects.settled.len()), (State::Failed, 1));
    }
}

#[test]
fn only_attempts_without_progress_count_towards_the_limit() {
    let mut story = Story::running();
    for attempt in 1..=5 {
        story.store_checkpoint(attempt, attempt.into());
        assert_eq!(story.end("w", ("t", attempt), failure(Kind::Machine)).len(), 1);
    }
    for attempt in 6..=10 {
        assert_eq!(story.end("w", ("t", attempt), report::End::Stopped(Stopped {})).len(), 1);
    }
    for attempt in 11..=13 {
        // The same step again is no progress.
        story.store_checkpoint(attempt, 5);
        assert_eq!(story.end("w", ("t", attempt), failure(Kind::Machine)).is_empty(), attempt == 13);
    }
    assert_eq!(story.record().failure.as_ref().unwrap().message, "3 attempts made no progress: it broke");

    assert!(story.tell(Event::Wanted(task("a", "t"))).is_empty());
    assert_eq!(story.tell(Event::Wanted(Task { submission: 2, ..task("a", "t") })), ["t#14 on w"]);
    assert_eq!(story.end("w", ("t", 14), failure(Kind::Machine)), ["t#15 on w"]);
}

#[test]
fn running_out_of_memory_twice_fails_the_task_and_not_the_device() {
    let mut story = Story::running();
    story.tell(Event::Wanted(task("a", "next")));
    assert_eq!(story.end("w", ("t", 1), failure(Kind::OutOfMemory)), ["t#2 on w"]);
    assert_eq!(story.end("w", ("t", 2), failure(Kind::OutOfMemory)), ["next#1 on w"]);
    assert_eq!(story.record().state(), State::Failed);
}

#[test]
fn a_task_moves_away_from_stale_files_and_fails_when_every_worker_has_them() {
    let mut story = Story::running();
    story.join("v", Cuda, "H100");
    story.tell(Event::Wanted(task("a", "other")));
    assert!(story.end("w", ("t", 1), failure(Kind::StaleFiles)).is_empty());
    assert!(story.reason().contains("waits for another"));
    assert_eq!(story.tell(Event::Wanted(task("a", "third"))), ["third#1 on w"]);
    assert_eq!(story.end("v", ("other", 1), success()), ["t#2 on v"]);
    story.end("v", ("t", 2), failure(Kind::StaleFiles));
    assert!(story.record().failure.as_ref().unwrap().message.contains("submit again"));
}

#[test]
fn a_lost_workers_task_moves_with_its_checkpoint_and_the_old_attempt_only_adds_energy() {
    let mut story = Story::running();
    story.store_checkpoint(1, 10);
    story.report("w", ("t", 1), 40.0, None);
    story.join("v", Cuda, "H100");
    assert_eq!(story.tell(Event::Lost("w".into())), ["t#2 on v"]);
    assert_eq!(story.last_start.inputs, [checkpoint("t", 1)]);

    story.store_checkpoint(2, 20);
    story.store_checkpoint(1, 30);
    story.report("w", ("t", 1), 70.0, Some(success()));
    assert_eq!((story.record().state(), story.joules()), (State::Running, 70.0));
    assert_eq!(story.record().artifact(CHECKPOINT), Some(checkpoint("t", 2)));
    assert_eq!(story.effects.obsolete, [checkpoint("t", 1)]);
}

#[test]
fn repeated_late_or_foreign_reports_count_nothing_twice() {
    let mut story = Story::running();
    for (worker, joules) in [("w", 10.0), ("w", 25.0), ("w", 25.0), ("w", 10.0), ("w", f64::NAN), ("v", 99.0)]
    {
        story.report(worker, ("t", 1), joules, None);
    }
    story.report("w", ("t", 0), 99.0, Some(success()));
    assert_eq!((story.record().state(), story.joules()), (State::Running, 25.0));
}

#[test]
fn a_worker_that_shuts_down_takes_nothing_new_and_its_task_is_not_blamed() {
    let mut story = Story::running();
    story.tell(Event::Leaving("w".into()));
    assert!(story.tell(Event::Lost("w".into())).is_empty());
    assert_eq!(story.record().attempts[0].end(), End::Preempted);
    assert_eq!(story.reason(), "no worker is registered");
}

#[test]
fn a_stopped_task_holds_its_device_until_its_process_is_gone() {
    let mut story = Story::running();
    story.tell(Event::Wanted(task("a", "next")));
    assert_eq!(story.tell(Event::Withdrawn("t".into())), ["stop t#1"]);
    assert_eq!(story.reason(), "every device that fits is busy");
    assert_eq!(story.end("w", ("t", 1), success()), ["next#1 on w"]);
    assert_eq!(story.record().state(), State::Idle);
}

#[test]
fn cpu_slots_work_only_until_a_gpu_registers_but_host_slots_always_do() {
    let mut story = Story::default();
    story.join("cpu", Cpu, "Xeon");
    story.join("host", Host, "Xeon");
    assert_eq!(story.tell(Event::Wanted(task("a", "t"))), ["t#1 on cpu"]);
    story.join("gpu", Cuda, "H100");
    story.tell(Event::Lost("gpu".into()));
    story.end("cpu", ("t", 1), success());
    assert!(story.tell(Event::Wanted(task("a", "next"))).is_empty());
    assert!(story.reason().starts_with("no GPU worker is left"));
    let needs = Some(Needs { host_only: true, ..Needs::default() });
    assert_eq!(story.tell(Event::Wanted(Task { needs, ..task("a", "light") })), ["light#1 on host"]);
}

#[test]
fn a_group_stays_on_one_device_model_and_holds_back_nothing_else() {
    let grouped = |id| Task {
        needs: Some(Needs { model_group: Some("g".into()), ..Needs::default() }),
        ..task("a", id)
    };
    let mut story = Story::default();
    story.join("h", Cuda, "H100");
    story.tell(Event::Wanted(grouped("first")));
    story.tell(Event::Wanted(grouped("second")));
    assert!(story.join("a", Cuda, "A100").is_empty());
    assert!(story.reason().starts_with("every H100 is busy"));
    assert_eq!(story.tell(Event::Wanted(task("a", "t"))), ["t#1 on a"]);
    assert_eq!(story.end("h", ("first", 1), success()), ["second#1 on h"]);
}

#[test]
fn a_free_device_goes_to_the_sweep_that_has_the_fewest() {
    let mut story = Story::default();
    for (sweep, id) in [("a", "a1"), ("a", "a2"), ("a", "a3"), ("b", "b1"), ("b", "b2")] {
        story.tell(Event::Wanted(task(sweep, id)));
    }
    let started = ["w", "x", "y", "z"].map(|worker| story.join(worker, Cuda, "H100").concat());
    assert_eq!(started, ["a1#1 on w", "b1#1 on x", "a2#1 on y", "b2#1 on z"]);
}
