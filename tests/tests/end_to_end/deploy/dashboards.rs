//! The files for Grafana, Prometheus and Compose, each checked with no coordinator running.

use std::fs;
use std::path::Path;
use std::process::Command;

use sedcoord_tests::{ended_with, json, succeeded};

use super::{deploy, list, run, text};

pub fn sources() -> [String; 2] {
    let read = |name| fs::read_to_string(deploy(&format!("monitoring/dashboards/{name}.json"))).unwrap();
    ["sweep", "cluster"].map(read)
}

fn in_deploy(program: &str, arguments: &str) -> String {
    succeeded(run(Command::new(program).args(arguments.split(' ')).current_dir(deploy("")), ""))
}

#[test]
fn generated_files_are_current() {
    in_deploy("python3", "-B monitoring/generate --check");
}

#[test]
fn dashboards_have_grafanas_types_and_spoiled_ones_do_not() {
    let modules = std::env::var("SEDCOORD_NODE_MODULES").expect("`make test` says where Grafana's types are");
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(modules, folder.path().join("node_modules")).unwrap();
    let [sweep, cluster] = sources();
    let spoiled = |right, wrong| sweep.replacen(right, wrong, 1);
    let files = [
        ("cluster.ts", cluster),
        ("wrong_key.ts", spoiled("\"gridPos\"", "\"gridPosition\"")),
        ("wrong_option.ts", spoiled("\"displayMode\": \"basic\"", "\"displayMode\": \"plain\"")),
        ("wrong_field.ts", spoiled("\"lineWidth\"", "\"lineWeight\"")),
        ("sweep.ts", sweep),
    ];
    for (name, dashboard) in &files {
        let source = format!("{}\nexport const it: Dashboard = {dashboard};", include_str!("dashboard.ts"));
        fs::write(folder.path().join(name), source).unwrap();
    }
    let compiler =
        "node_modules/typescript/bin/tsc --noEmit --strict --skipLibCheck --lib es2020 --module preserve";
    let mut command = Command::new("node");
    command.args(compiler.split(' ')).args(files.iter().map(|(name, _)| name)).current_dir(&folder);
    let errors = ended_with(2, run(&mut command, "")).0;
    for (name, _) in files {
        assert_eq!(errors.contains(name), name.starts_with("wrong"), "{name}: {errors}");
    }
}

#[test]
fn compose_takes_its_file_and_finds_what_it_mounts() {
    let project = json(&in_deploy("docker-compose", "--file compose.yaml config --format json"));
    let services = &project["services"];
    let mounts = ["prometheus", "grafana"].into_iter().flat_map(|name| list(&services[name]["volumes"]));
    for mount in mounts.filter(|mount| mount["type"] == "bind") {
        assert!(Path::new(text(&mount["source"])).exists(), "{mount}");
    }
    // They share the machine's network.
    assert_eq!(services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"], "127.0.0.1");
    assert!(list(&services["prometheus"]["command"]).contains(&"--web.listen-address=127.0.0.1:9090".into()));
}

#[test]
fn needs_promtool_alerts_fire_when_they_should() {
    in_deploy(
        "promtool",
        "check config monitoring/prometheus/local.yaml monitoring/prometheus/kubernetes.yaml",
    );
    in_deploy("promtool", "test rules monitoring/prometheus/alerts.test.yaml");
}
