//! Jobs that train on several devices.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use sedcoord_tests::{Home, Running, json, number, signal, succeeded};
use serde_json::Value;

/// The one job of a sweep that has succeeded, having learnt on `devices` devices.
#[track_caller]
fn learnt(results: &str, devices: usize) -> Value {
    let job = json(results)["jobs"][0].take();
    assert!(job["state"] == "succeeded" && job["energy"]["devices"] == devices, "{job}");
    assert!(number(&job["tests"]["dev_test"]["student"]["psds2"]) > 0.3, "{job}");
    assert!(number(&job["energy"]["train_joules"]) > 0.0, "{job}");
    job
}

#[test]
fn two_and_three_ranks_learn() {
    let home = Home::with_sounds();
    for ranks in [2, 3] {
        home.write_sweep("wide", "", &format!("epochs = 10\ndevices = {ranks}\n"));
        let slots = vec!["cpu"; ranks].join(",");
        let run = format!("run wide.toml --devices {slots} --state state{ranks} --json");
        assert_eq!(learnt(&succeeded(home.coord(&run)), ranks)["attempts"], 1);
    }
}

#[test]
fn a_job_whose_second_rank_is_killed_carries_on_from_its_checkpoint() {
    let home = Home::with_sounds();
    home.write_sweep("wide", "", "epochs = 30\ndevices = 2\n");
    let mut command = home.command("coord", "run wide.toml --devices cpu,cpu --state state --json");
    let mut run = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    home.wait_for_checkpoint("state");
    signal("KILL", [home.rank(1)]);

    let job = learnt(&std::io::read_to_string(run.0.stdout.take().unwrap()).unwrap(), 2);
    assert!(run.0.wait().unwrap().success() && job["attempts"] == 2, "{job}");
    assert!(fs::read_to_string(job["log"].as_str().unwrap()).unwrap().contains("carrying on after epoch"));
}

/// A network namespace. It has no name, so it goes with its last process, and its links with it.
struct Host(Running);

impl Host {
    /// Two hosts that reach each other, at 192.0.2.1 and 192.0.2.2, and nothing else. A user namespace spares
    /// them the need for root.
    fn pair() -> [Host; 2] {
        let unshare = |options: &str| {
            let mut command = Command::new("unshare");
            command.args(options.split(' ')).args(["sh", "-c", "echo ready; exec cat"]);
            command
        };
        let first = Host(start(unshare("--user --map-root-user --net")));
        let second = Host(start(first.enter(&unshare("--net"))));
        first.shell(&format!("ip link add cable1 type veth peer name cable2 netns {}", second.0.0.id()));
        for (host, n) in [(&first, 1), (&second, 2)] {
            host.shell(&format!(
                "ip link set lo up; ip address add 192.0.2.{n}/24 dev cable{n}; ip link set cable{n} up"
            ));
        }
        [first, second]
    }

    fn shell(&self, script: &str) {
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]);
        succeeded(self.enter(&command).output().unwrap());
    }

    /// `command`, to be run on this host.
    fn enter(&self, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.args(["--user", "--net", "--preserve-credentials", "--target", &self.0.0.id().to_string()]);
        inside.arg(command.get_program()).args(command.get_args());
        inside.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        inside.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        inside.current_dir(command.get_current_dir().unwrap_or("/".as_ref()));
        inside
    }
}

/// Returns once the process has printed a line.
fn start(mut command: Command) -> Running {
    let mut process = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let first_line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next();
    assert!(first_line.is_some(), "{command:?} failed; this test needs user and network namespaces");
    process
}

#[test]
fn a_job_spans_two_workers_on_separate_networks_over_tls() {
    let home = Home::with_sounds();
    home.write_sweep("wide", "", "epochs = 10\ndevices = 2\n");
    let hosts = Host::pair();
    succeeded(home.coord("certs 192.0.2.1"));
    let _server =
        start(hosts[0].enter(&home.command("coord", "serve --listen 192.0.2.1:7470 --state state")));
    let _workers = [0, 1].map(|n| {
        let worker = home.command("coord-worker", &format!("--coordinator 192.0.2.1 --cache cache{n}"));
        Running(hosts[n].enter(&worker).stderr(Stdio::null()).spawn().unwrap())
    });

    let submit = home.command("coord", "submit wide.toml --coordinator https://192.0.2.1:7470 --wait --json");
    assert_eq!(learnt(&succeeded(hosts[1].enter(&submit).output().unwrap()), 2)["attempts"], 1);
}
