//! A job's model as one file that says how it was made and how it did.

use std::path::Path;

use sedcoord_data::{Manifest, SeenAudio};
use sedcoord_outputs::tensors::Reader;
use sedcoord_outputs::{Draft, model};
use sedcoord_proto::Artifact;
use sedcoord_proto::artifact::MANIFEST;
use serde_json::{Value, json};

use super::stored_model;
use crate::BadInput;
use crate::cli::files::Files;
use crate::cli::note;
use crate::results::JobResults;

/// The entry of an exported model that says how it did.
const RECORD: &str = "record";

/// Formats that a user may hope to get by naming the file, each with its extensions.
const OTHER_FORMATS: [(&str, &[&str]); 8] = [
    ("an ONNX model", &["onnx", "ort"]),
    ("a PyTorch file", &["pt", "pth", "ckpt", "pt2", "pte", "ptl", "jit", "torchscript"]),
    ("a TensorFlow model", &["tflite", "pb", "h5", "hdf5", "keras"]),
    ("a Core ML model", &["mlmodel", "mlpackage"]),
    ("a GGUF model", &["gguf"]),
    ("a Python or NumPy file", &["pkl", "pickle", "joblib", "npy", "npz"]),
    ("an archive", &["zip", "tar", "gz", "tgz"]),
    ("a text file", &["json", "yaml", "yml", "toml", "csv", "tsv", "txt", "html"]),
];

/// Refuses a file's name that promises another format than safetensors.
pub(in crate::cli) fn check_name(out: &Path) -> Result<(), BadInput> {
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match OTHER_FORMATS.iter().find(|(_, extensions)| extensions.contains(&extension.as_str())) {
        Some((format, _)) if !out.is_dir() => Err(BadInput(format!(
            "{} is the name of {format}, but this file can be written only as safetensors; give --out {}",
            out.display(),
            out.with_extension("safetensors").display()
        ))),
        _ => Ok(()),
    }
}

/// Writes the model to `out`, or into it if that is a folder. Returns its record.
pub(super) async fn write(out: &Path, files: &mut Files, job: &JobResults) -> anyhow::Result<Value> {
    let model = stored_model(files, job).await?;
    let (record, mut file) = (record(job, &model)?, model.to_writer()?);
    // The stored file may be from a release that wrote the defaults in the place of the data's settings.
    file.note(model::SETTINGS, &job.settings.for_model_file());
    if model.optional_note::<SeenAudio>(model::SEEN_AUDIO)?.is_none() {
        seen_audio(files, job).await?.iter().for_each(|seen| file.note(model::SEEN_AUDIO, seen));
    }
    file.note(RECORD, &record);
    let path = if out.is_dir() { out.join(format!("{}.safetensors", job.id)) } else { out.to_owned() };
    Draft::write(&path, file.to_bytes()?).map_err(BadInput::of)?;
    note(&format!("wrote the model of {} to {}", job.id, path.display()));
    Ok(record)
}

/// What the job's model has seen, if the sweep's latest revision has the manifest of the data that it trained on.
async fn seen_audio(files: &mut Files, job: &JobResults) -> anyhow::Result<Option<SeenAudio>> {
    // A job of an earlier revision need not be in the latest.
    let tasks = files.of_job(&job.id).await.map(|files| files.tasks).unwrap_or_default();
    let artifact = tasks.iter().find_map(|task| {
        Some(Artifact {
            task: task.id.clone(),
            attempt: *task.artifacts.get(MANIFEST)?,
            name: MANIFEST.into(),
        })
    });
    let Some(artifact) = artifact else { return Ok(None) };
    let Some(bytes) = files.read(&artifact).await? else { return Ok(None) };
    let manifest = Manifest::from_bytes(MANIFEST.as_ref(), &bytes)?;
    let is_its_own = job.data_digest == Some(manifest.training_digest().to_string());
    Ok(is_its_own.then(|| manifest.seen_audio(job.settings.train.epochs > 0)))
}

/// How a job was made and how it did. Models get passed around, so it names none of the user's data's paths.
fn record(job: &JobResults, model: &Reader) -> anyhow::Result<Value> {
    let mut tests = json!(job.tests);
    for test in tests.as_object_mut().into_iter().flat_map(|tests| tests.values_mut()) {
        test.as_object_mut().map(|test| test.shift_remove("scores"));
    }
    let [student, teacher]: [Value; 2] = model.note(model::TUNED)?;
    Ok(json!({
        "job": job.id,
        "seed": job.seed,
        "exported_by": env!("CARGO_PKG_VERSION"),
        "origin": model.note::<Value>(model::ORIGIN)?,
        "numerics": job.numerics,
        "classes": model.note::<Value>(model::CLASSES)?,
        "settings": job.settings.for_model_file(),
        "extractor_digest": model.note::<Value>(model::EXTRACTOR_DIGEST)?,
        "tuned_postprocess": {"student": student, "teacher": teacher},
        "path": job.path,
        "best_epoch": job.best_epoch,
        "objective": job.objective,
        "validation": job.validation,
        "tests": tests,
        "energy": job.energy,
        "inference": job.inference,
    }))
}
