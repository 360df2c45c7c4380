//! The audio files in a folder, and which of them a table's name means.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use sedcoord_audio::EXTENSIONS;
use sedcoord_tables::clip_id;
use walkdir::{DirEntry, WalkDir};

use crate::{Error, Result};

/// The audio files in and below `folder`, relative to it and sorted. Hidden files, such as the `._name.wav`
/// that macOS adds to archives, are left out. A broken link is listed, so that it counts as missing.
pub fn audio_files(folder: &Path) -> Result<Vec<String>> {
    let unreadable = |cause: &dyn std::error::Error| {
        Error::input(folder, format!("cannot read the audio folder: {cause}"))
    };
    folder.read_dir().map_err(|cause| unreadable(&cause))?;
    let is_visible = |entry: &DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut names = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).follow_links(true).into_iter().filter_entry(is_visible) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(_) => continue,
            Err(error) => match error.path() {
                Some(link) if link.is_symlink() && !link.exists() => link.to_owned(),
                _ => return Err(unreadable(&error)),
            },
        };
        if path
            .extension()
            .is_some_and(|ending| EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            let name = path
                .strip_prefix(folder)
                .unwrap_or(&path)
                .to_str()
                .filter(|name| !name.contains(char::is_control));
            let odd_name =
                || Error::input(folder, format!("the name of {path:?} is not printable UTF-8; rename it"));
            names.push(name.ok_or_else(odd_name)?.to_owned());
        }
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort_unstable();
    Ok(names)
}

/// Looks up a table's names in a folder.
pub(crate) struct Finder<'a> {
    folder: &'a Path,
    files: HashSet<&'a str>,
    by_id: HashMap<String, Vec<&'a str>>,
}

impl<'a> Finder<'a> {
    pub fn new(folder: &'a Path, files: &'a [String]) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for file in files {
            by_id.entry(loose_id(file)).or_default().push(file.as_str());
        }
        Self { folder, files: files.iter().map(String::as_str).collect(), by_id }
    }

    /// The file of that name or, failing that, the one that differs only in its ending, letter case or kind
    /// of slash, as after a conversion to FLAC. The path may not exist. Several candidates are the error.
    pub fn find(&self, name: &str) -> std::result::Result<PathBuf, &[&str]> {
        let exact = self.folder.join(name);
        if self.files.contains(name) || exact.is_file() {
            return Ok(exact);
        }
        match self.by_id.get(&loose_id(name)).map(Vec::as_slice) {
            None => Ok(exact),
            Some([file]) => Ok(self.folder.join(file)),
            Some(files) => Err(files),
        }
    }
}

fn loose_id(name: &str) -> String {
    clip_id(name).to_lowercase().replace('\\', "/")
}
