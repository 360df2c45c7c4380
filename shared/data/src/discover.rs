//! Finding the sets in a folder, for a first sweep file.

mod audio;
mod desed;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use sedcoord_sweep::{Data, Source};
use sedcoord_tables::{
    self as tables, ANNOTATION_EXTENSIONS, Faults, Kind, Options, Reading, Recordings, files_below,
    is_named_as_output, kind_of, options_for, recording_of,
};

use self::audio::{Audio, common_folder};
pub use self::desed::{DESED_CLASSES, under_root};
use crate::listing::{base, loose_id};
use crate::{Error, Result};

/// What a path's words say that a set is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Training,
    Unlabeled,
    Validation,
    Test,
    /// What a system made, which can look just like labels.
    Output,
}

/// Labels and their audio, relative to the folder that is searched.
struct Found {
    labels: PathBuf,
    audio: PathBuf,
    has_times: bool,
    /// The names of its recordings, without their folders.
    recordings: HashSet<String>,
}

/// The sets in `folder`, which is absolute: DESED's, or else each table or folder of annotations with the audio
/// that it names. Words in a path, such as `test` and `val`, say what a set is for. Each set gets those of the
/// `options` that its tables have columns for.
pub fn discover(folder: &Path, options: &Options) -> Result<Data> {
    if let Some(data) = desed::discover(folder) {
        return Ok(data);
    }
    let audio = Audio::below(folder)?;
    let mut data = Data::default();
    let mut tests = Vec::new();
    let at = |path: &Path| folder.join(path).components().collect::<PathBuf>();
    for Found { labels, audio, has_times, .. } in labelled_sets(folder, &audio, options)? {
        let default_label = options.default_label.clone().filter(|_| has_times);
        let options = Options { default_label, ..options_for(&at(&labels), options) };
        let source = Source { audio: at(&audio), labels: Some(at(&labels)), ..Source::default() }
            .with_options(options);
        match (role(&labels), has_times) {
            (Role::Training, true) => data.strong.get_or_insert_default().push(source),
            (Role::Training, false) => data.weak.get_or_insert_default().push(source),
            (Role::Validation, true) => data.validation.get_or_insert_default().push(source),
            (Role::Test, true) => tests.push(source),
            _ => {}
        }
    }
    if data.strong.is_none() && data.weak.is_none() {
        let cause = "found no training labels for its audio: expected a table with filename, onset, offset and \
                     event_label, or Audacity labels or Raven selection tables named after the recordings; \
                     columns with other names are chosen with --filename-column, --onset-column, --offset-column \
                     and --label-column";
        return Err(Error::input(folder, cause));
    }
    let names = (1..).map(|number| if number == 1 { "test".into() } else { format!("test_{number}") });
    data.tests = names.zip(tests).collect();
    for unlabeled in audio.folders_of(Role::Unlabeled) {
        data.unlabeled.get_or_insert_default().push(Source { audio: at(unlabeled), ..Source::default() });
    }
    Ok(data)
}

