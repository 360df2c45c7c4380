//! What users stored with the first release, opened with this one. `tests/released/make.py` made the fixtures.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use sedcoord_services::Etcd;
use sedcoord_tests::{Home, Running, Server, Tensors, ended_with, json, number, succeeded};
use serde_json::{Value, json};

const SWEEPS: [&str; 3] = ["grid", "search", "long"];
/// The fixtures' paths start here, which is the home folder for every program that the tests run.
const HERE: &str = "/proc/self/cwd";
/// How energy is derived from the stored readings may be put right by later releases.
const DERIVED: [&str; 3] = ["ew_", "on_front", "ratio"];

fn unpack(store: &str) -> Home {
    let (home, fixtures) = (Home::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("released/0.1.0"));
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixtures.join(format!("{store}.tar.gz"))).arg("-C").arg(home.path(""));
    succeeded(tar.output().unwrap());
    home
}

/// What the first release printed as the sweep's results.
fn released_results(home: &Home, name: &str) -> Value {
    json(&fs::read_to_string(home.path(&format!("expected/{name}.json"))).unwrap())
}

/// Everything in `old` is in `new`, which may have more keys.
#[track_caller]
fn assert_kept(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let is_compared =
                |key: &str| key != "warnings" && !DERIVED.iter().any(|name| key.starts_with(name));
            for (key, value) in old.iter().filter(|(key, _)| is_compared(key)) {
                assert_kept(
                    value,
                    new.get(key).unwrap_or_else(|| panic!("{place} lacks {key}")),
                    &format!("{place}.{key}"),
                );
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len())
                .for_each(|index| assert_kept(&old[index], &new[index], &format!("{place}[{index}]")));
        }
        // Sums are added up in the order in which the records are read.
        (Value::Number(_), Value::Number(_)) => {
            assert!(
                (number(old) - number(new)).abs() <= 1e-12 * number(old).abs(),
                "{place}: {old} is now {new}"
            );
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

/// `from` is the option that says where the sweeps are.
fn assert_opens_whole(home: &Home, from: &str) {
    let coord = |command: &str| succeeded(home.coord(&format!("{command} {from}")));
    for name in SWEEPS {
        assert_kept(&released_results(home, name), &json(&coord(&format!("results {name} --json"))), name);
    }
    coord("report grid --out grid.html");
    let page = fs::read_to_string(home.path("grid.html")).unwrap();
    assert!(page.contains("<svg") && !page.contains("Nothing to plot"));

    coord("export long-default-t1-s1 --out again.safetensors");
    let [old, new] =
        ["model", "again"].map(|name| Tensors::at(&json!(home.path(&format!("{name}.safetensors")))));
    assert!(old.tensors == new.tensors);
    assert_eq!(json(&new.notes["record"])["settings"]["data"]["test_share"], 0.125);
    coord("export grid --submission --out submission");
    assert_eq!(fs::read_dir(home.path("submission/submission_run2.output")).unwrap().count(), 3);
    fs::remove_dir_all(home.path("submission")).unwrap();
}

fn jobs(results: &Value) -> impl Iterator<Item = &Value> {
    results["jobs"].as_array().unwrap().iter()
}

/// The jobs that the first release had finished or pruned are as it left them.
fn assert_finished_jobs_kept(home: &Home, results: &Value) {
    let released = released_results(home, results["name"].as_str().unwrap());
    assert_eq!((&results["state"], &results["revision"]), (&json!("succeeded"), &json!(1)));
    for (old, new) in jobs(&released).zip(jobs(results)).filter(|(old, _)| old["state"] != "queued") {
        assert_kept(old, new, old["id"].as_str().unwrap());
        assert_eq!(new["numerics"], json!([2]));
    }
}

/// The interrupted job carried on from its checkpoint, and the results say that two releases had a part in it.
fn assert_resumed(home: &Home, results: &Value, from: &str) {
    assert_finished_jobs_kept(home, results);
    let job = &results["jobs"][1];
    assert!(job["attempts"] == 2 && job["numerics"].as_array().unwrap().len() == 2, "{job}");
    assert!(number(&job["tests"]["held_out"]["student"]["psds2"]) > 0.5, "{job}");
    assert!(results["warnings"][0].as_str().unwrap().contains("mix numerics versions 2 and"));
    let log = succeeded(home.coord(&format!("logs long-default-t1-s2 {from}")));
    assert!(log.contains("carrying on after epoch"), "{log}");
}

fn start_worker(home: &Home, server: &Server) -> Running {
    let mut worker = home.command("coord-worker", &format!("--coordinator {}", server.api));
    Running(worker.stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn a_state_folder_is_read_whole_and_left_as_it_was() {
    let home = unpack("redb");
    let stored = || fs::read(home.path("state/state.redb")).unwrap();
    let before = stored();
    assert_opens_whole(&home, &format!("--state {HERE}/state"));
    assert!(stored() == before);
    let pruned = released_results(&home, "search");
    assert!(jobs(&pruned).any(|job| job["state"] == "pruned") && jobs(&pruned).count() > 10);
}

#[test]
fn a_model_finds_the_events_that_it_found() {
    let home = unpack("redb");
    let expected = fs::read_to_string(home.path("expected/events.tsv")).unwrap();
    assert!(expected.lines().filter(|line| line.ends_with("High")).count() >= 8);
    assert_eq!(succeeded(home.coord("predict model.safetensors sounds")), expected);
}

#[test]
fn running_the_files_again_trains_only_what_was_unfinished() {
    let home = unpack("redb");
    let state = format!("--state {HERE}/state");
    let run = |name: &str| {
        let mut run = home.command("coord", &format!("run {HERE}/{name}.toml {state} --json"));
        json(&succeeded(run.env("HOME", HERE).output().unwrap()))
    };

    let grid = run("grid");
    assert_finished_jobs_kept(&home, &grid);
    let warnings = grid["warnings"].to_string();
    assert!(warnings.contains("have numerics version 2") && warnings.contains("outlasts"), "{warnings}");

    assert_resumed(&home, &run("long"), &state);

    let search = run("search");
    assert_finished_jobs_kept(&home, &search);
    assert_eq!(jobs(&search).count(), 13);
    let first = &search["jobs"][0];
    for job in jobs(&search) {
        assert_eq!(job["settings"]["train"]["warmup_epochs"], 50);
        assert_eq!(job["data_digest"], first["data_digest"]);
    }

    // Under another name, the same file has this release's defaults and results.
    let text = fs::read_to_string(home.path("grid.toml")).unwrap();
    fs::write(home.path("new.toml"), text.replace("\"grid\"", "\"new\"")).unwrap();
    let (planned, _) = ended_with(0, home.coord("submit new.toml --dry-run --state state --json"));
    let settings = &json(&planned)["jobs"][0]["settings"];
    assert!(settings["train"]["warmup_epochs"] == 1 && settings["data"]["split_by"] == "labels");
}

#[test]
fn a_state_in_etcd_is_migrated_once_and_carries_on() {
    let (home, etcd) = (unpack("etcd"), Etcd::start(1));
    let url = &etcd.urls()[0];
    for entry in json(&fs::read_to_string(home.path("etcd.json")).unwrap())["kvs"].as_array().unwrap() {
        let put = json!({"key": entry["key"], "value": entry["value"]});
        ureq::post(format!("{url}/v3/kv/put")).send(put.to_string()).unwrap();
    }
    let stored_format = || {
        let get = ["--endpoints", url, "get", "--print-value-only", "/sedcoord/format"];
        succeeded(Command::new("etcdctl").args(get).output().unwrap())
    };
    assert_eq!(stored_format(), "2\n");

    let options = format!("--state {HERE}/state --etcd {url} --election-seconds 2");
    let first = home.serve_with(&options);
    let status = json(&succeeded(home.coord(&format!("status --json --coordinator {}", first.api))));
    let states = status["sweeps"].as_array().unwrap().iter().map(|sweep| (&sweep["name"], &sweep["state"]));
    assert_eq!(
        json!(Vec::from_iter(states)),
        json!([["grid", "succeeded"], ["long", "queued"], ["search", "queued"]])
    );
    assert_ne!(stored_format(), "2\n");
    drop(first);

    let server = home.serve_with(&options);
    let from = format!("--coordinator {}", server.api);
    assert_opens_whole(&home, &from);
    let _worker = start_worker(&home, &server);
    succeeded(home.coord(&format!("status --watch {from}")));
    let results = |name: &str| json(&succeeded(home.coord(&format!("results {name} --json {from}"))));
    assert_resumed(&home, &results("long"), &from);
    assert_finished_jobs_kept(&home, &results("search"));
}

#[test]
fn a_model_starts_a_job_and_once_exported_again_shows_a_leak() {
    let home = unpack("redb");
    // The model's sweep held out fewer recordings, and so trained on some of this one's test clips.
    let grid = fs::read_to_string(home.path("grid.toml")).unwrap();
    let data = grid
        .lines()
        .filter(|line| ["data", "features", "model", "meter"].iter().any(|key| line.starts_with(key)));
    let head = format!("name = 'tuned'\n{}\n", Vec::from_iter(data).join("\n"));
    let head = head.replace("test_share = 0.125", "test_share = 0.25");
    let run = |keys: &str| {
        fs::write(home.path("tuned.toml"), format!("{head}{keys}")).unwrap();
        home.coord("run tuned.toml --json")
    };
    let (_, stderr) = ended_with(2, run("start.weights = 'model.safetensors'\ntrain.epochs = 0"));
    assert!(stderr.contains("it may have seen this sweep's test clips"), "{stderr}");

    succeeded(home.coord("export long-default-t1-s1 --state state --out again.safetensors"));
    let (_, stderr) = ended_with(2, run("start.weights = 'again.safetensors'\ntrain.epochs = 0"));
    assert!(stderr.contains("of the 6 clips of the test set `held_out`"), "{stderr}");

    // With its own sweep's data and split, the file as it was released is known to be safe.
    let own_split = head.replace("test_share = 0.25", "test_share = 0.125, split_by = 'classes'");
    fs::write(home.path("tuned.toml"), own_split + "start.weights = 'model.safetensors'\ntrain.epochs = 0")
        .unwrap();
    let results = json(&succeeded(home.coord("run tuned.toml --json")));
    assert_eq!(results["warnings"], json!([]));
    assert_eq!(results["jobs"][0]["objective"], released_results(&home, "long")["jobs"][0]["objective"]);
}
