//! A worker that speaks the protocol as a test tells it to, for results and timings that no rank would give.

use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::task_spec::Kind as Spec;
use sedcoord_proto::worker_message::Kind as Message;
use sedcoord_proto::*;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::refusals::connect;
use crate::site::{Server, TOKEN};

/// It has one CPU slot, and more memory than any real worker.
pub struct Puppet {
    messages: mpsc::UnboundedSender<WorkerMessage>,
    commands: Streaming<Command>,
}

impl Puppet {
    pub async fn join(server: &Server, name: &str, held: Vec<Report>) -> Self {
        Self::join_with_numerics(server, name, held, NUMERICS_VERSION).await.unwrap()
    }

    pub async fn join_with_numerics(
        server: &Server,
        name: &str,
        held: Vec<Report>,
        numerics_version: u32,
    ) -> Result<Self, tonic::Status> {
        let device = |name: &str, kind: device::Kind| Device {
            name: name.into(),
            kind: kind.into(),
            memory_bytes: 1 << 50,
            ..Device::default()
        };
        let hello = Hello {
            worker: name.into(),
            devices: vec![device("cpu:0", device::Kind::Cpu), device("host", device::Kind::Host)],
            numerics_version,
            address: "127.0.0.1".into(),
            held,
            ..Hello::default()
        };
        let (messages, outbox) = mpsc::unbounded_channel();
        messages.send(WorkerMessage { kind: Some(Message::Hello(hello)) }).unwrap();
        let call = connect(server, TOKEN).await.work(UnboundedReceiverStream::new(outbox)).await;
        Ok(Self { messages, commands: call?.into_inner() })
    }

    pub async fn next_task(&mut self) -> Start {
        loop {
            if let Some(command::Kind::Start(start)) = self.commands.message().await.unwrap().unwrap().kind {
                return start;
            }
        }
    }

    pub fn send(&self, report: Report) {
        self.messages.send(WorkerMessage { kind: Some(Message::Report(report)) }).unwrap();
    }

    /// Returns once all that it has sent is stored, which the answer to a later report shows.
    pub async fn wait_until_heard(&mut self) {
        let id = RankId { task: "none".into(), ..RankId::default() };
        self.send(Report {
            id: Some(id.clone()),
            end: Some(report::End::Stopped(Stopped {})),
            ..Report::default()
        });
        while self.commands.message().await.unwrap().unwrap().kind != Some(command::Kind::Ack(id.clone())) {}
    }

    /// Answers the next `tasks` tasks, and gives their labels.
    pub async fn answer(&mut self, tasks: usize, mut adjust: impl FnMut(&Start, &mut Answer)) -> Vec<String> {
        let mut labels = Vec::new();
        for _ in 0..tasks {
            let start = self.next_task().await;
            let mut answer = usual_answer(&start);
            adjust(&start, &mut answer);
            self.send(finished(&start, answer));
            labels.push(start.label);
        }
        labels
    }
}

pub fn running(start: &Start) -> Report {
    Report { id: start.id.clone(), device: start.device.clone(), ..Report::default() }
}

pub fn finished(start: &Start, answer: Answer) -> Report {
    Report { end: Some(report::End::Result(TaskResult { kind: Some(answer) })), ..running(start) }
}

/// What every network scores.
pub fn scores() -> Value {
    json!({"psds1": 0.5, "psds1_op": 0.25, "per_class": {"Bittern": {"psds1": 0.375}}})
}

pub fn usual_answer(start: &Start) -> Answer {
    let json = scores().to_string();
    let scores = Some(NetworkScores { student_json: json.clone(), teacher_json: json, stored: None });
    match start.spec.as_ref().and_then(|spec| spec.kind.as_ref()).unwrap() {
        Spec::Inspect(_) => {
            let set = TestSetSummary { labelled: true, windows: 1, ..Default::default() };
            Answer::Inspect(InspectResult { tests: [("dev_test".into(), set)].into(), ..Default::default() })
        }
        Spec::Train(_) => {
            Answer::Train(TrainResult { objective: 1.0, validation: scores, ..Default::default() })
        }
        Spec::Evaluate(_) => Answer::Evaluate(EvaluateResult { scores }),
        Spec::Meter(_) => Answer::Meter(MeterResult::default()),
    }
}
