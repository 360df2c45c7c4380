//! Everything that another attempt needs to carry on after a step as if nothing had happened.

use std::path::Path;

use anyhow::ensure;
use sedcoord_data::Digest;
use sedcoord_model::training::{Adam, State};
use sedcoord_model::{Crnn, Weights};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tch::{Device, Tensor};

use crate::model_file::{Both, add_weights, read_weights};
use crate::tensor_file::{Format, Reader, Writer};

const FORMAT: Format = Format { name: "checkpoint", version: 2 };
const MOMENTS: [&str; 2] = ["adam.first_moment.", "adam.second_moment."];
const BEST: &str = "best.";

/// A line of the training curve. Losses are means over the epoch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Epoch {
    /// From 1.
    pub epoch: u32,
    pub strong_loss: f64,
    pub weak_loss: f64,
    pub strong_consistency: f64,
    pub weak_consistency: f64,
    /// The value of `train.select`, if the epoch was validated.
    pub objective: Option<f64>,
    pub seconds: f64,
    /// The part of `seconds` spent inside steps.
    pub step_seconds: f64,
    /// The part of `step_seconds` spent reading features and embeddings that do not stay on the device.
    pub data_seconds: f64,
}

/// The epoch that is under way. It may have all of its steps, and lack only its validation.
#[derive(Default, Serialize, Deserialize)]
pub struct Unfinished {
    pub steps: u64,
    /// Those steps' share of the epoch's line.
    pub line: Epoch,
}

/// What has happened so far.
#[derive(Default)]
pub struct History {
    pub curve: Vec<Epoch>,
    pub unfinished: Unfinished,
    /// The weights after [`History::best_epoch`].
    pub best: Option<Both<Weights>>,
}

impl History {
    /// Of equal objectives the latest, which has trained longest.
    pub fn best_epoch(&self) -> Option<(u32, f64)> {
        let validated = self.curve.iter().filter_map(|epoch| Some((epoch.epoch, epoch.objective?)));
        validated.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The number of the epoch that is under way, counted from 1.
    pub fn epoch(&self) -> u32 {
        self.curve.len() as u32 + 1
    }

    /// The steps taken in all.
    pub fn steps(&self, epoch_steps: u64) -> u64 {
        self.curve.len() as u64 * epoch_steps + self.unfinished.steps
    }

    /// Ends the epoch that is under way, and returns its line.
    pub fn finish_epoch(&mut self, objective: Option<f64>, state: &State) -> Epoch {
        let line = Epoch { epoch: self.epoch(), objective, ..std::mem::take(&mut self.unfinished).line };
        self.curve.push(line);
        if self.best_epoch().is_some_and(|(best, _)| best == line.epoch) {
            self.best = Some([&state.student, &state.teacher].map(Weights::snapshot));
        }
        line
    }
}

pub fn save(path: &Path, network: &Crnn, state: &State, history: &History) -> anyhow::Result<()> {
    let mut file = Writer::new(&FORMAT);
    file.note("curve", &history.curve);
    file.note("unfinished_epoch", &history.unfinished);
    file.note("checksum", &checksum(network, state, history));
    add_weights(&mut file, "", network, [&state.student, &state.teacher]);
    if let Some(best) = &history.best {
        add_weights(&mut file, BEST, network, best.each_ref());
    }
    for (prefix, moment) in MOMENTS.into_iter().zip([&state.adam.first_moment, &state.adam.second_moment]) {
        for (name, tensor) in network.named_parameters(&moment.to(Device::Cpu)) {
            file.add(format!("{prefix}{name}"), &tensor);
        }
    }
    file.save(path)
}

pub fn load(path: &Path, network: &Crnn, device: Device) -> anyhow::Result<(State, History)> {
    let file = Reader::open(path, &FORMAT)?;
    let [student, teacher] = read_weights(&file, "", network, device)?;
    let moment = |prefix| {
        let moment = Tensor::zeros_like(&student.parameters);
        file.fill(prefix, network.named_parameters(&moment))?;
        anyhow::Ok(moment)
    };
    let adam = Adam { first_moment: moment(MOMENTS[0])?, second_moment: moment(MOMENTS[1])? };
    let mut history =
        History { curve: file.note("curve")?, unfinished: file.note("unfinished_epoch")?, best: None };
    history.best = history.best_epoch().map(|_| read_weights(&file, BEST, network, device)).transpose()?;
    let state = State { student, teacher, adam };
    let is_intact = file.note::<Digest>("checksum")? == checksum(network, &state, &history);
    ensure!(is_intact, "{} fails its checksum", path.display());
    Ok((state, history))
}

/// It is of the values and not of the file, so it also shows that they were read as they were meant.
fn checksum(network: &Crnn, state: &State, history: &History) -> Digest {
    let mut digests = Vec::new();
    let mut add = |(_, tensor): (&str, Tensor)| {
        let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
        tensor.copy_data_u8(&mut bytes, tensor.numel());
        digests.push(Digest::of(&bytes));
    };
    for weights in [&state.student, &state.teacher].into_iter().chain(history.best.iter().flatten()) {
        network.named(&weights.to(Device::Cpu)).for_each(&mut add);
    }
    for moment in [&state.adam.first_moment, &state.adam.second_moment] {
        network.named_parameters(&moment.to(Device::Cpu)).for_each(&mut add);
    }
    Digest::of(json!([digests, history.curve, history.unfinished]).to_string().as_bytes())
}
