//! The ground truth's clips with their durations, and the classes of all the files together.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;
use rayon::prelude::*;
use sedcoord_tables::{self as tables, ClipEvents, Faults, Reading, clip_id, label_key};

use super::{Durations, Notes, Request};
use crate::error::Result;
use crate::event::Event;
use crate::truth::{Clip, Truth};

/// Class names, in the spelling and order in which they were first met.
pub(super) struct Classes {
    pub names: Vec<String>,
    by_key: HashMap<String, usize>,
}

impl Classes {
    pub fn new<'a>(labels: impl Iterator<Item = &'a String>) -> Self {
        let (mut names, mut by_key) = (Vec::new(), HashMap::default());
        for label in labels {
            by_key.entry(label_key(label)).or_insert_with(|| {
                names.push(label.clone());
                names.len() - 1
            });
        }
        Self { names, by_key }
    }

    /// The class of each label, all of which were among those given to [`Self::new`].
    pub fn indices(&self, labels: &[String]) -> Vec<usize> {
        labels.iter().map(|label| self.by_key[&label_key(label)]).collect()
    }
}

/// A table's events, with its labels turned into classes.
pub(super) fn events<'a>(clip: &'a ClipEvents, classes: &'a [usize]) -> impl Iterator<Item = Event> + 'a {
    clip.events.iter().map(|event| Event {
        class: classes[event.label],
        onset: event.onset,
        offset: event.offset,
    })
}

pub(super) struct Reference<'a> {
    pub path: &'a Path,
    labels: Vec<String>,
    /// By clip id.
    pub clips: BTreeMap<String, ReferenceClip>,
}

pub(super) struct ReferenceClip {
    pub rows: ClipEvents,
    duration: f64,
    /// False if the rows are from the table of durations.
    listed: bool,
}

impl<'a> Reference<'a> {
    pub fn read(&Request { truth: path, label_column, durations, .. }: &Request<'a>) -> Result<Self> {
        let mut known = match durations {
            Durations::Table(file) => {
                by_id(file, tables::read_durations(file)?, |clip| (&clip.filename, clip.line))?
            }
            Durations::Measured(_) => BTreeMap::new(),
        };
        let is_recording = |name: &str| match durations {
            Durations::Table(_) => known.contains_key(&*clip_id(name)),
            Durations::Measured(measure) => measure(name).is_ok(),
        };
        let reading = Reading { is_recording: &is_recording, label_column, default_label: None };
        let table = Faults::refuse(|faults| tables::read_annotations(path, &reading, faults))?;
        if table.labels.is_empty() {
            return Err(tables::Error::in_file(path, "the ground truth has no events").into());
        }
        let listed = by_id(path, table.clips, |clip| (&clip.filename, clip.line))?;
        let unknown = |rows: &ClipEvents, why: String| {
            tables::Error::at_line(
                rows.file.as_deref().unwrap_or(path),
                rows.line,
                format!("{:?} has no duration: {why}", rows.filename),
            )
        };

        let mut clips = BTreeMap::new();
        let seconds: Vec<_> = match durations {
            Durations::Measured(measure) => {
                listed.par_iter().map(|(_, rows)| measure(&rows.filename)).collect()
            }
            Durations::Table(file) => {
                let absent = || format!("it is not in {}", file.display());
                let seconds =
                    listed.keys().map(|id| known.remove(id).map(|clip| clip.seconds).ok_or_else(absent));
                let seconds = seconds.collect();
                for (id, clip) in known {
                    let rows =
                        ClipEvents { filename: clip.filename, line: clip.line, ..ClipEvents::default() };
                    clips.insert(id, ReferenceClip { rows, duration: clip.seconds, listed: false });
                }
                seconds
            }
        };
        for ((id, rows), duration) in listed.into_iter().zip(seconds) {
            let duration = duration.map_err(|why| unknown(&rows, why))?;
            clips.insert(id, ReferenceClip { rows, duration, listed: true });
        }
        Ok(Self { path, labels: table.labels, clips })
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Keeps a clip that only the durations name if the systems were run on it, as one without events.
    pub fn settle_unlisted_clips(&mut self, was_run_on: impl Fn(&str) -> bool, notes: &mut Notes) {
        let unlisted = self.clips.iter().filter(|(_, clip)| !clip.listed).map(|(id, _)| id.as_str());
        let (kept, left_out) = unlisted.partition(|id| was_run_on(id));
        notes.list("clips with a duration but no ground truth, taken to have no events", kept);
        notes.list("clips with a duration but neither ground truth nor scores, left out", left_out);
        self.clips.retain(|id, clip| clip.listed || was_run_on(id));
    }

    pub fn to_truth(&self, classes: &Classes) -> Result<Truth> {
        let indices = classes.indices(&self.labels);
        let clips = self.clips.values().map(|clip| Clip {
            name: clip.rows.filename.clone(),
            duration: clip.duration,
            events: events(&clip.rows, &indices).collect(),
        });
        let mut truth = Truth::new(classes.names.clone(), clips)?;
        truth
            .clips
            .iter_mut()
            .zip(self.clips.values())
            .for_each(|(clip, source)| clip.listed = source.listed);
        Ok(truth)
    }
}

/// Keys a table's clips by id. Two with the same one, such as `a.wav` and `a.flac`, could not be told apart.
fn by_id<T>(
    path: &Path,
    clips: Vec<T>,
    name_and_line: impl Fn(&T) -> (&String, usize),
) -> Result<BTreeMap<String, T>> {
    let mut keyed = BTreeMap::new();
    for clip in clips {
        let (name, line) = name_and_line(&clip);
        let id = clip_id(name).into_owned();
        if let Some((earlier, _)) = keyed.get(&id).map(&name_and_line) {
            let cause =
                format!("{name:?} and {earlier:?} differ only in their extension, so they would be one clip");
            return Err(tables::Error::at_line(path, line, cause).into());
        }
        keyed.insert(id, clip);
    }
    Ok(keyed)
}
