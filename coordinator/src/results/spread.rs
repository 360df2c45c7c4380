//! Figures over a trial's seeds.

use std::collections::BTreeMap;

use sedcoord_proto::{NetworkScores, OverallScores};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::energy::PSDS_KEYS;
use super::{Inference, Networks, overall};

/// A figure over a trial's seeds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// The mean.
    pub mean: f64,
    /// The sample standard deviation; `null` for one seed.
    pub deviation: Option<f64>,
    /// The seeds that have the figure.
    pub count: usize,
    /// For an energy-weighted score, half the width of the 95% interval that the meter gives the mean. The seeds
    /// share one reading, so its error is no part of `deviation`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertainty: Option<f64>,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
        let count = values.len();
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (count > 0).then(|| Self {
            mean,
            deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            count,
            uncertainty: None,
        })
    }

    /// The spread of EW-PSDS, from the seeds' PSDS.
    fn weighted(psds: &[f64], inference: &Inference) -> Option<Self> {
        let weight = inference.weight()?;
        let spread = Self::of(psds.iter().map(|psds| psds * weight))?;
        let uncertainty = inference.ratio_uncertainty.map(|half_width| spread.mean / weight * half_width);
        Some(Self { uncertainty, ..spread })
    }
}

/// A scores object with a [`Spread`] in the place of each overall score.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Spreads {
    /// One score.
    Score(Spread),
    /// The object itself, or one inside it such as `tuned`. A list takes less than half the memory of a map, and a
    /// sweep can have tens of thousands of these.
    Group(#[serde(serialize_with = "as_map", deserialize_with = "from_map")] Vec<(String, Spreads)>),
    /// No seed has it.
    #[default]
    Unknown,
}

fn as_map<S: Serializer>(entries: &[(String, Spreads)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

fn from_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Spreads)>, D::Error> {
    Ok(Vec::from_iter(BTreeMap::deserialize(deserializer)?))
}

impl Spreads {
    /// The score called `key`.
    pub fn score(&self, key: &str) -> Option<Spread> {
        if let Self::Score(spread) = self.get(key)? { Some(*spread) } else { None }
    }

    /// The scores under the tuned post-processing, if there is one.
    pub fn tuned(&self) -> Option<&Self> {
        self.get("tuned").filter(|tuned| tuned.is_scored())
    }

    /// Whether any seed has been scored.
    pub fn is_scored(&self) -> bool {
        matches!(self, Self::Group(_))
    }

    fn get(&self, key: &str) -> Option<&Self> {
        let Self::Group(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn insert(&mut self, dotted_name: &str, spread: Option<Spread>) {
        *dotted_name.split('.').fold(self, Self::entry) = spread.map_or(Self::Unknown, Self::Score);
    }

    /// The group's entry called `key`, which is added if need be.
    fn entry(&mut self, key: &str) -> &mut Self {
        if !self.is_scored() {
            *self = Self::Group(Vec::new());
        }
        let Self::Group(entries) = self else { unreachable!("it was just made a group") };
        let place = entries.iter().position(|(name, _)| name == key).unwrap_or(entries.len());
        if place == entries.len() {
            entries.push((key.into(), Self::Unknown));
        }
        &mut entries[place].1
    }
}

/// One network's overall scores by dotted name, each with a value for every seed that has it.
#[derive(Default)]
pub(super) struct Samples(BTreeMap<String, Vec<f64>>);

impl Samples {
    fn add(&mut self, seed: Option<&OverallScores>) {
        for (name, value) in seed.into_iter().flat_map(overall::entries) {
            match self.0.get_mut(name) {
                Some(values) => values.extend(value),
                None => drop(self.0.insert(name.into(), Vec::from_iter(value))),
            }
        }
    }

    fn spreads(self, inference: Option<&Inference>) -> Spreads {
        let mut spreads = Spreads::Unknown;
        for (name, values) in self.0 {
            spreads.insert(&name, Spread::of(values.iter().copied()));
            let (group, key) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
            if PSDS_KEYS.contains(&key) {
                let weighted = inference.and_then(|inference| Spread::weighted(&values, inference));
                spreads.insert(&format!("{group}ew_{key}"), weighted);
            }
        }
        spreads
    }
}

impl Networks<Samples> {
    pub(super) fn add(&mut self, seed: Option<&NetworkScores>) {
        if let Some(Networks { student, teacher }) = seed.map(overall::of) {
            self.student.add(student.as_deref());
            self.teacher.add(teacher.as_deref());
        }
    }

    pub(super) fn spreads(self, inference: Option<&Inference>) -> Networks<Spreads> {
        self.map(|samples| samples.spreads(inference))
    }
}
