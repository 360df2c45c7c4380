//! Runs a network over the cached features of a set.

use sedcoord_model::self_check::{self, Difference};
use sedcoord_model::{Crnn, Input, Path, Rows, Sizes, Weights, scaled};
use sedcoord_sweep::Settings;
use tch::{Device, Kind, Tensor};

use crate::ranks::Ranks;

/// A network's probabilities, window by window.
#[derive(Default)]
pub struct Output {
    /// `[windows][frames][classes]`.
    pub strong: Vec<f32>,
    /// `[windows][classes]`.
    pub weak: Vec<f32>,
}

/// What a network reads of some windows.
pub struct Inputs<'a> {
    pub mels: Rows<'a>,
    /// If it fuses them.
    pub embeddings: Option<Rows<'a>>,
}

/// A job's network, and how it is computed.
pub struct Engine {
    pub network: Crnn,
    pub path: Path,
    /// Why the path is the plain one although the settings ask for the tuned one.
    pub fallback: Option<String>,
    pub device: Device,
    pub ranks: Ranks,
    /// Training's batch is known to fit.
    batch_rows: usize,
}

/// The path that the settings ask for if it passes `check`, and otherwise the plain one, with the reason.
pub fn checked_path(
    settings: &Settings,
    device: Device,
    check: impl FnOnce(Path) -> Result<Difference, String>,
) -> (Path, Option<String>) {
    let wanted = Path::choose(settings.train.precision, device);
    if wanted == Path::Plain {
        return (wanted, None);
    }
    match crate::failure::catching(|| check(wanted)).unwrap_or_else(|error| Err(error.to_string())) {
        Ok(difference) => {
            tracing::debug!("the {wanted} path passes its check: {difference:?}");
            (wanted, None)
        }
        Err(cause) => {
            tracing::warn!("using the plain path, because on the {wanted} path {cause}");
            (Path::Plain, Some(cause))
        }
    }
}

impl Engine {
    /// A tuned path is first compared with the plain one, here on `device`.
    pub fn new(settings: &Settings, sizes: impl Into<Sizes> + Copy, device: Device) -> Engine {
        let (path, fallback) =
            checked_path(settings, device, |wanted| self_check::run(settings, sizes, wanted, device));
        Engine {
            network: Crnn::new(settings, sizes),
            path,
            fallback,
            device,
            ranks: Ranks::alone(device),
            batch_rows: settings.train.batch.iter().sum(),
        }
    }

    /// Shares the work with `ranks` from now on. The two paths sum different things over them, so all must take one.
    pub fn join(&mut self, ranks: Ranks) {
        if let Some(rank) =
            ranks.poll(u32::from(self.path == Path::Plain)).iter().position(|&plain| plain == 1)
            && self.path != Path::Plain
        {
            (self.path, self.fallback) = (Path::Plain, Some(format!("rank {rank} cannot use it")));
        }
        self.ranks = ranks;
    }

    /// Each rank takes its share of the windows, and gets every window's output. `progress` gets this rank's windows
    /// done and their total.
    pub fn infer(&self, weights: &Weights, inputs: &Inputs, mut progress: impl FnMut(u64, u64)) -> Output {
        let Inputs { mels, embeddings } = inputs;
        if mels.is_empty() {
            return Output::default();
        }
        let own = self.ranks.collective.rows(mels.len());
        // A rank with no share still needs the output's shape, so it computes a window and drops it.
        let (first, end) = (own.start as i64, own.end.max(own.start + 1) as i64);
        let batches = |of: &Rows| {
            Tensor::arange_start(first, end, (Kind::Int64, of.index_device()))
                .split(self.batch_rows as i64, 0)
        };
        let embeddings = embeddings.as_ref().map(|embeddings| (embeddings, batches(embeddings)));
        let (mut strong, mut weak) = (Vec::new(), Vec::new());
        for (batch, indices) in batches(mels).iter().enumerate() {
            let embeddings =
                embeddings.as_ref().map(|(embeddings, batches)| embeddings.select(&batches[batch]));
            let input = Input { features: scaled(&mels.select(indices)), embeddings };
            let prediction = self.network.predict(weights, self.path, input);
            strong.push(prediction.strong);
            weak.push(prediction.weak);
            progress(own.len().min((batch + 1) * self.batch_rows) as u64, own.len() as u64);
        }
        let [strong, weak] = [strong, weak].map(|batches| {
            let share = Tensor::cat(&batches, 0).narrow(0, 0, own.len() as i64);
            values(&self.ranks.assemble(&share, own.start, mels.len()))
        });
        Output { strong, weak }
    }
}

/// The elements of a float32 tensor, in order.
pub fn values(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.numel()];
    tensor.copy_data(&mut values, tensor.numel());
    values
}
