//! The real programs, started as the manifests say.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use sedcoord_services::{S3, wait_for};
use sedcoord_tests::{json, number, succeeded};
use serde_json::Value;

use super::node::Node;
use super::{dashboards, deploy, get, list, run, text};

const COORDINATORS: [&str; 3] =
    ["sedcoord-coordinator-0", "sedcoord-coordinator-1", "sedcoord-coordinator-2"];
const WORKER: &str = "sedcoord-worker-0";
const MONITORING: &str = "sedcoord-monitoring-0";
const QUICK: &str = "epochs = 3\n[[variants]]\nname = \"quick\"\n";
const ENDLESS: &str = "[[variants]]\nname = \"endless\"\ntrain.epochs = 10000\n";

/// Finishes two jobs, and leaves one training and one queued. Gives the results of the two.
fn run_a_sweep(node: &Node) -> Value {
    node.home.write_sweep("watched", "seeds = [1, 2]", QUICK);
    let results = json(&succeeded(node.coord("submit watched.toml --wait --json")));
    node.home.write_sweep("watched", "seeds = [1, 2]", &format!("{QUICK}{ENDLESS}"));
    succeeded(node.coord("submit watched.toml"));
    results
}

/// Waits for a coordinator whose metrics have `wanted`, and gives its pod and those metrics.
fn coordinator_with(node: &Node, wanted: &str) -> (&'static str, String) {
    let started = || COORDINATORS.into_iter().filter(|pod| node.running.contains_key(*pod));
    let pages = || started().filter_map(|pod| Some((pod, get(&node.address(pod, 7471), "/metrics")?)));
    wait_for(|| pages().find(|(_, page)| page.contains(wanted)))
}

/// The series that a query gives now.
fn query(node: &Node, expression: &str) -> Vec<Value> {
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let answer = get(&node.address(MONITORING, 9090), &format!("/api/v1/query?query={encoded}"));
    list(&json(&answer.unwrap_or_else(|| panic!("Prometheus refused {expression}")))["data"]["result"])
        .to_vec()
}

fn value(series: &Value) -> f64 {
    text(&series["value"][1]).parse().unwrap()
}

/// As Grafana would, with a choice for each variable.
fn with_variables(expression: &Value) -> String {
    let choices = [
        ("$namespace", ""),
        ("$sweep", "watched"),
        ("$test_set", "dev_test"),
        ("$network", "teacher"),
        ("$__rate_interval", "1m"),
    ];
    choices.iter().fold(text(expression).to_owned(), |text, (name, choice)| text.replace(name, choice))
}

/// The numbers in a column of one of the Sweep dashboard's tables.
fn column(node: &Node, title: &str, name: &str) -> Vec<f64> {
    let dashboard = json(&dashboards::sources()[0]);
    let panel = list(&dashboard["panels"]).iter().find(|panel| panel["title"] == title).unwrap();
    let target = list(&panel["targets"]).iter().find(|target| target["legendFormat"] == name).unwrap();
    let mut rows = query(node, &with_variables(&target["expr"]));
    rows.sort_by_key(|row| row["metric"]["seed"].to_string());
    rows.iter().map(value).collect()
}

fn every_query_gives_data(node: &Node) {
    let mut expressions = BTreeSet::new();
    for dashboard in dashboards::sources().map(|source| json(&source)) {
        let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
        expressions.extend(targets.map(|target| with_variables(&target["expr"])));
        for variable in list(&dashboard["templating"]["list"]).iter().filter(|one| one["type"] == "query") {
            let call = with_variables(&variable["query"]);
            let (selector, label) = call["label_values(".len()..call.len() - 1].rsplit_once(", ").unwrap();
            let choice = with_variables(&format!("${label}").into());
            let having = format!("label_replace(vector(1), \"{label}\", \"{choice}\", \"\", \"\")");
            expressions.insert(format!("{selector} and on ({label}) {having}"));
        }
    }
    for expression in expressions {
        println!("waiting for data from {expression}");
        wait_for(|| query(node, &expression).iter().any(|series| value(series).is_finite()).then_some(()));
    }
}

