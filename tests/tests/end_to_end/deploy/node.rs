//! A stand-in for a kubelet. It runs containers' commands as processes, with their arguments and environment.
//! Only places are changed: a pod gets a loopback address of its own, and a volume a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use sedcoord_services::{Service, free_address};
use sedcoord_tests::{Home, succeeded};
use serde_json::Value;

use super::{Manifests, get, list, text};

/// What docs/operations.md gives `coord certs`.
const CERTIFIED: [&str; 4] = [
    "sedcoord",
    "sedcoord-etcd-0.sedcoord-etcd",
    "sedcoord-etcd-1.sedcoord-etcd",
    "sedcoord-etcd-2.sedcoord-etcd",
];

pub struct Node {
    /// By pod. Declared first, so that they end before their folders go.
    pub running: BTreeMap<String, Service>,
    pub manifests: Manifests,
    /// Its folder `secret` is the Secret, with a file for each key.
    pub home: Home,
    /// By pod.
    addresses: BTreeMap<String, String>,
    /// The pod that the Service `sedcoord` leads to.
    behind_service: String,
}

impl Node {
    pub fn new(overlay: &str, behind_service: &str) -> Self {
        let manifests = Manifests::of(&format!("overlays/{overlay}"));
        let address = |pod: &Value| (text(&pod["metadata"]["name"]).into(), free_address().ip().to_string());
        let node = Self {
            running: BTreeMap::new(),
            addresses: manifests.pods().iter().map(address).collect(),
            manifests,
            home: Home::with_sounds(),
            behind_service: behind_service.into(),
        };
        let hosts: Vec<_> = CERTIFIED.iter().filter_map(|name| node.resolve(name)).collect();
        succeeded(node.home.coord(&format!("certs {} --credentials secret", hosts.join(" "))));
        node
    }

    /// `IP:PORT`.
    pub fn address(&self, pod: &str, port: u16) -> String {
        format!("{}:{port}", self.addresses[pod])
    }

    /// Runs `coord` as a user with the Secret's files does.
    pub fn coord(&self, arguments: &str) -> Output {
        let service = self.address(&self.behind_service, 7470);
        self.home.coord(&format!("{arguments} --credentials secret --coordinator https://{service}"))
    }

