//! Workers whose coordinator, or its storage, is away.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::faults::assert_resumed;
use crate::site::{Process, Server, Site, expect, wait_for, wait_until_gone};
use crate::stand_in::{self, NEEDS_RESUMING, RUNS_UNTIL_TOLD};

/// Lets the rank take further steps and finish.
fn finish_meanwhile(site: &Site, rank: u32) {
    let step = || fs::read_to_string(site.path("data/step")).ok()?.parse::<u64>().ok();
    let before = wait_for(step);
    wait_for(|| step().filter(|step| *step > before + 50));
    fs::write(site.path("data/finish"), "").unwrap();
    wait_until_gone(rank);
}

/// The job's one attempt has delivered all that it made.
fn assert_nothing_was_lost(site: &Site, server: &Server, client: Process) {
    let (status, results) = client.finish();
    let job = &results["jobs"][0];
    assert!(status == 0 && job["attempts"] == 1 && site.begun("train") == 1, "{results:#}");
    assert!(fs::read(job["model"].as_str().unwrap()).unwrap() == stand_in::model());
    let (id, last) = (job["id"].as_str().unwrap(), fs::read_to_string(site.path("data/step")).unwrap());
    assert_eq!(expect(0, site.ask(server, &format!("fetch {id} checkpoint --out -"))).0, last);
    assert_eq!(expect(0, site.ask(server, &format!("logs {id}"))).0, stand_in::log(last.parse().unwrap()));
    assert!(job["energy"]["train_joules"].as_f64().unwrap() > 0.0, "{job:#}");
}

pub fn a_job_finishes_with_no_coordinator_and_is_delivered_to_the_next() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    let [rank, _] = site.wait_for_checkpoint();
    drop(server.process);
    finish_meanwhile(&site, rank);
    assert_nothing_was_lost(&site, &site.serve(&server.address), client);
}

pub fn files_wait_on_the_worker_while_the_storage_fails() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    for folder in ["runs/s", "disk"] {
        fs::create_dir_all(site.path(folder)).unwrap();
    }
    let mount = || std::os::unix::fs::symlink(site.path("disk"), site.path("runs/s/artifacts")).unwrap();
    mount();
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    let [rank, _] = site.wait_for_checkpoint();
    fs::remove_file(site.path("runs/s/artifacts")).unwrap();
    finish_meanwhile(&site, rank);
    mount();
    assert_nothing_was_lost(&site, &server, client);
}

pub fn a_worker_that_outstayed_its_lease_stops_its_stale_attempt() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
    let server = site.serve("127.0.0.1:0");
    let _first = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "submit s.toml"));
    let [rank, agent] = site.wait_for_checkpoint();
    kill(Pid::from_raw(agent as i32), Signal::SIGSTOP).unwrap();
    drop(server.process);
    let serve = format!(
        "serve --state runs/s --listen {} --metrics-listen 127.0.0.1:0 --lease-seconds 1",
        server.address
    );
    let server = Server::start(site.coord(&serve));
    let _second = Process::start(site.worker(&server, "--devices cpu"));
    let results = Process::start(site.ask(&server, "submit s.toml --wait --json")).finish();
    kill(Pid::from_raw(agent as i32), Signal::SIGCONT).unwrap();
    assert_resumed(results);
    wait_until_gone(rank);
}

pub fn a_batch_worker_exits_when_idle_and_not_before() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    let server = site.serve("127.0.0.1:0");
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    wait_for(|| site.ask(&server, "status s").output().unwrap().status.success().then_some(()));
    let batch_job = || site.worker(&server, "--devices cpu --exit-when-idle 2");
    let mut busy = Process::start(batch_job());
    let [rank, _] = site.wait_for_checkpoint();
    expect(0, batch_job());
    finish_meanwhile(&site, rank);
    assert!(busy.0.wait().unwrap().success());
    assert_nothing_was_lost(&site, &server, client);

    let stranded = batch_job();
    drop(server);
    assert!(expect(1, stranded).1.contains("no coordinator answers"));
}
