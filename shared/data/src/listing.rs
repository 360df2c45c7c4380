//! The audio files in a folder, and which of them a table's name means.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sedcoord_tables::{self as tables, clip_id, files_below};

use crate::Result;

const EXTENSIONS: [&str; 6] = ["wav", "wave", "flac", "ogg", "oga", "mp3"];

/// The audio files in and below `folder`, relative to it and sorted. Hidden files, such as the `._name.wav`
/// that macOS adds to archives, are left out. A broken link is listed, so that it counts as missing.
pub fn audio_files(folder: &Path) -> Result<Vec<String>> {
    Ok(files_below(folder, &EXTENSIONS)?)
}

/// Looks up a table's names in a folder of audio.
pub struct Finder {
    folder: PathBuf,
    files: HashSet<String>,
    by_id: HashMap<String, Vec<String>>,
    /// Without their folders; empty if any file is in none.
    by_base: HashMap<String, Vec<String>>,
    is_flat: bool,
}

impl Finder {
    /// Lists `folder`.
    pub fn new(folder: &Path) -> tables::Result<Self> {
        let files = files_below(folder, &EXTENSIONS)?;
        let in_folders = files.iter().filter(|file| file.contains('/')).count();
        let (mut by_id, mut by_base) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for file in &files {
            let id = loose_id(file);
            if in_folders == files.len() {
                by_base.entry(base(&id).to_owned()).or_default().push(file.clone());
            }
            by_id.entry(id).or_default().push(file.clone());
        }
        let files = files.into_iter().collect();
        Ok(Self { folder: folder.to_owned(), files, by_id, by_base, is_flat: in_folders == 0 })
    }

    /// The file of that name or, failing that, the one that differs only in its ending, letter case or kind
    /// of slash, as after a conversion to FLAC. Where only the names have folders, or only the files have, those
    /// are overlooked. The path may not exist. Several candidates are the error.
    pub fn find(&self, name: &str) -> std::result::Result<PathBuf, String> {
        let exact = self.folder.join(name);
        if self.files.contains(name) || exact.is_file() {
            return Ok(exact);
        }
        let id = loose_id(name);
        let candidates =
            self.by_id.get(if self.is_flat { base(&id) } else { &id }).or_else(|| self.by_base.get(&id));
        match candidates.map(Vec::as_slice) {
            None => Ok(exact),
            Some([file]) => Ok(self.folder.join(file)),
            Some(files) => Err(format!("{name:?} could be any of {:?}", &files[..files.len().min(5)])),
        }
    }

    /// Whether `name` means one or more of the audio files.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.find(name).map_or(true, |path| path.is_file())
    }

    /// The audio files, relative to the folder and in no order.
    pub(crate) fn files(&self) -> impl Iterator<Item = &String> {
        self.files.iter()
    }
}

pub(crate) fn loose_id(name: &str) -> String {
    clip_id(name).to_lowercase().replace('\\', "/")
}

/// The last part of a path.
pub(crate) fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
