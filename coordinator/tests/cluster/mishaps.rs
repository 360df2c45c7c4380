//! The ordinary mess of a lab: typos, missing and hung mounts, full disks and lost files.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use sedcoord_proto::{Report, Start};
use sedcoord_services::free_address;
use serde_json::Value;

use crate::coordinator::Coordinator;
use crate::puppet::{Puppet, finished, running, usual_answer};
use crate::site::{Process, Server, Site, expect, expect_json, wait_for, wait_until_gone};
use crate::stand_in::{self, NEEDS_RESUMING, RUNS_UNTIL_TOLD};
use crate::witness::{self, Witness};

/// While the file that `FULL_DISK` names exists, a write of more than a log's size to an artifact finds no room.
const FULL_DISK: &str = r#"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int file, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (count > 100000 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/artifacts/")
        && access(getenv("FULL_DISK"), F_OK) == 0) {
        errno = ENOSPC;
        return -1;
    }
    return syscall(SYS_write, file, bytes, count);
}"#;

fn fill_the_artifacts_disk(site: &Site, coordinator: &mut Command) {
    fs::write(site.path("full_disk.c"), FULL_DISK).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "full_disk.c", "-o", "full_disk.so"]).current_dir(site.path(""));
    expect(0, compile);
    fs::write(site.path("full"), "").unwrap();
    coordinator.env("LD_PRELOAD", site.path("full_disk.so")).env("FULL_DISK", site.path("full"));
}

fn status(site: &Site, server: &Server, name: &str) -> Value {
    expect_json(0, site.ask(server, &format!("status {name} --json")))["sweeps"][0].take()
}

fn worker_names(site: &Site, server: &Server, count: usize) -> Vec<String> {
    wait_for(|| {
        let workers = expect_json(0, site.ask(server, "workers --json"));
        let names = workers.as_array()?.iter().map(|worker| worker["name"].as_str().unwrap().to_owned());
        Some(Vec::from_iter(names)).filter(|names| names.len() == count)
    })
}

pub fn a_typo_in_a_new_submission_leaves_the_running_or_finished_sweep_as_it_is() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    fs::write(site.path("typo.toml"), format!("name = 's'\ndata.root = 'dtaa'\nseeds = [{RUNS_UNTIL_TOLD}]"))
        .unwrap();
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    let first = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    site.wait_for_checkpoint();
    assert!(expect(2, site.ask(&server, "submit typo.toml")).0.contains("dtaa is missing"));
    let running = status(&site, &server, "s");
    assert!(running["state"] == "running" && running["revision"] == 1, "{running:#}");
    assert!(running["warnings"].to_string().contains("dtaa is missing"), "{running:#}");
    fs::write(site.path("data/finish"), "").unwrap();
    let (exit_status, results) = first.finish();
    assert!(exit_status == 0 && results["jobs"][0]["attempts"] == 1, "{results:#}");

    assert_eq!(expect_json(2, site.ask(&server, "submit typo.toml --wait --json"))["state"], "failed");
    drop(server);
    assert_eq!(expect_json(0, site.coord("results s --state runs/s --json"))["jobs"], results["jobs"]);
    expect(0, site.coord(&format!("fetch s-default-t1-s{RUNS_UNTIL_TOLD} model --out model --state runs/s")));
}

pub fn an_inspection_moves_on_from_a_worker_that_lacks_the_data_and_names_it() {
    // Each process sees its own folder at this path, as each machine sees its own disk.
    let site = Site::new("");
    fs::write(site.path("s.toml"), "name = 's'\ndata.root = '/proc/self/cwd/data'").unwrap();
    fs::create_dir(site.path("elsewhere")).unwrap();
    let server = site.serve("127.0.0.1:0");
    let mut lacking = site.worker(&server, "--devices cpu");
    lacking.current_dir(site.path("elsewhere"));
    let _lacking = Process::start(lacking);
    let name = worker_names(&site, &server, 1).remove(0);
    let (_, said) = expect(2, site.ask(&server, "submit s.toml --wait"));
    assert!(said.contains(&format!("data is missing (on worker {name})")), "{said}");

    // The worker with less memory is asked first.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut with_data = runtime.block_on(Puppet::join(&server, "w", Vec::new()));
    worker_names(&site, &server, 2);
    expect(0, site.ask(&server, "submit s.toml"));
    let inspection = runtime.block_on(with_data.next_task());
    assert_eq!((&*inspection.label, inspection.id.as_ref().unwrap().attempt), ("inspect default", 2));
    with_data.send(finished(&inspection, usual_answer(&inspection)));
    wait_for(|| status(&site, &server, "s")["outlook"].is_object().then_some(()));
}

