//! What every launcher needs: an address, a process with a log, and patience.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Only there so that a broken test ends.
const PATIENCE: Duration = Duration::from_secs(120);

/// Of each server's log, when a test fails.
const SHOWN_LINES: usize = 20;

/// A server's process, which is killed on drop.
pub struct Service {
    child: Child,
    log: NamedTempFile,
}

impl Service {
    /// Starts `command`, with its output going to a log.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn();
        let program = command.get_program().display();
        let child = child
            .unwrap_or_else(|error| panic!("cannot start {program} ({error}); `make test` puts it on PATH"));
        Self { child, log }
    }

    /// Its process number.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(|| self.child.try_wait().unwrap())
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits until `ready` says so, and fails with the log if the process ends first.
    pub fn wait_until(&mut self, mut ready: impl FnMut(&Self) -> bool) {
        wait_for(|| {
            assert!(self.child.try_wait().unwrap().is_none(), "the server ended:\n{}", self.log());
            ready(self).then_some(())
        });
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            eprintln!("The log of process {} ends:\n{last}", self.id());
        }
    }
}

/// A free port at a random address in 127.0.0.0/8, where no other test will take it, even while its server is down.
pub fn free_address() -> SocketAddr {
    let [a, b, c, ..] = RandomState::new().hash_one(()).to_le_bytes();
    let host = Ipv4Addr::new(127, a.clamp(1, 254), b, c.clamp(1, 254));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

/// Asks `probe` until it finds something.
#[track_caller]
pub fn wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        // Quick at first, and sparing with the processor in a long wait.
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}
