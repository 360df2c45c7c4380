//! What every reader of a model file must know of it.

use crate::tensors::Format;

/// A student and a teacher under the recipe's tensor names.
pub const FORMAT: Format = Format { name: "model", version: 1 };
/// What comes before the names of the student's tensors, and of the teacher's.
pub const PREFIXES: [&str; 2] = ["sed_student.", "sed_teacher."];

/// The entry that lists the outputs' names.
pub const CLASSES: &str = "classes";
/// The entry with each network's tuned post-processing, or `null`.
pub const TUNED: &str = "tuned_postprocess";
/// The entry with the digest of the extractor's weights, or `null`.
pub const EXTRACTOR_DIGEST: &str = "extractor_digest";
/// The entry that says from what data, and by which release, the model was made.
pub const ORIGIN: &str = "origin";
/// The entry with the settings that it was trained with, less the paths of its data.
pub const SETTINGS: &str = "settings";
/// The entry with fingerprints of the audio that it has seen. The first release's models lack it.
pub const SEEN_AUDIO: &str = "seen_audio";
