//! The worker's command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use sedcoord_proto::access::{AccessError, Coordinators};

use crate::DeviceName;

/// How a worker is set up.
#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Where the coordinator is.
    #[command(flatten)]
    pub coordinators: Coordinators,
    /// The slots to offer, such as `cpu,cpu` or `cuda:0,cuda:1` [default: every visible GPU, else one CPU slot]
    #[arg(long, env = "SEDCOORD_DEVICES", value_delimiter = ',')]
    pub devices: Vec<DeviceName>,
    /// The folder for cached features and embeddings [default: sedcoord/features in the user's cache folder]
    #[arg(long, env = "SEDCOORD_CACHE", value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// CPU threads to divide among the slots [default: all that this process may use]
    #[arg(long, env = "SEDCOORD_THREADS", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub threads: Option<u32>,
    /// The power of one busy CPU thread, from which energy is estimated where no meter exists
    #[arg(long, env = "SEDCOORD_CPU_WATTS", value_name = "WATTS", default_value_t = 4.0, value_parser = watts)]
    pub cpu_watts: f64,
    /// End an attempt that reports no progress for this long
    #[arg(long, env = "SEDCOORD_STALL_SECONDS", value_name = "SECONDS", default_value_t = 900)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub stall_seconds: u32,
    /// Take a checkpoint this often, between two steps
    #[arg(long, env = "SEDCOORD_CHECKPOINT_SECONDS", value_name = "SECONDS", default_value_t = 30)]
    pub checkpoint_seconds: u32,
    /// After SIGTERM or SIGINT, exit within this time, having taken and stored the tasks' checkpoints
    #[arg(long, env = "SEDCOORD_GRACE_SECONDS", value_name = "SECONDS", default_value_t = 25)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub grace_seconds: u32,
    /// Exit after this long without a task [60 if no time is given]
    #[arg(long, env = "SEDCOORD_EXIT_WHEN_IDLE", value_name = "SECONDS", num_args = 0..=1)]
    #[arg(default_missing_value = "60", value_parser = clap::value_parser!(u32).range(1..))]
    pub exit_when_idle: Option<u32>,
    /// The address at which ranks on other workers reach this one [default: the one from which it reaches the
    /// coordinator]
    #[arg(long, env = "SEDCOORD_COLLECTIVE_ADDRESS", value_name = "IP")]
    pub collective_address: Option<IpAddr>,
    /// The folder that holds the machine's `sys`, `proc` and `dev`, where its counters and GPUs are looked for
    #[arg(long, env = "SEDCOORD_SYSTEM_ROOT", value_name = "DIR", default_value = "/")]
    pub system_root: PathBuf,
    /// The program whose `rank`, `devices` and `probe` commands are run, in place of this one
    #[arg(long, hide = true)]
    pub rank_program: Option<PathBuf>,
    /// Exit when standard input closes, so as not to outlive the parent that holds it
    #[arg(long, hide = true)]
    pub exit_with_stdin: bool,
}

/// The worker cannot run as it was asked to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadOptions(pub(crate) String);

impl From<AccessError> for BadOptions {
    fn from(error: AccessError) -> Self {
        Self(format!("{:#}", anyhow::Error::new(error)))
    }
}

/// The cache folder as an absolute path: the one `given`, or else the default.
pub fn cache_dir(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let folder = given.or_else(|| Some(dirs::cache_dir()?.join("sedcoord/features")));
    let folder = folder.ok_or_else(|| BadOptions("there is no home folder; give --cache".into()))?;
    Ok(std::path::absolute(folder)?)
}

impl Options {
    pub(crate) fn stall_deadline(&self) -> Duration {
        Duration::from_secs(self.stall_seconds.into())
    }
}

fn watts(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|watts| (0.01..=1000.0).contains(watts)).ok_or("give 0.01 to 1000 watts")
}
