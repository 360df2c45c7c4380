//! Setting several coordinators up: with TLS and a password, and wrongly.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use sedcoord_services::{Etcd, Proxy, free_address};

use super::{etcdctl, start};
use crate::coordinator::Coordinator;
use crate::site::{Site, TOKEN, expect};
use crate::witness::{self, Witness};

const PASSWORD: &str = "a password for tests";

fn serve(site: &Site, arguments: &str) -> Command {
    site.coord(&format!("serve --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 {arguments}"))
}

/// An etcd that wants a client certificate and the password of `coord`, who may touch only its own keys.
fn guarded_etcd(site: &Site) -> Etcd {
    let address = free_address();
    expect(0, site.coord(&format!("certs {} --credentials etcd", address.ip())));
    let client = rcgen::generate_simple_self_signed([]).unwrap();
    fs::write(site.path("etcd/client.pem"), client.cert.pem()).unwrap();
    fs::write(site.path("etcd/client-key.pem"), client.signing_key.serialize_pem()).unwrap();
    let file = |option: &str, name: &str| format!("--{option}={}", site.path("etcd").join(name).display());
    let options = [
        file("cert-file", "server.pem"),
        file("key-file", "server-key.pem"),
        file("trusted-ca-file", "client.pem"),
    ];
    let mut options: Vec<&str> = options.iter().map(String::as_str).collect();
    options.extend(["--client-cert-auth", "--enable-grpc-gateway=false", "--bcrypt-cost=4"]);
    let etcd = Etcd::start_at(vec![format!("https://{address}")], &options);
    for (arguments, last) in [
        ("user add", "root:root"),
        ("user add", &format!("coord:{PASSWORD}")),
        ("role add", "coord"),
        ("role grant-permission coord --prefix readwrite", "/sedcoord/"),
        ("user grant-role coord", "coord"),
        ("auth", "enable"),
    ] {
        let mut command = etcdctl(&etcd, arguments);
        command.args([
            last,
            &file("cacert", "ca.pem"),
            &file("cert", "client.pem"),
            &file("key", "client-key.pem"),
        ]);
        expect(0, command);
    }
    etcd
}

pub fn one_name_with_tls_serves_for_all_and_no_secret_is_logged() {
    let site = witness::site();
    let etcd = guarded_etcd(&site);
    fs::write(site.path("password"), format!("{PASSWORD}\r\n")).unwrap();
    let addresses = [free_address(), free_address()];
    let service = Proxy::to(&addresses.map(|address| address.to_string()));
    // As in Kubernetes, the certificate names the service and no coordinator.
    expect(0, site.coord(&format!("certs {}", service.address.ip())));
    let tls = format!("--etcd {} --etcd-cert etcd/client.pem --etcd-key etcd/client-key.pem", etcd.urls()[0]);
    let signed_in = "--etcd-ca etcd/ca.pem --etcd-user coord --etcd-password-file password";
    let [leader, standby] = addresses.map(|address| {
        let coordinator =
            Coordinator::start(&site, address, &format!("--tls {tls} {signed_in}"), |command| {
                command.env("SEDCOORD_LOG", if address == addresses[0] { "trace" } else { "info" });
            });
        coordinator.wait_until(200, if address == addresses[0] { "leader" } else { "standby" });
        coordinator
    });
    let witness = Witness::start(&site, &format!("https://{}", service.address));
    leader.signal(Signal::SIGKILL);

    for (arguments, cause) in [
        ("--etcd-ca etcd/ca.pem --etcd-user coord", "authentication failed"),
        ("--etcd-ca home/.config/sedcoord/ca.pem", "invalid peer certificate"),
        (&format!("{signed_in} --etcd-prefix /other"), "permission denied"),
    ] {
        let mut refused = serve(&site, &format!("{tls} {arguments}"));
        refused.env("SEDCOORD_ETCD_PASSWORD", "mistyped");
        let log = expect(2, refused).1;
        assert!(log.contains(cause) && !log.contains("mistyped"), "{log}");
    }
    witness.assert_nothing_was_lost();
    for log in [leader.process.log(), standby.process.log()] {
        assert!(log.contains("leader") && !log.contains(TOKEN) && !log.contains(PASSWORD));
    }
}

pub fn a_coordinator_that_does_not_belong_is_refused() {
    let (site, etcd) = (Site::new(""), Etcd::start(1));
    let first = start(&site, &etcd, "");
    first.wait_until(200, "leader");
    expect(0, etcdctl(&etcd, "put /newer/format 1000"));
    let url = &etcd.urls()[0];
    let with_password = url.replace("//", "//coord:secret@");
    for (arguments, cause) in [
        (format!("{url} --state elsewhere"), "the same --artifacts"),
        (format!("{url} --etcd-prefix /newer"), "format 1000"),
        (format!("{url} --etcd-user coord"), "needs a password"),
        (format!("{url} --etcd-user coord:secret"), "only the name"),
        (format!("{url} --advertise 0.0.0.0"), "give --advertise"),
        (with_password, "no user or password"),
        (url.replace("http", "https"), "needs --etcd-ca"),
        (url.replace("http", "ftp"), "not an address"),
    ] {
        let log = expect(2, serve(&site, &format!("--etcd {arguments}"))).1;
        assert!(log.contains(cause) && !log.contains("secret"), "{log}");
    }

    // Artifacts that move take their mark along.
    fs::rename(site.path("runs/s/artifacts"), site.path("moved")).unwrap();
    start(&site, &etcd, "--artifacts moved").wait_until(200, "standby");
    expect(0, site.coord("certs localhost"));
    start(&site, &etcd, "--artifacts moved --tls").wait_until(503, "all or none must use TLS");
}

#[tokio::main]
pub async fn without_etcd_a_coordinator_is_alive_but_not_ready_and_says_why() {
    let (site, mut etcd) = (Site::new(""), Etcd::start(1));
    etcd.kill(0);
    let coordinator = start(&site, &etcd, "");
    coordinator.wait_until(503, "etcd at");
    crate::serving::assert_health(&coordinator, false).await;
    let refusal = crate::serving::confirm(&coordinator, TOKEN).await.unwrap_err();
    assert!(refusal.code() == tonic::Code::Unavailable && refusal.message().contains("etcd at"), "{refusal}");
    let refusal = crate::serving::confirm(&coordinator, "mistyped").await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    etcd.revive();
    expect(0, site.coord(&format!("status --coordinator {}", coordinator.address)));
    crate::serving::assert_health(&coordinator, true).await;
}
