use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use tempfile::TempDir;

use super::*;

/// A hub on loopback that gives these answers in turn, and then returns the requests that it saw.
fn hub(home: &TempDir, answers: &'static [(u16, usize, &str)]) -> (Hub, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hub = Hub {
        endpoint: format!("http://{}", listener.local_addr().unwrap()),
        token: Some("secret".into()),
        offline: false,
        their_cache: home.path().join("theirs"),
        our_cache: home.path().join("ours"),
    };
    let answer = move |(status, len, body): &(u16, usize, &str)| {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(|line| line.unwrap());
        let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: {len}\r\n\r\n{body}").unwrap();
        request
    };
    (hub, thread::spawn(move || answers.iter().map(answer).collect()))
}

fn fetch(hub: &Hub, reference: &str) -> Result<String> {
    Ok(fs::read_to_string(hub.fetch(&Reference::parse(reference)?, || ())?).unwrap())
}

#[test]
fn a_model_is_downloaded_once_and_a_broken_download_leaves_nothing() {
    let home = TempDir::new().unwrap();
    let (hub, server) = hub(&home, &[(200, 99, "cut"), (404, 0, ""), (200, 5, "whole")]);
    assert!(matches!(fetch(&hub, "lab/ast@v2"), Err(Error::Machine(_))));
    assert_eq!(fs::read_dir(hub.our_cache.join("lab/ast/v2")).unwrap().count(), 0);
    assert_eq!([(); 2].map(|()| fetch(&hub, "lab/ast@v2").unwrap()), ["whole"; 2]);
    let last = server.join().unwrap().remove(2);
    assert!(
        last.starts_with("GET /lab/ast/resolve/v2/pytorch_model.bin ") && last.contains("Bearer secret"),
        "{last}"
    );
}

#[test]
fn a_download_shows_that_it_is_alive_and_a_copy_needs_none() {
    let (home, calls) = (TempDir::new().unwrap(), std::cell::Cell::new(0));
    let (hub, _) = hub(&home, &[(200, 5, "whole")]);
    for _ in 0..2 {
        hub.fetch(&Reference::parse("lab/ast").unwrap(), || calls.set(calls.get() + 1)).unwrap();
        assert_eq!(calls.get(), 1);
    }
}

#[test]
fn a_wrong_name_is_bad_input() {
    let home = TempDir::new().unwrap();
    let (hub, _) = hub(&home, &[(401, 0, ""), (404, 0, "")]);
    let refused =
        |reference, words| matches!(fetch(&hub, reference), Err(Error::Input(text)) if text.contains(words));
    assert!(refused("lab/private", "HF_TOKEN"));
    assert!(refused("lab/ast/weights/absent.pth", "no weights/absent.pth"));
    for reference in ["ast", "lab/ast@", "lab/ast/../other", "lab/my model"] {
        assert!(refused(reference, "OWNER/NAME"), "{reference}");
    }
}

#[test]
fn offline_it_finds_what_hugging_faces_tools_downloaded() {
    let home = TempDir::new().unwrap();
    let hub = Hub { offline: true, ..hub(&home, &[]).0 };
    assert!(matches!(fetch(&hub, "lab/ast"), Err(Error::Input(text)) if text.contains("HF_HUB_OFFLINE")));
    for (name, text) in [("refs/main", "abc"), ("snapshots/abc/model.safetensors", "theirs")] {
        let path = hub.their_cache.join("models--lab--ast").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    assert_eq!(["lab/ast/", "lab/ast@abc"].map(|reference| fetch(&hub, reference).unwrap()), ["theirs"; 2]);
}

#[test]
fn a_configuration_is_asked_for_once_and_never_assumed_to_be_absent() {
    let home = TempDir::new().unwrap();
    let (hub, server) = hub(&home, &[(200, 5, "whole"), (200, 2, "{}"), (404, 0, "")]);
    let reference = Reference::parse("lab/ast/best/model.safetensors").unwrap();
    let weights = hub.fetch(&reference, || ()).unwrap();
    let beside = |hub: &Hub, name| {
        hub.fetch_beside(&reference, &weights, name).map(|path| path.map(|path| fs::read(path).unwrap()))
    };
    assert_eq!(beside(&hub, "config.json").unwrap().unwrap(), b"{}");
    assert_eq!(beside(&hub, "absent.json").unwrap(), None);
    assert!(server.join().unwrap()[1].starts_with("GET /lab/ast/resolve/main/best/config.json "));

    let hub = Hub { offline: true, ..hub };
    assert!(beside(&hub, "config.json").unwrap().is_some() && beside(&hub, "absent.json").unwrap().is_none());
    assert!(matches!(beside(&hub, "other.json"), Err(Error::Input(text)) if text.contains("HF_HUB_OFFLINE")));
}
