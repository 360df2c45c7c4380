//! A rank that needs no libtorch. A job's seed says how it misbehaves; of several ranks, the last one does.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use sedcoord_agent::agent_socket;
use sedcoord_proto::artifact::{CHECKPOINT, CHUNK_BYTES, CURVE, MANIFEST, MODEL, SCORES};
use sedcoord_proto::failure::Kind::{Input, Job, Machine, OutOfMemory};
use sedcoord_proto::rank_event::Kind as Event;
use sedcoord_proto::task_result::Kind as Answer;
use sedcoord_proto::*;
use sedcoord_sweep::Settings;
use serde_json::json;

/// Fails until the data folder holds a file called `mended`.
pub const DIVERGES: u64 = 1;
pub const CRASHES: u64 = 2;
pub const RUNS_OUT_OF_MEMORY: u64 = 3;
pub const HANGS: u64 = 4;
/// Takes checkpoints for ever, unless it was given one to carry on from.
pub const NEEDS_RESUMING: u64 = 5;
/// Takes steps, each with a checkpoint and a line of its log, until the data folder holds a file called `finish`.
/// The file `step` there counts them.
pub const RUNS_UNTIL_TOLD: u64 = 6;
pub const ABORTS_FOR_MEMORY: u64 = 7;
pub const IS_KILLED_FOR_MEMORY: u64 = 8;

/// A file in the folder named after a GPU, in the data folder. While it is there, the GPU fails with its text.
pub const BROKEN: &str = "broken";
/// With this variable set, a worker's train tasks crash although its devices pass their probes.
pub const ALWAYS_CRASHES: &str = "STAND_IN_CRASHES";

/// With this file in the data folder, a job that takes steps takes five a second instead of fifty.
pub const SLOW: &str = "slow";
/// A file in the data folder that says what happens to the meter in the train phase. Each line is `tick`, to wait
/// for the reading to change, or `FILE=VALUE`, to change a file in the folder named after the rank's GPU.
pub const SCRIPT: &str = "script";

pub fn devices() {
    let gpu = |uuid: &str| CudaDevice { uuid: uuid.into(), model: "Paper GPU".into(), memory_bytes: 1 };
    write_message(
        &mut agent_socket().unwrap(),
        &CudaDevices { devices: vec![gpu("GPU-first"), gpu("GPU-second")] },
    )
    .unwrap();
}

/// Exits if the process's GPU is broken.
pub fn probe() {
    let [data, visible] = ["SEDCOORD_SYSTEM_ROOT", "CUDA_VISIBLE_DEVICES"].map(std::env::var);
    let gpu = Path::new(&data.unwrap_or_default()).join(visible.unwrap().split(',').next().unwrap());
    if let Ok(error) = fs::read_to_string(gpu.join(BROKEN)) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}

pub fn rank() {
    probe();
    let order: RankOrder = read_message(&mut agent_socket().unwrap()).unwrap().unwrap();
    let (sender, readings) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(Some(reading)) = read_message::<MeterReading>(&mut agent_socket().unwrap()) {
            sender.send(reading).unwrap();
        }
        std::process::exit(1);
    });
    let peers = meet(&order);
    match perform(&order, &readings, peers) {
        Ok(answer) => send(Event::Done(TaskResult { kind: Some(answer).filter(|_| order.rank == 0) })),
        Err(failure) => send(Event::Failed(failure)),
    }
}

/// Rank 0's connections to the others, or another rank's to rank 0.
fn meet(order: &RankOrder) -> Vec<TcpStream> {
    if order.rank > 0 {
        return vec![TcpStream::connect(&order.rendezvous).unwrap()];
    }
    if order.world == 1 {
        return Vec::new();
    }
    let listener = TcpListener::bind((order.address.as_str(), 0)).unwrap();
    send(Event::Listening(listener.local_addr().unwrap().to_string()));
    listener.incoming().take(order.world as usize - 1).map(Result::unwrap).collect()
}

