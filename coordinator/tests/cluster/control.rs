//! The commands that control sweeps and workers.

use std::fs;

use serde_json::Value;

use crate::site::{Process, Site, expect, expect_json, wait_for, wait_until_gone};
use crate::stand_in::{DIVERGES, NEEDS_RESUMING, RUNS_UNTIL_TOLD};

pub fn a_sweep_is_cancelled_by_its_owner_carries_on_and_is_deleted() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}, 42]"));
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    let waiting = Process::start(site.ask(&server, "submit s.toml --wait --json --user ada"));
    let [rank, _] = site.wait_for_checkpoint();
    for (arguments, cause) in [
        ("cancel s --user bob", "belongs to \"ada\""),
        ("submit s.toml --user bob", "--force"),
        ("delete s --user ada", "has not finished"),
        ("cancel t", "neither a sweep nor a job"),
    ] {
        let (_, refusal) = expect(2, site.ask(&server, arguments));
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(
        expect(0, site.ask(&server, "cancel s --user bob --force")).0.starts_with("Cancelled 2 jobs of s.")
    );
    wait_until_gone(rank);
    let (status, results) = waiting.finish();
    assert_eq!(
        (status, &results["state"], &results["jobs"][1]["state"]),
        (1, &"cancelled".into(), &"cancelled".into())
    );

    let results = expect_json(0, site.ask(&server, "submit s.toml --wait --json --user ada"));
    assert_eq!([&results["jobs"][0]["attempts"], &results["revision"]], [2, 1]);
    assert_eq!(expect_json(0, site.ask(&server, "delete s --json --user ada"))["tasks_freed"], 9);
    let is_mark = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("state-");
    wait_for(|| fs::read_dir(site.path("runs/s/artifacts")).unwrap().flatten().all(is_mark).then_some(()));
    expect(2, site.ask(&server, "results s"));
}

pub fn retry_runs_only_what_failed_and_a_changed_file_keeps_the_earlier_results() {
    let site = Site::new(&format!("seeds = [{DIVERGES}, 42]"));
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    expect(1, site.ask(&server, "submit s.toml --wait"));
    fs::write(site.path("data/mended"), "").unwrap();
    assert_eq!(expect(0, site.ask(&server, "retry s")).0, "Queued 1 job of s again.\n");
    expect(0, site.ask(&server, "status --watch"));
    let first = expect_json(0, site.ask(&server, "results s --json"));
    assert_eq!((&first["state"], site.begun("train"), site.begun("inspect")), (&"succeeded".into(), 3, 1));

    fs::write(site.path("s.toml"), "name = 's'\ndata.root = 'data'\nseeds = [42, 43]").unwrap();
    let (_, said) = expect(0, site.ask(&server, "submit s.toml --wait"));
    assert!(
        said.contains("s, revision 2: 1 job done already, 1 job to train. `coord results --revision 1`"),
        "{said}"
    );
    assert_eq!(expect_json(0, site.ask(&server, "results s --revision 1 --json"))["jobs"], first["jobs"]);
    assert!(fs::exists(first["jobs"][0]["model"].as_str().unwrap()).unwrap() && site.begun("train") == 4);
}

pub fn a_drained_workers_job_moves_and_waiting_jobs_say_why() {
    let variants =
        "[[variants]]\nname = 'any'\n[[variants]]\nname = 'other'\ntrain.lr = 0.5\nrequires.kind = 'cpu'";
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]\n{variants}"));
    let server = site.serve("127.0.0.1:0");
    let _first = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "submit s.toml"));
    let [rank, _] = site.wait_for_checkpoint();
    let name = expect_json(0, site.ask(&server, "workers --json"))[0]["name"].take();
    assert!(expect(2, site.ask(&server, "drain nobody")).1.contains(name.as_str().unwrap()));
    let host = name.as_str().unwrap().rsplit_once('-').unwrap().0;
    assert!(expect(0, site.ask(&server, &format!("drain {host} --now"))).0.contains("draining"));
    wait_until_gone(rank);
    wait_for(|| expect(0, site.ask(&server, "workers")).0.contains("drained").then_some(()));
    let (table, _) = expect(0, site.ask(&server, "status s"));
    assert!(table.contains("s-other-t1-s5  every worker is drained"), "{table}");

    expect(0, site.ask(&server, "cancel s-other-t1-s5"));
    let _second = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "status s --watch"));
    let jobs = &expect_json(0, site.ask(&server, "results s --json"))["jobs"];
    assert_eq!([&jobs[0]["state"], &jobs[1]["state"]], ["succeeded", "cancelled"]);

    let (_, refusal) = expect(2, Site::new("requires.model = 'H100'").run("--devices cpu"));
    assert!(refusal.contains("it requires a device named \"H100\", which no worker offers"), "{refusal}");
}

pub fn a_state_folder_is_read_and_watched_while_its_run_is_live() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    let run = Process::start(site.run("--devices cpu --json"));
    site.wait_for_checkpoint();
    crate::sweeps::assert_private(&site.path("runs/s/running"));
    assert_eq!(expect_json(0, site.coord("results s --state runs/s --json"))["state"], "running");
    let mut watcher = Process::start(site.coord("status --state runs/s --watch --json"));
    let mut pictures =
        serde_json::Deserializer::from_reader(watcher.0.stdout.take().unwrap()).into_iter::<Value>();
    assert_eq!(pictures.next().unwrap().unwrap()["sweeps"][0]["state"], "running");
    fs::write(site.path("data/finish"), "").unwrap();
    assert_eq!(pictures.last().unwrap().unwrap()["sweeps"][0]["state"], "succeeded");
    assert!(run.finish().0 == 0 && watcher.0.wait().unwrap().success());
    assert!(expect(2, site.coord("cancel s --state runs/s")).1.contains("no `coord run` is using"));
}
