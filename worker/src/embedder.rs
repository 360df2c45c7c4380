//! A trial's extractor: checking its weights, and running it as the network's fusion wants it.

use std::fs::File;

use anyhow::{Context, ensure};
use sedcoord_data::{Digest, ExtractorFacts};
use sedcoord_extractors::{Model, Output, Request};
use sedcoord_model::{EmbeddingShape, Sizes, aligned};
use sedcoord_sweep::{Fusion, Settings};
use tch::{Device, Kind, Tensor};

use crate::failure::BadInput;
use crate::link;

/// The type that embeddings are stored in. Those that are not stored are rounded alike, so the two agree.
pub const KIND: Kind = Kind::Half;
/// The most values that one window's embedding may have. AST's tokens are 0.9 million.
const MAX_VALUES: usize = 1 << 28;

/// The weights that some settings name, found on this machine.
pub struct Located<'a> {
    /// This covers the file's contents, and any settings beside it that change the embeddings.
    pub digest: Digest,
    request: Request,
    settings: &'a Settings,
    fusion: Fusion,
}

impl<'a> Located<'a> {
    /// `None` if the network fuses nothing. Weights on the Hub are downloaded if need be.
    pub fn find(settings: &'a Settings) -> anyhow::Result<Option<Self>> {
        Self::find_again(settings, None)
    }

    /// Like [`Located::find`], for weights whose digest was `recorded` by a model or an inspection. If that is the
    /// digest of the file alone, the embeddings were made with the default configuration, and so they are again.
    pub fn find_again(settings: &'a Settings, recorded: Option<Digest>) -> anyhow::Result<Option<Self>> {
        let Some((embedding, extractor)) = settings.embedded() else { return Ok(None) };
        let output = match embedding.fusion {
            Fusion::Global => Output::Global,
            Fusion::Frame => Output::Frames,
            Fusion::Pool1d | Fusion::Interpolate => Output::Timeline,
        };
        // A slow download must not be taken for a stall.
        sedcoord_extractors::locate(extractor, link::repeat_progress)?;
        let mut request = Request::of_weights_alone(extractor, embedding.tap(), &[output])?;
        let unreadable = || BadInput(format!("cannot read the weights {}", request.file().display()));
        ensure!(request.file().is_file(), unreadable());
        let mut digest = File::open(request.file()).and_then(Digest::of_reader).with_context(unreadable)?;
        if recorded != Some(digest) {
            request = request.configured(extractor)?;
        }
        let configuration = request.configuration();
        if !configuration.is_empty() {
            digest = Digest::of(format!("{digest}{configuration}").as_bytes());
        }
        Ok(Some(Located { digest, request, settings, fusion: embedding.fusion }))
    }

    /// Checks that the file holds the network that it should.
    pub fn inspect(&self) -> anyhow::Result<ExtractorFacts> {
        let description =
            self.request.describe(self.settings.features.samples_at(self.request.sample_rate()))?;
        let shape = &description.shapes[0];
        let (width, steps) = (shape[0] as usize, shape.get(1).map_or(1, |&steps| steps as usize));
        let stored = EmbeddingShape { fusion: self.fusion, width, steps };
        let [rows, columns] = stored.aligned_size(self.settings.geometry().output_frames);
        let too_large =
            || format!("an embedding of {rows} × {columns} is over the limit of {MAX_VALUES} values");
        ensure!(rows * columns <= MAX_VALUES, BadInput(too_large()));
        Ok(ExtractorFacts { digest: self.digest, width, steps, macs: description.macs })
    }

    /// The extractor on `device`. `facts` are what inspection found.
    pub fn load(&self, facts: &ExtractorFacts, device: Device) -> anyhow::Result<Embedder> {
        let frames = self.settings.geometry().output_frames;
        let shape = EmbeddingShape { fusion: self.fusion, width: facts.width, steps: facts.steps };
        Ok(Embedder {
            model: self.request.load(device, self.settings.train.precision)?,
            sample_rate: self.request.sample_rate(),
            shape,
            frames,
            device,
        })
    }
}

/// Those of the network that `settings` describe, given what inspection found of its extractor.
pub fn sizes(settings: &Settings, classes: usize, extractor: Option<&ExtractorFacts>) -> Sizes {
    let embedding = settings.embedding.as_ref().zip(extractor).map(|(embedding, facts)| EmbeddingShape {
        fusion: embedding.fusion,
        width: facts.width,
        steps: facts.steps,
    });
    Sizes { classes, embedding }
}

/// From waveforms to the embeddings that a network reads.
pub struct Embedder {
    /// Of the waveforms that it takes, in hertz.
    pub sample_rate: u32,
    model: Model,
    shape: EmbeddingShape,
    frames: usize,
    device: Device,
}

impl Embedder {
    /// How it computes.
    pub fn path(&self) -> &str {
        self.model.path()
    }

    /// How many windows are worth embedding at once.
    pub fn batch_rows(&self) -> usize {
        self.model.batch_rows()
    }

    /// From `[rows, samples]`, any number of them, to contiguous `[rows, steps, width]` of [`KIND`] on the device.
    pub fn embed(&self, waveforms: &Tensor) -> anyhow::Result<Tensor> {
        let batches = waveforms.to(self.device).split(self.batch_rows() as i64, 0);
        let batches =
            batches.iter().map(|batch| self.embed_batch(batch)).collect::<anyhow::Result<Vec<_>>>()?;
        let embeddings = Tensor::cat(&batches, 0).contiguous();
        let overflows = embeddings.isinf().any().int64_value(&[]) != 0;
        ensure!(
            !overflows,
            BadInput("the extractor gives values past 65504, too large for half precision".into())
        );
        Ok(embeddings)
    }

    fn embed_batch(&self, waveforms: &Tensor) -> anyhow::Result<Tensor> {
        let output = self.model.embed(waveforms)?.remove(0);
        let embeddings = aligned(&output, self.shape.fusion, self.frames).to_kind(KIND);
        let (size, expected) =
            (embeddings.size(), self.shape.aligned_size(self.frames).map(|size| size as i64));
        let changed =
            || format!("the extractor gave {:?} for a window, and {expected:?} when inspected", &size[1..]);
        ensure!(size[1..] == expected, BadInput(changed()));
        Ok(embeddings)
    }
}

/// Waveforms of one length, as `[rows, samples]`.
pub fn stacked(waveforms: &[Vec<f32>]) -> Tensor {
    Tensor::from_slice(&waveforms.concat()).view([waveforms.len() as i64, -1])
}
