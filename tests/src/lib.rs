//! Drives the real `coord` and `coord-worker`, which must have been built first, as `make test` does.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

/// A network that learns the generated sounds in seconds. Keys may follow it, for `[train]`.
const SMALL: &str = r#"
data.root = "sounds"
features = { clip_seconds = 1, n_fft = 512, n_mels = 32 }
model = { channels = [16, 16, 16], gru_hidden = 16, gru_layers = 1, dropout = 0.1 }
meter.seconds = 1
[train]
warmup_epochs = 1
steps_per_epoch = 20
batch = [8, 2, 2]
lr = 0.01
"#;

/// A user's empty home folder, with a small generated data set in `sounds`.
pub struct Home(TempDir);

/// A process that ends with the test.
pub struct Running(pub Child);

impl Running {
    /// The JSON that it has printed by its end.
    pub fn printed(&mut self) -> Value {
        json(&std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A coordinator on free ports.
pub struct Server {
    /// For `--coordinator`.
    pub api: String,
    metrics: String,
    _process: Running,
}

impl Home {
    /// Makes the folder alone.
    pub fn empty() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    /// Makes the folder and the data.
    pub fn with_sounds() -> Home {
        let home = Home::empty();
        home.synth(
            "sounds",
            "--seed 1 --clip-seconds 1 --strong 120 --weak 40 --unlabeled 40 --validation 30 --test 60",
        );
        home
    }

    /// Generates three classes of sounds in `folder`.
    pub fn synth(&self, folder: &str, options: &str) {
        succeeded(self.coord(&format!("synth {folder} --classes 3 {options}")));
    }

    /// `relative`, within the folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Writes `NAME.toml`: the top-level keys `head`, a small network, and `tail`, which starts within `[train]`.
    pub fn write_sweep(&self, name: &str, head: &str, tail: &str) {
        fs::write(self.path(&format!("{name}.toml")), format!("name = \"{name}\"\n{head}{SMALL}{tail}"))
            .unwrap();
    }

    /// One of the binaries, with space-separated arguments and no environment but `HOME`.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.at_home(&binaries().join(program));
        command.args(arguments.split(' '));
        command
    }

    /// Runs a shell script that has the binaries on its `PATH`, as far as its first command that fails.
    pub fn shell(&self, script: &str) -> Output {
        let path = format!("{}:{}", binaries().display(), std::env::var("PATH").unwrap());
        self.at_home("/bin/sh".as_ref()).env("PATH", path).args(["-ec", script]).output().unwrap()
    }

    fn at_home(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command.env("SEDCOORD_DEVICES", "cpu").env("SEDCOORD_THREADS", "1").stdin(Stdio::null());
        command
    }

    /// Runs `coord` to its end.
    pub fn coord(&self, arguments: &str) -> Output {
        self.command("coord", arguments).output().expect("the binaries are built")
    }

    /// Returns once the coordinator of the `state` folder has recorded a checkpoint.
    pub fn wait_for_checkpoint(&self, state: &str) {
        let attempts = || inside(&self.path(state).join("artifacts")).flat_map(|task| inside(&task));
        let pause = || std::thread::sleep(Duration::from_millis(20));
        let stored = (0..6000)
            .inspect(|_| pause())
            .any(|_| attempts().any(|attempt| attempt.join("last.safetensors").exists()));
        assert!(stored, "no checkpoint within two minutes");
        // The record follows the file.
        (0..15).for_each(|_| pause());
    }

    /// The process of this rank, among those that were started with this home.
    pub fn rank(&self, rank: u32) -> u32 {
        let marks = [format!("HOME={}\0", self.0.path().display()), format!("SEDCOORD_RANK={rank}\0")];
        let process = inside(Path::new("/proc")).find(|process| {
            let environment = fs::read_to_string(process.join("environ"));
            environment.is_ok_and(|environment| marks.iter().all(|mark| environment.contains(mark)))
        });
        process.expect("the rank is running").file_name().unwrap().to_str().unwrap().parse().unwrap()
    }

    /// Starts `coord serve`.
    pub fn serve(&self) -> Server {
        self.serve_with("--state state")
    }

    /// Like [`Home::serve`], with `options` that say where its state is.
    pub fn serve_with(&self, options: &str) -> Server {
        let mut command = self
            .command("coord", &format!("serve --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 {options}"));
        let mut process = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut address = || lines.next().unwrap().unwrap().split('/').nth(2).unwrap().to_owned();
        Server { api: address(), metrics: address(), _process: process }
    }
}

impl Server {
    /// The labels and value of each series of `metric`.
    pub fn series(&self, metric: &str) -> Vec<(String, f64)> {
        let (mut stream, mut page) = (TcpStream::connect(&self.metrics).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let samples =
            page.lines().filter_map(|line| line.strip_prefix(metric)?.strip_prefix('{')?.rsplit_once("} "));
        samples.map(|(labels, value)| (labels.to_owned(), value.parse().unwrap())).collect()
    }
}

/// What a folder holds, if it is there.
pub fn inside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Sends the signal, such as `TERM`, to each of the processes. A negative number is a process group.
#[track_caller]
pub fn signal(name: &str, processes: impl IntoIterator<Item = impl ToString>) {
    let mut kill = Command::new("sh");
    kill.args(["-c", "kill -s \"$0\" -- \"$@\"", name]).args(processes.into_iter().map(|id| id.to_string()));
    succeeded(kill.output().unwrap());
}

fn binaries() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// Asserts the exit status, and returns standard output and standard error.
#[track_caller]
pub fn ended_with(status: i32, output: Output) -> (String, String) {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn succeeded(output: Output) -> String {
    ended_with(0, output).0
}

/// Parses a command's output.
#[track_caller]
pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A JSON value that must be a number.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A safetensors file.
#[derive(PartialEq)]
pub struct Tensors {
    /// Each tensor's shape and bytes.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<u8>)>,
    /// Its metadata.
    pub notes: BTreeMap<String, String>,
}

impl Tensors {
    /// Reads the file that a JSON string names.
    pub fn at(path: &Value) -> Tensors {
        let bytes = fs::read(Path::new(path.as_str().unwrap())).unwrap();
        let notes = safetensors::SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
        let tensors =
            tensors.into_iter().map(|(name, view)| (name, (view.shape().to_vec(), view.data().to_vec())));
        Tensors { tensors: tensors.collect(), notes: notes.into_iter().collect() }
    }

    /// A tensor's elements, each made from its `N` bytes.
    pub fn values<T, const N: usize>(&self, name: &str, from_bytes: fn([u8; N]) -> T) -> Vec<T> {
        self.tensors[name].1.as_chunks().0.iter().copied().map(from_bytes).collect()
    }
}
