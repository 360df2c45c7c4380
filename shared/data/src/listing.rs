//! The audio files in a folder.

use std::path::Path;

use sedcoord_tables::{self as tables, Recordings, clip_id, files_below};

use crate::Result;

const EXTENSIONS: [&str; 6] = ["wav", "wave", "flac", "ogg", "oga", "mp3"];

/// The audio files in and below `folder`, relative to it and sorted. Hidden files, such as the `._name.wav`
/// that macOS adds to archives, are left out. A broken link is listed, so that it counts as missing.
pub fn audio_files(folder: &Path) -> Result<Vec<String>> {
    Ok(files_below(folder, &EXTENSIONS)?)
}

/// The [`audio_files`] of `folder`, for looking up a table's names.
pub fn recordings_in(folder: &Path) -> tables::Result<Recordings> {
    Ok(Recordings::new(Some(folder), files_below(folder, &EXTENSIONS)?))
}

pub(crate) fn loose_id(name: &str) -> String {
    clip_id(name).to_lowercase().replace('\\', "/")
}

/// The last part of a path.
pub(crate) fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
