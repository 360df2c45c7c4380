//! What one coordinator offers beside its API, and what it does about its disk.

use std::fs;
use std::process::Command;
use std::time::Duration;

use sedcoord_proto::access::{MAX_MESSAGE_BYTES, Token};
use sedcoord_proto::artifact::CHUNK_BYTES;
use sedcoord_proto::coordinator_client::CoordinatorClient;
use sedcoord_proto::leadership_client::LeadershipClient;
use sedcoord_proto::upload_part::Kind as Part;
use sedcoord_proto::{Artifact, ConfirmRequest, SubmitRequest, UploadHeader, UploadPart};
use sedcoord_services::{Flow, Proxy, free_address};
use tonic::transport::Channel;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::coordinator::Coordinator;
use crate::site::{Site, TOKEN, expect, expect_json, wait_for};
use crate::witness::{self, Witness};

async fn channel(coordinator: &Coordinator) -> Channel {
    Channel::from_shared(format!("http://{}", coordinator.address)).unwrap().connect().await.unwrap()
}

pub async fn confirm(coordinator: &Coordinator, token: &str) -> Result<(), Status> {
    let mut client =
        LeadershipClient::with_interceptor(channel(coordinator).await, Token::new(token).unwrap());
    client.confirm(ConfirmRequest {}).await.map(drop)
}

pub async fn assert_health(coordinator: &Coordinator, serving: bool) {
    for service in ["", "sedcoord.v1.Coordinator"] {
        let mut client = HealthClient::new(channel(coordinator).await);
        let status =
            client.check(HealthCheckRequest { service: service.into() }).await.unwrap().get_ref().status();
        assert_eq!(status, if serving { ServingStatus::Serving } else { ServingStatus::NotServing });
    }
}

/// What one version of reflection says that the services are.
macro_rules! reflect {
    ($version:ident, $coordinator:expr, $token:expr) => {{
        use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient as Client;
        use tonic_reflection::pb::$version::{
            ServerReflectionRequest, server_reflection_request::MessageRequest,
        };
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let request = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
        let mut client = Client::with_interceptor(channel($coordinator).await, Token::new($token).unwrap());
        match client.server_reflection_info(request).await {
            Ok(answers) => format!("{:?}", answers.into_inner().message().await.unwrap()),
            Err(status) => format!("{:?}", status.code()),
        }
    }};
}

#[tokio::main]
pub async fn health_is_open_reflection_needs_the_token_and_messages_have_a_limit() {
    let site = Site::new("");
    let coordinator = Coordinator::start(&site, free_address(), "", |_| ());
    coordinator.wait_until(200, "leader");
    assert_health(&coordinator, true).await;
    for services in [reflect!(v1, &coordinator, TOKEN), reflect!(v1alpha, &coordinator, TOKEN)] {
        assert!(services.contains("sedcoord.v1.Coordinator") && services.contains("grpc.health.v1.Health"));
    }
    assert_eq!(
        [reflect!(v1, &coordinator, "x"), reflect!(v1alpha, &coordinator, "x")],
        ["Unauthenticated"; 2]
    );
    assert_eq!(confirm(&coordinator, "x").await.unwrap_err().code(), Code::Unauthenticated);

    let mut client =
        CoordinatorClient::with_interceptor(channel(&coordinator).await, Token::new(TOKEN).unwrap());
    for (bytes, code) in
        [(MAX_MESSAGE_BYTES - 100, Code::InvalidArgument), (MAX_MESSAGE_BYTES, Code::OutOfRange)]
    {
        let request = SubmitRequest { sweep_json: "x".repeat(bytes), ..Default::default() };
        assert_eq!(client.submit(request).await.unwrap_err().code(), code);
    }
}

