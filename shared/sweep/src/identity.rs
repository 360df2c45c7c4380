//! Which settings decide the result of each kind of task.

use serde_json::json;

use crate::{Features, Model, Settings, Train};

/// The kinds of task that a sweep is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    /// Checks the data and freezes a manifest.
    Inspect,
    /// Trains one job.
    Train,
    /// Scores one model on one test set.
    Evaluate,
    /// Measures one architecture's inference energy.
    Meter,
}

impl Settings {
    /// The settings that decide a task's result, as canonical JSON: trials with equal text can share the task.
    ///
    /// Only [`TaskKind::Inspect`] reads paths. For the others the caller adds the manifest's digests, and the
    /// seed or the model where there is one.
    pub fn reads(&self, kind: TaskKind) -> String {
        let Self { data, features, augment, postprocess, metrics, .. } = self;
        let signed_input = self.model.signed_input.or(Some(false));
        let model = Model { pooling: Some(self.pooling()), signed_input, ..self.model.clone() };
        let mut read = match kind {
            TaskKind::Inspect => json!({
                "data": data,
                "pools": self.train.batch.map(|share| share > 0),
                "sample_rate": features.sample_rate,
                "clip_seconds": features.clip_seconds,
                "classes": postprocess.median.named_classes(),
            }),
            TaskKind::Train => json!({
                "features": features,
                "model": model,
                "train": Train { devices: 1, ..self.train.clone() },
                "augment": augment,
                "postprocess": postprocess,
                "metrics": metrics,
            }),
            TaskKind::Evaluate => json!({
                "features": features,
                "model": model,
                "precision": self.train.precision,
                "postprocess": postprocess,
                "metrics": metrics,
            }),
            TaskKind::Meter => json!({
                "features": features,
                "channels": model.channels,
                "pooling": model.pooling,
                "gru": [model.gru_hidden, model.gru_layers],
                "precision": self.train.precision,
            }),
        };
        read["embedding"] = self.embedding_identity();
        if kind == TaskKind::Inspect {
            read["weights"] = json!(self.embedded().map(|(_, extractor)| &extractor.weights));
        }
        match (&self.start, kind) {
            // Inspection checks that the weights fit the network.
            (Some(start), TaskKind::Inspect) => {
                read["start"] = json!([start, features, self.model, self.train.epochs == 0]);
            }
            (Some(start), TaskKind::Train) => read["start"] = json!({"classes": start.classes}),
            _ => {}
        }
        crate::additions::omit_unused(&mut read);
        read.sort_all_objects();
        read.to_string()
    }

    /// What inference energy is compared with: the recipe's features and CRNN with no embedding, at this
    /// trial's clip length and precision.
    pub fn baseline(&self) -> Self {
        let features = Features { clip_seconds: self.features.clip_seconds, ..Features::default() };
        Self { features, model: Model::default(), embedding: None, ..self.clone() }
    }

    /// Whether inference costs what the baseline's does, so that the energy ratio is exactly 1.
    pub fn is_baseline(&self) -> bool {
        self.reads(TaskKind::Meter) == self.baseline().reads(TaskKind::Meter)
    }
}
