//! The ground truth's clips with their durations.

use std::path::Path;

use foldhash::HashMap;
use rayon::prelude::*;
use sedcoord_tables::{
    self as tables, ClipDuration, ClipEvents, Faults, Reading, Recordings, Role, TimeCheck, TimedClip,
    clip_id, counts_in_scoring,
};

use super::classes::Classes;
use super::scores::ScoreSet;
use super::{Durations, Notes};
use crate::error::Result;
use crate::event::Event;
use crate::truth::{Clip, Truth};

/// Times that differ by this factor are in different units. Half of the thousand between seconds and milliseconds
/// leaves room for clips that are partly empty.
pub(super) const OTHER_UNIT: f64 = 500.0;

/// The recordings whose durations can be known.
pub(super) enum KnownClips<'a> {
    Table {
        path: &'a Path,
        recordings: Box<Recordings>,
        rows: Vec<ClipDuration>,
    },
    Audio {
        recordings: &'a Recordings,
        measure: &'a (dyn Fn(&Path) -> std::result::Result<f64, String> + Sync),
    },
}

impl<'a> KnownClips<'a> {
    pub fn read(durations: Durations<'a>) -> Result<Self> {
        let path = match durations {
            Durations::Measured { recordings, measure } => return Ok(Self::Audio { recordings, measure }),
            Durations::Table(path) => path,
        };
        let rows = tables::read_durations(path)?;
        let mut by_id = HashMap::default();
        for ClipDuration { filename, line, .. } in &rows {
            if let Some(earlier) = by_id.insert(clip_id(filename), filename) {
                let cause = format!(
                    "{filename:?} and {earlier:?} differ only in their extension, so they would be one clip"
                );
                return Err(tables::Error::at_line(path, *line, cause).into());
            }
        }
        let recordings =
            Box::new(Recordings::new(None, rows.iter().map(|row| row.filename.clone()).collect()));
        Ok(Self::Table { path, recordings, rows })
    }

    pub fn recordings(&self) -> &Recordings {
        match self {
            Self::Table { recordings, .. } => recordings,
            Self::Audio { recordings, .. } => recordings,
        }
    }

    /// The seconds that a clip lasts, or why they are unknown.
    fn seconds(&self, clip: &ClipEvents) -> std::result::Result<f64, String> {
        match self {
            Self::Table { path, rows, .. } => clip
                .recording
                .map(|row| rows[row].seconds)
                .ok_or_else(|| format!("it is not in {}", path.display())),
            Self::Audio { recordings, measure } => {
                let name = clip.recording.map_or(&clip.filename, |index| &recordings.names()[index]);
                measure(&recordings.folder().unwrap_or(Path::new("")).join(name))
            }
        }
    }
}

pub(super) struct Reference<'a> {
    pub path: &'a Path,
    known: &'a KnownClips<'a>,
    labels: Vec<String>,
    faults: Faults,
    /// In the order of their ids.
    pub clips: Vec<ReferenceClip>,
    /// The position in `clips` of each known recording.
    by_recording: Vec<Option<usize>>,
    /// The positions of the clips that are files outside the known recordings, by their ids.
    by_id: HashMap<String, usize>,
}

pub(super) struct ReferenceClip {
    pub rows: ClipEvents,
    pub duration: f64,
    /// False if the rows are from the table of durations.
    listed: bool,
}

impl<'a> Reference<'a> {
    pub fn read(path: &'a Path, reading: &Reading, known: &'a KnownClips<'a>) -> Result<Self> {
        let mut faults = Faults::default();
        let table = tables::read_annotations(path, reading, &mut faults);
        let table = faults.unread.first().cloned().map_or(table, Err)?;
        let mut reference = Self {
            path,
            known,
            labels: table.labels,
            faults,
            clips: Vec::new(),
            by_recording: Vec::new(),
            by_id: HashMap::default(),
        };
        if reference.labels.is_empty() {
            let why =
                reference.faults.warnings.first().map(|warning| format!(" ({warning})")).unwrap_or_default();
            return Err(tables::Error::in_file(path, format!("the ground truth has no events{why}")).into());
        }
        // The duration is filled in once it is known which clips are scored.
        let listed = table.clips.into_iter().map(|rows| ReferenceClip { rows, duration: 0.0, listed: true });
        reference.clips.extend(listed);
        reference.index();
        if let KnownClips::Table { rows, .. } = known {
            for (index, row) in
                rows.iter().enumerate().filter(|(index, _)| reference.by_recording[*index].is_none())
            {
                let (filename, recording) = (row.filename.clone(), Some(index));
                let rows = ClipEvents { filename, recording, line: row.line, ..ClipEvents::default() };
                reference.clips.push(ReferenceClip { rows, duration: 0.0, listed: false });
            }
        }
        reference.clips.sort_by_cached_key(|clip| clip_id(&clip.rows.filename).into_owned());
        Ok(reference)
    }

    fn index(&mut self) {
        self.by_recording = vec![None; self.known.recordings().names().len()];
        self.by_id.clear();
        for (position, ReferenceClip { rows, .. }) in self.clips.iter().enumerate() {
            match rows.recording {
                Some(recording) => self.by_recording[recording] = Some(position),
                None => drop(self.by_id.insert(clip_id(&rows.filename).into_owned(), position)),
            }
        }
    }

