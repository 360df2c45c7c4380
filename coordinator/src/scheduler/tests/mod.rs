//! Stories of tasks and workers.

mod leases;
mod sharing;
mod wide;

use sedcoord_proto::artifact::CHECKPOINT;
use sedcoord_proto::attempt::End;
use sedcoord_proto::device::Kind::{Cpu, Cuda, Host};
use sedcoord_proto::failure::Kind;
use sedcoord_proto::{
    EnergySource, Phase, RankId, Start, Stopped, TaskSpec, TrainResult, TrainSpec, command, device, report,
    task_result, task_spec,
};

use super::*;
use crate::testing::{device, energy, failure, joined, result};

const LEASE: Millis = 30_000;

fn terms(sweep: &str) -> Terms {
    Terms { sweep: sweep.into(), submission: 1, ..Terms::default() }
}

fn wanted_on(id: &str, terms: Terms) -> Event {
    Event::Wanted { id: id.into(), terms: terms.into() }
}

fn wanted(sweep: &str, id: &str) -> Event {
    wanted_on(id, terms(sweep))
}

fn needing(id: &str, needs: Needs) -> Event {
    wanted_on(id, Terms { needs, ..terms("a") })
}

fn order(id: &str, _: &Terms) -> Order {
    let spec = TaskSpec { kind: Some(task_spec::Kind::Train(TrainSpec::default())), ..TaskSpec::default() };
    Order { label: id.into(), spec, inputs: Vec::new() }
}

fn stopped() -> report::End {
    report::End::Stopped(Stopped {})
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
    acked: Vec<String>,
    stored: BTreeMap<TaskId, Option<Vec<u8>>>,
}

impl Story {
    /// One worker `w`, running the task `t`.
    fn running() -> Self {
        let mut story = Self::default();
        story.scheduler.set_lease(LEASE);
        story.join("w", Cuda, "H100");
        assert_eq!(story.tell(wanted("a", "t")), ["t#1 on w"]);
        story
    }

    /// Returns the commands that follow, but for acknowledgements.
    fn tell(&mut self, event: Event) -> Vec<String> {
        self.scheduler.apply(event, 0, &mut self.effects);
        self.commands()
    }

    fn commands(&mut self) -> Vec<String> {
        self.scheduler.dispatch(0, &mut self.effects, order);
        self.stored.extend(self.scheduler.take_changed_tasks());
        let describe = |(worker, command): (String, Command)| match command.kind.unwrap() {
            command::Kind::Start(start) => {
                let id = start.id.clone().unwrap();
                self.last_start = start;
                Some(format!("{}#{} on {worker}", id.task, id.attempt))
            }
            command::Kind::Stop(id) => Some(format!("stop {}#{}", id.task, id.attempt)),
            command::Kind::Meet(meet) => Some(format!("{worker} meets at {}", meet.rendezvous)),
            command::Kind::Allow(allow) => {
                Some(format!("{worker} may use {:?}", allow.allowance.and_then(|allowance| allowance.joules)))
            }
            command::Kind::Ack(id) => {
                self.acked.push(format!("{}#{}", id.task, id.attempt));
                None
            }
        };
        self.effects.commands.drain(..).filter_map(describe).collect()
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
        let id = Some(RankId { task: task.into(), attempt, ..RankId::default() });
        let report = Report { id, energy: Some(energy(&[(Phase::Train, joules)])), end, ..Report::default() };
        self.tell(Event::Reported { worker: worker.into(), report })
    }

    fn end(&mut self, worker: &str, attempt: (&str, u32), end: report::End) -> Vec<String> {
        self.report(worker, attempt, 0.0, Some(end))
    }

    fn store_checkpoint(&mut self, attempt: u32, step: u64) {
        self.tell(Event::Stored { artifact: checkpoint("t", attempt), checkpoint_step: Some(step) });
    }

    fn record(&self) -> TaskRecord {
        self.scheduler.tasks().get("t").unwrap().into_owned()
    }

    fn joules(&self) -> f64 {
        self.scheduler.joules("a").unwrap()[&(EnergySource::Nvml, Phase::Train)]
    }

    fn reason(&self) -> String {
        self.scheduler.waiting("a").next().unwrap().reason
    }
}