#[tokio::main]
pub async fn uploads_that_wait_their_turn_do_not_block_their_connection() {
    const CHUNKS: usize = 3;
    let site = witness::site();
    let coordinator = Coordinator::start(&site, free_address(), "", |_| ());
    let _witness = Witness::start(&site, &coordinator.address.to_string());
    let status = expect_json(0, site.coord(&format!("status --json --coordinator {}", coordinator.address)));
    let running = status["sweeps"][0]["running"].as_array().unwrap();
    let task = running.iter().find(|task| task["kind"] == "train").unwrap()["id"].as_str().unwrap();

    let client = CoordinatorClient::with_interceptor(channel(&coordinator).await, Token::new(TOKEN).unwrap());
    let uploads = (0..24).map(|number| {
        let artifact = Some(Artifact { task: task.into(), attempt: 1, name: format!("file{number}") });
        let header = Part::Header(UploadHeader { artifact, checkpoint_step: None });
        let data = std::iter::repeat_with(|| Part::Data(vec![0; CHUNK_BYTES])).take(CHUNKS);
        let parts = [header].into_iter().chain(data).chain([Part::Size((CHUNKS * CHUNK_BYTES) as u64)]);
        let (mut client, parts) = (client.clone(), parts.map(|part| UploadPart { kind: Some(part) }));
        async move { client.upload(tokio_stream::iter(parts)).await.map(drop) }
    });
    let uploads = uploads.collect::<tokio::task::JoinSet<_>>().join_all();
    for outcome in tokio::time::timeout(Duration::from_secs(120), uploads).await.unwrap() {
        outcome.unwrap();
    }
}

pub fn a_state_folder_without_locks_is_refused() {
    let site = Site::new("");
    let source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOSYS; return -1; }";
    fs::write(site.path("no_locks.c"), source).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "no_locks.c", "-o", "no_locks.so"]).current_dir(site.path(""));
    expect(0, compile);
    let mut serve = site.coord("serve --state runs/s --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0");
    serve.env("LD_PRELOAD", site.path("no_locks.so"));
    assert!(expect(2, serve).1.contains("cannot be locked"));
}

/// A limit of 0 on the size of files stands in for the full disk, since it needs no privilege.
pub fn a_full_disk_loses_nothing_and_work_goes_on_once_there_is_room() {
    let site = witness::site();
    let coordinator = Coordinator::start(&site, free_address(), "", |_| ());
    let witness = Witness::start(&site, &coordinator.address.to_string());
    let limit_files_to = |bytes: &str| {
        let mut limit = Command::new("prlimit");
        limit.arg(format!("--pid={}", coordinator.process.id())).arg(format!("--fsize={bytes}:"));
        expect(0, limit);
    };
    limit_files_to("0");
    fs::write(site.path("t.toml"), "name = 't'\ndata.root = 'data'").unwrap();
    let submit = site.coord(&format!("submit t.toml --coordinator {}", coordinator.address));
    assert!(expect(1, submit).1.contains("File too large"));
    coordinator.wait_until(503, "File too large");
    fs::write(site.path("data/finish"), "").unwrap();
    limit_files_to("unlimited");
    witness.assert_nothing_was_lost();
}

pub fn a_worker_that_is_cut_off_for_a_while_keeps_its_job() {
    let site = witness::site();
    let coordinator = Coordinator::start(&site, free_address(), "", |_| ());
    let network = Proxy::to(&[coordinator.address.to_string()]);
    let witness = Witness::start(&site, &network.address.to_string());
    let connections = network.connections();
    network.set(Flow::Cut);
    // The worker and the client have both given up their connections.
    wait_for(|| (network.connections() >= connections + 2).then_some(()));
    network.set(Flow::Open);
    witness.assert_nothing_was_lost();
}

#[cfg(not(feature = "etcd"))]
pub fn a_build_without_etcd_says_how_to_get_it() {
    let site = Site::new("");
    let serve = site.coord(&format!("serve --listen 127.0.0.1:0 --etcd {}", free_address()));
    assert!(expect(2, serve).1.contains("--features etcd"));
}