fn labelled_sets(folder: &Path, audio: &Audio, options: &Options) -> Result<Vec<Found>> {
    let (mut found, mut annotations) = (Vec::new(), Vec::new());
    let base_names =
        |names: &[&str]| HashSet::from_iter(names.iter().map(|name| base(&loose_id(name)).to_owned()));
    // Which folder holds a table's audio is not known yet.
    let no_recordings = Recordings::default();
    for file in files_below(folder, &ANNOTATION_EXTENSIONS)? {
        let (path, labels) = (folder.join(&file), PathBuf::from(&file));
        let recording = recording_of(&file, &|name| audio.has(name));
        let is_named = audio.has(recording);
        let is_output = is_named_as_output(base(&file), if is_named { base(recording) } else { "" });
        let options = &options_for(&path, options);
        let reading = Reading { options, ..Reading::new(tables::Role::Set, &no_recordings) };
        match kind_of(&path, &reading, is_named) {
            Some(Kind::Raven) => annotations.push(file),
            _ if is_output => {}
            Some(kind @ (Kind::Events | Kind::Tags)) if role(&labels) != Role::Output => {
                let listed = names_in(&path, &reading);
                let names = Vec::from_iter(listed.iter().flatten().map(String::as_str));
                let recordings = base_names(&names);
                if is_named && kind == Kind::Events && recordings.is_subset(&base_names(&[recording])) {
                    annotations.push(file);
                    continue;
                }
                // A table that cannot be read is kept, so that the check says what is wrong with it.
                let audio = if listed.is_ok() {
                    audio.folder_with(&names, &labels)
                } else {
                    Some(audio.common_folder().into())
                };
                found.extend(audio.map(|audio| Found {
                    labels,
                    audio,
                    has_times: kind == Kind::Events,
                    recordings,
                }));
            }
            Some(Kind::Times) if is_named => annotations.push(file),
            _ => {}
        }
    }
    for (labels, files) in annotation_folders(&annotations) {
        let within = files.into_iter().filter_map(|file| file.strip_prefix(labels).ok()?.to_str());
        let names = Vec::from_iter(within.map(|file| recording_of(file, &|name| audio.has(name))));
        let are_named = names.iter().any(|name| audio.has(name));
        let audio = audio.folder_with(&names, labels).unwrap_or_else(|| audio.common_folder().to_owned());
        let recordings = base_names(&names);
        // Generators of soundscapes write both a file for each clip and a table of them all.
        let repeats_it = |table: &Found| {
            table.has_times
                && table.audio == audio
                && role(&table.labels) == role(labels)
                && !(are_named && table.recordings.is_disjoint(&recordings))
        };
        if !found.iter().any(repeats_it) {
            found.push(Found { labels: labels.to_owned(), audio, has_times: true, recordings });
        }
    }
    Ok(found)
}

/// The names of the clips in a table of tags or events, with or without a header.
fn names_in(path: &Path, reading: &Reading) -> tables::Result<Vec<String>> {
    match tables::read_file_list(path, reading.options) {
        Ok(rows) => Ok(rows.into_iter().map(|row| row.filename).collect()),
        Err(_) => {
            let table = tables::read_annotations(path, reading, &mut Faults::default())?;
            Ok(table.clips.into_iter().map(|clip| clip.filename).collect())
        }
    }
}

/// Sorts files of annotations into the fewest folders that keep the roles apart.
fn annotation_folders(files: &[String]) -> BTreeMap<&Path, Vec<&Path>> {
    let files = Vec::from_iter(files.iter().map(Path::new));
    let (mut folders, mut pending) = (BTreeMap::new(), vec![files]);
    while let Some(files) = pending.pop() {
        let parents = || files.iter().filter_map(|file| file.parent());
        let common = common_folder(parents());
        if parents().any(|parent| parent == common) || parents().all(|parent| role(parent) == role(common)) {
            folders.extend((!files.is_empty()).then_some((common, files)));
        } else {
            let next = |file: &Path| file.iter().nth(common.iter().count()).map(ToOwned::to_owned);
            pending.extend(files.chunk_by(|a, b| next(a) == next(b)).map(<[_]>::to_vec));
        }
    }
    folders
}

fn words(path: &Path) -> Vec<String> {
    path.to_string_lossy()
        .split(|letter: char| !letter.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// The role that one part of a path names, if any.
fn named_role(part: &Path) -> Option<Role> {
    let roles: [(Role, &[&str]); 5] = [
        (Role::Output, &["detections", "predictions", "scores"]),
        (Role::Unlabeled, &["unlabel", "unlabeled", "unlabelled"]),
        (Role::Training, &["train", "training"]),
        (Role::Test, &["test", "testing", "eval", "evaluation"]),
        (Role::Validation, &["val", "valid", "validation"]),
    ];
    let words = words(part);
    roles
        .into_iter()
        .find(|(_, names)| words.iter().any(|word| names.contains(&word.as_str())))
        .map(|(role, _)| role)
}

/// The last part of the path that names a role decides.
fn role(path: &Path) -> Role {
    path.iter().rev().find_map(|part| named_role(part.as_ref())).unwrap_or(Role::Training)
}
