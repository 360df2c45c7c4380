//! Frozen networks that turn waveforms into embeddings: PANNs' Cnn14, AST, and any TorchScript file.
//!
//! ```no_run
//! use sedcoord_extractors::{Output, Request};
//! use sedcoord_sweep::{Extractor, ExtractorKind, Precision, Tap};
//! use tch::{Device, Kind, Tensor};
//!
//! let extractor = Extractor { kind: ExtractorKind::Ast, weights: "ast.pth".into(), sample_rate: None };
//! let request = Request::new(&extractor, Tap::default(), &[Output::Global])?;
//! assert_eq!(request.describe(160_000)?.shapes, [vec![768]]);
//! let model = request.load(Device::Cpu, Precision::Auto)?;
//! let embeddings = model.embed(&Tensor::zeros([4, 160_000], (Kind::Float, Device::Cpu)))?;
//! assert_eq!(embeddings[0].size(), [4, 768]);
//! # Ok::<(), sedcoord_extractors::Error>(())
//! ```
//!
//! Failures of libtorch or of the device are panics, as they are in `tch`.

mod ast;
mod cnn14;
mod format;
mod front_end;
mod layers;
mod locate;
mod script;
mod state_dict;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

pub use locate::locate;
use sedcoord_sweep::{Extractor, ExtractorKind, Precision, Tap};
pub use state_dict::StateDict;
use tch::{Device, Kind, Tensor};

use crate::layers::Backend;

/// Rounding to bfloat16 moves an embedding by under 1% of its length.
const SELF_CHECK_TOLERANCE: f64 = 0.05;

/// Why an extractor cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings or the weights are wrong, and trying again will not help.
    #[error("{0}")]
    Input(String),
    /// The network, the disk or the device failed.
    #[error("{0}")]
    Machine(String),
}

impl Error {
    fn in_file(path: &Path, problem: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: {problem}", path.display()))
    }

    fn advising(self, advice: &str) -> Error {
        match self {
            Error::Input(problem) => Error::Input(format!("{problem}; {advice}")),
            machine => machine,
        }
    }
}

/// The result of everything here that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// How the built-in extractors are to compute on `device`, such as `tuned bf16`. Their rounding depends on this.
pub fn path(precision: Precision, device: Device) -> String {
    Backend::choose(precision, device).to_string()
}

/// A kind of embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// `[rows, E]`: one vector for the clip.
    Global,
    /// `[rows, E, S]`: the layer's whole sequence. AST's is its 1 214 tokens, which are not in the order of time.
    Frames,
    /// `[rows, E, S]`: columns that are in the order of time and evenly cover the clip. For AST they are the patches
    /// that hold audio, averaged over frequency; for the others this is [`Output::Frames`].
    Timeline,
}

/// What an extractor gives and costs for one clip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// `[E]` or `[E, S]`, for each output asked for.
    pub shapes: Vec<Vec<i64>>,
    /// Multiply-accumulates of convolutions, matrix products and mel bands. A TorchScript file need not tell.
    pub macs: Option<u64>,
}

/// An extractor whose weights are on this machine, and what is wanted of it.
#[derive(Clone, Debug)]
pub struct Request {
    kind: ExtractorKind,
    file: PathBuf,
    sample_rate: u32,
    tap: Tap,
    outputs: Vec<Output>,
    ast: ast::Config,
}

impl Request {
    /// Checks the settings, [`locate`]s the weights, which may download them, and reads their configuration.
    ///
    /// # Panics
    /// If `outputs` is empty.
    pub fn new(extractor: &Extractor, tap: Tap, outputs: &[Output]) -> Result<Request> {
        Request::of_weights_alone(extractor, tap, outputs)?.configured(extractor)
    }

    /// Like [`Request::new`], but the files beside the weights are not read.
    pub fn of_weights_alone(extractor: &Extractor, tap: Tap, outputs: &[Output]) -> Result<Request> {
        assert!(!outputs.is_empty(), "an extractor is asked for something");
        extractor.check(tap).map_err(Error::Input)?;
        Ok(Request {
            kind: extractor.kind,
            file: locate(extractor, || ())?,
            sample_rate: extractor.rate(),
            tap,
            outputs: outputs.to_vec(),
            ast: ast::Config::default(),
        })
    }

    /// Follows the configuration that `transformers` saved beside an AST. Other weights have none.
    pub fn configured(mut self, extractor: &Extractor) -> Result<Request> {
        if self.kind == ExtractorKind::Ast && ast::is_from_transformers(&self.file) {
            self.ast = ast::Config::beside(extractor, &self.file)?;
        }
        Ok(self)
    }

    /// The file of weights.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// What the embeddings depend on besides [`Request::file`] and the settings. It is empty unless a configuration
    /// beside the weights departs from the defaults.
    pub fn configuration(&self) -> String {
        self.ast.identity()
    }

