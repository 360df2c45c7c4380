//! Stories of who gets which device.

use sedcoord_sweep::{DeviceKind, Requires};

use super::*;

/// The sweeps that so many devices go to, in order, when each sweep has plenty of tasks.
fn turns(sweeps: &[Terms], devices: usize) -> String {
    let mut story = Story::default();
    for (terms, number) in sweeps.iter().flat_map(|terms| (0..devices).map(move |number| (terms, number))) {
        story.tell(wanted_on(&format!("{}{number}", terms.sweep), terms.clone()));
    }
    (0..devices).map(|worker| story.join(&worker.to_string(), Cuda, "H100")[0][..1].to_owned()).collect()
}

#[test]
fn a_free_device_goes_by_priority_then_to_the_owner_and_the_sweep_furthest_below_their_shares() {
    assert_eq!(turns(&[terms("a"), terms("b")], 4), "abab");
    assert_eq!(turns(&[terms("a"), Terms { priority: 1, ..terms("b") }], 3), "bbb");
    assert_eq!(turns(&[terms("a"), Terms { share: 3, ..terms("b") }], 8), "abbbabbb");
    let other = Terms { owner: "bob".into(), ..terms("c") };
    assert_eq!(turns(&[terms("a"), terms("b"), other], 8), "acbcacbc");
}

#[test]
fn a_higher_priority_stops_nothing_but_takes_even_a_device_that_a_wide_task_holds() {
    let mut story = Story::running();
    story.join("v", Cuda, "H100");
    assert!(story.tell(needing("wide", Needs { devices: 2, ..Needs::default() })).is_empty());
    let urgent = |id| wanted_on(id, Terms { priority: 1, ..terms("b") });
    assert_eq!(story.tell(urgent("first")), ["first#1 on v"]);
    assert!(story.tell(urgent("second")).is_empty());
    assert!(story.reason().ends_with("and b has a higher priority"));
}

#[test]
fn a_task_takes_the_smallest_device_that_it_fits_and_one_that_fits_none_says_so() {
    let mut story = Story::default();
    for (worker, kind, model, gigabytes) in [
        ("a100", Cuda, "NVIDIA A100", 85.0),
        ("l4", Cuda, "NVIDIA L4", 23.6),
        ("t4", Cuda, "Tesla T4", 15.8),
        ("cpu", Cpu, "Xeon", 500.0),
    ] {
        story.tell(joined(
            worker,
            vec![Device { memory_bytes: (gigabytes * 1e9) as u64, ..device("d", kind, model) }],
        ));
    }
    let mut ask = |id, kind, model: Option<&str>, memory_gb| {
        let requires = Requires { kind, model: model.map(str::to_owned), memory_gb };
        story.tell(needing(id, Needs { requires, ..Needs::default() })).concat()
    };
    assert_eq!(ask("huge", Some(DeviceKind::Cuda), None, Some(100)), "");
    assert_eq!(ask("large", None, None, Some(24)), "large#1 on l4");
    assert_eq!(ask("named", None, Some("a100"), None), "named#1 on a100");
    assert_eq!(ask("slow", Some(DeviceKind::Cpu), None, None), "slow#1 on cpu");
    assert_eq!(story.reason(), "it requires a GPU with 100 GB or more, which no worker offers");
}

#[test]
fn what_is_left_of_a_budget_is_shared_among_the_running_ranks_until_the_budget_is_lifted() {
    let mut story = Story::default();
    let budgeted = Terms { budget: Budget { millijoules: Some(100_000), millis: None }, ..terms("a") };
    for (worker, task, joules) in [("w", "t", 100.0), ("v", "u", 50.0)] {
        story.join(worker, Cuda, "H100");
        story.tell(wanted_on(task, budgeted.clone()));
        assert_eq!(story.last_start.allowance.unwrap().joules, Some(joules));
    }
    assert_eq!(story.report("w", ("t", 1), 20.0, None), ["w may use Some(60.0)"]);
    assert_eq!(story.report("v", ("u", 1), 10.0, None), ["v may use Some(45.0)"]);

    story.tell(wanted("a", "t"));
    let id = Some(RankId { task: "t".into(), attempt: 1, ..RankId::default() });
    let report = Report { id, has_allowance: true, ..Report::default() };
    assert_eq!(story.tell(Event::Reported { worker: "w".into(), report }), ["w may use None"]);
}
