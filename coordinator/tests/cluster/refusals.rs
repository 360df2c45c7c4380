//! What the coordinator and the worker refuse.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sedcoord_proto::access::{Access, Client, Token};
use sedcoord_proto::coordinator_client::CoordinatorClient;
use sedcoord_proto::upload_part::Kind as Part;
use sedcoord_proto::*;
use tonic::Code;

use crate::site::{Process, Server, Site, TOKEN, expect, expect_json};
use crate::stand_in::NEEDS_RESUMING;

pub fn code<T>(outcome: Result<T, tonic::Status>) -> Code {
    outcome.map_or_else(|status| status.code(), |_| Code::Ok)
}

pub async fn connect(server: &Server, token: &str) -> Client {
    Access::new(std::slice::from_ref(&server.address), Token::new(token).unwrap(), &Default::default())
        .unwrap()
        .connect()
        .await
        .unwrap()
}

#[tokio::main]
pub async fn every_call_needs_the_token() {
    let site = Site::new("");
    let server = site.serve("127.0.0.1:0");
    let mut bare = CoordinatorClient::connect(format!("http://{}", server.address)).await.unwrap();
    let mut wrong = connect(&server, &TOKEN[1..]).await;
    let codes = [
        code(bare.status(StatusRequest::default()).await),
        code(wrong.status(StatusRequest::default()).await),
        code(wrong.submit(SubmitRequest::default()).await),
        code(wrong.forecast(SubmitRequest::default()).await),
        code(wrong.watch(SweepName::default()).await),
        code(wrong.results(ResultsRequest::default()).await),
        code(wrong.result_lines(ResultLinesRequest::default()).await),
        code(wrong.work(tokio_stream::empty()).await),
        code(wrong.upload(tokio_stream::empty()).await),
        code(wrong.download(Artifact::default()).await),
        code(wrong.cancel(ChangeRequest::default()).await),
        code(wrong.retry(ChangeRequest::default()).await),
        code(wrong.delete(ChangeRequest::default()).await),
        code(wrong.drain(DrainRequest::default()).await),
        code(wrong.files(JobId::default()).await),
    ];
    assert_eq!(codes, [Code::Unauthenticated; 15]);

    for mut command in [site.ask(&server, "submit s.toml"), site.worker(&server, "--devices cpu")] {
        command.env("SEDCOORD_TOKEN", "mistyped").env("SEDCOORD_LOG", "trace");
        let (_, log) = expect(2, command);
        assert!(log.contains("token is missing or wrong") && !log.contains("mistyped"), "{log}");
    }
}

pub fn the_first_server_makes_a_private_token_file() {
    let site = Site::new("");
    let without_token = |mut command: std::process::Command| {
        command.env_remove("SEDCOORD_TOKEN");
        command
    };
    let serve = || without_token(site.coord("serve --listen localhost:0 --metrics-listen localhost:0"));
    let file = site.path("home/.config/sedcoord/token");
    drop(Server::start(serve()));
    let token = fs::read_to_string(&file).unwrap();
    let server = Server::start(serve());
    assert_eq!(
        (fs::read_to_string(&file).unwrap(), file.metadata().unwrap().permissions().mode() & 0o777),
        (token, 0o600)
    );
    expect(0, without_token(site.ask(&server, "status")));
    fs::remove_file(file).unwrap();
    assert!(expect(2, without_token(site.ask(&server, "status"))).1.contains("SEDCOORD_TOKEN"));
}

pub fn bad_input_exits_with_2_before_any_training() {
    let site = Site::new("[[variants]]\nname = 'fine'\n[[variants]]\nname = 'lost'\ndata.root = 'nowhere'");
    fs::write(site.path("typo.toml"), "name = 't'\ndata.root = 'data'\ntrain.epoks = 1").unwrap();
    let mut misplaced = site.run("--devices cpu");
    misplaced.env("SEDCOORD_COLLECTIVE_ADDRESS", "192.0.2.9");
    let cases = [
        (misplaced, "no network interface here has the address"),
        (site.run("--devices cpu"), "nowhere is missing"),
        (site.run("--devices tpu"), "`cpu` or `cuda:N`"),
        (site.run("--devices cuda:2"), "no cuda:2"),
        (site.coord("submit typo.toml --dry-run"), "typo.toml:3"),
        (site.coord("run absent.toml"), "absent.toml"),
        (site.coord("serve --listen 0.0.0.0:0 --metrics-listen 127.0.0.1:0"), "needs TLS"),
        (site.coord("results other --state runs/s"), "no sweep named \"other\""),
        (site.coord("status --state data"), "not a state folder"),
    ];
    for (command, cause) in cases {
        let (printed, log) = expect(2, command);
        assert!(printed.is_empty() && log.contains(cause), "{printed}{log}");
    }
    assert_eq!(site.begun("train"), 0);
}

#[tokio::main]
pub async fn artifacts_stay_in_their_folder_and_stale_ones_are_refused() {
    let site = Site::new(&format!("seeds = [{NEEDS_RESUMING}]"));
    let server = site.serve("127.0.0.1:0");
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    expect(0, site.ask(&server, "submit s.toml"));
    site.wait_for_checkpoint();
    let status = expect_json(0, site.ask(&server, "status --json"));
    let task = status["sweeps"][0]["running"][0]["id"].as_str().unwrap();

    let mut client = connect(&server, TOKEN).await;
    let cases = [
        (1, "../outside", 3, [Code::InvalidArgument, Code::InvalidArgument]),
        (2, "stale", 3, [Code::FailedPrecondition, Code::NotFound]),
        (1, "short", 4, [Code::DataLoss, Code::NotFound]),
        (1, "whole", 3, [Code::Ok, Code::Ok]),
    ];
    for (attempt, name, size, expected) in cases {
        let artifact = Artifact { task: task.into(), attempt, name: name.into() };
        let header = UploadHeader { artifact: Some(artifact.clone()), checkpoint_step: None };
        let parts = [Part::Header(header), Part::Data(b"abc".into()), Part::Size(size)];
        let uploaded =
            client.upload(tokio_stream::iter(parts.map(|part| UploadPart { kind: Some(part) }))).await;
        assert_eq!([code(uploaded), code(client.download(artifact).await)], expected, "{name}");
    }
    assert_eq!(
        code(client.submit(SubmitRequest { sweep_json: "{}".into(), caller: None }).await),
        Code::InvalidArgument
    );
}