pub fn an_inspection_on_a_hung_mount_holds_up_no_other_sweep() {
    let site = Site::new("");
    // Opening a pipe that nobody reads never returns.
    fs::create_dir(site.path("hung")).unwrap();
    nix::unistd::mkfifo(&site.path("hung/diary"), Mode::S_IRWXU).unwrap();
    let lengths = "space.'features.clip_seconds' = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]";
    fs::write(site.path("h.toml"), format!("name = 'h'\ndata.root = 'hung'\n{lengths}")).unwrap();
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    worker_names(&site, &server, 1);
    expect(0, site.ask(&server, "submit h.toml --user ada"));
    expect(0, site.ask(&server, "submit s.toml --wait --user bob"));
    let hung = status(&site, &server, "h");
    assert_eq!(hung["running"].as_array().unwrap().len(), 1, "{hung:#}");
    assert_eq!(hung["waiting"][0]["reason"], "every worker is inspecting other data of this sweep");
}

pub fn a_full_artifact_disk_shows_and_work_goes_on_once_there_is_room() {
    let site = witness::site();
    let coordinator =
        Coordinator::start(&site, free_address(), "", |serve| fill_the_artifacts_disk(&site, serve));
    let witness = Witness::start(&site, &coordinator.address.to_string());
    fs::write(site.path("data/finish"), "").unwrap();
    coordinator.wait_until(503, "No space left on device");
    let (table, _) = expect(0, site.coord(&format!("status --coordinator {}", coordinator.address)));
    assert!(table.contains("blocked") && table.contains("No space left on device"), "{table}");
    assert_eq!(coordinator.get("/readyz/api").0, 200);
    fs::remove_file(site.path("full")).unwrap();
    witness.assert_nothing_was_lost();
    assert_eq!(coordinator.get("/readyz").0, 200);
}

pub fn run_ends_on_a_full_artifact_disk_and_carries_on_later() {
    let site = Site::new("");
    let mut run = site.run("--devices cpu");
    fill_the_artifacts_disk(&site, &mut run);
    let (_, said) = expect(1, run);
    assert!(said.contains("cannot store artifacts: No space left on device"), "{said}");
    expect(0, site.run("--devices cpu"));
}

pub fn a_lost_model_is_trained_and_tested_again() {
    let site = Site::new("seeds = [42, 43]");
    let lose = |file: &Value| fs::remove_file(file.as_str().unwrap()).unwrap();
    let begun = || ["train", "evaluate"].map(|kind| site.begun(kind));
    lose(&expect_json(0, site.run("--devices cpu --json"))["jobs"][0]["model"]);
    let results = expect_json(0, site.run("--devices cpu --json"));
    assert!(fs::read(results["jobs"][0]["model"].as_str().unwrap()).unwrap() == stand_in::model());
    assert_eq!(begun(), [3, 6]);

    let server = site.serve("127.0.0.1:0");
    lose(&results["jobs"][1]["tests"]["dev_test"]["scores"]);
    assert_eq!(expect(0, site.ask(&server, "retry s")).0, "Queued 1 job of s again.\n");
    // Only the evaluation that is now waiting can find that this one is gone.
    lose(&results["jobs"][1]["model"]);
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "status s --watch"));
    assert_eq!((&status(&site, &server, "s")["state"], begun()), (&"succeeded".into(), [4, 8]));
    expect(0, site.ask(&server, "fetch s-default-t1-s43 model --out model"));
}

pub fn a_task_whose_folder_is_gone_has_the_energy_of_one_run() {
    let site = Site::new("");
    let first = expect_json(0, site.run("--devices cpu --json"));
    let model = Path::new(first["jobs"][0]["model"].as_str().unwrap());
    fs::remove_dir_all(model.ancestors().nth(2).unwrap()).unwrap();
    let second = expect_json(0, site.run("--devices cpu --json"));
    let joules = |value: &Value| value.as_f64().unwrap();
    let of_job = joules(&second["jobs"][0]["energy"]["total_joules"]);
    let added = joules(&second["total_joules"]["estimated"]) - joules(&first["total_joules"]["estimated"]);
    assert!(site.begun("train") == 2 && of_job <= added + 1e-6, "{first:#}\n{second:#}");
}

pub fn files_are_not_taken_for_lost_while_the_artifacts_are_elsewhere() {
    let site = Site::new("");
    let first = expect_json(0, site.run("--devices cpu --json"));
    let (mount, away) = (site.path("runs/s/artifacts"), site.path("away"));
    fs::rename(&mount, &away).unwrap();
    // By the second run the empty place has files of its own.
    for _ in 0..2 {
        expect(0, site.run("--devices cpu"));
    }
    fs::remove_dir_all(&mount).unwrap();
    fs::rename(&away, &mount).unwrap();
    assert_eq!(expect_json(0, site.run("--devices cpu --json"))["jobs"], first["jobs"]);
    assert_eq!(site.begun("train"), 1);
}

