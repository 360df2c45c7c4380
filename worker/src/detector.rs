//! One network from waveforms to frame scores, with nothing cached.

use std::cell::RefCell;

use sedcoord_audio::Windowing;
use sedcoord_data::Recording;
use sedcoord_model::{Crnn, FrontEnd, Input, Path, Weights, scaled};
use sedcoord_native::cuda::Replay;
use sedcoord_sweep::Features;
use tch::{Device, Tensor};

use crate::embedder::{Embedder, stacked};
use crate::inference::values;

pub struct Detector {
    pub network: Crnn,
    weights: Weights,
    embedder: Option<Embedder>,
    front_end: FrontEnd,
    features: Features,
    path: Path,
    device: Device,
    replay: RefCell<Replay>,
}

/// Windows as `[rows, samples]`.
pub struct Waveforms {
    for_features: Tensor,
    /// Absent unless there is an extractor, and it has a rate of its own.
    for_extractor: Option<Tensor>,
}

impl From<Tensor> for Waveforms {
    fn from(for_features: Tensor) -> Waveforms {
        Waveforms { for_features, for_extractor: None }
    }
}

impl Waveforms {
    /// Those of `parts`, one after another. There must be one.
    pub fn joined(parts: &[Waveforms]) -> Waveforms {
        let for_extractor: Option<Vec<_>> = parts.iter().map(|part| part.for_extractor.as_ref()).collect();
        Waveforms {
            for_features: Tensor::cat(&Vec::from_iter(parts.iter().map(|part| &part.for_features)), 0),
            for_extractor: for_extractor.map(|parts| Tensor::cat(&parts, 0)),
        }
    }

    pub fn rows(&self) -> usize {
        self.for_features.size()[0] as usize
    }

    /// A copy on `device` of the windows at `rows`.
    pub fn select(&self, rows: impl Iterator<Item = usize>, device: Device) -> Waveforms {
        let rows = Tensor::from_slice(&Vec::from_iter(rows.map(|row| row as i64)));
        let select = |waveforms: &Tensor| waveforms.index_select(0, &rows).to(device);
        Waveforms {
            for_features: select(&self.for_features),
            for_extractor: self.for_extractor.as_ref().map(select),
        }
    }
}

impl Detector {
    /// `embedder` is there if `network` fuses an embedding. The weights and the embedder are on one device.
    pub fn new(
        features: &Features,
        network: Crnn,
        weights: Weights,
        embedder: Option<Embedder>,
        path: Path,
    ) -> Self {
        let device = weights.parameters.device();
        let front_end = FrontEnd::new(features, path, device);
        let replay = Replay::new(front_end.is_fused() && network.is_fused(path, device)).into();
        Detector { network, weights, embedder, front_end, features: features.clone(), path, device, replay }
    }

    /// Decodes the first windows of a recording, up to `most`, into the host's memory.
    pub fn decode(&self, recording: &Recording, most: usize) -> sedcoord_data::Result<Waveforms> {
        let at = |sample_rate| {
            let mut windows = Vec::new();
            // An error of `None` only ends the decoding.
            let keep = |window| {
                windows.push(window);
                if windows.len() < most { Ok(()) } else { Err(None) }
            };
            match recording.for_each_window(Windowing::for_training(&self.features), sample_rate, keep) {
                Err(Some(error)) => Err::<_, sedcoord_data::Error>(error),
                Err(None) | Ok(()) => Ok(stacked(&windows)),
            }
        };
        Ok(Waveforms {
            for_features: at(self.features.sample_rate)?,
            for_extractor: self.extractor_rate().map(at).transpose()?,
        })
    }

    /// The rate of its extractor, if it has one with a rate of its own.
    pub fn extractor_rate(&self) -> Option<u32> {
        self.embedder
            .as_ref()
            .map(|embedder| embedder.sample_rate)
            .filter(|&rate| rate != self.features.sample_rate)
    }

    /// A batch on the device, from the same windows at several rates, which must include those that it takes.
    pub fn choose(&self, by_rate: &[(u32, Tensor)]) -> Waveforms {
        let at = |wanted| {
            by_rate.iter().find(|(rate, _)| *rate == wanted).expect("the rate is there").1.to(self.device)
        };
        Waveforms {
            for_features: at(self.features.sample_rate),
            for_extractor: self.extractor_rate().map(at),
        }
    }

    /// `[windows][frames][classes]` for one batch on the device. It returns with the device idle.
    pub fn scores(&self, batch: &Waveforms) -> anyhow::Result<Vec<f32>> {
        let for_extractor = batch.for_extractor.as_ref().unwrap_or(&batch.for_features);
        let mut inputs = vec![batch.for_features.shallow_clone()];
        inputs.extend(self.embedder.as_ref().map(|embedder| embedder.embed(for_extractor)).transpose()?);
        Ok(values(&self.replay.borrow_mut().run(&inputs, |inputs| {
            let input = Input {
                features: scaled(&self.front_end.mels(&inputs[0])),
                embeddings: inputs.get(1).map(Tensor::shallow_clone),
            };
            self.network.predict(&self.weights, self.path, input).strong
        })))
    }

    /// Whether batches of a repeated size now run as one CUDA graph.
    pub fn is_recorded(&self) -> bool {
        self.replay.borrow().is_recorded()
    }

    /// Launches its operations one by one from now on.
    pub fn forgo_graph(&self) {
        self.replay.replace(Replay::new(false));
    }

    /// How its extractor computes, if it has one.
    pub fn extractor_path(&self) -> Option<&str> {
        self.embedder.as_ref().map(Embedder::path)
    }
}
