//! SeaweedFS, as an S3 server with one bucket.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Service, free_address};

const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];
const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "tests"), ("AWS_SECRET_ACCESS_KEY", "a-key-for-tests")];

/// An S3 server, with its data in a temporary folder.
pub struct S3 {
    address: SocketAddr,
    /// It makes these in /tmp, whatever it is told.
    sockets: [String; 4],
    _process: Service,
    _folder: TempDir,
}

impl S3 {
    /// The bucket that it has.
    pub const BUCKET: &str = "artifacts";

    /// Starts it, and waits until it stores files.
    pub fn start() -> Self {
        let (folder, host) = (tempfile::tempdir().unwrap(), free_address().ip());
        let mut command = Command::new("weed");
        command.args([
            "-logtostderr",
            "server",
            "-s3",
            "-dir=.",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=0",
            "-master.peers=none",
        ]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", &format!("-ip={host}")]);
        // All are held at once, so that they differ.
        let ports = PARTS.map(|part| {
            ["port", "port.grpc"].map(|option| {
                let listener = TcpListener::bind((host, 0)).unwrap();
                command.arg(format!("-{part}.{option}={}", listener.local_addr().unwrap().port()));
                listener
            })
        });
        let sockets = std::array::from_fn(|part| {
            format!(
                "/tmp/seaweedfs-{}-grpc-{}.sock",
                PARTS[part],
                ports[part][1].local_addr().unwrap().port()
            )
        });
        let [_, _, filer, address] = ports.map(|[http, _]| http.local_addr().unwrap());
        let mut process = Service::start(command.current_dir(&folder).env("HOME", folder.path()).envs(KEYS));
        let first_file =
            format!("PUT /buckets/{}/ready HTTP/1.0\r\nContent-Length: 1\r\n\r\n1", Self::BUCKET);
        process.wait_until(|_| ask(filer, &first_file).is_ok_and(|reply| reply.contains(" 201 ")));
        process.wait_until(|_| {
            ask(address, "GET /status HTTP/1.0\r\n\r\n").is_ok_and(|reply| reply.contains(" 200 "))
        });
        Self { address, sockets, _process: process, _folder: folder }
    }

    /// What a client needs. Without the keys it would ask a cloud's metadata address for some.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let endpoint =
            [("AWS_ENDPOINT", format!("http://{}", self.address)), ("AWS_ALLOW_HTTP", "true".into())];
        KEYS.map(|(name, value)| (name, value.into())).into_iter().chain(endpoint).collect()
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| drop(std::fs::remove_file(socket)));
    }
}

/// The status line of the answer. A server that is starting may take a request and sit on it for minutes.
fn ask(address: SocketAddr, request: &str) -> io::Result<String> {
    let (mut connection, mut reply) = (TcpStream::connect(address)?, String::new());
    connection.write_all(request.as_bytes())?;
    connection.set_read_timeout(Some(Duration::from_secs(2)))?;
    BufReader::new(connection).read_line(&mut reply)?;
    Ok(reply)
}
