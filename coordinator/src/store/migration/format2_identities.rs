//! Task identities as the release with format 2 computed them.
//!
//! This works on the stored JSON and repeats that release's rules on purpose: it must give the same digests whatever
//! becomes of the settings' types.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use sedcoord_proto::{InspectResult, JobIdentity, SweepRecord, TrialIdentity};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::planner::digest;

const EXTRACTOR_SAMPLE_RATE: u64 = 16_000;

/// For each kind of task, the settings of one trial that it read, as canonical JSON.
pub(super) struct Reads {
    inspect: String,
    train: String,
    evaluate: String,
    meter: String,
}

impl Reads {
    pub fn of(settings: &Value) -> anyhow::Result<Self> {
        let (features, postprocess, metrics) =
            (&settings["features"], &settings["postprocess"], &settings["metrics"]);
        let (mut model, mut schedule) = (settings["model"].clone(), settings["train"].clone());
        ensure!(model.is_object() && schedule.is_object(), "a trial lacks its settings");
        model["signed_input"] = model["signed_input"].as_bool().unwrap_or(false).into();
        if model["pooling"].is_null() {
            let blocks = model["channels"].as_array().context("a trial has no channels")?.len();
            model["pooling"] = json!(pooling(blocks, usize::deserialize(&features["n_mels"])?));
        }
        schedule["devices"] = 1.into();

        let embedding = &settings["embedding"];
        let extractor = embedding["extractor"].as_str().and_then(|name| settings["extractors"].get(name));
        let embedding = json!(extractor.map(|extractor| json!({
            "extractor": extractor["kind"],
            "sample_rate": extractor["sample_rate"].as_u64().unwrap_or(EXTRACTOR_SAMPLE_RATE),
            "fusion": embedding["fusion"],
            "layer": embedding["layer"],
            "vector": embedding["vector"],
        })));
        let mut inspect = json!({
            "data": settings["data"],
            "pools": <[usize; 3]>::deserialize(&schedule["batch"])?.map(|share| share > 0),
            "sample_rate": features["sample_rate"],
            "clip_seconds": features["clip_seconds"],
            "classes": Vec::from_iter(postprocess["median"].as_object().into_iter().flat_map(|widths| widths.keys())),
            "weights": extractor.map(|extractor| &extractor["weights"]),
        });
        let mut train = json!({
            "features": features,
            "model": model,
            "train": schedule,
            "augment": settings["augment"],
            "postprocess": postprocess,
            "metrics": metrics,
        });
        let start = &settings["start"];
        if !start.is_null() {
            inspect["start"] = json!([start, features, settings["model"], schedule["epochs"] == 0]);
            train["start"] = json!({"classes": start["classes"]});
        }
        let evaluate = json!({
            "features": features,
            "model": model,
            "precision": schedule["precision"],
            "postprocess": postprocess,
            "metrics": metrics,
        });
        let meter = json!({
            "features": features,
            "channels": model["channels"],
            "pooling": model["pooling"],
            "gru": [model["gru_hidden"], model["gru_layers"]],
            "precision": schedule["precision"],
        });
        let canonical = |mut read: Value| {
            read["embedding"] = embedding.clone();
            read.sort_all_objects();
            read.to_string()
        };
        Ok(Self {
            inspect: canonical(inspect),
            train: canonical(train),
            evaluate: canonical(evaluate),
            meter: canonical(meter),
        })
    }

    /// For the trial at `index` in `record`. `inspections` are those that have passed, by identity.
    pub fn identity(
        &self,
        index: u32,
        record: &SweepRecord,
        inspections: &HashMap<String, InspectResult>,
    ) -> TrialIdentity {
        let inspect = digest(&["inspect", &record.submission.to_string(), &self.inspect]);
        let jobs = inspections.get(&inspect).filter(|_| record.outlook.is_some()).map(|data| {
            let numerics = record.numerics_version;
            let group = format!("{} {}", record.name, record.meter_round);
            let train = json!(["train", numerics, self.train, data.weights_digest, data.training_digest]);
            let meter =
                json!(["meter", numerics, self.meter, data.weights_digest, data.classes.len(), group]);
            JobIdentity {
                train: digest(&[&train.to_string()]),
                evaluate: digest(&["evaluate", &self.evaluate]),
                meter: digest(&[&meter.to_string()]),
            }
        });
        TrialIdentity { trial: index, inspect, jobs }
    }
}

/// The `[time, mel]` pooling of a network that states none.
fn pooling(blocks: usize, mut bands: usize) -> Vec<[usize; 2]> {
    let pool = |block: usize| {
        let left = (blocks - block) as u32;
        let even_share =
            (1..bands).find(|factor| factor.saturating_pow(left) >= bands).unwrap_or(bands).max(1);
        let mel = (even_share..=2 * even_share + 1)
            .find(|&factor| bands.is_multiple_of(factor))
            .unwrap_or(even_share);
        bands /= mel;
        [if block < 2 { 2 } else { 1 }, mel]
    };
    (0..blocks).map(pool).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sweep;

    /// The end-to-end fixtures have none of these settings. The digests are those that the release computed.
    #[test]
    fn embeddings_starting_weights_and_class_widths_are_read_as_the_release_read_them() {
        let files = [
            "extractors.ast.weights = 'w'\nembedding = { extractor = 'ast', fusion = 'frame', layer = 3 }",
            "extractors.own = { kind = 'torchscript', weights = 'w', sample_rate = 32000 }
            embedding = { extractor = 'own', fusion = 'global' }\nfeatures.n_mels = 60\nmodel.channels = [4, 4, 4]",
            "start = { weights = 'w', classes = ['b', 'a'] }\npostprocess.median = { b = 3, a = 5 }
            model = { channels = [4], pooling = [[3, 128]], signed_input = true }\ntrain.devices = 2",
        ];
        let digests = files.map(|text| {
            let settings = sweep("/lab", "a", text).trials()[0].settings.clone();
            let Reads { inspect, train, evaluate, meter } =
                Reads::of(&settings.to_compatible_json()).unwrap();
            digest(&[&inspect, &train, &evaluate, &meter])
        });
        assert_eq!(
            digests,
            [
                "f11bb08945fa196fff8929cf1fbb4f1b",
                "3067b711fe83f0308521b159e59dba5f",
                "928223c272e91e85842eaa0a58fa28da"
            ]
        );
    }
}
