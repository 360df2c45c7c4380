//! A worker that answers each task as soon as it gets it, with a result and energy of their real sizes. Only one job
//! uploads a file, so that there is a model to export.

use std::sync::Arc;
use std::time::Instant;

use sedcoord_metrics::{Metric, Metrics, MicroF1, Scores};
use sedcoord_outputs::model;
use sedcoord_outputs::tensors::Writer;
use sedcoord_proto::access::Client;
use sedcoord_proto::artifact::MODEL;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::task_spec::Kind as Spec;
use sedcoord_proto::upload_part::Kind as Part;
use sedcoord_proto::worker_message::Kind as Message;
use sedcoord_proto::{
    Artifact, Device, Energy, EnergySource, EvaluateResult, Hello, InspectResult, Losses, MeterResult,
    NUMERICS_VERSION, NetworkScores, Phase, RankId, Report, Start, TaskResult, TestSetSummary, TrainResult,
    UploadHeader, UploadPart, WorkerMessage, command, device, report,
};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;

/// The job that has a model.
pub const EXPORTED_JOB: &str = "default-t1-s0";

/// When the first inspection and the first training arrived.
pub type Starts = [Option<Instant>; 2];

/// What all the workers share.
#[derive(Clone)]
pub struct Script {
    scores: Arc<NetworkScores>,
    starts: watch::Sender<Starts>,
}

impl Script {
    pub fn new(classes: usize) -> (Self, watch::Receiver<Starts>) {
        // It prints with as many digits as a real score.
        let score = Some(std::f64::consts::FRAC_1_PI);
        let metrics = Metrics::from_fn(|metric| {
            score.filter(|_| !matches!(metric, Metric::PsdsCustom | Metric::PsdsCustomOp))
        });
        let scores = Scores {
            overall: metrics,
            micro: MicroF1 { intersection_f1: score, collar_f1: score, segment_f1: score },
            per_class: (0..classes).map(|class| (format!("Sound_class_{class}"), metrics)).collect(),
        };
        let json = serde_json::json!(scores).to_string();
        let (starts, seen) = watch::channel(Starts::default());
        (
            Self {
                scores: NetworkScores { student_json: json.clone(), teacher_json: json, stored: None }.into(),
                starts,
            },
            seen,
        )
    }

    pub fn forget_starts(&self) {
        self.starts.send_replace(Starts::default());
    }

    fn answer(&self, start: Start) -> Report {
        let note = |kind: usize| {
            self.starts.send_if_modified(|starts| {
                starts[kind].is_none() && starts[kind].replace(Instant::now()).is_none()
            })
        };
        let scores = || Some(NetworkScores::clone(&self.scores));
        let (answer, phases): (_, &[Phase]) =
            match start.spec.and_then(|spec| spec.kind).expect("a task has a kind") {
                Spec::Inspect(_) => {
                    note(0);
                    let tests =
                        [("dev_test".into(), TestSetSummary { labelled: true, ..Default::default() })].into();
                    (Answer::Inspect(InspectResult { tests, ..Default::default() }), &[Phase::Inspect])
                }
                Spec::Train(train) => {
                    note(1);
                    let trained = TrainResult {
                        objective: train.seed as f64,
                        validation: scores(),
                        last_epoch_losses: Some(Losses {
                            strong: 1.0,
                            weak: 1.0,
                            consistency_strong: 1.0,
                            consistency_weak: 1.0,
                        }),
                        path: "tuned bf16".into(),
                        ..Default::default()
                    };
                    (Answer::Train(trained), &[Phase::Start, Phase::Features, Phase::Train, Phase::Validate])
                }
                Spec::Evaluate(_) => (
                    Answer::Evaluate(EvaluateResult { scores: scores() }),
                    &[Phase::Start, Phase::Infer, Phase::Score],
                ),
                Spec::Meter(_) => (
                    Answer::Meter(MeterResult {
                        joules_per_clip: Some(1.0),
                        baseline_joules_per_clip: Some(2.0),
                        ratio_uncertainty: Some(0.06),
                        ..Default::default()
                    }),
                    &[Phase::Meter],
                ),
            };
        let ones = || phases.iter().map(|phase| (i32::from(*phase), 1.0)).collect();
        Report {
            id: start.id,
            energy: Some(Energy { joules: ones(), seconds: ones(), ..Energy::default() }),
            end: Some(report::End::Result(TaskResult { kind: Some(answer) })),
            ..Report::default()
        }
    }
}

/// A model file with no weights, which is enough for `coord export`.
async fn upload_model(client: &mut Client, RankId { task, attempt, .. }: RankId) -> anyhow::Result<()> {
    let mut file = Writer::new(&model::FORMAT);
    file.note(model::TUNED, &[(); 2]);
    for key in [model::CLASSES, model::EXTRACTOR_DIGEST, model::ORIGIN, "settings"] {
        file.note(key, &());
    }
    let bytes = file.to_bytes()?;
    let artifact = Some(Artifact { task, attempt, name: MODEL.into() });
    let size = Part::Size(bytes.len() as u64);
    let parts = [Part::Header(UploadHeader { artifact, checkpoint_step: None }), Part::Data(bytes), size];
    client.upload(tokio_stream::iter(parts.map(|part| UploadPart { kind: Some(part) }))).await?;
    Ok(())
}

/// Says hello, and gives the rest of the worker's life, which ends only with an error.
pub async fn register(
    mut client: Client,
    number: usize,
    script: Script,
) -> anyhow::Result<impl Future<Output = anyhow::Error>> {
    let gpu = Device {
        name: "cuda:0".into(),
        kind: device::Kind::Cuda.into(),
        model: "NVIDIA H100 80GB HBM3".into(),
        source: EnergySource::Nvml.into(),
        hardware: format!("GPU-{number:036}"),
        idle_watts: Some(70.0),
        memory_bytes: 85_000_000_000,
        ..Device::default()
    };
    let host = Device { name: "host".into(), kind: device::Kind::Host.into(), ..Device::default() };
    let hello = Hello {
        worker: format!("node{number:04}-0123abcd"),
        devices: vec![gpu, host],
        numerics_version: NUMERICS_VERSION,
        address: "127.0.0.1".into(),
        ..Hello::default()
    };
    let (outbox, messages) = mpsc::unbounded_channel();
    let say = move |message| drop(outbox.send(WorkerMessage { kind: Some(message) }));
    say(Message::Hello(hello));
    let mut commands = client.work(UnboundedReceiverStream::new(messages)).await?.into_inner();
    Ok(async move {
        loop {
            match commands.message().await.map(|command| command.map(|command| command.kind)) {
                Ok(Some(Some(command::Kind::Start(start)))) => {
                    if start.label.strip_prefix("train ") == Some(EXPORTED_JOB)
                        && let Err(error) =
                            upload_model(&mut client, start.id.clone().unwrap_or_default()).await
                    {
                        return error;
                    }
                    say(Message::Report(script.answer(start)));
                }
                Ok(Some(_)) => {}
                Ok(None) => return anyhow::anyhow!("the coordinator ended the call"),
                Err(status) => return status.into(),
            }
        }
    })
}
