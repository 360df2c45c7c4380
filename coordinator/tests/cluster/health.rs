//! Workers that cannot run tasks.

use std::fs;

use crate::faults::error;
use crate::site::{Process, Server, Site, expect, expect_json, wait_for};
use crate::stand_in::{ABORTS_FOR_MEMORY, ALWAYS_CRASHES, BROKEN, CRASHES, IS_KILLED_FOR_MEMORY, SCRIPT};

fn break_gpu(site: &Site, uuid: &str, error: &str) {
    let folder = site.path("data").join(uuid);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(BROKEN), error).unwrap();
}

/// The table of workers, once it shows one in `state`.
fn wait_for_worker(site: &Site, server: &Server, state: &str) -> String {
    wait_for(|| Some(expect(0, site.ask(server, "workers")).0).filter(|table| table.contains(state)))
}

pub fn a_gpu_without_kernels_is_left_out_or_refused() {
    let site = Site::new("");
    break_gpu(&site, "GPU-first", "no kernels");
    let mut run = site.run("--json");
    run.env("SEDCOORD_THREADS", "2");
    assert_eq!(expect_json(0, run)["jobs"][0]["path"], r#"2 threads, cuda true "GPU-second""#);
    assert!(expect(2, site.run("--devices cuda:0,cuda:1")).1.contains("cuda:0 cannot be used: no kernels"));
    break_gpu(&site, "GPU-second", "no kernels");
    assert!(expect(2, site.run("")).1.contains("--devices cpu"));
}

pub fn a_gpu_that_breaks_takes_no_tasks_and_costs_them_nothing_until_it_works() {
    let site = Site::new("seeds = [41, 42, 43, 44]");
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cuda:0"));
    wait_for_worker(&site, &server, "ready");
    break_gpu(&site, "GPU-first", "it fell off the bus");
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    assert!(wait_for_worker(&site, &server, "unhealthy").contains("no tasks on cuda:0: it fell off the bus"));
    wait_for(|| {
        expect(0, site.ask(&server, "status s")).0.contains("is unhealthy: it fell off").then_some(())
    });
    assert!(server.scrape().contains(&(r#"sedcoord_workers{state="unhealthy"}"#.into(), 1.0)));

    fs::remove_file(site.path("data/GPU-first").join(BROKEN)).unwrap();
    let (status, results) = client.finish();
    assert_eq!((status, site.begun("train")), (0, 4), "{results:#}");
}

pub fn run_ends_with_the_reason_when_its_only_gpu_breaks() {
    let site = Site::new(&format!("seeds = [{CRASHES}]"));
    fs::create_dir(site.path("data/GPU-first")).unwrap();
    fs::write(site.path("data").join(SCRIPT), format!("{BROKEN}=it fell off the bus")).unwrap();
    let output = site.run("--devices cuda:0").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && printed.contains("it fell off the bus"), "{printed}");
    assert_eq!(site.begun("train"), 1);
}

pub fn a_worker_on_which_task_after_task_crashes_rests_and_says_why() {
    let site = Site::new("seeds = [41, 42, 43, 44, 45, 46, 47, 48]");
    let server = site.serve("127.0.0.1:0");
    let mut broken = site.worker(&server, "--devices cpu");
    broken.env(ALWAYS_CRASHES, "1");
    let _broken = Process::start(broken);
    let client = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    let table = wait_for_worker(&site, &server, "unhealthy");
    assert!(table.contains("3 tasks in a row failed") && table.contains("exit status: 3"), "{table}");

    // With no other worker, the first two tasks had used up their attempts.
    let _sound = Process::start(site.worker(&server, "--devices cpu"));
    let (_, results) = client.finish();
    let failed = results["jobs"].as_array().unwrap().iter().filter(|job| job["state"] == "failed");
    assert!(failed.count() <= 2, "{results:#}");
}

pub fn a_process_that_dies_for_lack_of_memory_is_not_blamed_on_its_machine() {
    let site = Site::new(&format!("seeds = [{ABORTS_FOR_MEMORY}, {IS_KILLED_FOR_MEMORY}]"));
    let results = expect_json(1, site.run("--devices cpu --json"));
    for (job, cause) in
        results["jobs"].as_array().unwrap().iter().zip(["memory allocation of", "the kernel killed"])
    {
        assert!(job["attempts"] == 2 && error(job).contains("out of memory again"), "{job:#}");
        assert!(error(job).contains(cause), "{job:#}");
    }
}
