//! The recordings that were named, and the files that stand for each.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use sedcoord_commands::predict::Args;
use sedcoord_outputs::tables::{clip_file, scores_header};
use sedcoord_tables::clip_id;

use crate::failure::BadInput;

pub struct Clip {
    pub path: PathBuf,
    /// Its file's name, or its path within the folder that was given.
    pub name: String,
    /// Where its frame scores go.
    pub scores: Option<PathBuf>,
    /// Where its labels for Audacity go.
    pub labels: Option<PathBuf>,
}

/// In the order given. The audio is not opened.
pub fn list(args: &Args) -> anyhow::Result<Vec<Clip>> {
    let mut named = Vec::new();
    for path in &args.audio {
        if path.is_dir() {
            let names = sedcoord_data::audio_files(path)?;
            for warning in
                sedcoord_data::passed_over(path, |file| args.audio.iter().any(|named| named == file))
            {
                eprintln!("warning: {warning}");
            }
            ensure!(!names.is_empty(), BadInput(format!("{} holds no audio files", path.display())));
            named.extend(names.into_iter().map(|name| (path.join(&name), name)));
        } else {
            let name = path
                .file_name()
                .and_then(|name| name.to_str())
                .filter(|name| !name.contains(char::is_control));
            let name = name
                .ok_or_else(|| BadInput(format!("the name of {path:?} is not printable UTF-8; rename it")))?;
            named.push((path.clone(), name.to_owned()));
        }
    }
    let mut seen = HashMap::new();
    for (path, name) in &named {
        if let Some(other) = seen.insert(clip_id(name), path) {
            bail!(BadInput(format!(
                "{other:?} and {path:?} would be one clip in the table; rename one, or give a folder that holds both"
            )));
        }
    }
    let clip = |(path, name): (PathBuf, String)| {
        let within = |folder: &Option<PathBuf>, ending| {
            folder.as_ref().map(|folder| clip_file(folder, &name, ending)).transpose()
        };
        Ok(Clip { scores: within(&args.scores, "tsv")?, labels: within(&args.audacity, "txt")?, path, name })
    };
    named.into_iter().map(clip).collect()
}

/// Makes the folders. A file that may be someone's annotations is replaced only when that is asked for.
pub fn prepare_outputs(args: &Args, clips: &[Clip], classes: &[String]) -> anyhow::Result<()> {
    let header = scores_header(classes);
    let holds_scores = |path: &&PathBuf| starts_with(path, header.as_bytes());
    let tables = clips.iter().flat_map(|clip| &clip.scores).filter(|path| !holds_scores(path));
    let mut at_risk = tables.chain(clips.iter().flat_map(|clip| &clip.labels));
    if let Some(path) = at_risk.find(|path| !args.overwrite && path.exists()) {
        bail!(BadInput(format!("{} exists; give another folder, or --overwrite", path.display())));
    }
    args.scores.iter().chain(&args.audacity).try_for_each(|folder| {
        fs::create_dir_all(folder).with_context(|| BadInput(format!("cannot create {}", folder.display())))
    })
}

fn starts_with(path: &Path, wanted: &[u8]) -> bool {
    let mut start = vec![0; wanted.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == wanted
}
