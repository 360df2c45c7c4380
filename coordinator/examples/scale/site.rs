//! A temporary folder, and the `coord` processes that run in it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub const TOKEN: &str = "a-token-for-the-benchmark";

/// Linux forgets a process's peak memory when it ends, so that is read this often while it runs.
const MEMORY_INTERVAL: Duration = Duration::from_millis(5);

/// What one command took.
#[derive(Serialize)]
pub struct Usage {
    seconds: f64,
    peak_rss_mb: f64,
}

pub struct Site {
    folder: TempDir,
    coord: PathBuf,
    etcd: Option<Vec<String>>,
}

pub struct Server {
    process: Child,
    pub address: String,
}

impl Site {
    pub fn new(coord: Option<PathBuf>, etcd: Option<Vec<String>>) -> anyhow::Result<Self> {
        // Each worker has a socket, and the usual limit is 1024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        // Cargo puts examples one folder below the programs.
        let coord = coord.unwrap_or(std::env::current_exe()?.with_file_name("../coord"));
        let coord = coord.canonicalize().with_context(|| format!("{} is not built", coord.display()))?;
        Ok(Self { folder: tempfile::tempdir()?, coord, etcd })
    }

    /// `text` follows the sweep's name and data.
    pub fn write_sweep(&self, name: &str, text: &str) -> std::io::Result<()> {
        let text = format!("name = {name:?}\ndata.root = 'data'\n{text}");
        std::fs::write(self.folder.path().join(format!("{name}.toml")), text)
    }

    pub async fn serve(&self) -> anyhow::Result<Server> {
        let mut command =
            self.command("serve --state state --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0");
        if let Some(urls) = &self.etcd {
            command.args(["--artifacts", "artifacts", "--etcd", &urls.join(",")]);
        }
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let line = lines.next_line().await?.context("the coordinator did not start")?;
        Ok(Server { process, address: line.trim_start_matches("api: ").into() })
    }

    /// Runs a command to its end, and gives what it printed.
    pub async fn coord(&self, server: &Server, arguments: &str) -> anyhow::Result<Vec<u8>> {
        let output = self.command(arguments).args(["--coordinator", &server.address]).output().await?;
        ensure!(output.status.success(), "coord {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    }

    /// Runs a command to its end, and discards what it prints.
    pub async fn measure(&self, arguments: &str) -> anyhow::Result<Usage> {
        let began = Instant::now();
        let mut process = self.command(arguments).stdout(Stdio::null()).spawn()?;
        let mut peak = 0f64;
        let status = loop {
            match tokio::time::timeout(MEMORY_INTERVAL, process.wait()).await {
                Ok(status) => break status?,
                Err(_) => peak = peak_rss_mb(&process).unwrap_or(peak),
            }
        };
        ensure!(status.success(), "coord {arguments} failed");
        Ok(Usage { seconds: (began.elapsed().as_secs_f64() * 100.0).round() / 100.0, peak_rss_mb: peak })
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.coord);
        command.args(arguments.split(' ')).current_dir(&self.folder).env_clear();
        command.env("HOME", self.folder.path()).env("TMPDIR", self.folder.path());
        command.env("SEDCOORD_TOKEN", TOKEN).env("SEDCOORD_LOG", "warn");
        command
    }
}

impl Server {
    pub fn peak_rss_mb(&self) -> anyhow::Result<f64> {
        peak_rss_mb(&self.process)
    }

    /// With SIGKILL.
    pub async fn kill(mut self) -> std::io::Result<()> {
        self.process.kill().await
    }
}

fn peak_rss_mb(process: &Child) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id().context("it has ended")?))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("there is no VmHWM")?;
    let kibibytes: f64 = line.trim().trim_end_matches(" kB").parse()?;
    Ok((kibibytes * 1024.0 / 1e6).round())
}
