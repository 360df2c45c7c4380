//! The frozen record of a trial's data: every clip, its labels and its digest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, Result, SeenAudio};

pub(crate) const VERSION: u32 = 1;

/// The data of a trial, as [`inspect`](crate::inspect) found it. A pool whose batch share is 0 is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) version: u32,
    /// In the order of the network's outputs: `data.classes`, or else the training and validation labels, sorted.
    pub classes: Vec<String>,
    /// Training clips with events.
    pub strong: Set,
    /// Training clips with tags.
    pub weak: Set,
    /// Training clips without labels.
    pub unlabeled: Set,
    /// The weak clips that are held out. There may be none.
    pub weak_validation: Set,
    /// Validation clips with events.
    pub validation: Set,
    /// The test sets by name.
    pub tests: BTreeMap<String, Set>,
    /// Of the trial's extractor, if it has one. Whoever can read its weights fills this in.
    #[serde(default)]
    pub extractor: Option<ExtractorFacts>,
    /// Of the trial's starting weights, if it has any. Whoever can read them fills this in.
    #[serde(default)]
    pub start: Option<Digest>,
    /// What those weights have seen, if their file says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen_by_start: Option<SeenAudio>,
    /// A sentence on the recordings that were held out for validation. It is a warning if nobody asked for that.
    #[serde(default)]
    pub validation_split: Option<String>,
    /// What the user should know, although it stops nothing.
    pub warnings: Vec<String>,
}

/// An extractor's weights, and what it gives and costs for one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtractorFacts {
    /// Of the weights' file.
    pub digest: Digest,
    /// Values in each of the embedding's vectors.
    pub width: usize,
    /// Vectors in the embedding; 1 for a global one.
    pub steps: usize,
    /// Multiply-accumulates, if they are known.
    pub macs: Option<u64>,
}

/// Recordings that play one part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Set {
    /// In an order that is the same on every machine.
    pub recordings: Vec<Recording>,
    /// Whether events or tags are known.
    pub labelled: bool,
    /// Clips that were left out because their audio is missing.
    pub missing: usize,
}

/// One audio file and what is known about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// As its table or folder names it. A pooled set may hold a name twice.
    pub name: String,
    /// Absolute.
    pub path: PathBuf,
    /// Of the file's bytes.
    pub digest: Digest,
    /// The digest of its samples. Silence has none, and nor has any clip in a manifest of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sound: Option<Digest>,
    /// The file's own rate, in hertz.
    pub sample_rate: u32,
    /// Samples in each channel; at least one.
    pub frames: u64,
    /// What the set's durations table says, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stated_seconds: Option<f64>,
    /// By onset, and otherwise as written: they may overlap, be empty or pass the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// The classes of a weak clip that count in scoring, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<usize>,
    /// The classes of a weak clip whose confidence is below 1, sorted, whether or not they are among the `tags`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub soft_tags: Vec<SoftTag>,
}

/// A tag whose annotator was not certain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoftTag {
    /// An index into [`Manifest::classes`].
    pub class: usize,
    /// Its target in training.
    pub confidence: f64,
}

/// An annotated event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// An index into [`Manifest::classes`].
    pub class: usize,
    /// Seconds from the start of the recording.
    pub onset: f64,
    /// Seconds from the start of the recording.
    pub offset: f64,
    /// Its target in training, from 0 to 1. It is stored only if it is below 1, so that data without confidences keeps
    /// the digests that it has always had.
    #[serde(default = "certain", skip_serializing_if = "is_certain")]
    pub confidence: f64,
}

fn certain() -> f64 {
    1.0
}

fn is_certain(confidence: &f64) -> bool {
    *confidence == certain()
}

impl Event {
    /// Whether it counts when a model is scored.
    pub fn is_scored(&self) -> bool {
        sedcoord_tables::counts_in_scoring(self.confidence)
    }
}

/// A BLAKE3 hash. It prints, and is stored, in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The hash of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The hash of all that `reader` gives.
    pub fn of_reader(reader: impl std::io::Read) -> std::io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(reader)?.finalize().into()))
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        blake3::Hash::from(self.0).fmt(formatter)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        blake3::Hash::from_hex(text).map(|hash| Self(hash.into()))
    }
}

