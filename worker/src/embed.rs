//! `coord-worker embed`: a frozen network's embeddings of audio files.

mod store;
mod windows;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use sedcoord_commands::embed::{Args, Choice, OutputName};
use sedcoord_extractors::{Model, Output, Request};
use tch::{Device, Tensor};

use self::store::Store;
use self::windows::Recording;
pub use self::windows::WINDOW_SECONDS;
use crate::compute;
use crate::failure::{BadInput, catching};

fn outputs(choice: &Choice) -> &'static [Output] {
    match choice.only {
        None => &[Output::Global, Output::Frames],
        Some(OutputName::Global) => &[Output::Global],
        Some(OutputName::Frame) => &[Output::Frames],
    }
}

pub fn request(choice: &Choice) -> sedcoord_extractors::Result<Request> {
    let (extractor, tap) = choice.extractor();
    Request::new(&extractor, tap, outputs(choice))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let device = compute::start(args.device, None)?;
    let request = request(&args.choice)?;
    let recordings = args.audio.iter().map(|path| Recording::probe(path, request.sample_rate()));
    let recordings = recordings.collect::<Result<Vec<_>, _>>()?;
    if let Ok(out) = args.out.canonicalize() {
        let mut inputs = args.audio.iter().map(PathBuf::as_path).chain([request.file()]);
        let clashes =
            out.is_dir() || inputs.any(|input| input.canonicalize().is_ok_and(|input| input == out));
        ensure!(
            !clashes,
            BadInput(format!("--out names {}, which is a folder or an input", args.out.display()))
        );
    }
    catching(|| write(&args, &request, &recordings, device))?
}

fn write(args: &Args, request: &Request, recordings: &[Recording], device: Device) -> anyhow::Result<()> {
    let samples = WINDOW_SECONDS * request.sample_rate() as usize;
    let shapes = request.describe(samples)?.shapes;
    let model = request.load(device, args.precision.into())?;
    let (extractor, tap) = args.choice.extractor();
    let files: Vec<_> = args.audio.iter().map(|path| path.to_string_lossy()).collect();
    let notes = [
        ("files", serde_json::to_string(&files)?),
        ("extractor", extractor.kind.to_string()),
        ("tap", serde_json::to_string(&tap)?),
        ("path", model.path().into()),
    ];
    let unwritable = || format!("cannot write {}", args.out.display());
    let outputs = self::outputs(&args.choice).iter().copied().zip(shapes);
    let store =
        Store::create(&args.out, outputs, recordings, notes).with_context(|| BadInput(unwritable()))?;

    let total = recordings.iter().map(|recording| recording.starts().len()).sum();
    let mut batch = Batch { model, store, samples, waveforms: Vec::new(), done: 0, total };
    for recording in recordings {
        recording.for_each_window(|window| batch.push(window))?;
    }
    batch.store.finish().with_context(unwritable)?;
    let long = recordings.iter().filter(|recording| recording.is_long()).count();
    if long > 0 {
        eprintln!(
            "note: {long} of the files outlast {WINDOW_SECONDS} s. Their `global` is a mean and their `frame` is of the \
             first {WINDOW_SECONDS} s; the `window_` tensors cover them whole"
        );
    }
    Ok(())
}

/// Gathers windows until there are enough to embed.
struct Batch {
    model: Model,
    store: Store,
    samples: usize,
    waveforms: Vec<f32>,
    done: usize,
    total: usize,
}

impl Batch {
    fn push(&mut self, window: &[f32]) -> anyhow::Result<()> {
        self.waveforms.extend_from_slice(window);
        let rows = self.waveforms.len() / self.samples;
        if rows < self.model.batch_rows() && self.done + rows < self.total {
            return Ok(());
        }
        let embeddings = self.model.embed(&Tensor::from_slice(&self.waveforms).view([rows as i64, -1]))?;
        for row in 0..rows as i64 {
            self.store
                .push(embeddings.iter().map(|output| output.get(row)))
                .context("cannot write the embeddings")?;
        }
        self.waveforms.clear();
        self.done += rows;
        if std::io::stderr().is_terminal() {
            eprint!(
                "\r{} of {} windows{}",
                self.done,
                self.total,
                if self.done == self.total { "\n" } else { "" }
            );
        }
        Ok(())
    }
}