    /// Starts the pods' first containers, and then waits until each has passed its probes.
    pub fn start(&mut self, pods: &[&str]) {
        let container = |node: &Self, name| node.pod(name)["spec"]["containers"][0].clone();
        for name in pods {
            let process = Service::start(&mut self.command(name, &container(self, name)));
            self.running.insert(name.to_string(), process);
        }
        for name in pods {
            let container = container(self, name);
            let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|kind| &container[kind]);
            for probe in probes.into_iter().filter(|probe| !probe.is_null()).map(|probe| &probe["httpGet"]) {
                let port = list(&container["ports"]).iter().find(|port| port["name"] == probe["port"]);
                let address = self.address(name, port.unwrap()["containerPort"].as_u64().unwrap() as u16);
                let process = self.running.get_mut(*name).unwrap();
                process.wait_until(|_| get(&address, text(&probe["path"])).is_some());
            }
        }
    }

    /// Runs a Job's pod to its end.
    pub fn complete(&self, name: &str) {
        let spec = &self.pod(name)["spec"];
        for container in list(&spec["initContainers"]).iter().chain(list(&spec["containers"])) {
            succeeded(self.command(name, container).output().unwrap());
        }
    }

    /// The file `key` of whichever ConfigMap has it.
    pub fn config_file(&mut self, key: &str) -> &mut Value {
        let mut maps = self.manifests.0.iter_mut().filter_map(|object| object.get_mut("data"));
        maps.find_map(|data| data.get_mut(key)).unwrap()
    }

    /// The folder of a PersistentVolumeClaim.
    pub fn claim(&self, name: &str) -> PathBuf {
        self.home.path("claims").join(name)
    }

    fn pod(&self, name: &str) -> Value {
        self.manifests.pods().into_iter().find(|pod| pod["metadata"]["name"] == name).unwrap()
    }

    fn resolve(&self, host: &str) -> Option<&str> {
        let pod = if host == "sedcoord" { &self.behind_service } else { host.split('.').next()? };
        self.addresses.get(pod).map(String::as_str)
    }

    fn command(&self, name: &str, container: &Value) -> Command {
        let (pod, address) = (self.pod(name), &self.addresses[name]);
        let mount = |mount: &Value| {
            let volume = list(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            (text(&mount["mountPath"]).to_owned(), self.volume(name, volume.unwrap()))
        };
        let mounts: Vec<_> = list(&container["volumeMounts"]).iter().map(mount).collect();
        let place = |value: &str| {
            if value.starts_with('/') {
                let within = |(at, folder): &(String, PathBuf)| {
                    Some(format!("{}{}", folder.display(), value.strip_prefix(at.as_str())?))
                };
                return mounts.iter().find_map(within).unwrap_or_else(|| panic!("{value} is on no volume"));
            }
            let value = value.replace("127.0.0.1", "0.0.0.0").replace("0.0.0.0", address);
            CERTIFIED.iter().fold(value, |value, host| match self.resolve(host) {
                Some(address) => value.replace(&format!("https://{host}:"), &format!("https://{address}:")),
                None => value,
            })
        };

        let variable = |variable: &Value| {
            let (from, secret) = (&variable["valueFrom"], &variable["valueFrom"]["secretKeyRef"]);
            let value = match from["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => name.to_owned(),
                Some("status.podIP") => address.clone(),
                _ if secret.is_null() => place(text(&variable["value"])),
                _ if secret["optional"] == true => self.secret(&secret["name"], &secret["key"])?,
                _ => self.secret(&secret["name"], &secret["key"]).expect("the Secret has the key"),
            };
            Some((text(&variable["name"]).to_owned(), value))
        };
        let variables: BTreeMap<_, _> = list(&container["env"]).iter().filter_map(variable).collect();
        let argument = |word: &Value| {
            let expand =
                |word: String, (name, value): (_, &String)| word.replace(&format!("$({name})"), value);
            let word = variables.iter().fold(text(word).to_owned(), expand);
            word.split_once('=')
                .map_or_else(|| place(&word), |(key, value)| format!("{key}={}", place(value)))
        };
        // Prometheus's container has no command, and is named for its image's.
        let program = container["command"].get(0).unwrap_or(&container["name"]);
        let arguments = list(&container["command"]).iter().skip(1).chain(list(&container["args"]));
        let built = PathBuf::from(self.home.command("coord", "").get_program()).with_file_name("");
        let path = format!("{}:{}", built.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(text(program));
        command.args(arguments.map(argument)).env_clear().env("PATH", path).envs(&variables);
        // In place of a CPU limit, since other tests run beside this one.
        command.env("SEDCOORD_THREADS", "1").current_dir(self.home.path(""));
        command
    }

    fn secret(&self, name: &Value, key: &Value) -> Option<String> {
        assert_eq!(name, "sedcoord", "there is one Secret");
        fs::read_to_string(self.home.path("secret").join(text(key))).ok()
    }

    fn volume(&self, pod: &str, volume: &Value) -> PathBuf {
        let folder = match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(claim) => self.claim(claim),
            None => self.home.path(pod).join(text(&volume["name"])),
        };
        fs::create_dir_all(&folder).unwrap();
        for item in list(&volume["secret"]["items"]) {
            let contents = self.secret(&volume["secret"]["secretName"], &item["key"]).unwrap();
            fs::write(folder.join(text(&item["path"])), contents).unwrap();
        }
        if let Some(map) = volume.get("configMap") {
            for (file, contents) in
                self.manifests.find("ConfigMap", &map["name"])["data"].as_object().unwrap()
            {
                fs::write(folder.join(file), text(contents)).unwrap();
            }
        }
        folder
    }
}
