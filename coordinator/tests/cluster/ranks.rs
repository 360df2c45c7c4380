//! Jobs on several devices.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::faults::{assert_resumed, error};
use crate::site::{Process, Site, expect, expect_json, wait_for, wait_until_gone};
use crate::stand_in::{self, CRASHES, DIVERGES, HANGS, NEEDS_RESUMING};

pub fn ranks_on_one_worker_meet_on_loopback_and_see_each_others_gpus() {
    let site = Site::new("train.devices = 2");
    let job = &expect_json(0, site.run("--devices cuda:0,cuda:1 --json"))["jobs"][0];
    let ranks: Vec<&str> = job["path"].as_str().unwrap().lines().collect();
    assert!(
        ranks[0].ends_with(r#""GPU-first,GPU-second", gloo false at 127.0.0.1 ["=lo", "0"]"#),
        "{ranks:?}"
    );
    assert!(ranks[1].contains(r#""GPU-second,GPU-first""#), "{ranks:?}");
    assert!(fs::read(job["model"].as_str().unwrap()).unwrap() == stand_in::model());
}

pub fn a_job_spans_two_workers_that_share_a_gpu_over_gloo() {
    let site = Site::new("train.devices = 2");
    let server = site.serve("127.0.0.1:0");
    let _workers = [(); 2].map(|()| Process::start(site.worker(&server, "--devices cuda:0")));
    let results = expect_json(0, site.ask(&server, "submit s.toml --wait --json"));
    assert_eq!(results["jobs"][0]["path"].as_str().unwrap().matches(r#""GPU-first", gloo true"#).count(), 2);
}

pub fn the_rank_that_failed_first_is_named_and_every_device_is_freed() {
    let site = Site::new(&format!("seeds = [{DIVERGES}, {CRASHES}, 42]\ntrain.devices = 3"));
    let results = expect_json(1, site.run("--devices cpu,cpu,cpu --json"));
    for (job, (attempts, cause)) in [(1, "the loss is NaN"), (3, "exit status: 3")].into_iter().enumerate() {
        let job = &results["jobs"][job];
        assert!(job["attempts"] == attempts && error(job).contains("rank 2 on"), "{job:#}");
        assert!(error(job).contains(cause) && !error(job).contains("peer"), "{job:#}");
    }
    assert_eq!(results["jobs"][2]["state"], "succeeded");
}

pub fn a_hanging_rank_ends_the_attempt() {
    let site = Site::new(&format!("seeds = [{HANGS}]\ntrain.devices = 2"));
    let mut run = site.run("--devices cpu,cpu --json");
    run.env("SEDCOORD_STALL_SECONDS", "2");
    let job = &expect_json(1, run)["jobs"][0];
    assert!(error(job).contains("no progress for 2 s"), "{job:#}");
}

pub fn a_job_whose_second_rank_is_killed_carries_on() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]\ntrain.devices = 2"));
    let run = Process::start(site.run("--devices cpu,cpu --json"));
    let [first, _] = site.wait_for_checkpoint();
    let second = wait_for(|| fs::read_to_string(site.path("data/rank1")).ok()?.parse().ok());
    kill(Pid::from_raw(second), Signal::SIGKILL).unwrap();
    wait_until_gone(first);
    assert_resumed(run.finish());
}

pub fn a_job_carries_on_with_another_number_of_devices() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]\ntrain.devices = 2"));
    let run = Process::start(site.run("--devices cpu,cpu"));
    let family = site.wait_for_checkpoint();
    drop(run);
    family.into_iter().for_each(wait_until_gone);
    let sweep = fs::read_to_string(site.path("s.toml")).unwrap();
    fs::write(site.path("s.toml"), sweep.replace("devices = 2", "devices = 3")).unwrap();

    let (_, refusal) = expect(2, site.run("--devices cpu,cpu"));
    assert!(refusal.contains("needs 3 devices of one model, and the workers have only 2"), "{refusal}");
    let (status, results) = Process::start(site.run("--devices cpu,cpu,cpu --json")).finish();
    assert_eq!(results["jobs"][0]["path"].as_str().unwrap().lines().count(), 3);
    assert_resumed((status, results));
}

pub fn nccl_takes_two_workers_on_one_machine_for_two_hosts() {
    let site = Site::new("train.devices = 2");
    let server = site.serve("127.0.0.1:0");
    let _workers =
        ["cuda:0", "cuda:1"].map(|gpu| Process::start(site.worker(&server, &format!("--devices {gpu}"))));
    let job = &expect_json(0, site.ask(&server, "submit s.toml --wait --json"))["jobs"][0];
    let hosts = job["path"].as_str().unwrap().lines().map(|rank| rank.split_once(" as host ").unwrap().1);
    assert_eq!(std::collections::BTreeSet::from_iter(hosts).len(), 2, "{job:#}");
}
