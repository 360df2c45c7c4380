//! A temporary folder with a sweep, and the processes that run it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use sedcoord_proto::artifact::CHECKPOINT;
pub use sedcoord_services::wait_for;
use serde_json::Value;
use tempfile::TempDir;

pub const TOKEN: &str = "a-token-for-tests";

pub struct Site(TempDir);

/// Killed on drop.
pub struct Process(pub Child);

pub struct Server {
    pub process: Process,
    pub address: String,
    metrics_address: String,
}

impl Site {
    /// `text` follows the name, `s`, and the data of the sweep file.
    pub fn new(text: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.path("data")).unwrap();
        fs::write(site.path("s.toml"), format!("name = 's'\ndata.root = 'data'\n{text}")).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `arguments` are separated by spaces.
    pub fn coord(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_coord").into(), arguments)
    }

    pub fn ask(&self, server: &Server, arguments: &str) -> Command {
        self.coord(&format!("{arguments} --coordinator {}", server.address))
    }

    /// `coord run`, with its state in `runs/s`.
    pub fn run(&self, arguments: &str) -> Command {
        let mut command = self.coord(&format!("run s.toml {arguments} --worker"));
        command.arg(std::env::current_exe().unwrap());
        command
    }

    pub fn serve(&self, address: &str) -> Server {
        Server::start(
            self.coord(&format!("serve --state runs/s --listen {address} --metrics-listen 127.0.0.1:0")),
        )
    }

    pub fn worker(&self, server: &Server, arguments: &str) -> Command {
        self.command(
            std::env::current_exe().unwrap(),
            &format!("--coordinator {} {arguments}", server.address),
        )
    }

    /// How many tasks of this kind the ranks have begun.
    pub fn begun(&self, kind: &str) -> usize {
        fs::read_to_string(self.path("data/diary"))
            .unwrap_or_default()
            .lines()
            .filter(|line| *line == kind)
            .count()
    }

    /// Waits until a checkpoint is recorded, and returns the process numbers of its rank and worker.
    pub fn wait_for_checkpoint(&self) -> [u32; 2] {
        let stored = || {
            let tasks = fs::read_dir(self.path("runs/s/artifacts")).ok()?;
            tasks.flatten().find_map(|task| fs::read(task.path().join("1").join(CHECKPOINT)).ok())
        };
        // An upload begins only when the one before has been acknowledged.
        let first = wait_for(stored);
        wait_for(|| stored().filter(|later| *later != first));
        serde_json::from_slice(&fs::read(self.path("data/pids")).unwrap()).unwrap()
    }

    pub fn command(&self, program: PathBuf, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env_clear();
        // The real machine's counters must not decide the source.
        command.env("SEDCOORD_SYSTEM_ROOT", self.path("data"));
        command.env("HOME", self.path("home")).env("SEDCOORD_TOKEN", TOKEN).env("SEDCOORD_LOG", "error");
        command
    }
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Its exit status, and the JSON that it printed.
    pub fn finish(mut self) -> (i32, Value) {
        let printed = serde_json::from_reader(self.0.stdout.take().unwrap()).unwrap_or_default();
        (self.0.wait().unwrap().code().unwrap(), printed)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Server {
    pub fn start(command: Command) -> Self {
        let mut process = Process::start(command);
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut next_address = || lines.next().unwrap().unwrap().split('/').nth(2).unwrap().to_owned();
        Self { address: next_address(), metrics_address: next_address(), process }
    }

    /// Each sample's name with its labels, and its value.
    pub fn scrape(&self) -> Vec<(String, f64)> {
        let mut connection = TcpStream::connect(&self.metrics_address).unwrap();
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        assert!(response.contains("content-type: text/plain; version=0.0.4"), "{response}");
        let samples = response.lines().filter(|line| line.starts_with("sedcoord_"));
        samples
            .map(|line| line.rsplit_once(' ').unwrap())
            .map(|(name, value)| (name.into(), value.parse().unwrap()))
            .collect()
    }
}

/// Runs `command`, which must exit with `status`, and returns its standard output and error.
pub fn expect(status: i32, mut command: Command) -> (String, String) {
    let Output { status: actual, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(actual.code(), Some(status), "{command:?}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

pub fn expect_json(status: i32, command: Command) -> Value {
    serde_json::from_str(&expect(status, command).0).unwrap()
}

/// A process that has exited counts as gone even if nobody has collected its status.
pub fn wait_until_gone(pid: u32) {
    wait_for(|| {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
            .then_some(())
    });
}