/// Gives rank 0 a line on how each rank was set up.
fn gather(order: &RankOrder, peers: Vec<TcpStream>) -> Result<String, Failure> {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap();
    let mut own = format!("{} threads, cuda {} {visible:?}", order.threads, order.cuda);
    if order.world > 1 {
        let nccl =
            ["NCCL_SOCKET_IFNAME", "NCCL_RAS_ENABLE"].map(|name| std::env::var(name).unwrap_or_default());
        own += &format!(", gloo {} at {} {nccl:?}", order.gloo, order.address);
        own.extend(std::env::var("NCCL_HOSTID").map(|host| format!(" as host {host}")));
    }
    let mut lines = vec![own];
    for mut peer in peers {
        let mut line = String::new();
        if order.rank > 0 {
            peer.write_all(lines[0].as_bytes()).ok();
        } else if peer.read_to_string(&mut line).unwrap_or(0) == 0 {
            return Err(Failure::new(Machine, "connection closed by peer"));
        }
        lines.push(line);
    }
    Ok(lines.join("\n"))
}

/// Several chunks long, and different in each.
pub fn model() -> Vec<u8> {
    (0..5 * CHUNK_BYTES / 2).map(|index| (index % 251) as u8).collect()
}

/// What [`RUNS_UNTIL_TOLD`] logs in so many steps.
pub fn log(steps: u64) -> String {
    (1..=steps).map(|step| format!("step {step}\n")).collect()
}

fn perform(
    order: &RankOrder,
    readings: &Receiver<MeterReading>,
    peers: Vec<TcpStream>,
) -> Result<Answer, Failure> {
    let spec = order.task.as_ref().unwrap();
    let settings: Settings = serde_json::from_str(&spec.settings_json).unwrap();
    let data = settings.data.root.as_deref().unwrap();
    let (input, output) = (Path::new(&order.input_dir), Path::new(&order.output_dir));
    let diary = OpenOptions::new().append(true).create(true).open(data.join("diary"));
    let mut diary = diary.map_err(|_| Failure::new(Input, format!("{} is missing", data.display())))?;
    diary.write_all(format!("{}\n", spec.kind_name().unwrap()).as_bytes()).unwrap();
    assert_eq!(input.join(MANIFEST).exists(), spec.kind_name() != Some("inspect"));
    assert_eq!(std::env::var_os("SEDCOORD_TOKEN"), None);

    let size = settings.model.gru_hidden as f64;
    let scores = |psds: f64| json!({"psds1": psds, "psds2": 2.0 * psds}).to_string();
    let scores = Some(NetworkScores {
        student_json: scores(size / 700.0),
        teacher_json: scores(size / 900.0),
        stored: None,
    });
    Ok(match spec.kind.as_ref().unwrap() {
        task_spec::Kind::Inspect(_) => {
            fs::write(output.join(MANIFEST), "{}").unwrap();
            let set = |digest: &str| TestSetSummary {
                digest: digest.into(),
                clips: 3,
                windows: 3,
                ..Default::default()
            };
            let tests = ["dev_test", "unlabelled"].map(|name| (name.to_owned(), set(name))).into();
            Answer::Inspect(InspectResult { tests, ..Default::default() })
        }
        task_spec::Kind::Train(TrainSpec { seed }) => {
            send(Event::Progress(Progress { phase: Phase::Train.into(), ..Default::default() }));
            // The answer shows that the agent has seen the phase begin.
            read_meter(readings);
            follow_script(data, readings);
            let misbehaves = if *seed == NEEDS_RESUMING { 0 } else { order.world - 1 };
            if order.rank == misbehaves {
                misbehave(*seed, data, input, output)?;
            } else if *seed == NEEDS_RESUMING && !input.join(CHECKPOINT).exists() {
                fs::write(data.join(format!("rank{}", order.rank)), std::process::id().to_string()).unwrap();
                std::thread::sleep(Duration::MAX);
            }
            let path = gather(order, peers)?;
            fs::write(output.join(MODEL), if order.rank == 0 { model() } else { Vec::new() }).unwrap();
            let last_epoch_losses = Some(Losses { strong: 0.25, ..Default::default() });
            Answer::Train(TrainResult {
                objective: size,
                validation: scores,
                path,
                last_epoch_losses,
                ..Default::default()
            })
        }
        task_spec::Kind::Evaluate(EvaluateSpec { test_set }) => {
            assert!(fs::read(input.join(MODEL)).unwrap() == model());
            fs::write(output.join(SCORES), test_set).unwrap();
            Answer::Evaluate(EvaluateResult { scores: scores.filter(|_| test_set == "dev_test") })
        }
        // A scripted meter stands still, so only its tick is passed on, in milliseconds.
        task_spec::Kind::Meter(_) if data.join(SCRIPT).exists() => {
            let macs_per_clip = (read_meter(readings).tick_seconds * 1000.0) as u64;
            Answer::Meter(MeterResult { macs_per_clip, ..Default::default() })
        }
        task_spec::Kind::Meter(_) => {
            if read_meter(readings).joules.is_none() {
                return Ok(Answer::Meter(MeterResult::default()));
            }
            let joules = || read_meter(readings).joules.unwrap();
            let before = joules();
            let used = std::iter::repeat_with(|| joules() - before).find(|used| *used > 0.0);
            let joules_per_clip = used.map(|joules| joules * size / 128.0);
            Answer::Meter(MeterResult {
                joules_per_clip,
                baseline_joules_per_clip: used,
                ..Default::default()
            })
        }
    })
}

