//! A submission's meta file: what is known of the system, and blanks for its authors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sedcoord_outputs::model;
use sedcoord_outputs::tensors::Reader;
use sedcoord_sweep::{Network, Tune};
use serde_json::{Value, json};

use crate::results::{JOULES_PER_KWH, JobEnergy, JobResults};

pub(super) struct System<'a> {
    pub label: &'a str,
    /// A run each.
    pub jobs: &'a [&'a JobResults],
    /// Of the first.
    pub model: &'a Reader,
    pub network: Network,
    /// The set that is submitted.
    pub test: &'a str,
}

impl System<'_> {
    pub fn describe(&self) -> anyhow::Result<Value> {
        let (first, origin) = (self.jobs[0], self.model.note::<Value>(model::ORIGIN)?);
        let (settings, inference) = (&first.settings, first.inference.as_ref());
        let kwh = |joules: Option<f64>| joules.map(|joules| joules / JOULES_PER_KWH);
        let inference_kwh = |baseline: bool| {
            let per_clip = inference
                .and_then(|of| if baseline { of.baseline_joules_per_clip } else { of.joules_per_clip });
            let tests = first.tests.iter();
            BTreeMap::from_iter(
                tests.map(|(name, test)| (name, kwh(per_clip.map(|each| each * test.windows as f64)))),
            )
        };
        let energies = || self.jobs.iter().map(|job| job.energy.as_ref());
        let bases = BTreeSet::from_iter(energies().map(|energy| energy.map(JobEnergy::basis)));
        let training_joules =
            mean(energies().map(|energy| energy?.train_joules)).filter(|_| bases.len() == 1);
        let runs = self.jobs.iter().map(|job| {
            let (energy, source) = job.energy.as_ref().map(|energy| (energy.train_joules, &energy.source)).unzip();
            json!({"job": job.id, "seed": job.seed, "training_kwh": kwh(energy.flatten()), "energy_source": source})
        });
        let author = json!({"lastname": null, "firstname": null, "email": null, "corresponding": true,
            "affiliation": {"abbreviation": null, "institute": null, "location": null}});
        Ok(json!({
            "submission": {"label": self.label, "name": self.label, "abbreviation": self.label, "authors": [author]},
            "system": {
                "description": {
                    "input_channels": "mono",
                    "input_sampling_rate": f64::from(settings.features.sample_rate) / 1000.0,
                    "acoustic_features": "log-mel amplitude",
                    "data_augmentation": settings.augment,
                    "machine_learning_method": ["CRNN", "mean-teacher student"],
                    "network": self.network,
                    "post-processing": match settings.postprocess.tune {
                        Tune::None => json!({"median": settings.postprocess.median}),
                        tuned => json!({"tuned_on_validation_data": tuned}),
                    },
                },
                "complexity": {
                    "total_parameters": self.trained_parameters()?,
                    "macs_per_clip": inference.map(|inference| inference.macs_per_clip),
                    "clip_seconds": settings.features.clip_seconds,
                },
                "energy_kwh": {
                    "training": kwh(training_joules),
                    "inference": inference_kwh(false),
                    "baseline_inference": inference_kwh(true),
                    "baseline_over_system": inference.and_then(|inference| inference.weight()),
                    "baseline_over_system_uncertainty": inference.and_then(|inference| inference.ratio_uncertainty),
                    "inference_source": inference.map(|inference| &inference.source),
                    "inference_device": inference.map(|inference| &inference.device),
                },
                "external_data": self.external_data(&origin)?,
                "source_code": null,
            },
            "results": {"devtest": {"desed": self.mean_scores("dev_test")}, "submitted_set": self.test},
            "runs": Vec::from_iter(runs),
            "origin": origin,
        }))
    }

    /// One network's, without a frozen extractor's.
    fn trained_parameters(&self) -> anyhow::Result<usize> {
        let is_learnt = |name: &str| {
            !["running_mean", "running_var", "num_batches_tracked"].iter().any(|end| name.ends_with(end))
        };
        let tensors = self.model.tensors()?.tensors();
        let own = tensors.iter().filter(|(name, _)| name.starts_with(model::PREFIXES[0]) && is_learnt(name));
        Ok(own.map(|(_, tensor)| tensor.shape().iter().product::<usize>()).sum())
    }

    /// All that went into the model besides DESED's own training sets.
    fn external_data(&self, origin: &Value) -> anyhow::Result<Vec<Value>> {
        let settings = &self.jobs[0].settings;
        let (data, mut used) = (&settings.data, Vec::new());
        let name = |path: &Path| path.file_name().map(|name| name.to_string_lossy().into_owned());
        if data.audioset_strong {
            used.push(json!({"use": "training data", "name": "AudioSet strong"}));
        }
        let pools = [
            ("strong", &data.strong),
            ("weak", &data.weak),
            ("unlabeled", &data.unlabeled),
            ("validation", &data.validation),
        ];
        for (pool, sources) in pools {
            let describe = |source: &sedcoord_sweep::Source| json!({"use": format!("{pool} data, named in the sweep file"), "name": name(&source.audio)});
            used.extend(sources.iter().flatten().map(describe));
        }
        if let Some((_, extractor)) = settings.embedded() {
            let weights = extractor.hub_reference().map(String::from).or(name(&extractor.weights));
            let digest: Value = self.model.note(model::EXTRACTOR_DIGEST)?;
            used.push(json!({"use": "frozen embeddings", "name": extractor.kind, "weights": weights, "blake3": digest}));
        }
        if let Some(start) = &settings.start {
            used.push(json!({"use": "starting weights", "name": name(&start.weights), "blake3": origin["start_digest"]}));
        }
        Ok(used)
    }

    /// Over the runs, under the post-processing that is submitted.
    fn mean_scores(&self, set: &str) -> Value {
        let score = |key: &str| {
            mean(self.jobs.iter().map(|job| {
                let scores = job.tests.get(set)?.networks.named()[self.network as usize].1;
                scores.get("tuned").unwrap_or(scores)[key].as_f64()
            }))
        };
        let missing_clips = self.jobs[0].tests.get(set).map(|test| test.missing_clips);
        json!({"PSDS1": score("psds1"), "PSDS2": score("psds2"), "missing_clips": missing_clips})
    }
}