impl Manifest {
    /// Reads what [`Manifest::save`] wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = fs::read(path);
        Self::from_bytes(
            path,
            &bytes.map_err(|cause| Error::input(path, format!("cannot read the manifest: {cause}")))?,
        )
    }

    /// Like [`Manifest::load`], for `bytes` as the contents of the file at `path`.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let unreadable =
            |cause: &dyn std::error::Error| Error::input(path, format!("cannot read the manifest: {cause}"));
        let Header { version } = serde_json::from_slice(bytes).map_err(|cause| unreadable(&cause))?;
        if version != VERSION {
            return Err(Error::input(
                path,
                format!("the manifest has version {version}; this sedcoord reads {VERSION}"),
            ));
        }
        serde_json::from_slice(bytes).map_err(|cause| unreadable(&cause))
    }

    /// Writes the manifest as JSON, atomically and with mode 0600.
    pub fn save(&self, path: &Path) -> Result<()> {
        crate::private::write_json(path, self)
    }

    /// The sets that training and validation read: strong, weak, unlabeled, weak validation and validation.
    pub fn training_sets(&self) -> [&Set; 5] {
        [&self.strong, &self.weak, &self.unlabeled, &self.weak_validation, &self.validation]
    }

    /// Training and validation clips that were left out because their audio is missing.
    pub fn missing_clips(&self) -> usize {
        self.training_sets().iter().map(|set| set.missing).sum()
    }

    /// Stands for the classes and for all the audio and labels that training and validation read, and for the
    /// starting weights, wherever the files are.
    pub fn training_digest(&self) -> Digest {
        let sets = self.training_sets().map(Set::contents);
        Digest::of(json!([self.classes, sets, self.start]).to_string().as_bytes())
    }

    /// Stands for the classes and for a test set's audio, labels and clip names, wherever the files are.
    pub fn test_digest(&self, set: &Set) -> Digest {
        let names: Vec<&str> = set.recordings.iter().map(|recording| &*recording.name).collect();
        Digest::of(json!([self.classes, set.contents(), set.labelled, names]).to_string().as_bytes())
    }
}

impl Set {
    fn contents(&self) -> Digest {
        let rows =
            self.recordings.iter().map(|clip| (clip.digest, clip.stated_seconds, &clip.events, &clip.tags));
        let mut bytes =
            serde_json::to_vec(&rows.collect::<Vec<_>>()).expect("numbers and text make valid JSON");
        if self.recordings.iter().any(|clip| !clip.soft_tags.is_empty()) {
            bytes.extend(
                json!(Vec::from_iter(self.recordings.iter().map(|clip| &clip.soft_tags))).to_string().bytes(),
            );
        }
        Digest::of(&bytes)
    }
}

impl Recording {
    /// The class of each event and tag that counts when a model is scored.
    pub fn scored_classes(&self) -> impl Iterator<Item = usize> {
        let events = self.events.iter().filter(|event| event.is_scored());
        events.map(|event| event.class).chain(self.tags.iter().copied())
    }

    /// The class of each event and tag that has a target above 0.
    pub fn trained_classes(&self) -> impl Iterator<Item = usize> {
        let events = self.events.iter().map(|event| (event.class, event.confidence));
        events.chain(self.tag_targets()).filter(|&(_, target)| target > 0.0).map(|(class, _)| class)
    }

    /// Each tag's class and target.
    pub(crate) fn tag_targets(&self) -> impl Iterator<Item = (usize, f64)> {
        let hard = self.tags.iter().filter(|&&class| self.soft_tags.iter().all(|tag| tag.class != class));
        hard.map(|&class| (class, certain()))
            .chain(self.soft_tags.iter().map(|tag| (tag.class, tag.confidence)))
    }

    /// The duration of the audio.
    pub fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.sample_rate)
    }

    /// The duration that metrics use: the durations table's, or else the audio's.
    pub fn scored_seconds(&self) -> f64 {
        self.stated_seconds.unwrap_or_else(|| self.seconds())
    }
}
