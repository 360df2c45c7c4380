//! A system's detections: one table, a file for each recording, or either of those for each threshold.

use std::path::Path;

use foldhash::HashSet;
use rayon::prelude::*;

use super::file::{EventFile, Form};
use super::{EventTable, folder, join, raven};
use crate::error::{Error, Result, counted};
use crate::faults::Faults;
use crate::folder::{final_decimal, is_table, threshold_in_name};
use crate::names::clip_id;
use crate::options::Reading;
use crate::recordings::Recordings;

/// What a system detects in all the clips at one threshold.
#[derive(Debug, Clone, PartialEq)]
pub struct OperatingPoint {
    /// The threshold, if the name of the table or of its folder ends in one.
    pub threshold: Option<f64>,
    /// Whether each recording has a file of its own, so that one without may never have been analysed.
    pub has_file_per_recording: bool,
    /// The detections.
    pub table: EventTable,
}

/// The files of one operating point.
struct Group {
    threshold: Option<f64>,
    files: Vec<EventFile>,
}

/// Reads a table of detections, or a folder of them. There is at least one operating point.
pub fn read_detections(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<Vec<OperatingPoint>> {
    let groups = if !path.is_dir() {
        vec![Group { threshold: None, files: vec![EventFile::read_alone(path, reading, faults)?] }]
    } else if let Some(groups) = read_threshold_folders(path, reading, faults)? {
        groups
    } else {
        group_files(path, reading, faults)?
    };
    let join = |Group { threshold, files }: Group| {
        let mut faults = Faults::default();
        let has_file_per_recording = files.iter().all(is_of_one_recording);
        let table = join::join(path, files, reading, &mut faults);
        (OperatingPoint { threshold, has_file_per_recording, table }, faults)
    };
    let joined: Vec<_> = groups.into_par_iter().map(join).collect();
    let mut points = Vec::new();
    for (point, mut found) in joined {
        found.warnings.retain(|warning| !faults.warnings.contains(warning));
        faults.absorb(found);
        points.push(point);
    }
    Ok(points)
}

/// Reads a folder that holds only folders such as `th_0.5`, unless the recordings lie in folders of those names.
fn read_threshold_folders(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<Option<Vec<Group>>> {
    let entries =
        path.read_dir().map_err(|cause| Error::in_file(path, format!("cannot be read: {cause}")))?;
    let mut folders = Vec::new();
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let holds_recordings =
            || reading.recordings.names().iter().any(|known| Path::new(known).starts_with(&name));
        match final_decimal(&name) {
            _ if name.starts_with('.') => {}
            Some(threshold) if entry.path().is_dir() && !holds_recordings() => {
                folders.push((entry.path(), threshold))
            }
            None if !entry.path().is_dir() && !is_table(&name) => {}
            _ => return Ok(None),
        }
    }
    folders.sort_by(|a, b| a.0.cmp(&b.0));
    let mut groups = Vec::new();
    for (folder, threshold) in folders {
        let mut within = group_files(&folder, reading, faults)?;
        if within.len() > 1 {
            return Err(several_systems(path, &folder.display()));
        }
        groups.extend(
            within.pop().map(|group| Group { threshold: group.threshold.or(Some(threshold)), ..group }),
        );
    }
    Ok((!groups.is_empty()).then_some(groups))
}

/// Files that cover different clips are parts of one operating point. Tables that cover the same clips, or that are
/// named for different thresholds, are one each.
fn group_files(path: &Path, reading: &Reading, faults: &mut Faults) -> Result<Vec<Group>> {
    let mut files = folder::read_all(path, reading, faults)?;
    if files.is_empty() {
        let cause = "the folder holds no .tsv, .csv or .txt file of detections";
        return Err(faults.unread.first().cloned().unwrap_or_else(|| Error::in_file(path, cause)));
    }
    let threshold_of =
        |file: &EventFile| threshold_in_name(&file.name).filter(|_| !is_of_one_recording(file));
    let is_at_top = |file: &EventFile| !file.name.contains('/');
    if files.iter().any(|file| is_at_top(file) && threshold_of(file).is_some() && file.has_events()) {
        let below = Vec::from_iter(files.extract_if(.., |file| !is_at_top(file)).map(|file| file.name));
        if !below.is_empty() {
            let what = "files in its subfolders, not read beside the tables of thresholds";
            faults.warnings.push(format!("{}: {what}: {}", path.display(), counted(&below)));
        }
    }
    let has_own_files = files.iter().any(|file| is_of_one_recording(file) && file.has_events());
    let has_thresholds = files.iter().any(|file| threshold_of(file).is_some());
    if has_own_files || !has_thresholds && !overlap(&files, reading.recordings) {
        return Ok(vec![Group { threshold: None, files: folder::choose(path, files, reading, faults) }]);
    }

    let mut groups = Vec::<Group>::new();
    for file in files {
        let threshold = threshold_of(&file);
        match groups.iter_mut().find(|group| group.threshold == threshold) {
            Some(group) => group.files.push(file),
            None => groups.push(Group { threshold, files: vec![file] }),
        }
    }
    let mut points = Vec::new();
    for Group { threshold, files } in groups {
        if threshold.is_some() && !overlap(&files, reading.recordings) {
            points.push(Group { threshold, files });
        } else if let Some(other) = files.iter().find(|file| file.path.parent() != files[0].path.parent()) {
            return Err(several_systems(path, &format!("{} beside {}", other.name, files[0].name)));
        } else {
            points.extend(files.into_iter().map(|file| Group { threshold, files: vec![file] }));
        }
    }
    Ok(points)
}

fn several_systems(path: &Path, example: &dyn std::fmt::Display) -> Error {
    Error::in_file(
        path,
        format!("the folder holds the output of several runs, such as {example}; give the folder of one"),
    )
}

/// Whether the file holds one recording's detections, so that a number in its name is no threshold.
fn is_of_one_recording(file: &EventFile) -> bool {
    let is_own = |clip: &super::ClipEvents| raven::is_namesake(&clip.filename, &file.recording);
    match file.form {
        Form::OneRecording => !file.clips.is_empty(),
        Form::Raven | Form::Table => !file.clips.is_empty() && file.clips.iter().all(is_own),
    }
}

/// Whether two of the files name the same clip.
fn overlap(files: &[EventFile], recordings: &Recordings) -> bool {
    let mut seen = HashSet::default();
    files.len() > 1
        && files.iter().any(|file| {
            let id = |name| match recordings.exactly(name) {
                Some(index) => clip_id(&recordings.names()[index]),
                None => clip_id(name),
            };
            let own = HashSet::from_iter(file.clips.iter().map(|clip| id(&clip.filename)));
            own.into_iter().any(|id| !seen.insert(id))
        })
}
