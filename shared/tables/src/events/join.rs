//! Matching the names in one or more files with the recordings, to make one table.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::file::{EventFile, Form};
use super::{ClipEvents, EventTable, folder, raven};
use crate::error::{Error, counted};
use crate::faults::Faults;
use crate::names::{Labels, clip_id};
use crate::options::{Reading, Role};
use crate::recordings::{Place, Recordings, is_absolute, parts};

/// The file that first named a clip.
#[derive(Clone, Copy)]
struct Origin {
    file: usize,
    /// Whether another file has added events to it.
    is_pooled: bool,
}

/// The clips so far, each under the first name that it was written with.
struct Joined<'a> {
    reading: &'a Reading<'a>,
    /// The first of these are joined, one for each origin. The last are still as their files have them.
    clips: Vec<ClipEvents>,
    origins: Vec<Origin>,
    by_recording: Vec<Option<usize>>,
    /// The clips that are not among the recordings, by their ids.
    by_id: HashMap<String, usize>,
    /// For a clip, the longest path that a later file has given it.
    paths: HashMap<usize, String>,
}

/// Makes one table of the `files` that were read from `path`.
pub(super) fn join(
    path: &Path,
    mut files: Vec<EventFile>,
    reading: &Reading,
    faults: &mut Faults,
) -> EventTable {
    let recordings = reading.recordings;
    let clips = || files.iter().flat_map(|file| &file.clips);
    let exact: Option<Vec<_>> = clips().map(|clip| clip.recording.map(Place::Recording)).collect();
    let mut places =
        exact.unwrap_or_else(|| recordings.locate(&Vec::from_iter(clips().map(|clip| &*clip.filename))));
    let moved = trust_own_tables(&files, &mut places, recordings);
    let mut places = places.into_iter().enumerate();
    let (mut labels, mut outside, mut warnings) = (Labels::default(), Vec::new(), Vec::new());
    refuse_partial_scores(&files, reading.role, faults);
    let counts = Vec::from_iter(files.iter().map(|file| file.clips.len()));
    let mut joined = Joined::new(reading, &mut files);
    for (number, (file, count)) in files.iter_mut().zip(counts).enumerate() {
        warnings.append(&mut file.faults.warnings);
        faults.absorb(std::mem::take(&mut file.faults));
        let numbers = labels.absorb(std::mem::take(&mut file.labels), &file.path);
        let numbers = numbers.map_err(|error| faults.unread.push(error)).ok();
        let is_renumbered = numbers.iter().flatten().enumerate().any(|(own, &number)| own != number);
        for (position, mut place) in places.by_ref().take(count) {
            let Some(numbers) = &numbers else { continue };
            let mut clip = std::mem::take(&mut joined.clips[position]);
            if is_renumbered {
                clip.events.iter_mut().for_each(|event| event.label = numbers[event.label]);
            }
            clip.file = file.is_in_folder.then(|| file.path.clone());
            if file.form == Form::Table && reading.role != Role::Detections {
                place = recordings.unless_a_file(&clip.filename, place);
            }
            let line = clip.line;
            let outcome = match place {
                Place::Recording(index) => {
                    joined.add(ClipEvents { recording: Some(index), ..clip }, number, faults)
                }
                Place::Unknown => joined.add(ClipEvents { recording: None, ..clip }, number, faults),
                Place::Ambiguous(cause) => Err(format!("{cause}; write the name with its folders")),
                Place::Outside => {
                    outside.push(clip.filename);
                    Ok(())
                }
            };
            faults.unread.extend(outcome.err().map(|cause| Error::at_line(&file.path, line, cause)));
        }
    }
    folder::add_warnings(path, warnings, faults);
    let mut warn = |what: &str, names: &[&String]| {
        faults
            .warnings
            .extend((!names.is_empty()).then(|| format!("{}: {what}: {}", path.display(), counted(names))));
    };
    warn("recordings outside the folder of audio, left out", &Vec::from_iter(&outside));
    warn(
        "paths in other folders, taken as the recordings that their tables are named after",
        &Vec::from_iter(&moved),
    );

    let Joined { mut clips, origins, .. } = joined;
    clips.truncate(origins.len());
    for (clip, origin) in clips.iter_mut().zip(&origins) {
        if files[origin.file].form == Form::Raven {
            shorten_name(clip, &files[origin.file].recording, recordings);
        }
    }
    let pooled = clips.iter().zip(&origins).filter(|(_, origin)| origin.is_pooled);
    let pooled = Vec::from_iter(pooled.map(|(clip, _)| &clip.filename));
    warn("recordings with events in several files, all of which count", &pooled);

    faults.respellings.append(&mut labels.respellings);
    let mut labels =
        labels.into_sorted(clips.iter_mut().flat_map(|clip| &mut clip.events).map(|event| &mut event.label));
    if !outside.is_empty() {
        drop_unused_labels(&mut labels, &mut clips);
    }
    EventTable { labels, clips, has_confidence: files.iter().any(|file| file.has_confidence) }
}

