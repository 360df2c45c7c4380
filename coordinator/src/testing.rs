//! A cluster driven by hand, for the tests of the pure parts.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::net::Ipv4Addr;
use std::path::Path;

use sedcoord_proto::report::End;
use sedcoord_proto::{
    Caller, Device, Energy, EnergySource, EvaluateResult, Failure, InspectResult, MeterResult, NetworkScores,
    Phase, Report, ResultLinesRequest, Start, TaskResult, TestSetSummary, TrainResult, command, device,
    failure, task_result, task_spec,
};
use sedcoord_sweep::{Settings, Sweep};
use serde_json::{Value, json};

use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::results::{Document, LineReader, Results, every_job, write_lines};
use crate::scheduler::{Event, Millis};
use crate::store::Write;

/// A store in memory.
#[derive(Debug, Clone, Default)]
pub struct Disk(pub BTreeMap<(&'static str, String), Vec<u8>>);

impl Disk {
    pub fn commit(&mut self, writes: Vec<Write>) {
        for Write { table, key, value } in writes {
            match value {
                Some(bytes) => self.0.insert((table, key), bytes),
                None => self.0.remove(&(table, key)),
            };
        }
    }

    pub fn restore(&self, now: Millis) -> Cluster {
        let records = self.0.iter();
        Cluster::restore(
            |visit| records.into_iter().try_for_each(|((table, key), bytes)| visit(table, key, bytes)),
            now,
        )
        .unwrap()
    }
}

pub fn user(name: &str) -> Caller {
    Caller { user: name.into(), force: false }
}

/// `text` follows the sweep's name and data.
pub fn sweep(folder: &str, name: &str, text: &str) -> Sweep {
    let text = format!("name = {name:?}\ndata.root = 'data'\n{text}");
    Sweep::parse(&text, &Path::new(folder).join("sweep.toml")).unwrap()
}

pub fn device(name: &str, kind: device::Kind, model: &str) -> Device {
    let source = if kind == device::Kind::Cuda { EnergySource::Nvml } else { EnergySource::Estimated };
    Device {
        name: name.into(),
        kind: kind.into(),
        model: model.into(),
        source: source.into(),
        ..Device::default()
    }
}

pub fn joined(worker: &str, devices: Vec<Device>) -> Event {
    Event::Joined {
        worker: worker.into(),
        address: Ipv4Addr::LOCALHOST.into(),
        devices,
        held: Vec::new(),
        leaving: false,
        capabilities: Default::default(),
    }
}

pub fn failure(kind: failure::Kind) -> End {
    End::Failure(Failure::new(kind, "it broke"))
}

pub fn result(kind: task_result::Kind) -> End {
    End::Result(TaskResult { kind: Some(kind) })
}

pub fn energy(phases: &[(Phase, f64)]) -> Energy {
    Energy {
        joules: phases.iter().map(|(phase, joules)| ((*phase).into(), *joules)).collect(),
        ..Energy::default()
    }
}

/// Workers answer with figures that follow from the settings: a larger GRU validates better, tests worse and
/// costs more.
#[derive(Default)]
pub struct Lab {
    pub cluster: Cluster,
    /// What has been started and not answered, with its worker.
    pub running: Vec<(String, Start)>,
    /// The labels of what has been started.
    pub started: Vec<String>,
    pub stopped: usize,
    pub training_digest: String,
    pub weights_digest: String,
    /// By name. `dev_test` is always there.
    pub more_test_digests: BTreeMap<String, String>,
    pub now: Millis,
    pub disk: Disk,
}

impl Lab {
    pub fn with_gpu() -> Self {
        let mut lab = Self::default();
        lab.join("w", device::Kind::Cuda, "H100");
        lab
    }

    pub fn join(&mut self, worker: &str, kind: device::Kind, model: &str) {
        let devices = vec![device("d", kind, model), device("host", device::Kind::Host, "CPU")];
        self.handle(joined(worker, devices));
    }

    /// `text` follows the sweep's name and data.
    pub fn submit(&mut self, name: &str, text: &str) {
        self.submit_from("/lab", name, text);
    }

    pub fn submit_from(&mut self, folder: &str, name: &str, text: &str) {
        self.act(|cluster, now| cluster.submit(sweep(folder, name, text), &user("ada"), now)).unwrap();
    }

    /// Does something to the cluster, and then what the shell would.
    pub fn act<T>(&mut self, action: impl FnOnce(&mut Cluster, Millis) -> T) -> T {
        let outcome = action(&mut self.cluster, self.now);
        self.collect();
        outcome
    }

    pub fn handle(&mut self, event: Event) {
        if let Event::Lost(lost) = &event {
            self.running.retain(|(worker, _)| worker != lost);
        }
        self.act(|cluster, now| cluster.handle(event, now));
    }

    /// Goes on from the stored records alone, with no worker.
    pub fn restart(&mut self) {
        self.cluster = self.disk.restore(self.now);
        self.running.clear();
    }

    /// Ends the running task whose label starts with `label`.
    pub fn end(&mut self, label: &str, end: End, energy: Energy) {
        let index = self.running.iter().position(|(_, start)| start.label.starts_with(label));
        let (worker, start) = self.running.remove(index.unwrap_or_else(|| panic!("{label} is not running")));
        let report = Report { id: start.id, energy: Some(energy), end: Some(end), ..Report::default() };
        self.handle(Event::Reported { worker, report });
    }

    /// Lets tasks succeed until one whose label starts with `label` is running, or none is.
    pub fn run_until(&mut self, label: &str) {
        while !self.running.is_empty()
            && !self.running.iter().any(|(_, start)| start.label.starts_with(label))
        {
            self.succeed(&self.running[0].1.label.clone());
        }
    }

    /// Returns the labels of all that has started since the last call.
    pub fn run(&mut self) -> Vec<String> {
        self.run_until("nothing");
        std::mem::take(&mut self.started)
    }

    pub fn succeed(&mut self, label: &str) {
        let (_, start) = self.running.iter().find(|(_, start)| start.label.starts_with(label)).unwrap();
        let (answer, energy) = self.answer(start);
        self.end(label, result(answer), energy);
    }

    /// As `--json` prints them.
    pub fn results(&self, name: &str) -> Value {
        self.revision(name, None)
    }

    pub fn revision(&self, name: &str, revision: Option<u32>) -> Value {
        let mut lines = self.result_lines(name, revision);
        json!(Document::new(&lines.summary().unwrap(), lines))
    }

    /// What the tables are made from.
    pub fn summary(&self, name: &str) -> Results {
        self.result_lines(name, None).summary().unwrap()
    }

    /// The summary and every job, as a command receives them.
    pub fn result_lines(&self, name: &str, revision: Option<u32>) -> LineReader<Cursor<Vec<u8>>> {
        let snapshot = self.cluster.snapshot(name, revision).unwrap();
        let artifacts = Artifacts::in_state(Path::new("/state")).unwrap();
        let request = ResultLinesRequest { summary: true, jobs: Some(every_job()), ..Default::default() };
        let mut lines = Vec::new();
        write_lines(snapshot.view(), &artifacts, &request, &mut lines).unwrap();
        LineReader::new(Cursor::new(lines))
    }

    fn answer(&self, start: &Start) -> (task_result::Kind, Energy) {
        let spec = start.spec.as_ref().unwrap();
        let settings: Settings = serde_json::from_str(&spec.settings_json).unwrap();
        let size = settings.model.gru_hidden as f64 / 128.0;
        let scores = |psds: f64| {
            let of = |psds| {
                let tuned = json!({"psds1": psds + 0.125, "postprocess": {"median": 3}});
                json!({"psds1": psds, "psds2": 0.5, "psds1_op": 0.125, "psds2_op": null, "collar_f1": 0.5,
                    "per_class": {"Dog": {"psds1": psds}}, "tuned": tuned})
            };
            Some(NetworkScores {
                student_json: of(psds).to_string(),
                teacher_json: of(psds / 2.0).to_string(),
                stored: None,
            })
        };
        match spec.kind.as_ref().unwrap() {
            task_spec::Kind::Inspect(_) => {
                let set = |digest: &str| TestSetSummary {
                    digest: digest.into(),
                    clips: 8,
                    windows: 10,
                    ..Default::default()
                };
                let more = self.more_test_digests.iter().map(|(name, digest)| (name.clone(), set(digest)));
                let tests = more.chain([("dev_test".into(), set("dev"))]).collect();
                let found = InspectResult {
                    training_digest: format!(
                        "{} {}",
                        self.training_digest, settings.data.weak_validation_share
                    ),
                    weights_digest: self.weights_digest.clone(),
                    tests,
                    ..Default::default()
                };
                (task_result::Kind::Inspect(found), energy(&[(Phase::Inspect, 1.0)]))
            }
            task_spec::Kind::Train(train) => {
                let objective = size + train.seed as f64;
                let trained = TrainResult { objective, validation: scores(size / 4.0), ..Default::default() };
                let phases = [(Phase::Features, 5.0), (Phase::Train, 100.0), (Phase::Validate, 20.0)];
                (task_result::Kind::Train(trained), energy(&phases))
            }
            task_spec::Kind::Evaluate(_) => {
                let evaluated = EvaluateResult { scores: scores(0.25 / size) };
                (task_result::Kind::Evaluate(evaluated), energy(&[(Phase::Infer, 3.0)]))
            }
            task_spec::Kind::Meter(_) => {
                let (joules_per_clip, baseline_joules_per_clip) = (Some(0.3 * size), Some(0.3));
                let metered = MeterResult { joules_per_clip, baseline_joules_per_clip, ..Default::default() };
                (task_result::Kind::Meter(metered), energy(&[(Phase::Meter, 50.0)]))
            }
        }
    }

    fn collect(&mut self) {
        self.disk.commit(self.cluster.take_changes());
        for (worker, command) in self.cluster.effects.commands.drain(..) {
            match command.kind.unwrap() {
                command::Kind::Start(start) => {
                    self.started.push(start.label.clone());
                    self.running.push((worker, start));
                }
                command::Kind::Stop(_) => self.stopped += 1,
                command::Kind::Meet(_) | command::Kind::Allow(_) | command::Kind::Ack(_) => {}
            }
        }
    }
}