    /// The rate in hertz of the waveforms that it takes.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// Checks the file, and describes the result for a clip of `samples`. Only names and shapes are read, except
    /// that a TorchScript file is run once on the CPU.
    pub fn describe(&self, samples: usize) -> Result<Description> {
        match self.kind {
            ExtractorKind::Panns => Ok(cnn14::Checkpoint::open(self)?.describe(samples as i64)),
            ExtractorKind::Ast => Ok(ast::Checkpoint::open(self)?.describe(samples as i64)),
            ExtractorKind::Torchscript => script::Script::load(self, Device::Cpu)?.describe(samples as i64),
        }
    }

    /// Reads as much of the network as the outputs need onto `device`. The fused kernels are first compared with
    /// libtorch's operations there, which take their place if they disagree.
    pub fn load(&self, device: Device, precision: Precision) -> Result<Model> {
        let mut backend = Backend::choose(precision, device);
        if backend.tuned && self.kind != ExtractorKind::Torchscript && !self.agrees_with_plain(backend)? {
            tracing::warn!(
                "the extractor's {backend} path fails or disagrees with the plain one, which is used instead"
            );
            backend.tuned = false;
        }
        self.load_on(backend)
    }

    /// The first few layers use every kernel that the later ones do.
    fn agrees_with_plain(&self, backend: Backend) -> Result<bool> {
        let (few, depth) = match self.kind {
            ExtractorKind::Panns => (4, cnn14::Checkpoint::open(self)?.depth),
            _ => (2, self.tap.layer.unwrap_or(self.ast.layers)),
        };
        let tap = Tap { layer: Some(depth.min(few)), ..Tap::default() };
        let shallow = Request { tap, outputs: vec![Output::Frames], ..self.clone() };
        let chirp =
            (Tensor::arange(16_000, (Kind::Float, Device::Cpu)).square() * 9e-5).sin().unsqueeze(0) * 0.3;
        let embed = |backend| Ok(shallow.load_on(backend)?.embed(&chirp)?.remove(0));
        let plain: Tensor = embed(backend.exact())?;
        // A kernel that cannot be compiled for this GPU is a panic.
        let tuned: std::thread::Result<Result<Tensor>> = catch_unwind(AssertUnwindSafe(|| embed(backend)));
        let Ok(tuned) = tuned else { return Ok(false) };
        let norm = |tensor: &Tensor| tensor.norm().double_value(&[]);
        Ok(tuned.is_ok_and(|tuned| norm(&(tuned - &plain)) <= SELF_CHECK_TOLERANCE * norm(&plain)))
    }

    /// Like [`Request::load`], but by libtorch's own operations in `kind` whether or not the device is quick at it.
    /// This shows what a precision costs in accuracy on a machine that would not choose it.
    pub fn load_plain(&self, device: Device, kind: Kind) -> Result<Model> {
        self.load_on(Backend { device, kind, tuned: false })
    }

    fn load_on(&self, backend: Backend) -> Result<Model> {
        let (network, path): (Box<dyn Network>, _) = match self.kind {
            ExtractorKind::Panns => {
                (Box::new(cnn14::Checkpoint::open(self)?.load(backend)?), backend.to_string())
            }
            ExtractorKind::Ast => {
                (Box::new(ast::Checkpoint::open(self)?.load(backend)?), backend.to_string())
            }
            ExtractorKind::Torchscript => {
                (Box::new(script::Script::load(self, backend.device)?), "script".into())
            }
        };
        Ok(Model { network, path, file: self.file.clone(), device: backend.device })
    }
}

trait Network: Send {
    /// The outputs asked for, in any floating type.
    fn embed(&self, waveforms: &Tensor) -> Result<Vec<Tensor>>;
}

/// An extractor on a device.
pub struct Model {
    network: Box<dyn Network>,
    path: String,
    file: PathBuf,
    device: Device,
}

impl Model {
    /// How it computes, such as `tuned bf16` or `plain f32`. The embeddings' rounding depends on this.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// How many clips of ten seconds are worth giving [`Model::embed`] at once. Memory grows with the count.
    pub fn batch_rows(&self) -> usize {
        if self.device.is_cuda() { 32 } else { 8 }
    }

    /// Embeds float32 `[rows, samples]` waveforms in ±1. The result is a float32 tensor on the model's device for each
    /// output asked for, in that order. Sequences may be strided: `transpose(1, 2)` is the usual order in memory.
    pub fn embed(&self, waveforms: &Tensor) -> Result<Vec<Tensor>> {
        assert!(waveforms.dim() == 2 && waveforms.numel() > 0, "waveforms are [rows, samples]");
        let _frozen = tch::no_grad_guard();
        let outputs = self.network.embed(&waveforms.to(self.device))?;
        let outputs: Vec<Tensor> = outputs.iter().map(|output| output.to_kind(Kind::Float)).collect();
        if outputs.iter().any(|output| !is_finite(output)) {
            return Err(Error::in_file(&self.file, "it gives embeddings that are NaN or infinite"));
        }
        Ok(outputs)
    }
}

fn is_finite(tensor: &Tensor) -> bool {
    tensor.sum(Kind::Float).double_value(&[]).is_finite()
}
