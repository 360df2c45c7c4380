//! Artifacts, in a folder and in S3, and the commands that fetch them.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::{CHUNK_BYTES, LOG, PREVIOUS_CHECKPOINT};
use sedcoord_proto::upload_part::Kind as Part;
use sedcoord_proto::{Artifact, UploadHeader, UploadPart};
use sedcoord_services::S3;
use tonic::Code;

use crate::refusals::{code, connect};
use crate::site::{Process, Server, Site, TOKEN, expect, expect_json, wait_for};
use crate::stand_in::{self, CRASHES, RUNS_UNTIL_TOLD};

pub fn a_state_folder_gives_a_jobs_files_and_every_attempts_log() {
    let site = Site::new(&format!("seeds = [42, {CRASHES}]"));
    let results = expect_json(1, site.run("--devices cpu --json"));
    let [done, crashed] = [0, 1].map(|job| results["jobs"][job]["id"].as_str().unwrap());
    let read = |arguments: &str| site.coord(&format!("{arguments} --state runs/s"));

    expect(0, read(&format!("fetch {done} MODEL --out data")));
    assert!(fs::read(site.path("data/model.safetensors")).unwrap() == stand_in::model());
    assert_eq!(expect(0, read(&format!("fetch {done} scores --test unlabelled --out -"))).0, "unlabelled");
    let (log, headings) = expect(0, read(&format!("logs {crashed}")));
    assert_eq!(log, "the kernel  [31mfaulted\n".repeat(3));
    assert!(headings.ends_with("== train, attempt 3 ==\n"), "{headings}");
    assert_eq!(expect(0, read(&format!("logs {crashed} --attempt 2"))).0.lines().count(), 1);

    fs::write(site.path("kept"), "mine").unwrap();
    for (arguments, cause) in [
        (format!("fetch {crashed} model --out kept"), "has no model.safetensors"),
        (format!("fetch {done} scores --out kept"), "[\"dev_test\", \"unlabelled\"]"),
        (format!("fetch {done} model --out kept.onnx"), "give --out kept.safetensors"),
        (format!("fetch {done} model --out kept/model"), "cannot write kept/model"),
        (format!("logs {done} --task cook"), "no task \"cook\""),
        ("fetch ../state.redb model --out kept".into(), "there is no job"),
    ] {
        let (_, refusal) = expect(2, read(&arguments));
        assert!(refusal.contains(cause), "{refusal}");
    }
    fs::remove_file(results["jobs"][0]["model"].as_str().unwrap()).unwrap();
    assert!(expect(1, read(&format!("fetch {done} model --out kept"))).1.contains("no longer among"));
    assert_eq!(fs::read_to_string(site.path("kept")).unwrap(), "mine");
}

pub fn a_running_jobs_log_is_followed_to_its_end() {
    let site = Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]"));
    let _run = Process::start(site.run("--devices cpu"));
    wait_for(|| (site.begun("inspect") > 0).then_some(()));
    let mut follower =
        Process::start(site.coord(&format!("logs s-default-t1-s{RUNS_UNTIL_TOLD} --follow --state runs/s")));
    let (mut printed, mut log) = (BufReader::new(follower.0.stdout.take().unwrap()), String::new());
    printed.read_line(&mut log).unwrap();
    fs::write(site.path("data/finish"), "").unwrap();
    printed.read_to_string(&mut log).unwrap();
    assert!(follower.0.wait().unwrap().success());
    assert_eq!(log, stand_in::log(fs::read_to_string(site.path("data/step")).unwrap().parse().unwrap()));
}

async fn wait_for_download(client: &mut Client, artifact: &Artifact, outcome: Code) {
    let poll = async {
        while code(client.download(artifact.clone()).await) != outcome {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("it never happened");
}

#[tokio::main]
pub async fn artifacts_go_to_s3_and_only_the_coordinator_has_its_keys() {
    let (site, s3) = (Site::new(&format!("seeds = [{RUNS_UNTIL_TOLD}]")), S3::start());
    let url = format!("s3://{}/lab/files", S3::BUCKET);
    let with_keys = |arguments: &str| {
        let mut command = site.coord(&format!("{arguments} --state runs/s --artifacts {url}"));
        command.envs(s3.environment());
        command
    };
    let serve = || with_keys("serve --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0");
    let mut mistyped = serve();
    mistyped.env("AWS_SECRET_ACCESS_KEY", "mistyped");
    let (_, refusal) = expect(1, mistyped);
    assert!(refusal.contains("cannot keep artifacts in s3://") && !refusal.contains("mistyped"), "{refusal}");

    let server = Server::start(serve());
    let _worker = Process::start(site.worker(&server, "--devices cpu"));
    let waiting = Process::start(site.ask(&server, "submit s.toml --wait --json"));
    let step = || fs::read_to_string(site.path("data/step")).ok();
    wait_for(step);
    let status = expect_json(0, site.ask(&server, "status --json"));
    let task = status["sweeps"][0]["running"][0]["id"].as_str().unwrap();
    let artifact = Artifact { task: task.into(), attempt: 1, name: "large".into() };

    // More than two of S3's parts.
    let (mut client, large) = (connect(&server, TOKEN).await, stand_in::model().repeat(7));
    for (size, expected) in [(1, [Code::DataLoss, Code::NotFound]), (large.len() as u64, [Code::Ok; 2])] {
        let header = Part::Header(UploadHeader { artifact: Some(artifact.clone()), checkpoint_step: None });
        let data = large.chunks(CHUNK_BYTES).map(|chunk| Part::Data(chunk.into()));
        let parts = [header].into_iter().chain(data).chain([Part::Size(size)]);
        let parts: Vec<_> = parts.map(|part| UploadPart { kind: Some(part) }).collect();
        let uploaded = client.upload(tokio_stream::iter(parts)).await;
        assert_eq!([code(uploaded), code(client.download(artifact.clone()).await)], expected);
    }
    let (mut chunks, mut returned) =
        (client.download(artifact.clone()).await.unwrap().into_inner(), Vec::new());
    while let Some(chunk) = chunks.message().await.unwrap() {
        returned.extend(chunk.data);
    }
    assert!(returned == large);
    let previous = artifact.named(PREVIOUS_CHECKPOINT);
    wait_for_download(&mut client, &previous, Code::Ok).await;

    fs::write(site.path("data/finish"), "").unwrap();
    let (status, results) = waiting.finish();
    let job = &results["jobs"][0];
    assert_eq!((status, &job["model"]), (0, &format!("{url}/{task}/1/model.safetensors").into()));
    wait_for_download(&mut client, &previous, Code::NotFound).await;
    let id = job["id"].as_str().unwrap();
    expect(0, site.ask(&server, &format!("fetch {id} model --out model")));
    assert!(
        fs::read(site.path("model")).unwrap() == stand_in::model() && !site.path("runs/s/artifacts").exists()
    );
    drop(server);
    assert_eq!(expect(0, with_keys(&format!("fetch {id} curve --out -"))).0, step().unwrap());

    let server = Server::start(serve());
    let (mut client, log) = (connect(&server, TOKEN).await, artifact.named(LOG));
    assert_eq!(code(client.download(log.clone()).await), Code::Ok);
    expect(0, site.ask(&server, "delete s"));
    wait_for_download(&mut client, &log, Code::NotFound).await;
}
