//! A real Kubernetes API server judges the manifests.

use std::fs;
use std::process::{Command, Output};

use sedcoord_services::{Etcd, Service, free_address};
use sedcoord_tests::{Home, ended_with, succeeded};
use serde_json::{Value, json};

use super::{Manifests, deploy, list, run, text};

struct ApiServer {
    home: Home,
    url: String,
    _process: Service,
    _etcd: Etcd,
}

impl ApiServer {
    fn start() -> Self {
        let (home, etcd, address) = (Home::empty(), Etcd::start(1), free_address());
        let (ip, port) = (address.ip(), address.port());
        succeeded(home.coord(&format!("certs {ip} --credentials .")));
        let token = fs::read_to_string(home.path("token")).unwrap();
        fs::write(home.path("users.csv"), format!("{},admin,1,system:masters\n", token.trim())).unwrap();
        let arguments = format!(
            "--etcd-servers={} --bind-address={ip} --advertise-address={ip} --secure-port={port} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --token-auth-file=users.csv \
             --tls-cert-file=server.pem --tls-private-key-file=server-key.pem --service-account-issuer=test \
             --service-account-key-file=server.pem --service-account-signing-key-file=server-key.pem",
            etcd.urls()[0]
        );
        let mut command = Command::new("kube-apiserver");
        let mut process = Service::start(command.args(arguments.split(' ')).current_dir(home.path("")));
        let url = format!("https://{address}");
        process.wait_until(|process| process.log().contains("Serving securely"));
        process.wait_until(|_| kubectl(&home, &url, "get --raw /readyz", "").status.success());
        Self { home, url, _process: process, _etcd: etcd }
    }

    fn kubectl(&self, arguments: &str, input: &str) -> Output {
        kubectl(&self.home, &self.url, arguments, input)
    }

    fn create(&self, options: &str, objects: &[Value]) -> Output {
        let objects = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.kubectl(&format!("create --validate=strict --filename=- {options}"), &objects.to_string())
    }
}

fn kubectl(home: &Home, url: &str, arguments: &str, input: &str) -> Output {
    let token = fs::read_to_string(home.path("token")).unwrap();
    let mut command = Command::new("kubectl");
    command.current_dir(deploy("kubernetes")).env("HOME", home.path("")).env_remove("KUBECONFIG");
    command.args(["--server", url, "--token", token.trim(), "--warnings-as-errors"]);
    command.arg("--certificate-authority").arg(home.path("ca.pem"));
    run(command.args(arguments.split(' ')), input)
}

fn folders() -> Vec<String> {
    let overlays = fs::read_dir(deploy("kubernetes/overlays")).unwrap();
    let overlays = overlays.map(|entry| format!("overlays/{}", entry.unwrap().file_name().display()));
    overlays.chain(["base".into()]).collect()
}

#[test]
fn every_overlay_and_its_pods_are_admitted_to_a_restricted_namespace() {
    let server = ApiServer::start();
    succeeded(server.kubectl("create --filename=-", include_str!("operator-types.yaml")));
    succeeded(server.kubectl("wait --for=condition=established --timeout=2m --all crd", ""));
    let level = json!({
        "pod-security.kubernetes.io/enforce": "restricted",
        "pod-security.kubernetes.io/warn": "restricted",
    });
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "sed", "labels": level}});
    // No controller runs that would make the account.
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
    succeeded(server.create("--namespace=sed", &[namespace, account]));

    let trial = "--namespace=sed --dry-run=server";
    for folder in folders() {
        succeeded(server.kubectl(&format!("apply --validate=strict {trial} --kustomize={folder}"), ""));
        // The level is enforced on pods alone. Of a workload it only warns.
        let pods = Manifests::of(&folder).pods();
        assert_eq!(succeeded(server.create(trial, &pods)).lines().count(), pods.len());
    }

    // Both checks have teeth.
    let pod = Manifests::of("base").pods().remove(0);
    for (key, refusal) in [("hostNetwork", "violates PodSecurity"), ("hostNetwerk", "unknown field")] {
        let mut pod = pod.clone();
        pod["spec"][key] = true.into();
        assert!(ended_with(1, server.create(trial, &[pod])).1.contains(refusal));
    }
}

/// The API server takes a selector that matches nothing, or an image that nothing builds.
#[test]
fn selectors_find_their_pods_and_images_are_of_this_release() {
    let containerfile = fs::read_to_string(deploy("Containerfile")).unwrap();
    let manifests = Manifests::of("overlays/etcd");
    let pods = [manifests.pods(), Manifests::of("overlays/demo").pods()].concat();
    let mut selectors = Vec::new();
    for (kind, spec) in manifests.0.iter().map(|object| (text(&object["kind"]), &object["spec"])) {
        let sources = list(&spec["ingress"]).iter().flat_map(|rule| list(&rule["from"]));
        selectors.extend(sources.chain([spec]).map(|source| &source["podSelector"]["matchLabels"]));
        selectors.push(if kind == "Service" { &spec["selector"] } else { &spec["selector"]["matchLabels"] });
    }
    for labels in selectors.into_iter().filter_map(Value::as_object) {
        let matches =
            |pod: &Value| labels.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value);
        assert!(pods.iter().any(matches), "no pod has {labels:?}");
    }

    let containers =
        pods.iter().flat_map(|pod| ["initContainers", "containers"].map(|key| &pod["spec"][key]));
    for image in containers.flat_map(list).filter_map(|one| text(&one["image"]).strip_prefix("sedcoord-")) {
        let (target, tag) = image.split_once(':').unwrap();
        assert!(containerfile.contains(&format!(" AS {target}\n")), "{image}");
        assert_eq!(tag, env!("CARGO_PKG_VERSION"));
    }
}
