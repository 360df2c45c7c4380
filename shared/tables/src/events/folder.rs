//! Which files of a folder hold its events.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use rayon::prelude::*;

use super::file::{EventFile, Form, Found};
use crate::error::{Error, Result, counted};
use crate::faults::Faults;
use crate::folder::{ANNOTATION_EXTENSIONS, files_below, is_named_as_output, recording_of};
use crate::options::{Reading, Role};
use crate::recordings::{Place, Recordings};

/// The endings of annotations that are not read: spreadsheets, and the files of Praat, ELAN, JAMS, HTK, Sonic
/// Visualiser and AviaNZ.
const UNREAD_EXTENSIONS: [&str; 10] =
    ["xlsx", "xls", "ods", "numbers", "textgrid", "eaf", "jams", "lab", "svl", "data"];

/// So many warnings about single files show what is wrong with the rest.
const MAX_WARNINGS: usize = 5;

/// Reads every file in and below `folder` that holds events, in the order of their names.
pub(super) fn read_all(folder: &Path, reading: &Reading, faults: &mut Faults) -> Result<Vec<EventFile>> {
    let others = other_inputs_within(folder, reading);
    let mut names = files_below(folder, &[&ANNOTATION_EXTENSIONS[..], &UNREAD_EXTENSIONS].concat())?;
    names.retain(|name| !others.iter().any(|other| Path::new(name).starts_with(other)));
    let (unread, names): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
        let is_unread =
            |ending: &str| UNREAD_EXTENSIONS.iter().any(|unread| ending.eq_ignore_ascii_case(unread));
        name.rsplit_once('.').is_some_and(|(_, ending)| is_unread(ending))
    });

    let found: Vec<Found> =
        names.par_iter().map(|name| EventFile::read_in_folder(folder, name, reading)).collect();
    let (mut files, mut doubts) = (Vec::new(), Vec::new());
    for found in found {
        match found {
            Found::Events(file) => files.push(*file),
            Found::Doubtful(error) => doubts.push(format!("{error}; so the file was not read")),
            Found::Other => {}
        }
    }
    add_warnings(folder, doubts, faults);
    report_unread(folder, &unread, &files, reading.recordings, faults);
    Ok(files)
}

/// Adds the first few of the `warnings` about the files of `folder`, and counts the others.
pub(super) fn add_warnings(folder: &Path, mut warnings: Vec<String>, faults: &mut Faults) {
    let others = warnings.len().saturating_sub(MAX_WARNINGS);
    warnings.truncate(MAX_WARNINGS);
    faults.warnings.append(&mut warnings);
    if others > 0 {
        faults
            .warnings
            .push(format!("{}: {others} more warnings about its files are not shown", folder.display()));
    }
}

/// The user's other inputs that lie in `folder`, relative to it.
fn other_inputs_within(folder: &Path, reading: &Reading) -> Vec<PathBuf> {
    let Ok(folder) = folder.canonicalize() else { return Vec::new() };
    let within = |other: &&Path| Some(other.canonicalize().ok()?.strip_prefix(&folder).ok()?.to_owned());
    reading.other_inputs.iter().filter_map(within).filter(|other| other != Path::new("")).collect()
}

/// Names the files in other formats that are all that a recording has. With a table of durations that is an error, since
/// the recording would pass for one without events. With audio it is left out, as any without annotations is.
fn report_unread(
    folder: &Path,
    unread: &[String],
    files: &[EventFile],
    recordings: &Recordings,
    faults: &mut Faults,
) {
    if unread.is_empty() {
        return;
    }
    let covered: HashSet<usize> = files.iter().flat_map(|file| known_recordings(file, recordings)).collect();
    let mut errors = Vec::new();
    for name in unread {
        if let Place::Recording(index) = recordings.find(recording_of(name, &|name| recordings.knows(name)))
            && !covered.contains(&index)
        {
            let cause =
                "this format is not read; save it as CSV or tab-separated text, or move it out of the folder";
            errors.push(Error::in_file(&folder.join(name), cause));
        }
    }
    match recordings.folder() {
        Some(_) => add_warnings(folder, errors.iter().map(Error::to_string).collect(), faults),
        None => faults.unread.append(&mut errors),
    }
}

/// The recordings that `file` names.
pub(super) fn known_recordings<'a>(
    file: &'a EventFile,
    recordings: &'a Recordings,
) -> impl Iterator<Item = usize> + 'a {
    file.clips.iter().filter_map(|clip| recordings.find(&clip.filename).recording())
}

/// Leaves out, with a warning, the files that hold events but would not belong with the others.
pub(super) fn choose(
    folder: &Path,
    mut files: Vec<EventFile>,
    reading: &Reading,
    faults: &mut Faults,
) -> Vec<EventFile> {
    let recordings = reading.recordings;
    let mut leave_out = |files: &mut Vec<EventFile>, what: &str, is_left_out: &dyn Fn(&EventFile) -> bool| {
        let names = Vec::from_iter(files.extract_if(.., |file| is_left_out(file)).map(|file| file.name));
        if !names.is_empty() {
            faults.warnings.push(format!("{}: {what}, not read: {}", folder.display(), counted(&names)));
        }
    };

    // A detector writes its output beside the recordings, where annotations often lie too.
    let is_output = |file: &EventFile| {
        let recording =
            || recordings.find(&file.recording).recording().map_or("", |index| &recordings.names()[index]);
        reading.role != Role::Detections
            && is_named_as_output(&file.name, "")
            && is_named_as_output(&file.name, recording())
    };
    if files.iter().any(is_output) && !files.iter().all(is_output) {
        leave_out(&mut files, "files that are named as a system's output", &is_output);
    }

    // Generators and detectors write both a file for each recording and a table of them all.
    let is_table = |file: &EventFile| file.form == Form::Table && !file.is_named;
    if files.iter().any(is_table) {
        let own_files = files.iter().filter(|file| !is_table(file));
        let covered: HashSet<usize> = own_files.flat_map(|file| known_recordings(file, recordings)).collect();
        let names_any = |file: &EventFile| known_recordings(file, recordings).next().is_some();
        if files.iter().any(names_any) {
            let is_foreign = |file: &EventFile| is_table(file) && !file.clips.is_empty() && !names_any(file);
            leave_out(&mut files, "tables that name none of the recordings", &is_foreign);
        }
        let is_covered = |file: &EventFile| {
            let mut known = known_recordings(file, recordings);
            let has_own_file = |index| covered.contains(&index);
            // Detections that were left out would count as misses, so there only a mere repeat is.
            match reading.role {
                Role::Detections => is_table(file) && names_any(file) && known.all(has_own_file),
                Role::Set | Role::Truth => is_table(file) && known.any(has_own_file),
            }
        };
        leave_out(&mut files, "tables of recordings that have files of their own", &is_covered);
        for file in files.iter_mut().filter(|file| is_table(file) && !covered.is_empty()) {
            let shared = known_recordings(file, recordings).find(|index| covered.contains(index));
            if let Some(index) = shared {
                let cause = format!(
                    "some recordings of this table, such as {:?}, also have files of their own, and others have none; \
                     keep each recording's detections in one place, or move the table out of the folder",
                    recordings.names()[index]
                );
                file.faults.unread.push(Error::in_file(&file.path, cause));
            } else if reading.role != Role::Detections {
                file.faults.warnings.push(format!(
                    "{}: read as the annotations of {} more recordings; if it is a system's output, move it out of the folder",
                    file.path.display(),
                    file.clips.len()
                ));
            }
        }
    }
    files
}