impl<'a> Joined<'a> {
    /// Takes the clips out of the `files`. Those of a single table are joined where they lie.
    fn new(reading: &'a Reading<'a>, files: &mut [EventFile]) -> Self {
        let mut lists = files.iter_mut().map(|file| std::mem::take(&mut file.clips));
        let mut clips = lists.next().unwrap_or_default();
        clips.extend(lists.flatten());
        Self {
            reading,
            origins: Vec::with_capacity(clips.len()),
            clips,
            by_recording: vec![None; reading.recordings.names().len()],
            by_id: HashMap::default(),
            paths: HashMap::default(),
        }
    }

    /// Adds a clip of the file with this number. The error is the cause.
    fn add(&mut self, mut clip: ClipEvents, file: usize, faults: &mut Faults) -> Result<(), String> {
        let new = self.origins.len();
        let index = match clip.recording {
            Some(recording) => *self.by_recording[recording].get_or_insert(new),
            None => *self.by_id.entry(clip_id(&clip.filename).into_owned()).or_insert(new),
        };
        // Two files that exist may well differ only in their extension.
        let is_file =
            |name: &str| self.reading.recordings.folder().is_some_and(|folder| folder.join(name).is_file());
        if index == new
            || clip.recording.is_none()
                && is_file(&clip.filename)
                && self.clips[index].filename != clip.filename
        {
            self.clips[new] = clip;
            self.origins.push(Origin { file, is_pooled: false });
            return Ok(());
        }
        self.refuse_other_name(index, &clip, file)?;
        let known = &mut self.clips[index];
        if let (Some(earlier), Some(later)) = (&known.group, &clip.group)
            && earlier != later
            && let Some(path) = &clip.file
        {
            let cause = format!(
                "the clip is in the group {later:?} here, but in {earlier:?} in another file; give it one"
            );
            faults.split_clip.get_or_insert(Error::at_line(path, clip.line, cause));
        }
        let origin = &mut self.origins[index];
        origin.is_pooled |= origin.file != file && !known.events.is_empty() && !clip.events.is_empty();
        known.group = known.group.take().or(clip.group);
        known.may_run_on |= clip.may_run_on;
        known.events.append(&mut clip.events);
        Ok(())
    }

