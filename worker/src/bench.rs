//! `coord-worker bench`: times the recipe's network through the code that jobs run.

use std::time::{Instant, SystemTime};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use sedcoord_agent::{DeviceName, Meter};
use sedcoord_commands::PrecisionName;
use sedcoord_commands::embed::Choice;
use sedcoord_model::self_check::RandomExamples;
use sedcoord_model::training::{Schedule, State, Trainer};
use sedcoord_model::{Alone, EmbeddingShape, Path, Sizes};
use sedcoord_native::{cuda, runtime};
use sedcoord_sweep::{Fusion, Settings};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::compute;
use crate::detector::Detector;
use crate::embed::{self, WINDOW_SECONDS};
use crate::failure::catching;
use crate::inference::Engine;

const CLASSES: usize = 10;
const WARM_UP: u32 = 3;
/// The teacher's, the student's, and the student's two backward.
const PASSES_IN_STEP: u64 = 4;
const MAX_ROWS: usize = 4096;
/// The GPU's energy counter ticks every tenth of a second.
const SHORTEST_METERED_SECONDS: f64 = 2.0;
const MEGABYTE: f64 = (1 << 20) as f64;

#[derive(Subcommand)]
pub enum Command {
    /// Time a training step: student, teacher, mixup and Adam, on cached features
    Step {
        /// The strong, weak and unlabeled rows
        #[arg(long, default_value = "12,12,24", value_parser = shares)]
        batch: [usize; 3],
        /// Fuse a random embedding of this width and length with `frame` fusion, such as 2048,125
        #[arg(long, value_parser = frame_embedding, value_name = "WIDTH,STEPS")]
        frame_embedding: Option<EmbeddingShape>,
        #[command(flatten)]
        options: Options,
    },
    /// Time one network from waveforms to frame scores
    Infer {
        /// Ten-second clips in a batch
        #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..=MAX_ROWS as i64))]
        batch: u16,
        #[command(flatten)]
        options: Options,
    },
    /// Time a frozen extractor from waveforms to embeddings
    Embed {
        #[command(flatten)]
        choice: Choice,
        /// Ten-second clips in a batch [default: as when extracting]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..=MAX_ROWS as i64))]
        batch: Option<u16>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub struct Options {
    /// `cpu` or `cuda:0`. Choose another GPU with CUDA_VISIBLE_DEVICES
    #[arg(long, default_value = "cpu")]
    device: DeviceName,
    /// Timed repeats, after three that are not
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    steps: u32,
    /// As `train.precision`
    #[arg(long, value_enum, default_value_t = PrecisionName::Auto)]
    precision: PrecisionName,
    /// CPU threads [default: all that this process may use]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn shares(text: &str) -> Result<[usize; 3], String> {
    let shares = text
        .split(',')
        .map(|share| share.trim().parse::<u16>().ok().map(usize::from))
        .collect::<Option<Vec<_>>>();
    let shares: Option<[usize; 3]> = shares.and_then(|shares| shares.try_into().ok());
    shares.filter(|shares| shares[0] + shares[1] > 0 && shares.iter().sum::<usize>() <= MAX_ROWS).ok_or(
        format!("give three counts such as 12,12,24, with a labelled row and at most {MAX_ROWS} in all"),
    )
}

fn frame_embedding(text: &str) -> Result<EmbeddingShape, String> {
    let size = |size: &str| size.trim().parse().ok().filter(|size| (1..=MAX_ROWS).contains(size));
    let shape = |(width, steps)| {
        Some(EmbeddingShape { fusion: Fusion::Frame, width: size(width)?, steps: size(steps)? })
    };
    text.split_once(',')
        .and_then(shape)
        .ok_or(format!("give two sizes such as 2048,125, of at most {MAX_ROWS} each"))
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let (Command::Step { options, .. } | Command::Infer { options, .. } | Command::Embed { options, .. }) =
        &command;
    let device = compute::start(Some(options.device), options.threads)?;
    let mut settings = Settings::default();
    settings.train.precision = options.precision.into();
    let engine = |sizes: Sizes| {
        let engine = Engine::new(&settings, sizes, device);
        if let Some(cause) = &engine.fallback {
            bail!("the tuned path failed its self-check: {cause}");
        }
        Ok(engine)
    };
    let report = catching(|| match &command {
        Command::Step { batch, frame_embedding, .. } => {
            let sizes = Sizes { classes: CLASSES, embedding: *frame_embedding };
            step(&engine(sizes)?, sizes, settings.clone(), *batch, options)
        }
        Command::Infer { batch, .. } => infer(engine(CLASSES.into())?, &settings, i64::from(*batch), options),
        Command::Embed { choice, batch, .. } => embed(choice, device, *batch, options),
    })??;
    if options.json {
        println!("{report}");
    } else {
        let known = report.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        known.for_each(|(name, value)| {
            println!("{name:<16}{}", value.as_str().map_or(value.to_string(), str::to_owned))
        });
    }
    Ok(())
}

fn step(
    engine: &Engine,
    sizes: Sizes,
    mut settings: Settings,
    batch: [usize; 3],
    options: &Options,
) -> anyhow::Result<Value> {
    (settings.train.batch, settings.train.steps_per_epoch) = (batch, Some(WARM_UP + options.steps));
    let random = RandomExamples::new(&settings, sizes, batch.iter().sum());
    let (examples, schedule) = (random.on(engine.device), Schedule::new(&settings, 42, batch));
    let state = State::start(&engine.network, 42, engine.device);
    let mut trainer = Trainer::new(&engine.network, &settings, engine.path, state, &examples, &Alone);
    let mut plans = schedule.epoch(0);
    let mut report = measure(engine.device, &engine.path.to_string(), options, || {
        let losses = trainer.run(&[plans.next().context("the schedule ended early")?]);
        ensure!(losses.consistency_strong.is_finite(), "the loss became NaN");
        Ok(())
    })?;
    let rows = batch.iter().sum::<usize>() as u64;
    report["macs"] = (PASSES_IN_STEP * rows * engine.network.macs_on(engine.path, engine.device)).into();
    Ok(report)
}

fn infer(engine: Engine, settings: &Settings, clips: i64, options: &Options) -> anyhow::Result<Value> {
    let Engine { network, path, device, .. } = engine;
    let waveforms = Tensor::randn([clips, settings.features.samples() as i64], (Kind::Float, device)) * 0.1;
    let (weights, waveforms) = (network.start(42, device), waveforms.into());
    let detector = Detector::new(&settings.features, network, weights, None, path);
    let mut report = measure(device, &path.to_string(), options, || detector.scores(&waveforms).map(drop))?;
    ensure!(
        detector.is_recorded() || device == Device::Cpu || path == Path::Plain,
        "the GPU's front end or graph failed its self-check"
    );
    add_rate(&mut report, clips, Some(detector.network.macs_on(path, device)));
    Ok(report)
}

fn embed(choice: &Choice, device: Device, batch: Option<u16>, options: &Options) -> anyhow::Result<Value> {
    let request = embed::request(choice)?;
    let model = request.load(device, options.precision.into())?;
    let (clips, samples) =
        (batch.map_or(model.batch_rows() as i64, i64::from), WINDOW_SECONDS * request.sample_rate() as usize);
    let waveforms = Tensor::randn([clips, samples as i64], (Kind::Float, device)) * 0.1;
    // Embedding ends by looking at its results, which waits for the device.
    let mut report = measure(device, model.path(), options, || Ok(model.embed(&waveforms).map(drop)?))?;
    add_rate(&mut report, clips, request.describe(samples)?.macs);
    Ok(report)
}

fn add_rate(report: &mut Value, clips: i64, macs_per_clip: Option<u64>) {
    report["macs"] = macs_per_clip.map(|macs| macs * clips as u64).into();
    report["clips_per_s"] =
        report["step_ms"].as_f64().map(|milliseconds| 1000.0 * clips as f64 / milliseconds).into();
}

/// `work` must return with the device idle.
fn measure(
    device: Device,
    path: &str,
    options: &Options,
    mut work: impl FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<Value> {
    (0..WARM_UP).try_for_each(|_| work())?;
    let on_gpu = device.is_cuda();
    let gpu = on_gpu.then(|| crate::cuda_devices().swap_remove(0));
    let mut meter = gpu.as_ref().and_then(|gpu| Meter::nvml(&gpu.uuid).ok());
    let mut read = || meter.as_mut()?.read().ok();

    let (before, began, start) = (read(), SystemTime::now(), Instant::now());
    let timed = |_| {
        let start = Instant::now();
        work().map(|()| 1000.0 * start.elapsed().as_secs_f64())
    };
    let mut times = (0..options.steps).map(timed).collect::<anyhow::Result<Vec<f64>>>()?;
    let (after, seconds) = (read(), start.elapsed().as_secs_f64());
    let joules = before
        .zip(after)
        .filter(|_| seconds >= SHORTEST_METERED_SECONDS)
        .map(|(before, after)| after - before);
    times.sort_by(f64::total_cmp);
    Ok(json!({
        "step_ms": times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]),
        "min_ms": times[0],
        "max_ms": times[times.len() - 1],
        "peak_rss_mb": runtime::peak_rss_bytes() as f64 / MEGABYTE,
        "peak_device_mb": on_gpu.then(|| cuda::peak_bytes() as f64 / MEGABYTE),
        "path": path,
        "device": gpu.map_or("cpu".into(), |gpu| gpu.model),
        "threads": tch::get_num_threads(),
        "began_unix_s": began.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64(),
        "seconds": seconds,
        "nvml_watts": joules.map(|joules| joules / seconds),
    }))
}
