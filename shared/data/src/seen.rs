//! The audio that a model has seen, so that a job which starts from it is never tested on that audio.

use std::collections::BTreeSet;
use std::num::ParseIntError;

use serde::{Deserialize, Serialize};

use crate::{Digest, Manifest, Recording, Set};

/// The hexadecimal digits of one fingerprint.
const DIGITS: usize = 16;

/// The recordings that shaped a model and the models that it started from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenAudio {
    trained: Fingerprints,
    /// These picked the best epoch and tuned the post-processing.
    validated: Fingerprints,
    /// It descends from a model that did not record what it had seen.
    incomplete: bool,
}

/// The first 64 bits of each recording's two digests. That of the bytes holds whatever the decoder does, and that of
/// the samples holds in another container. They are stored as one run of hexadecimal digits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Fingerprints(BTreeSet<u64>);

impl Fingerprints {
    fn add(&mut self, set: &Set) {
        let digests = set.recordings.iter().flat_map(|clip| [Some(clip.digest), clip.sound]).flatten();
        self.0.extend(digests.map(fingerprint));
    }

    /// Two silent clips are not the same recording, even if their files are equal.
    fn has(&self, clip: &Recording) -> bool {
        clip.sound
            .is_some_and(|sound| [clip.digest, sound].map(fingerprint).iter().any(|key| self.0.contains(key)))
    }
}

fn fingerprint(digest: Digest) -> u64 {
    u64::from_be_bytes(digest.0.as_chunks().0[0])
}

impl From<Fingerprints> for String {
    fn from(fingerprints: Fingerprints) -> Self {
        fingerprints.0.iter().map(|key| format!("{key:0DIGITS$x}")).collect()
    }
}

impl TryFrom<String> for Fingerprints {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        let key = |at| u64::from_str_radix(text.get(at..at + DIGITS).unwrap_or_default(), 16);
        (0..text.len()).step_by(DIGITS).map(key).collect::<Result<_, _>>().map(Self)
    }
}

impl Manifest {
    /// What the model of a job on this data has seen. A job that does not train is still validated.
    pub fn seen_audio(&self, trains: bool) -> SeenAudio {
        let unrecorded = || SeenAudio { incomplete: self.start.is_some(), ..SeenAudio::default() };
        let mut seen = self.seen_by_start.clone().unwrap_or_else(unrecorded);
        if trains {
            [&self.strong, &self.weak, &self.unlabeled].into_iter().for_each(|set| seen.trained.add(set));
        }
        [&self.weak_validation, &self.validation].into_iter().for_each(|set| seen.validated.add(set));
        seen
    }

    /// Takes note of what the starting model has `seen`, if its file says. The error says which test clips are among
    /// that.
    pub fn admit_start(&mut self, seen: Option<SeenAudio>) -> Result<(), String> {
        if seen.as_ref().is_none_or(|seen| seen.incomplete) && self.tests.values().any(|set| set.labelled) {
            self.warnings.push(
                "the starting weights do not record all that they were trained on, so nothing has checked that they \
                 never saw the test clips; `coord export` adds that record to a model of an earlier sedcoord"
                    .into(),
            );
        }
        let Some(seen) = seen else { return Ok(()) };
        // `data.exclude_audioset_overlap = false` trains on some test clips on purpose, and has its own warning.
        let mut accepted = Fingerprints::default();
        accepted.add(&self.strong);
        let is_leaked =
            |clip: &&Recording| (seen.trained.has(clip) || seen.validated.has(clip)) && !accepted.has(clip);
        for (name, set) in &self.tests {
            if let leaked @ [first, ..] = &Vec::from_iter(set.recordings.iter().filter(is_leaked))[..] {
                return Err(format!(
                    "the starting model, or one that it started from, was trained or validated on {} of the {} clips \
                     of the test set `{name}`, such as {:?}; test on other recordings, or hold out the same ones as \
                     its own sweep did, with the same tables, shares and `data.split_by`",
                    leaked.len(),
                    set.recordings.len(),
                    first.name
                ));
            }
        }
        let validation = [&self.weak_validation, &self.validation].map(|set| &set.recordings);
        let trained = validation.into_iter().flatten().filter(|clip| seen.trained.has(clip)).count();
        if trained > 0 {
            self.warnings.push(format!(
                "the starting weights were trained on {trained} of the validation clips; validation scores will be too \
                 high"
            ));
        }
        self.seen_by_start = Some(seen);
        Ok(())
    }
}