    /// Two names are one clip only if they cannot be two recordings, one of which is not here.
    fn refuse_other_name(&mut self, index: usize, clip: &ClipEvents, file: usize) -> Result<(), String> {
        let (name, earlier) = (&clip.filename, self.paths.get(&index).unwrap_or(&self.clips[index].filename));
        let (path, earlier_path) = (parts(name), parts(earlier));
        let is_same_file = self.origins[index].file == file;
        if path == earlier_path {
            return match clip.recording {
                _ if !is_same_file || self.reading.role == Role::Detections => Ok(()),
                None if self.reading.role == Role::Set => Ok(()),
                _ if self.reading.role == Role::Set => {
                    Err(format!("{name:?} and {earlier:?} are one file; use one spelling"))
                }
                _ => Err(format!(
                    "{name:?} and {earlier:?} differ only in their extension or spelling, so they would be one clip; \
                     write the name one way"
                )),
            };
        }
        // A removable disk gets another letter from one day to the next.
        let is_on_drive = |path: &[String]| path.len() > 2 && path[0].ends_with(':');
        if is_on_drive(&path) && is_on_drive(&earlier_path) && path[1..] == earlier_path[1..] && !is_same_file
        {
            return Ok(());
        }
        // A whole path agrees with a name that is its tail.
        if is_absolute(&earlier_path) && earlier_path.ends_with(&path) && !is_same_file {
            return Ok(());
        }
        if is_absolute(&path) && path.ends_with(&earlier_path) && !is_same_file {
            self.paths.insert(index, name.clone());
            return Ok(());
        }
        let recordings = self.reading.recordings;
        let recording = clip.recording.map_or(name, |recording| &recordings.names()[recording]);
        let advice = match recordings.folder() {
            Some(_) => "give a folder of audio that holds both",
            None => "give each its folder in the table of durations",
        };
        Err(format!(
            "{name:?} and {earlier:?} are different paths, but both would be {recording:?}; if they are one recording, \
             write it one way, and if they are two, {advice}"
        ))
    }
}

/// A recording may have been moved since its own table was saved. So a path in another folder still means
/// the recording that its table is named after, unless another name does. Returns those paths.
fn trust_own_tables(files: &[EventFile], places: &mut [Place], recordings: &Recordings) -> Vec<String> {
    let is_elsewhere = |place: &Place| matches!(place, Place::Outside | Place::Unknown);
    if !places.iter().any(is_elsewhere) {
        return Vec::new();
    }
    let claimed = HashSet::from_iter(places.iter().filter_map(Place::recording));
    let clips = files.iter().flat_map(|file| file.clips.iter().map(move |clip| (file, &clip.filename)));
    let mut moved = Vec::new();
    for ((file, path), place) in
        clips.zip(places).filter(|((file, _), place)| file.form == Form::Raven && is_elsewhere(place))
    {
        let own = recordings.exactly(&file.recording).filter(|_| raven::is_namesake(path, &file.recording));
        if let Some(index) = own.filter(|index| !claimed.contains(index)) {
            *place = Place::Recording(index);
            moved.push(path.clone());
        }
    }
    moved
}

/// Detections without a score could not be ranked among those that have one.
fn refuse_partial_scores(files: &[EventFile], role: Role, faults: &mut Faults) {
    let Some(scored) = files.iter().find(|file| role == Role::Detections && file.has_confidence) else {
        return;
    };
    if let Some(file) = files.iter().find(|file| !file.has_confidence && file.has_events()) {
        let cause = format!(
            "it has no confidences, but {} has; add them, or leave them all out with {}",
            scored.name,
            role.no_confidence()
        );
        faults.unread.push(Error::in_file(&file.path, cause));
    }
}

/// Names a clip from a Raven table without the folders of the annotator's machine.
fn shorten_name(clip: &mut ClipEvents, table_recording: &str, recordings: &Recordings) {
    let Some(index) = clip.recording else { return };
    let short = raven::short_name(&clip.filename, table_recording, recordings);
    let is_enough = recordings.find(&short) == Place::Recording(index);
    clip.filename = if is_enough { short } else { recordings.names()[index].clone() };
}

/// The labels of rows that were left out must not become classes.
fn drop_unused_labels(labels: &mut Vec<String>, clips: &mut [ClipEvents]) {
    let mut used = Vec::from_iter(clips.iter().flat_map(|clip| &clip.events).map(|event| event.label));
    used.sort_unstable();
    used.dedup();
    for event in clips.iter_mut().flat_map(|clip| &mut clip.events) {
        event.label = used.partition_point(|&label| label < event.label);
    }
    *labels = used.into_iter().map(|label| std::mem::take(&mut labels[label])).collect();
}
