//! The API over TLS.

use std::fs;
use std::process::Command;

use crate::site::{Process, Server, Site, expect, expect_json};
use crate::sweeps::assert_private;

fn with(credentials: &str, mut command: Command) -> Command {
    command.env_remove("SEDCOORD_TOKEN").env("SEDCOORD_CREDENTIALS", credentials);
    command
}

fn serve(site: &Site, address: &str) -> Server {
    let serve = format!("serve --tls --state runs/s --listen {address} --metrics-listen 127.0.0.1:0");
    let mut server = Server::start(with("head", site.coord(&serve)));
    server.address.insert_str(0, "https://");
    server
}

pub fn a_job_spans_two_workers_that_have_only_the_authority_and_the_token() {
    let site = Site::new("train.devices = 2");
    expect(0, site.coord("certs 127.0.0.2 --credentials head"));
    assert_private(&site.path("head"));
    fs::create_dir(site.path("node")).unwrap();
    fs::copy(site.path("head/token"), site.path("node/token")).unwrap();
    let authority = fs::read_to_string(site.path("head/ca.pem")).unwrap();
    fs::write(site.path("node/ca.pem"), format!("\u{feff}{}", authority.replace('\n', "\r\n"))).unwrap();

    let server = serve(&site, "127.0.0.2:0");
    let _workers = [(); 2].map(|()| Process::start(with("node", site.worker(&server, "--devices cpu"))));
    let results = expect_json(0, with("node", site.ask(&server, "submit s.toml --wait --json")));
    assert_eq!(results["jobs"][0]["path"].as_str().unwrap().matches("gloo true at 127.0.0.1").count(), 2);
}

pub fn a_coordinator_that_cannot_prove_itself_is_refused() {
    let site = Site::new("");
    for folder in ["head", "other"] {
        expect(0, site.coord(&format!("certs head.invalid --credentials {folder}")));
    }
    let server = serve(&site, "127.0.0.1:0");
    expect(0, with("head", site.ask(&server, "status")));
    for command in [site.ask(&server, "status"), site.worker(&server, "--devices cpu")] {
        assert!(expect(2, with("other", command)).1.contains("invalid peer certificate"));
    }
    assert!(expect(2, site.ask(&server, "status")).1.contains("ca.pem cannot be read"));
    let plain = format!("status --coordinator {}", server.address.replace("https", "http"));
    assert!(expect(1, with("head", site.coord(&plain))).1.contains("https://"));
    drop(server);

    let unnamed = serve(&site, "127.0.0.2:0");
    assert!(expect(2, with("head", site.ask(&unnamed, "status"))).1.contains("not valid for name"));
    fs::copy(site.path("other/server-key.pem"), site.path("head/server-key.pem")).unwrap();
    let mismatched = site.coord("serve --tls --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0");
    assert!(expect(2, with("head", mismatched)).1.contains("cannot use server.pem"));
}

pub fn certificates_are_replaced_only_when_asked_and_the_token_stays() {
    let site = Site::new("");
    let read =
        || ["token", "ca.pem"].map(|name| fs::read(site.path("home/.config/sedcoord").join(name)).unwrap());
    expect(0, site.coord("certs Head.invalid,[2001:db8::1]"));
    let before = read();
    assert!(expect(2, site.coord("certs head.invalid")).1.contains("--force"));
    for host in ["https://head.invalid", "head.invalid:7470", "0.0.0.0"] {
        expect(2, site.coord(&format!("certs --force {host}")));
    }
    assert_eq!(read(), before);
    expect(0, site.coord("certs head.invalid --force"));
    assert!(read()[0] == before[0] && read()[1] != before[1]);
}
