//! Everything that another attempt needs to carry on after an epoch as if nothing had happened.

use std::path::Path;

use sedcoord_model::training::{Adam, State};
use sedcoord_model::{Crnn, Weights};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::model_file::{Both, add_weights, read_weights};
use crate::tensor_file::{Format, Reader, Writer};

const FORMAT: Format = Format { name: "checkpoint", version: 1 };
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
    #[serde(default)]
    pub data_seconds: f64,
}

/// What has happened so far.
#[derive(Default)]
pub struct History {
    pub curve: Vec<Epoch>,
    /// The weights after [`History::best_epoch`].
    pub best: Option<Both<Weights>>,
}

impl History {
    /// Of equal objectives the latest, which has trained longest.
    pub fn best_epoch(&self) -> Option<(u32, f64)> {
        let validated = self.curve.iter().filter_map(|epoch| Some((epoch.epoch, epoch.objective?)));
        validated.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn add(&mut self, epoch: Epoch, state: &State) {
        self.curve.push(epoch);
        if self.best_epoch().is_some_and(|(best, _)| best == epoch.epoch) {
            self.best = Some([&state.student, &state.teacher].map(Weights::snapshot));
        }
    }
}

pub fn save(path: &Path, network: &Crnn, state: &State, history: &History) -> anyhow::Result<()> {
    let mut file = Writer::new(&FORMAT);
    file.note("curve", &history.curve);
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
    let mut history = History { curve: file.note("curve")?, best: None };
    history.best = history.best_epoch().map(|_| read_weights(&file, BEST, network, device)).transpose()?;
    Ok((State { student, teacher, adam }, history))
}