#[test]
fn bad_input_and_a_jobs_own_failure_are_never_retried() {
    for kind in [Kind::Input, Kind::Job] {
        let mut story = Story::running();
        assert!(story.end("w", ("t", 1), failure(kind)).is_empty());
        assert_eq!((story.record().state(), story.acked.len()), (State::Failed, 1));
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
        assert_eq!(story.end("w", ("t", attempt), stopped()).len(), 1);
    }
    for attempt in 11..=13 {
        // The same step again is no progress.
        story.store_checkpoint(attempt, 5);
        assert_eq!(story.end("w", ("t", attempt), failure(Kind::Machine)).is_empty(), attempt == 13);
    }
    assert_eq!(story.record().failure.as_ref().unwrap().message, "3 attempts made no progress: it broke");

    assert!(story.tell(wanted("a", "t")).is_empty());
    story.tell(Event::Revived { id: "t".into(), submission: 2 });
    assert_eq!(story.tell(wanted("a", "t")), ["t#14 on w"]);
    assert_eq!(story.end("w", ("t", 14), failure(Kind::Machine)), ["t#15 on w"]);
}

#[test]
fn running_out_of_memory_twice_fails_the_task_and_not_the_device() {
    let mut story = Story::running();
    story.tell(wanted("a", "next"));
    assert_eq!(story.end("w", ("t", 1), failure(Kind::OutOfMemory)), ["t#2 on w"]);
    assert_eq!(story.end("w", ("t", 2), failure(Kind::OutOfMemory)), ["next#1 on w"]);
    assert_eq!(story.record().state(), State::Failed);
}

#[test]
fn running_out_of_memory_after_a_new_checkpoint_does_not_count() {
    let mut story = Story::running();
    for attempt in 1..=3 {
        story.store_checkpoint(attempt, attempt.into());
        assert_eq!(story.end("w", ("t", attempt), failure(Kind::OutOfMemory)).len(), 1);
    }
    assert_eq!(story.end("w", ("t", 4), failure(Kind::OutOfMemory)), ["t#5 on w"]);
    assert!(story.end("w", ("t", 5), failure(Kind::OutOfMemory)).is_empty());
}

#[test]
fn a_task_moves_away_from_stale_files_and_fails_when_every_worker_has_them() {
    let mut story = Story::running();
    story.join("v", Cuda, "H100");
    story.tell(wanted("a", "other"));
    assert!(story.end("w", ("t", 1), failure(Kind::StaleFiles)).is_empty());
    assert!(story.reason().contains("waits for another"));
    assert_eq!(story.tell(wanted("a", "third")), ["third#1 on w"]);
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
    assert!(story.tell(Event::Disconnected("w".into())).is_empty());
    assert_eq!(story.record().attempts[0].end(), End::Preempted);
    assert_eq!(story.reason(), "no worker is registered");
}

#[test]
fn a_stopped_task_holds_its_device_until_its_process_is_gone() {
    let mut story = Story::running();
    story.tell(wanted("a", "next"));
    assert_eq!(story.tell(Event::Withdrawn("t".into())), ["stop t#1"]);
    assert_eq!(story.reason(), "every device that fits is busy");
    story.store_checkpoint(1, 10);
    assert_eq!(story.end("w", ("t", 1), stopped()), ["next#1 on w"]);
    assert_eq!((story.record().state(), story.record().checkpoint_step), (State::Waiting, 10));
}

#[test]
fn cpu_slots_work_only_until_a_gpu_registers_but_host_slots_always_do() {
    let mut story = Story::default();
    story.join("cpu", Cpu, "Xeon");
    story.join("host", Host, "Xeon");
    assert_eq!(story.tell(wanted("a", "t")), ["t#1 on cpu"]);
    story.join("gpu", Cuda, "H100");
    story.tell(Event::Lost("gpu".into()));
    story.end("cpu", ("t", 1), success());
    assert!(story.tell(wanted("a", "next")).is_empty());
    assert!(story.reason().starts_with("no GPU worker is left"));
    assert_eq!(
        story.tell(needing("light", Needs { host_only: true, ..Needs::default() })),
        ["light#1 on host"]
    );
}

#[test]
fn a_group_stays_on_one_device_model_and_holds_back_nothing_else() {
    let grouped = |id| needing(id, Needs { model_group: Some("g".into()), ..Needs::default() });
    let mut story = Story::default();
    story.join("h", Cuda, "H100");
    story.tell(grouped("first"));
    story.tell(grouped("second"));
    assert!(story.join("a", Cuda, "A100").is_empty());
    assert!(story.reason().starts_with("every H100 is busy"));
    assert_eq!(story.tell(wanted("a", "t")), ["t#1 on a"]);
    assert_eq!(story.end("h", ("first", 1), success()), ["second#1 on h"]);
}
