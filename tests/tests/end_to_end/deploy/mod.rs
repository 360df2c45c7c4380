//! What is under `deploy/`, against the real programs that will read it.

mod admission;
mod dashboards;
mod node;
mod running;

use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use sedcoord_tests::succeeded;
use serde_json::{Value, json};

fn deploy(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(relative)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
fn run(command: &mut Command, input: &str) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    command.stdin(file).output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// The body of a successful answer.
fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
}

/// The objects that Kustomize makes of a folder under `deploy/kubernetes`.
struct Manifests(Vec<Value>);

impl Manifests {
    fn of(folder: &str) -> Self {
        let kubectl = |arguments: &str, input: &str| {
            let mut command = Command::new("kubectl");
            command.args(arguments.split(' ')).env("KUBECONFIG", "/dev/null");
            succeeded(run(command.current_dir(deploy("kubernetes")), input))
        };
        let yaml = kubectl(&format!("kustomize {folder}"), "");
        let json = kubectl("patch --local --filename - --type merge --patch {} --output json", &yaml);
        Self(serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect())
    }

    #[track_caller]
    fn find(&self, kind: &str, name: &Value) -> &Value {
        let found =
            self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name);
        found.unwrap_or_else(|| panic!("there is no {kind} named {name}"))
    }

    /// The pods that the workloads' controllers would make, each named for its workload and a number.
    fn pods(&self) -> Vec<Value> {
        let mut pods = Vec::new();
        for workload in self.0.iter().filter(|object| object["spec"]["template"].is_object()) {
            for replica in 0..workload["spec"]["replicas"].as_u64().unwrap_or(1) {
                let mut pod = workload["spec"]["template"].clone();
                let name = format!("{}-{replica}", text(&workload["metadata"]["name"]));
                for claim in list(&workload["spec"]["volumeClaimTemplates"]) {
                    let volume = text(&claim["metadata"]["name"]);
                    let claim = json!({"claimName": format!("{volume}-{name}")});
                    let volumes = pod["spec"]["volumes"].as_array_mut().unwrap();
                    volumes.push(json!({"name": volume, "persistentVolumeClaim": claim}));
                }
                (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
                pod["metadata"]["name"] = name.into();
                pods.push(pod);
            }
        }
        pods
    }
}