pub fn lost_scores_by_class_are_made_again_without_training() {
    let site = Site::new("");
    expect(0, site.run("--devices cpu"));
    let (evaluations, scores) = (site.begun("evaluate"), site.path("runs/s/artifacts/scores"));
    fs::remove_dir_all(&scores).unwrap();
    expect(0, site.run("--devices cpu"));
    assert!(site.begun("train") == 1 && site.begun("evaluate") > evaluations && scores.exists());
}

pub fn a_cancelled_sweep_is_deleted_while_its_task_has_yet_to_stop() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "submit s.toml"));
    let [rank, agent] = site.wait_for_checkpoint();
    kill(Pid::from_raw(agent as i32), Signal::SIGSTOP).unwrap();
    expect(0, site.ask(&server, "cancel s"));
    assert_eq!(expect_json(0, site.ask(&server, "delete s --json"))["tasks_freed"], 2);
    kill(Pid::from_raw(agent as i32), Signal::SIGCONT).unwrap();
    wait_until_gone(rank);

    fs::write(site.path("s.toml"), "name = 's'\ndata.root = 'data'").unwrap();
    expect(0, site.ask(&server, "submit s.toml --wait"));
}

#[tokio::main]
pub async fn a_seed_that_finished_during_a_failover_is_not_left_pruned() {
    let site = Site::new(
        "train = { epochs = 9, warmup_epochs = 1 }\nspace.'train.lr' = [0.1, 0.2]\nsearch.early_stopping = 'asha'",
    );
    let server = site.serve("127.0.0.1:0");
    let mut poor = Puppet::join(&server, "poor", Vec::new()).await;
    expect(0, site.ask(&server, "submit s.toml"));
    poor.answer(1, |_, _| {}).await;
    let poor_run = poor.next_task().await;
    let mut good = Puppet::join(&server, "good", Vec::new()).await;
    let good_run = good.next_task().await;
    let first_epoch =
        |start: &Start, score| Report { curve: Some([(1, score)].into_iter().collect()), ..running(start) };
    poor.send(first_epoch(&poor_run, 0.1));
    poor.wait_until_heard().await;
    drop(server);

    let server = site.serve("127.0.0.1:0");
    let _good = Puppet::join(&server, "good", vec![first_epoch(&good_run, 0.9)]).await;
    wait_for(|| (status(&site, &server, "s")["jobs"]["pruned"] == 1).then_some(()));
    let mut poor = Puppet::join(&server, "poor", vec![finished(&poor_run, usual_answer(&poor_run))]).await;
    poor.answer(2, |_, _| {}).await;
    let jobs =
        wait_for(|| Some(status(&site, &server, "s")["jobs"].take()).filter(|jobs| jobs["succeeded"] == 1));
    assert_eq!([&jobs["pruned"], &jobs["running"]], [0, 1]);
}

#[tokio::main]
pub async fn a_worker_of_another_release_finishes_its_task_and_gets_no_other() {
    let site = Site::new("seeds = [1, 2]");
    let server = site.serve("127.0.0.1:0");
    let mut worker = Puppet::join(&server, "old", Vec::new()).await;
    expect(0, site.ask(&server, "submit s.toml"));
    worker.answer(1, |_, _| {}).await;
    let run = worker.next_task().await;
    drop(server);

    let server = site.serve("127.0.0.1:0");
    let idle = Puppet::join_with_numerics(&server, "idle", Vec::new(), 1).await;
    assert!(idle.is_err_and(|refusal| refusal.message().contains("numerics version is 1")));
    let mut worker = Puppet::join_with_numerics(&server, "old", vec![running(&run)], 1).await.unwrap();
    worker.send(finished(&run, usual_answer(&run)));
    worker.wait_until_heard().await;
    let waiting = status(&site, &server, "s");
    assert!(waiting["running"][0].is_null(), "{waiting}");
    assert!(waiting["waiting"][0]["reason"].as_str().unwrap().contains("run the same release"), "{waiting}");

    let mut upgraded = Puppet::join(&server, "new", Vec::new()).await;
    let labels = upgraded.answer(4, |_, _| {}).await;
    upgraded.wait_until_heard().await;
    assert!(!labels.contains(&run.label), "{labels:?}");
    assert_eq!(status(&site, &server, "s")["state"], "succeeded");
}
