//! What the commands that read results make of energy and of scores.

use std::fs;

use sedcoord_proto::MeterResult;
use sedcoord_proto::task_result::Kind as Answer;
use serde_json::{Value, json};

use crate::puppet::Puppet;
use crate::site::{Process, Site, expect, expect_json};

pub fn estimates_at_different_powers_are_not_averaged() {
    let site = Site::new("");
    let run = |seeds: &str, watts: &str| {
        fs::write(site.path("s.toml"), format!("name = 's'\ndata.root = 'data'\nseeds = {seeds}")).unwrap();
        let mut run = site.run("--devices cpu --json");
        run.env("SEDCOORD_CPU_WATTS", watts);
        expect_json(0, run)
    };
    let alike = &run("[42, 43]", "4")["summary"][0];
    assert_eq!(
        [&alike["train_joules"]["count"], &alike["stated_power"]],
        [&json!(2), &json!("4 W a thread")]
    );

    let mixed = run("[42, 44]", "400");
    assert!((0..2).all(|job| mixed["jobs"][job]["energy"]["train_joules"].is_number()), "{mixed:#}");
    assert_eq!(
        [&mixed["summary"][0]["train_joules"], &mixed["summary"][0]["total_joules"]],
        [&Value::Null; 2]
    );
    let (table, _) = expect(0, site.coord("results s --state runs/s"));
    assert!(table.contains("different powers (4 W a thread; 400 W a thread)"), "{table}");
    expect(0, site.coord("report s --state runs/s --out page.html"));
    assert!(!fs::read_to_string(site.path("page.html")).unwrap().contains("A job (estimated)"));
}

#[tokio::main]
pub async fn the_meters_uncertainty_is_in_every_table_and_decides_the_front() {
    let site = Site::new("seeds = [1, 2]\nspace.'model.gru_hidden' = [64, 65, 16]");
    let server = site.serve("127.0.0.1:0");
    let mut worker = Puppet::join(&server, "w", Vec::new()).await;
    expect(0, site.ask(&server, "submit s.toml"));
    // The second network costs what the first does, on a machine that happened to be twice as quick just then.
    let readings = [("-t1", 1.0, 4.0, 0.9), ("-t2", 0.49, 2.0, 0.8), ("-t3", 1.0, 8.0, 0.7)];
    let labels = worker.answer(16, |start, answer| {
        let Some(&(_, own, baseline, objective)) =
            readings.iter().find(|(trial, ..)| start.label.contains(trial))
        else {
            return;
        };
        match answer {
            Answer::Train(trained) => trained.objective = objective,
            Answer::Meter(metered) => {
                *metered = MeterResult {
                    joules_per_clip: Some(own),
                    baseline_joules_per_clip: Some(baseline),
                    ratio_uncertainty: Some(0.5),
                    ..MeterResult::default()
                }
            }
            _ => {}
        }
    });
    assert_eq!(labels.await[..3], ["inspect default", "train default-t1-s1", "meter default-t1"]);
    expect(0, site.ask(&server, "status s --watch"));

    let print = |options: &str| expect(0, site.ask(&server, &format!("results s {options}"))).0;
    let results: Value = serde_json::from_str(&print("--json")).unwrap();
    assert_eq!([0, 1, 2].map(|rank| &results["summary"][rank]["on_front"]), [true, false, true]);
    assert_eq!(
        results["summary"][0]["tests"]["dev_test"]["student"]["ew_psds1"],
        json!({"mean": 2.0, "deviation": 0.0, "count": 2, "uncertainty": 0.25})
    );
    for (options, cell) in [
        ("", "2.000 ±0.000 (meter ±0.250)"),
        ("--tables markdown", "1.000 ± 0.000 (± 0.125)"),
        ("--tables latex", r"1.000 $\pm$ 0.000 ($\pm$ 0.125)"),
        ("--csv", "tests.dev_test.student.ew_psds1_uncertainty"),
    ] {
        let table = print(options);
        assert!(table.contains(cell), "{table}");
    }
    expect(0, site.ask(&server, "report s --out page.html"));
    let page = fs::read_to_string(site.path("page.html")).unwrap();
    assert!(page.contains("2.000 ±0.250") && page.contains("class=\"uncertainty\""), "{page}");
    assert!(
        server.scrape().iter().any(|(series, value)| series.contains("ratio_uncertainty") && *value == 0.5)
    );
}

#[tokio::main]
pub async fn scores_by_class_stay_out_of_the_store_and_go_with_their_last_sweep() {
    let site = Site::new("space.'train.lr' = [0.1, 0.2]");
    fs::write(site.path("t.toml"), "name = 't'\ndata.root = 'data'\ntrain.lr = 0.2").unwrap();
    let server = site.serve("127.0.0.1:0");
    let mut worker = Puppet::join(&server, "w", Vec::new()).await;
    for (name, tasks) in [("s", 6), ("t", 2)] {
        let client = Process::start(site.ask(&server, &format!("submit {name}.toml --wait --json")));
        worker.answer(tasks, |_, _| {}).await;
        assert_eq!(client.finish().0, 0);
    }
    let state = fs::read(site.path("runs/s/state.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&state).contains("Bittern"));
    let by_class = |results: &Value| results["jobs"][0]["tests"]["dev_test"]["teacher"]["per_class"].clone();
    let chosen = expect_json(0, site.ask(&server, "results s --json --filter lr=0.2"));
    assert_eq!([&chosen["jobs"][0]["trial"], &chosen["jobs"][1]], [&json!(2), &Value::Null]);
    assert_eq!(by_class(&chosen), crate::puppet::scores()["per_class"]);

    expect(0, site.ask(&server, "delete s"));
    let files = || fs::read_dir(site.path("runs/s/artifacts/scores")).unwrap().count();
    crate::site::wait_for(|| (files() == 2).then_some(()));
    drop(server);
    assert_eq!(by_class(&expect_json(0, site.coord("results t --state runs/s --json"))), by_class(&chosen));

    fs::remove_dir_all(site.path("runs/s/artifacts")).unwrap();
    let mut read = site.coord("results t --state runs/s --json");
    read.env_remove("SEDCOORD_LOG");
    let (printed, warning) = expect(0, read);
    let results: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(results["jobs"][0]["tests"]["dev_test"]["teacher"]["psds1"], 0.5);
    assert!(by_class(&results).is_null() && warning.contains("not among the artifacts"), "{warning}");
}
