//! A job's student and teacher on disk, under the recipe's tensor names.

use std::path::Path;

use sedcoord_data::{Digest, Manifest, Recording, SeenAudio, Set};
use sedcoord_metrics::PostProcess;
use sedcoord_model::{Crnn, Weights};
use sedcoord_outputs::model::{
    CLASSES, EXTRACTOR_DIGEST, FORMAT, ORIGIN, PREFIXES, SEEN_AUDIO, SETTINGS, TUNED,
};
use sedcoord_sweep::Settings;
use serde_json::{Value, json};
use tch::{Device, Tensor};

use crate::tensor_file::{Reader, Writer};

/// Something of the student's, then the same of the teacher's.
pub type Both<T> = [T; 2];

pub struct Model {
    pub weights: Both<Weights>,
    /// The post-processing that was tuned on validation data, if that was asked for.
    pub tuned: Both<Option<PostProcess>>,
}

/// What a model file says of its networks.
pub struct Notes {
    pub settings: Settings,
    pub classes: Vec<String>,
    /// Of the weights of the extractor that they were trained with.
    pub extractor_digest: Option<Digest>,
    pub tuned: Both<Option<PostProcess>>,
}

impl Notes {
    /// `None` if sedcoord did not write the file.
    pub fn read(path: &Path) -> anyhow::Result<Option<Notes>> {
        let Some(file) = Reader::open_if_ours(path, &FORMAT)? else { return Ok(None) };
        Ok(Some(Notes {
            settings: file.note(SETTINGS)?,
            classes: file.note(CLASSES)?,
            extractor_digest: file.note(EXTRACTOR_DIGEST)?,
            tuned: file.note(TUNED)?,
        }))
    }
}

/// The audio that the model in the file at `path` has seen, if that can be known. `manifest` is the data of a job that
/// is to start from it, and does not name that start yet.
pub fn seen_audio(path: &Path, manifest: &Manifest) -> anyhow::Result<Option<SeenAudio>> {
    let Some(file) = Reader::open_if_ours(path, &FORMAT)? else { return Ok(None) };
    if let Some(seen) = file.optional_note(SEEN_AUDIO)? {
        return Ok(Some(seen));
    }
    // The first release recorded one digest of all the data, which tells only if that was this job's data too.
    let origin = file.optional_note::<Value>(ORIGIN)?.unwrap_or_default();
    Ok((origin["training_digest"] == json!(manifest.training_digest())).then(|| manifest.seen_audio(true)))
}

impl Model {
    /// `steps` is how many training steps the weights have had.
    pub fn save(
        &self,
        path: &Path,
        network: &Crnn,
        settings: &Settings,
        manifest: &Manifest,
        steps: u64,
    ) -> anyhow::Result<()> {
        let mut file = Writer::new(&FORMAT);
        file.note(SETTINGS, &settings.for_model_file());
        file.note(SEEN_AUDIO, &manifest.seen_audio(settings.train.epochs > 0));
        file.note(CLASSES, &manifest.classes);
        file.note(EXTRACTOR_DIGEST, &manifest.extractor.map(|extractor| extractor.digest));
        file.note(TUNED, &self.tuned);
        file.note(ORIGIN, &origin(manifest));
        add_weights(&mut file, "", network, self.weights.each_ref());
        // They have no effect, but PyTorch's batch norms expect them.
        for (prefix, block) in PREFIXES
            .iter()
            .flat_map(|prefix| (0..settings.model.channels.len()).map(move |block| (prefix, block)))
        {
            file.add(
                format!("{prefix}cnn.cnn.batchnorm{block}.num_batches_tracked"),
                &Tensor::from(steps as i64),
            );
        }
        file.save(path)
    }

    pub fn load(path: &Path, network: &Crnn, device: Device) -> anyhow::Result<Model> {
        let file = Reader::open(path, &FORMAT)?;
        Ok(Model { weights: read_weights(&file, "", network, device)?, tuned: file.note(TUNED)? })
    }
}

/// What a model was made from and by, in counts and digests.
fn origin(manifest: &Manifest) -> Value {
    let describe = |set: &Set| {
        let seconds = set.recordings.iter().map(Recording::seconds).fold(0.0, |sum, seconds| sum + seconds);
        json!({"clips": set.recordings.len(), "missing_clips": set.missing, "hours": seconds / 3600.0})
    };
    let [strong, weak, unlabeled, weak_validation, validation] = manifest.training_sets().map(describe);
    json!({
        "sedcoord": env!("CARGO_PKG_VERSION"),
        "numerics": sedcoord_proto::NUMERICS_VERSION,
        "libtorch": sedcoord_commands::LIBTORCH_RELEASE,
        "training_digest": manifest.training_digest(),
        "start_digest": manifest.start,
        "sets": {
            "strong": strong, "weak": weak, "unlabeled": unlabeled,
            "weak_validation": weak_validation, "validation": validation,
        },
    })
}

pub fn add_weights(file: &mut Writer, prefix: &str, network: &Crnn, weights: Both<&Weights>) {
    for (who, weights) in PREFIXES.into_iter().zip(weights) {
        for (name, tensor) in network.named(&weights.to(Device::Cpu)) {
            file.add(format!("{prefix}{who}{name}"), &tensor);
        }
    }
}

pub fn read_weights(
    file: &Reader,
    prefix: &str,
    network: &Crnn,
    device: Device,
) -> anyhow::Result<Both<Weights>> {
    try_both(|who| {
        let weights = network.start(0, Device::Cpu);
        file.fill(&format!("{prefix}{}", PREFIXES[who]), network.named(&weights))?;
        Ok(weights.to(device))
    })
}

/// Calls `make` with 0 for the student, then with 1 for the teacher.
pub fn try_both<T>(mut make: impl FnMut(usize) -> anyhow::Result<T>) -> anyhow::Result<Both<T>> {
    Ok([make(0)?, make(1)?])
}