fn misbehave(seed: u64, data: &Path, input: &Path, output: &Path) -> Result<(), Failure> {
    match seed {
        _ if std::env::var_os(ALWAYS_CRASHES).is_some() => std::process::exit(3),
        ABORTS_FOR_MEMORY => drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 60))),
        IS_KILLED_FOR_MEMORY => {
            let kills = fs::read_to_string(data.join("diary")).unwrap().len();
            fs::create_dir_all(data.join("proc")).unwrap();
            fs::write(data.join("proc/vmstat"), format!("oom_kill {kills}\n")).unwrap();
            nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
        }
        DIVERGES if !data.join("mended").exists() => return Err(Failure::new(Job, "the loss is NaN")),
        CRASHES => {
            eprintln!("the kernel \x1b[31mfaulted");
            std::process::exit(3);
        }
        RUNS_OUT_OF_MEMORY => return Err(Failure::new(OutOfMemory, "no room for the batch")),
        HANGS => std::thread::sleep(Duration::MAX),
        NEEDS_RESUMING | RUNS_UNTIL_TOLD if seed == RUNS_UNTIL_TOLD || !input.join(CHECKPOINT).exists() => {
            let family = json!([std::process::id(), std::os::unix::process::parent_id()]);
            fs::write(data.join("pids"), family.to_string()).unwrap();
            for step in 1.. {
                for file in [output.join(CHECKPOINT), output.join(CURVE), data.join("step")] {
                    fs::write(input.join("draft"), step.to_string()).unwrap();
                    fs::rename(input.join("draft"), file).unwrap();
                }
                send(Event::Checkpointed(Checkpointed { step }));
                eprintln!("step {step}");
                if data.join("finish").exists() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(if data.join(SLOW).exists() { 200 } else { 20 }));
            }
        }
        _ => {}
    }
    Ok(())
}

fn follow_script(data: &Path, readings: &Receiver<MeterReading>) {
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap();
    let folder = data.join(visible.split(',').next().unwrap());
    for line in fs::read_to_string(data.join(SCRIPT)).unwrap_or_default().lines() {
        if line == "tick" {
            let before = read_meter(readings).joules;
            while read_meter(readings).joules == before {}
        } else {
            let (file, value) = line.split_once('=').unwrap();
            fs::write(folder.join("draft"), value).unwrap();
            fs::rename(folder.join("draft"), folder.join(file)).unwrap();
            read_meter(readings);
        }
    }
}

fn read_meter(readings: &Receiver<MeterReading>) -> MeterReading {
    send(Event::ReadMeter(ReadMeter {}));
    readings.recv().unwrap()
}

fn send(event: Event) {
    write_message(&mut agent_socket().unwrap(), &RankEvent { kind: Some(event) }).unwrap();
}