/// `None` unless every value is known.
fn mean(values: impl ExactSizeIterator<Item = Option<f64>>) -> Option<f64> {
    let count = values.len() as f64;
    Some(values.sum::<Option<f64>>()? / count)
}

/// Block-style YAML that the challenge's checker reads, although it cuts every line at its first `#`.
pub(super) fn yaml(value: &Value) -> String {
    let entry = |head: String, value: &Value| match yaml(value) {
        block if block.ends_with('\n') => {
            format!("{head}\n{}", String::from_iter(block.lines().map(|line| format!("  {line}\n"))))
        }
        scalar => format!("{head} {scalar}\n"),
    };
    // These words would be read as something else than text.
    let is_keyword = |key: &str| {
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*key.to_lowercase())
    };
    let is_word = |key: &str| {
        key.starts_with(char::is_alphabetic)
            && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
            && !is_keyword(key)
    };
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let name = |key: &String| if is_word(key) { key.clone() } else { yaml(&key.as_str().into()) };
            entries.iter().map(|(key, value)| entry(format!("{}:", name(key)), value)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| entry("-".into(), item)).collect()
        }
        // YAML 1.1 takes `1e-7` for text, and `1` for a whole number.
        Value::Number(number) if number.is_f64() => {
            let digits = number.as_f64().unwrap_or_default().to_string();
            if digits.contains('.') { digits } else { digits + ".0" }
        }
        other => other.to_string().replace('#', "\\u0023"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_keep_their_kind() {
        let value =
            json!({"system": {"no": "a: b # c", "energy": [1e-7, 2.0, 3, {"source": null}], "others": []}});
        let lines = [
            "system:",
            "  \"no\": \"a: b \\u0023 c\"",
            "  energy:",
            "    - 0.0000001",
            "    - 2.0",
            "    - 3",
            "    -",
            "      source: null",
            "  others: []\n",
        ];
        assert_eq!(yaml(&value), lines.join("\n"));
    }
}