#[test]
fn one_coordinator_runs_a_sweep_that_every_panel_shows() {
    let mut node = Node::new("demo", COORDINATORS[0]);
    // There is no cluster DNS here, so Prometheus gets Compose's file.
    let config = fs::read_to_string(deploy("monitoring/prometheus/local.yaml")).unwrap();
    let config = config.replace("15s", "1s").replace("127.0.0.1:7471", &node.address(COORDINATORS[0], 7471));
    *node.config_file("prometheus.yaml") = config.into();
    node.start(&[MONITORING, COORDINATORS[0], WORKER]);
    let results = run_a_sweep(&node);
    wait_for(|| get(&node.address(MONITORING, 9090), "/-/ready"));
    wait_for(|| query(&node, "sedcoord_task_loss{task=~\".*endless.*\"}").pop());
    every_query_gives_data(&node);

    let scores = |of: &Value, key: &str| of["tests"]["dev_test"]["teacher"][key].clone();
    for (name, key) in [("PSDS 2", "psds2"), ("EW-PSDS 1", "ew_psds1"), ("EW-PSDS 2", "ew_psds2")] {
        let jobs: Vec<_> = list(&results["jobs"]).iter().map(|job| number(&scores(job, key))).collect();
        assert_eq!(column(&node, "Leading jobs", name), jobs);
        assert_eq!(
            column(&node, "Leaderboard", name),
            [number(&scores(&results["summary"][0], key)["mean"])]
        );
    }
    assert!(number(&scores(&results["jobs"][0], "ew_psds2")) > 0.0, "zeros would agree by chance");

    let rules = fs::read_to_string(deploy("monitoring/prometheus/alerts.yaml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("sedcoord_")) {
        assert!(!query(&node, metric).is_empty(), "an alert watches {metric}, which does not exist");
    }

    let on_volume = format!("\"{}/", node.claim("sedcoord-data").display());
    let demo = node.config_file("demo.toml");
    *demo = text(demo).replace("\"/data/", &on_volume).into();
    node.complete("sedcoord-demo-0");
    wait_for(|| query(&node, "sedcoord_queued_tasks{sweep=\"demo\"} >= 8").pop());
}

#[test]
fn three_coordinators_over_etcd_and_s3_keep_their_counters_through_a_failover() {
    let (mut node, s3) = (Node::new("etcd", COORDINATORS[2]), S3::start());
    let bucket = ("SEDCOORD_ARTIFACTS", format!("s3://{}/sweeps", S3::BUCKET));
    for (key, value) in s3.environment().into_iter().chain([bucket]) {
        fs::write(node.home.path("secret").join(key), value).unwrap();
    }
    node.start(&["sedcoord-etcd-0", "sedcoord-etcd-1", "sedcoord-etcd-2"]);
    node.start(&COORDINATORS[..1]);
    coordinator_with(&node, "\nsedcoord_leader 1");
    // Standbys pass their probes, and the Service leads to one.
    node.start(&[COORDINATORS[1], COORDINATORS[2], WORKER]);
    assert!(!coordinator_with(&node, "\nsedcoord_leader 0").1.contains("sedcoord_workers"));
    let results = run_a_sweep(&node);
    assert!(text(&results["jobs"][0]["model"]).starts_with("s3://"), "{results}");

    let samples = |page: &str| -> Vec<(String, f64)> {
        let lines =
            page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        lines.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
    };
    let (leader, page) = coordinator_with(&node, "sedcoord_task_loss{sweep=\"watched\",task=\"train endless");
    let before = samples(&page);
    // With the worker gone too, nothing can make up for what the leader had not stored.
    node.running.retain(|pod, _| ![leader, WORKER].contains(&pod.as_str()));
    let after = samples(&coordinator_with(&node, "\nsedcoord_leader 1").1);
    for (series, value) in before {
        let now = after.iter().find(|(other, _)| *other == series).map(|(_, value)| *value);
        if series.contains("_total{") {
            assert!(now >= Some(value), "{series} fell from {value} to {now:?}");
        } else if series.contains("psds{") {
            assert_eq!(now, Some(value), "{series}");
        }
    }
}

#[test]
fn needs_promtool_the_metrics_of_a_running_sweep_keep_prometheus_conventions() {
    let mut node = Node::new("cpu", COORDINATORS[0]);
    node.start(&[COORDINATORS[0], WORKER]);
    run_a_sweep(&node);
    let (_, page) = coordinator_with(&node, "sedcoord_task_objective{sweep=\"watched\",task=\"train endless");
    succeeded(run(Command::new("promtool").args(["check", "metrics"]), &page));
    let manual = fs::read_to_string(deploy("../docs/monitoring.md")).unwrap();
    for (metric, _) in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        assert!(manual.contains(&format!("`{metric}`")), "{metric} is not in the manual");
    }
}