    /// The position of the clip that a system's `name` means, which may be that of a known `recording`.
    pub fn position(&self, name: &str, recording: Option<usize>) -> Option<usize> {
        let outside = (!self.by_id.is_empty()).then(|| self.by_id.get(&*clip_id(name)).copied()).flatten();
        outside.or_else(|| self.by_recording[recording?])
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// An error at the place where the ground truth first names `clip`.
    pub fn error_at(&self, clip: &ClipEvents, cause: String) -> tables::Error {
        tables::Error::at_line(clip.file.as_deref().unwrap_or(self.path), clip.line, cause)
    }

    /// Decides which clips are scored, given the systems that have frame scores, and finds their durations.
    ///
    /// A clip that only the durations name has no events, if the systems were run on it. Detections leave out a clip
    /// in which nothing was found, so they are taken to cover every clip.
    pub fn settle_clips(&mut self, systems: &[&ScoreSet], notes: &mut Notes) -> Result<()> {
        notes.0.append(&mut self.faults.warnings);
        self.index();
        let mut runs = vec![0; self.clips.len()];
        let mut in_whole_set = vec![false; self.clips.len()];
        for system in systems {
            for position in system.positions(self) {
                runs[position] += 1;
                in_whole_set[position] |= system.is_whole_set;
            }
        }
        let has_whole_sets = systems.iter().any(|system| system.is_whole_set);
        if let KnownClips::Audio { recordings, .. } = self.known
            && !has_whole_sets
        {
            let unnamed =
                recordings.names().iter().zip(&self.by_recording).filter(|(_, clip)| clip.is_none());
            let what = "audio files that the ground truth does not name, left out";
            notes.list(what, &Vec::from_iter(unnamed.map(|(name, _)| name)));
        }

        let (mut eventless, mut unscored, mut in_other_sets) = (Vec::new(), Vec::new(), Vec::new());
        let mut coverage = runs.into_iter().zip(in_whole_set);
        self.clips.retain(|clip| {
            let (runs, in_whole_set) = coverage.next().unwrap_or_default();
            let (names, is_kept) = match clip.listed {
                true if has_whole_sets && !in_whole_set => (&mut in_other_sets, false),
                true => return true,
                false if runs >= systems.len() => (&mut eventless, true),
                false => (&mut unscored, false),
            };
            names.push(clip_id(&clip.rows.filename).into_owned());
            is_kept
        });
        notes.list("clips with a duration but no ground truth, taken to have no events", &eventless);
        notes.list("clips with a duration but neither ground truth nor scores, left out", &unscored);
        notes.list("annotated clips that are not in the test set of the scores, left out", &in_other_sets);
        if !self.clips.iter().any(|clip| clip.listed) {
            let cause =
                format!("it names none of the clips that {} has scores for", systems[0].path.display());
            return Err(tables::Error::in_file(self.path, cause).into());
        }
        self.index();

        let seconds: Vec<_> = self.clips.par_iter().map(|clip| self.known.seconds(&clip.rows)).collect();
        for (position, seconds) in seconds.into_iter().enumerate() {
            let rows = &self.clips[position].rows;
            let unknown = |why| self.error_at(rows, format!("{:?} has no duration: {why}", rows.filename));
            self.clips[position].duration = seconds.map_err(unknown)?;
        }
        Ok(())
    }

    pub fn to_truth(&self, classes: &Classes, notes: &mut Notes) -> Result<Truth> {
        classes.refuse_respellings(&self.faults.respellings)?;
        let indices = classes.indices(&self.labels);
        let (mut check, mut unsure) = (TimeCheck::default(), 0);
        let clips = self.clips.iter().map(|ReferenceClip { rows, duration, .. }| {
            let timed = TimedClip { name: &rows.filename, seconds: *duration, may_run_on: rows.may_run_on };
            let events =
                rows.events.iter().filter_map(|&tables::Event { label, onset, offset, confidence }| {
                    let class = indices[label]?;
                    check.add(timed, onset, offset);
                    unsure += usize::from(!counts_in_scoring(confidence));
                    counts_in_scoring(confidence).then_some(Event { class, onset, offset })
                });
            Clip { name: rows.filename.clone(), duration: *duration, events: events.collect() }
        });
        let mut truth = Truth::new(classes.names.clone(), clips)?;
        truth.clips.iter_mut().zip(&self.clips).for_each(|(clip, source)| clip.listed = source.listed);
        notes.times(check, self.path, Role::Truth)?;
        if truth.clips.iter().all(|clip| clip.annotations.is_empty()) {
            let which = if unsure > 0 {
                "with a confidence above 0.5"
            } else {
                "of the classes and clips that are scored"
            };
            return Err(
                tables::Error::in_file(self.path, format!("the ground truth has no events {which}")).into()
            );
        }
        if unsure > 0 {
            notes.0.push(format!(
                "{}: annotations with a confidence of 0.5 or less, left out: {unsure}",
                self.path.display()
            ));
        }
        self.note_long_durations(notes);
        Ok(truth)
    }

    /// Durations in milliseconds would make false positives all but free. Events alone cannot prove them to be that.
    fn note_long_durations(&self, notes: &mut Notes) {
        let KnownClips::Table { path, .. } = self.known else { return };
        let is_early = |clip: &ReferenceClip| {
            clip.rows.events.iter().all(|event| event.offset * OTHER_UNIT < clip.duration)
        };
        if self.clips.iter().all(is_early) {
            notes.0.push(format!(
                "{}: every annotation ends within the first 1/{OTHER_UNIT} of its clip; if these durations are not in \
                 seconds, PSDS is too high",
                path.display()
            ));
        }
    }
}
