//! Several coordinators on a real etcd, while processes die and networks fail. Settings are the defaults unless a
//! test says otherwise.

pub mod setup;

use std::process::Command;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sedcoord_services::{Etcd, Flow, Proxy, free_address};

use crate::coordinator::Coordinator;
use crate::faults::assert_resumed;
use crate::site::{Process, Site, expect, expect_json, wait_for};
use crate::stand_in::NEEDS_RESUMING;
use crate::witness::{self, Witness};

impl Coordinator {
    fn signal(&self, signal: Signal) {
        signal_process(self.process.id(), signal);
    }
}

fn signal_process(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

fn start(site: &Site, etcd: &Etcd, arguments: &str) -> Coordinator {
    Coordinator::start(site, free_address(), &format!("--etcd {} {arguments}", etcd.urls().join(",")), |_| ())
}

/// A leader, a standby, and what `--coordinator` takes for the two.
fn pair(site: &Site, etcd: &Etcd, arguments: &str) -> (Coordinator, Coordinator, String) {
    let leader = start(site, etcd, arguments);
    leader.wait_until(200, "leader");
    let standby = start(site, etcd, arguments);
    standby.wait_until(200, "standby");
    let both = format!("{},{}", leader.address, standby.address);
    (leader, standby, both)
}

/// Prints how long after `fault` the `successor` leads, and has stored a checkpoint of the job that was running.
fn take_over(site: &Site, successor: &Coordinator, fault: &str, cause: impl FnOnce()) {
    let began = Instant::now();
    cause();
    successor.wait_until(200, "leader");
    let leads = began.elapsed();
    site.wait_for_checkpoint();
    println!(
        "{fault}: a new leader after {leads:.1?}, checkpoints stored again after {:.1?}",
        began.elapsed()
    );
}

fn etcdctl(etcd: &Etcd, arguments: &str) -> Command {
    let mut command = Command::new("etcdctl");
    command.args([
        "--command-timeout",
        "60s",
        "--dial-timeout",
        "60s",
        "--endpoints",
        &etcd.urls().join(","),
    ]);
    command.args(arguments.split_whitespace());
    command
}

pub fn a_killed_leader_is_replaced_and_returns_as_a_standby() {
    let (site, etcd) = (witness::site(), Etcd::start(3));
    let (leader, standby, both) = pair(&site, &etcd, "");
    let witness = Witness::start(&site, &both);
    take_over(&site, &standby, "SIGKILL", || leader.signal(Signal::SIGKILL));
    let arguments = format!("--etcd {}", etcd.urls().join(","));
    let returned = Coordinator::start(&site, leader.address, &arguments, |_| ());
    returned.wait_until(200, "standby");
    let status = expect_json(0, site.coord(&format!("status --json --coordinator {}", returned.address)));
    assert_eq!(status["sweeps"][0]["jobs"]["running"], 1, "{status:#}");
    witness.assert_nothing_was_lost();
}

pub fn a_stopped_leader_hands_over_without_waiting_for_its_lease() {
    let (site, etcd) = (witness::site(), Etcd::start(1));
    let (mut leader, standby, both) = pair(&site, &etcd, "--election-seconds 600");
    let witness = Witness::start(&site, &both);
    take_over(&site, &standby, "SIGTERM", || leader.signal(Signal::SIGTERM));
    assert!(leader.process.wait().success());
    witness.assert_nothing_was_lost();
}

pub fn a_leader_paused_past_its_lease_steps_down_and_can_lead_again() {
    let (site, etcd) = (witness::site(), Etcd::start(3));
    let (leader, standby, both) = pair(&site, &etcd, "");
    let witness = Witness::start(&site, &both);
    take_over(&site, &standby, "SIGSTOP", || leader.signal(Signal::SIGSTOP));
    expect(0, site.coord(&format!("status s --coordinator {both}")));
    leader.signal(Signal::SIGCONT);
    leader.wait_until(200, "standby");
    standby.signal(Signal::SIGTERM);
    leader.wait_until(200, "leader");
    witness.assert_nothing_was_lost();
}

pub fn a_leader_behind_a_partition_is_replaced() {
    let (site, etcd, address) = (witness::site(), Etcd::start(3), free_address());
    let (to_etcd, to_leader) = (Proxy::to(&etcd.urls()), Proxy::to(&[address.to_string()]));
    let arguments = format!("--etcd {} --advertise {}", to_etcd.address, to_leader.address);
    let leader = Coordinator::start(&site, address, &arguments, |_| ());
    leader.wait_until(200, "leader");
    let standby = start(&site, &etcd, "");
    let witness = Witness::start(&site, &format!("{},{}", to_leader.address, standby.address));
    let set = |flow| [&to_etcd, &to_leader].into_iter().for_each(|network| network.set(flow));
    take_over(&site, &standby, "A partition", || set(Flow::Cut));
    leader.wait_until(503, "");
    // All that was held up now arrives, the old leader's writes too.
    set(Flow::Open);
    leader.wait_until(200, "standby");
    witness.assert_nothing_was_lost();
}

pub fn any_member_of_etcd_may_be_killed_and_then_its_quorum() {
    let (site, mut etcd) = (witness::site(), Etcd::start(3));
    let (leader, standby, both) = pair(&site, &etcd, "");
    let witness = Witness::start(&site, &both);
    // Each is etcd's own leader, or the member that the coordinators use, at some turn.
    for member in 0..3 {
        etcd.kill(member);
        site.wait_for_checkpoint();
        etcd.revive();
    }
    etcd.kill(0);
    etcd.kill(1);
    leader.wait_until(503, "");
    standby.wait_until(503, "etcd at");
    etcd.revive();
    witness.assert_nothing_was_lost();
}

pub fn a_full_etcd_stops_no_job_and_is_put_right_once_there_is_room() {
    let (site, mut etcd) = (witness::site(), Etcd::start(3));
    for key in 0..8 {
        expect(0, etcdctl(&etcd, &format!("put /other/{key} {}", "x".repeat(120_000))));
    }
    let leader = start(&site, &etcd, "");
    let witness = Witness::start(&site, &leader.address.to_string());
    // Another user's keys now take more than there is.
    etcd.options = vec!["--quota-backend-bytes=800000".into()];
    for member in 0..3 {
        etcd.kill(member);
    }
    etcd.revive();
    leader.wait_until(503, "raise its --quota-backend-bytes");
    wait_for(|| etcdctl(&etcd, "del --prefix /other/").output().unwrap().status.success().then_some(()));
    witness.assert_nothing_was_lost();
}

pub fn a_killed_worker_or_rank_resumes_under_a_new_leader() {
    let etcd = Etcd::start(3);
    std::thread::scope(|scope| {
        for (victim, name) in ["rank", "worker"].into_iter().enumerate() {
            let etcd = &etcd;
            scope.spawn(move || {
                let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
                let (leader, _standby, both) =
                    pair(&site, etcd, &format!("--etcd-prefix /{name} --lease-seconds 5"));
                let _first = Process::start(witness::worker(&site, &both));
                let client =
                    Process::start(site.coord(&format!("submit s.toml --wait --json --coordinator {both}")));
                let family = site.wait_for_checkpoint();
                // Together, so that only the store and the survivors know what was going on.
                leader.signal(Signal::SIGKILL);
                signal_process(family[victim], Signal::SIGKILL);
                let _second = Process::start(witness::worker(&site, &both));
                assert_resumed(client.finish());
            });
        }
    });
}
