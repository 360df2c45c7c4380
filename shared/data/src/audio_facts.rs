//! Reading every audio file once. What was learnt is remembered until the file's size or times change.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use sedcoord_audio::{Decoder, Info, Skim};
use sedcoord_proto::NUMERICS_VERSION;
use sedcoord_tables::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::private::write_json;
use crate::{Digest, Progress, create_private_dir};

/// The version is in the name, so that other releases neither read nor disturb it.
const MEMORY_FOLDER: &str = "inspected-v1";

/// What decoding a file showed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct AudioFacts {
    /// Of the bytes. Lossy formats decode a little differently on different CPUs, so this is the identity.
    pub digest: Digest,
    /// Of the samples, to know a copy in another container or with other tags. Silence has none: two silent
    /// clips are not the same recording.
    pub sound: Option<Digest>,
    pub sample_rate: u32,
    pub frames: u64,
}

/// For each file, its facts or its fault.
pub(crate) type Learnt = HashMap<PathBuf, Result<AudioFacts>>;

/// Size, modification time and change time. Copying can preserve the first two, but not the third.
type Stamp = (u64, [i64; 4]);

/// The facts of each of `files`, which belong to `folder`. It fails only if they cannot be remembered.
pub(crate) fn audio_facts(
    folder: &Path,
    files: &[&Path],
    cache: &Path,
    progress: &Progress,
) -> crate::Result<Learnt> {
    let memories = cache.join(MEMORY_FOLDER);
    // Another release's decoder may have found other lengths and samples in the same files.
    let folder = Digest::of(folder.as_os_str().as_encoded_bytes());
    let memory_path = memories.join(format!("{folder}-numerics{NUMERICS_VERSION}.json"));
    // Whatever cannot be recalled is learnt again.
    let mut memory: HashMap<PathBuf, (Stamp, AudioFacts)> =
        fs::read(&memory_path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();

    let learn = |&path: &&Path| {
        let stamp = stamp(path)?;
        let recalled = memory.get(path).filter(|(known, _)| *known == stamp);
        let facts = recalled.map_or_else(|| decode(path), |(_, facts)| Ok(*facts));
        progress.advance(1);
        Ok((facts?, recalled.is_none().then_some(stamp)))
    };
    let outcomes: Vec<Result<_>> = files.par_iter().map(learn).collect();

    // The good files are remembered even if one is bad, so that mending it is quick.
    let mut changed = false;
    for (&path, outcome) in files.iter().zip(&outcomes) {
        if let Ok((facts, Some(stamp))) = outcome {
            memory.insert(path.to_owned(), (*stamp, *facts));
            changed = true;
        }
    }
    if changed {
        create_private_dir(&memories)?;
        write_json(&memory_path, &memory)?;
    }
    let facts = outcomes.into_iter().map(|outcome| Ok(outcome?.0));
    Ok(files.iter().map(|&path| path.to_owned()).zip(facts).collect())
}

/// The facts of one file, neither recalled nor remembered.
pub(crate) fn of_file(path: &Path) -> Result<AudioFacts> {
    decode(path)
}

/// A file's length, with no digest, and a `sound` that stands only for the length and the opening.
pub(crate) fn skim(path: &Path) -> Result<AudioFacts> {
    let Skim { info, opening } = sedcoord_audio::skim(path).map_err(undecodable)?;
    let sound = Digest::of(&[&info.frames.to_le_bytes()[..], &opening[..]].concat());
    Ok(facts(info, Digest([0; 32]), (!opening.is_empty()).then_some(sound)))
}

fn undecodable(error: sedcoord_audio::Error) -> Error {
    Error::in_file(&error.path, error.reason())
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::in_file(path, sedcoord_audio::Cause::Io(cause))
}

fn stamp(path: &Path) -> Result<Stamp> {
    let file = fs::metadata(path).map_err(unreadable(path))?;
    Ok((file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]))
}

fn decode(path: &Path) -> Result<AudioFacts> {
    let digest = fs::File::open(path).and_then(Digest::of_reader).map_err(unreadable(path))?;
    let mut samples = blake3::Hasher::new();
    let mut audible = false;
    let listen = |block: &[f32]| {
        audible = audible || block.iter().any(|&sample| sample != 0.0);
        samples.update(bytemuck::cast_slice(block));
    };
    let info = Decoder::open(path).and_then(|file| file.for_each_block(listen)).map_err(undecodable)?;
    Ok(facts(info, digest, audible.then(|| Digest(samples.finalize().into()))))
}

fn facts(info: Info, digest: Digest, sound: Option<Digest>) -> AudioFacts {
    AudioFacts { digest, sound, sample_rate: info.sample_rate, frames: info.frames }
}
