//! Stories of tasks that need several devices at once.

use super::*;

fn wide(sweep: &str, id: &str, devices: u32) -> Event {
    wanted_on(id, Terms { needs: Needs { devices, ..Needs::default() }, ..terms(sweep) })
}

fn gpus(count: usize, model: &str) -> Vec<Device> {
    (0..count).map(|index| device(&format!("cuda:{index}"), Cuda, model)).collect()
}

fn at(worker: &str, address: &str, devices: Vec<Device>) -> Event {
    Event::Joined {
        worker: worker.into(),
        address: address.parse().unwrap(),
        devices,
        held: Vec::new(),
        leaving: false,
        capabilities: Default::default(),
    }
}

impl Story {
    /// The task `t`, with rank 0 on `v` and rank 1 on `w`.
    pub fn spanning() -> Self {
        let mut story = Self::default();
        story.tell(at("v", "192.0.2.1", gpus(1, "H100")));
        story.tell(at("w", "192.0.2.2", gpus(1, "H100")));
        assert_eq!(story.tell(wide("a", "t", 2)), ["t#1 on v", "t#1 on w"]);
        story
    }

    /// A report from a rank of the first attempt at `t`.
    pub fn hear(&mut self, rank: u32, report: Report) -> Vec<String> {
        let worker = self.record().attempts[0].ranks[rank as usize].worker.clone();
        let id = Some(RankId { task: "t".into(), attempt: 1, rank, started_at: 0 });
        let energy = Some(energy(&[(Phase::Train, 10.0)]));
        self.tell(Event::Reported { worker, report: Report { id, energy, ..report } })
    }

    pub fn end_rank(&mut self, rank: u32, end: report::End) -> Vec<String> {
        self.hear(rank, Report { end: Some(end), ..Report::default() })
    }

    fn break_connection(&mut self, rank: u32) -> Vec<String> {
        self.hear(
            rank,
            Report { end: Some(failure(Kind::Machine)), maybe_knock_on: true, ..Report::default() },
        )
    }
}

#[test]
fn ranks_meet_at_rank_0_and_the_result_waits_for_every_ranks_energy() {
    let mut story = Story::spanning();
    assert_eq!((&*story.last_start.address, story.last_start.gloo), ("192.0.2.2", false));
    let listening = Report { listening: Some("192.0.2.1:9".into()), ..Report::default() };
    assert_eq!(story.hear(0, listening.clone()), ["w meets at 192.0.2.1:9"]);
    assert!(story.hear(0, listening).is_empty());
    assert_eq!(story.end_rank(0, success()), ["stop t#1"]);
    assert_eq!(story.record().state(), State::Running);
    story.break_connection(1);
    assert_eq!((story.record().state(), story.joules()), (State::Succeeded, 20.0));
}

#[test]
fn a_task_waits_for_one_worker_that_is_large_enough_and_stays_on_loopback() {
    let mut story = Story::default();
    story.tell(at("big", "192.0.2.1", gpus(2, "H100")));
    story.tell(wanted("a", "narrow"));
    story.tell(at("small", "192.0.2.2", gpus(1, "H100")));
    assert!(story.tell(wide("a", "t", 2)).is_empty());
    assert_eq!(story.reason(), "it needs 2 devices at once, and has 1 so far");
    assert_eq!(story.tell(wanted("a", "later")), ["later#1 on small"]);
    assert_eq!(story.end("big", ("narrow", 1), success()), ["t#1 on big"; 2]);
    assert_eq!(
        (&*story.last_start.address, &*story.last_start.neighbours),
        ("127.0.0.1", &["cuda:0".into()][..])
    );
}

#[test]
fn narrow_tasks_do_not_starve_a_wide_one_even_if_they_are_older() {
    let mut story = Story::default();
    story.tell(joined("w", gpus(2, "H100")));
    for id in ["a1", "a2", "a3", "a4"] {
        story.tell(wanted("a", id));
    }
    story.tell(wide("b", "t", 2));
    assert!(story.end("w", ("a1", 1), success()).is_empty());
    assert!(story.reason().contains("held for a task that needs several"));
    assert_eq!(story.end("w", ("a2", 1), success()), ["t#1 on w"; 2]);
}

#[test]
fn a_task_that_can_never_fit_holds_nothing_back_and_says_why() {
    let mut story = Story::default();
    story.tell(joined("h", gpus(1, "H100")));
    story.tell(joined("a", gpus(1, "A100")));
    story.tell(wide("a", "t", 2));
    assert!(story.reason().contains("of one model, and the workers have only 1"));
    story.tell(at("far", "192.0.2.1", gpus(1, "H100")));
    assert!(
        story.reason().contains("--collective-address")
            && story.scheduler.waiting("a").all(|lane| lane.cannot_fit)
    );
    assert!(["x", "y", "z"].iter().all(|id| story.tell(wanted("a", id)).len() == 1));
}

#[test]
fn the_root_cause_is_reported_although_a_broken_connection_comes_first() {
    let mut story = Story::spanning();
    assert_eq!(story.break_connection(0), ["stop t#1"]);
    assert!(story.end_rank(1, failure(Kind::Job)).is_empty());
    let failure = story.record().failure.unwrap();
    assert_eq!((failure.kind(), &*failure.message), (Kind::Job, "rank 1 on w: it broke"));
}

#[test]
fn only_the_worker_of_the_rank_that_crashed_is_avoided() {
    let mut story = Story::spanning();
    story.tell(at("x", "192.0.2.3", gpus(1, "H100")));
    story.break_connection(0);
    assert_eq!(story.end_rank(1, failure(Kind::Machine)), ["t#2 on v", "t#2 on x"]);
}

#[test]
fn a_peers_shutdown_or_loss_explains_a_broken_connection() {
    let mut story = Story::spanning();
    story.tell(Event::Leaving("w".into()));
    story.break_connection(0);
    story.end_rank(1, stopped());
    assert_eq!(story.record().attempts[0].end(), End::Preempted);

    let mut story = Story::spanning();
    assert_eq!(story.tell(Event::Lost("w".into())), ["stop t#1"]);
    story.store_checkpoint(1, 10);
    story.end_rank(0, stopped());
    assert_eq!(story.record().attempts[0].end(), End::WorkerLost);
    assert_eq!(story.tell(wanted("a", "t")), ["t#2 on v"]);
    assert_eq!((story.last_start.world, &*story.last_start.inputs), (1, &[checkpoint("t", 1)][..]));
}

#[test]
fn ranks_that_share_a_gpu_use_gloo_and_count_its_energy_once() {
    let mut story = Story::default();
    for worker in ["v", "w"] {
        story.tell(joined(worker, vec![Device { hardware: "GPU-1".into(), ..device("d", Cuda, "H100") }]));
    }
    story.tell(wide("a", "t", 2));
    assert_eq!((story.last_start.gloo, story.last_start.sharers), (true, 1));
    assert!(story.end_rank(1, report::End::Result(Default::default())).is_empty());
    story.end_rank(0, success());
    assert_eq!((story.record().state(), story.joules()), (State::Succeeded, 10.0));
}
