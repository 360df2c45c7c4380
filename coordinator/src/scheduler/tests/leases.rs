//! Stories of workers whose connections break, and of a coordinator that restarts.

use std::net::Ipv4Addr;

use sedcoord_proto::drain_request::Mode;

use super::*;

fn held(rank: u32, joules: f64, end: Option<report::End>) -> Report {
    let id = Some(RankId { task: "t".into(), attempt: 1, rank, started_at: 0 });
    Report { id, energy: Some(energy(&[(Phase::Train, joules)])), end, ..Report::default() }
}

impl Story {
    fn rejoin(&mut self, worker: &str, held: Vec<Report>) -> Vec<String> {
        let devices = vec![device(
            if worker == "w" && self.last_start.world == 1 { "d" } else { "cuda:0" },
            Cuda,
            "H100",
        )];
        let address = Ipv4Addr::LOCALHOST.into();
        self.tell(Event::Joined {
            worker: worker.into(),
            address,
            devices,
            held,
            leaving: false,
            capabilities: Default::default(),
        })
    }

    /// `t` and `next` are wanted of the new scheduler.
    fn restart(&mut self) {
        self.scheduler = Scheduler::default();
        self.scheduler.set_lease(LEASE);
        for bytes in self.stored.values().flatten() {
            self.scheduler.load_task(bytes, &mut self.effects).unwrap();
        }
        assert!(["t", "next"].iter().all(|id| self.tell(wanted("a", id)).is_empty()));
    }

    fn drain(&mut self, mode: Mode) -> Vec<String> {
        self.scheduler.drain("w", mode, 0, &mut self.effects);
        self.commands()
    }
}

#[test]
fn a_worker_that_returns_within_its_lease_keeps_its_task_and_its_device() {
    for restarts in [false, true] {
        let mut story = Story::running();
        story.tell(Event::Disconnected("w".into()));
        if restarts {
            story.restart();
        }
        story.tell(wanted("a", "next"));
        story.tell(Event::Elapsed(LEASE - 1));
        assert_eq!(story.scheduler.workers()[0].state, "away");
        assert!(story.rejoin("w", vec![held(0, 40.0, None)]).is_empty());
        assert!(story.tell(Event::Elapsed(LEASE)).is_empty());
        assert_eq!(story.end("w", ("t", 1), success()), ["next#1 on w"]);
        assert_eq!((story.record().state(), story.joules()), (State::Succeeded, 40.0));
    }
}

#[test]
fn a_worker_that_returns_too_late_is_stopped_and_paid_for_but_not_believed() {
    let mut story = Story::running();
    story.join("v", Cuda, "H100");
    story.tell(Event::Disconnected("w".into()));
    assert_eq!(story.tell(Event::Elapsed(LEASE)), ["t#2 on v"]);
    story.tell(wanted("a", "next"));
    assert_eq!(story.rejoin("w", vec![held(0, 40.0, None)]), ["stop t#1"]);
    assert_eq!(story.report("w", ("t", 1), 50.0, Some(success())), ["next#1 on w"]);
    assert_eq!((story.record().state(), story.joules()), (State::Running, 50.0));
    assert_eq!((&story.acked[..], story.scheduler.lapsed_leases()), (&["t#1".to_owned()][..], 1));
}

#[test]
fn a_start_that_never_arrived_is_made_again_without_blame() {
    let mut story = Story::running();
    assert_eq!(story.rejoin("w", Vec::new()), ["t#2 on w"]);
    assert_eq!(story.record().attempts[0].end(), End::Preempted);
}

#[test]
fn no_rank_may_forget_its_end_before_the_attempts_is_stored() {
    let mut story = Story::spanning();
    story.end_rank(0, success());
    assert!(story.acked.is_empty());
    story.restart();
    assert_eq!(story.rejoin("v", vec![held(0, 10.0, Some(success()))]), ["next#1 on v"]);
    assert_eq!(story.rejoin("w", vec![held(1, 10.0, None)]), ["stop t#1"]);
    story.end_rank(1, stopped());
    assert_eq!((story.record().state(), story.acked.len()), (State::Succeeded, 2));
}

#[test]
fn a_rank_that_missed_the_rendezvous_is_told_again() {
    let mut story = Story::spanning();
    story.tell(Event::Disconnected("w".into()));
    assert!(story.hear(0, Report { listening: Some("there".into()), ..Report::default() }).is_empty());
    assert_eq!(story.rejoin("w", vec![held(1, 0.0, None)]), ["w meets at there"]);
}

#[test]
fn a_cpu_worker_that_reconnects_first_takes_no_gpus_job() {
    let mut story = Story::running();
    story.restart();
    assert!(story.join("cpu", Cpu, "Xeon").is_empty());
    // As under `coord run`, which waits out no lease.
    assert_eq!(story.tell(Event::Withdrawn("t".into())), ["next#1 on cpu"]);
}

#[test]
fn a_drained_worker_finishes_its_task_or_gives_it_up_and_stays_drained_when_it_reconnects() {
    let mut story = Story::running();
    assert!(story.drain(Mode::Finish).is_empty());
    assert_eq!(story.scheduler.workers()[0].state, "draining");
    assert_eq!(story.drain(Mode::Evict), ["stop t#1"]);
    assert!(story.end("w", ("t", 1), stopped()).is_empty() && story.rejoin("w", Vec::new()).is_empty());
    assert_eq!(
        (story.reason(), story.record().attempts[0].end()),
        ("every worker is drained".into(), End::Preempted)
    );
    assert_eq!(story.drain(Mode::Undo), ["t#2 on w"]);
}
