//! Jobs that fail, and processes that die.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::site::{Process, Server, Site, expect, expect_json, wait_for, wait_until_gone};
use crate::stand_in::{CRASHES, DIVERGES, HANGS, NEEDS_RESUMING, RUNS_OUT_OF_MEMORY};

pub fn error(job: &Value) -> &str {
    job["error"].as_str().unwrap_or_default()
}

pub fn assert_resumed((status, results): (i32, Value)) {
    assert_eq!((status, &results["jobs"][0]["attempts"]), (0, &2.into()), "{results:#}");
}

pub fn each_kind_of_failure_has_its_retries_and_stops_no_other_job() {
    let site = Site::new(&format!("seeds = [{DIVERGES}, {CRASHES}, {RUNS_OUT_OF_MEMORY}, 42]"));
    let results = expect_json(1, site.run("--devices cpu --json"));
    let jobs = results["jobs"].as_array().unwrap();
    let expected = [(1, "the loss is NaN"), (3, "exit status: 3"), (2, "no room for the batch"), (1, "")];
    for (job, (attempts, cause)) in jobs.iter().zip(expected) {
        assert_eq!(job["attempts"], attempts);
        assert_eq!(job["state"], if cause.is_empty() { "succeeded" } else { "failed" });
        assert!(error(job).contains(cause), "{job:#}");
        assert!(job["energy"]["total_joules"].as_f64().unwrap() > 0.0, "{job:#}");
    }
    assert!(error(&jobs[1]).ends_with("faulted"));
    assert!(fs::read_to_string(jobs[1]["log"].as_str().unwrap()).unwrap().contains("faulted"));

    fs::write(site.path("data/mended"), "").unwrap();
    let (table, progress) = expect(1, site.run("--devices cpu"));
    assert!(table.contains("2/4") && table.contains("faulted") && !table.contains("NaN"), "{table}");
    assert!(!table.contains('\x1b') && !progress.contains('\x1b'));
}

pub fn a_rank_that_makes_no_progress_is_ended() {
    let site = Site::new(&format!("seeds = [{HANGS}]"));
    let mut run = site.run("--devices cpu --json");
    run.env("SEDCOORD_STALL_SECONDS", "2");
    let job = &expect_json(1, run)["jobs"][0];
    assert!(error(job).contains("no progress for 2 s"), "{job:#}");
}

pub fn a_killed_workers_job_moves_with_its_checkpoint() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
    let serve = "serve --state runs/s --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --lease-seconds 1";
    let server = Server::start(site.coord(serve));
    let first = Process::start(site.worker(&server, "--devices cpu"));
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    let [rank, _] = site.wait_for_checkpoint();
    for streamed in ["sedcoord_power_watts", "sedcoord_energy_joules_total{phase=\"train\""] {
        wait_for(|| {
            server.scrape().into_iter().find(|(series, value)| series.starts_with(streamed) && *value > 0.0)
        });
    }
    let _second = Process::start(site.worker(&server, "--devices cpu"));
    drop(first);
    wait_until_gone(rank);
    assert_resumed(client.finish());
}

pub fn run_carries_on_after_an_interrupt_or_a_kill_and_leaves_no_orphan() {
    for (signal, status) in [(Signal::SIGINT, Some(130)), (Signal::SIGKILL, None)] {
        let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
        let mut run = Process::start(site.run("--devices cpu"));
        let family = site.wait_for_checkpoint();
        assert!(expect(2, site.run("--devices cpu")).1.contains("in use"));
        kill(Pid::from_raw(run.0.id() as i32), signal).unwrap();
        assert_eq!(run.0.wait().unwrap().code(), status);
        family.into_iter().for_each(wait_until_gone);
        assert_eq!(expect_json(0, site.coord("results s --state runs/s --json"))["state"], "queued");
        assert_resumed(Process::start(site.run("--devices cpu --json")).finish());
    }
}
