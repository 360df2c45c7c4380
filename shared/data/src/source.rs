//! One folder of audio and its tables, read into clips.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sedcoord_sweep::{Data, Missing, Source};
use sedcoord_tables::{
    self as tables, Error, Faults, Place, Reading, Recordings, Result, Role, Tag, clip_id, counts_in_scoring,
};

use crate::audio_facts::AudioFacts;
use crate::findings::Findings;
use crate::{Event, Recording, SoftTag, recordings_in};

/// What a source's `labels` table holds.
#[derive(Clone, Copy)]
pub(crate) enum Table<'a> {
    Events,
    /// With the labels that other tables and the settings name.
    Tags(&'a [&'a str]),
    Names,
}

/// What a clip is used for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    #[default]
    Training,
    WeakValidation,
    Validation,
    Test,
    /// It would give away a clip that is held out.
    LeftOut,
}

/// The clips of one source.
pub(crate) struct Clips {
    pub source: Source,
    /// The table's own labels. Events and tags index these until they are given classes.
    pub labels: Vec<String>,
    /// Weak clips are in table order until their split, which depends on it. Others are sorted by name.
    pub clips: Vec<Clip>,
    /// Those that only the settings can decide.
    pub faults: Faults,
    /// The audio files in its folder.
    pub recordings: Recordings,
    /// Whether every row could be read.
    pub is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Clip {
    pub name: String,
    /// Its own file of annotations, if it has one.
    file: Option<Arc<Path>>,
    line: Option<usize>,
    pub group: Option<String>,
    pub part: Part,
    /// Absent if the audio is missing.
    pub path: Option<PathBuf>,
    /// Present once the audio has been read.
    pub audio: Option<AudioFacts>,
    pub stated_seconds: Option<f64>,
    pub events: Vec<Event>,
    /// See [`tables::ClipEvents::may_run_on`].
    pub may_run_on: bool,
    pub tags: Vec<Tag>,
}

impl Clips {
    /// Reads the tables and finds the files, but opens no audio. It fails if there are no clips to go on with.
    pub fn list(source: Source, table: Table, data: &Data, findings: &mut Findings) -> Result<Self> {
        let (recordings, mut faults) = (recordings_in(&source.audio)?, Faults::default());
        let tables = data.sources().flat_map(|other| [&other.labels, &other.durations]).flatten();
        let reading = Reading {
            role: Role::Set,
            options: &source.options(),
            recordings: &recordings,
            other_inputs: &Vec::from_iter(tables.map(PathBuf::as_path)),
        };
        let read = read_table(&source, table, &reading, &mut faults);
        let is_whole = faults.unread.is_empty();
        findings.errors.append(&mut faults.unread);
        findings.warnings.append(&mut faults.warnings);
        let (labels, clips) = read?;
        let mut listed = Self { source, labels, clips: Vec::new(), faults, recordings, is_whole };
        let is_empty = clips.is_empty();
        listed.find_audio(clips, findings);
        if is_whole {
            listed.refuse_empty(table, is_empty)?;
        }
        findings.warnings.extend(listed.unused_options(table).into_iter().chain(listed.soft_labels()));
        if !matches!(table, Table::Tags(_)) {
            listed.clips.sort_by_cached_key(|clip| (clip_id(&clip.name).into_owned(), clip.name.clone()));
        }
        listed.check_missing(data.missing, findings);
        let durations = listed.read_durations(&mut findings.warnings);
        findings.note(durations);
        Ok(listed)
    }

    /// The table that lists the clips, or else their folder.
    pub fn origin(&self) -> &Path {
        self.source.labels.as_ref().unwrap_or(&self.source.audio)
    }

    /// An error about this source, at the line of `clip` if it has one.
    pub fn error(&self, clip: Option<&Clip>, cause: impl ToString) -> Error {
        let path = clip.and_then(|clip| clip.file.as_deref()).unwrap_or(self.origin());
        Error { line: clip.and_then(|clip| clip.line), ..Error::in_file(path, cause) }
    }

    /// The audio files that are there.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.clips.iter().filter_map(|clip| clip.path.as_deref())
    }

    /// The clips whose audio is missing.
    pub fn missing(&self) -> impl Iterator<Item = &Clip> {
        self.clips.iter().filter(|clip| clip.path.is_none())
    }

    /// The clips that play `part`.
    pub fn of(&self, part: Part) -> impl Iterator<Item = &Clip> {
        self.clips.iter().filter(move |clip| clip.part == part)
    }

    fn refuse_empty(&self, table: Table, has_no_clips: bool) -> Result<()> {
        let cause = match &self.source.labels {
            None if has_no_clips => "the set is empty: the folder holds no audio",
            Some(folder) if has_no_clips && folder.is_dir() => {
                "the set is empty: the folder holds no Audacity labels, Raven selection tables or tables of events"
            }
            Some(_) if has_no_clips => "the set is empty: the table names no clips",
            Some(_) if self.labels.is_empty() && !matches!(table, Table::Names) => {
                "the table holds no events or tags"
            }
            _ => return Ok(()),
        };
        Err(self.error(None, cause))
    }

    /// A warning about the keys of the source that mean nothing for its kind of table.
    fn unused_options(&self, table: Table) -> Option<String> {
        let Source {
            labels,
            filename_column,
            onset_column,
            offset_column,
            label_column,
            confidence_column,
            default_label,
            ..
        } = &self.source;
        let has_times = labels.is_some() && matches!(table, Table::Events);
        let has_labels = labels.is_some() && !matches!(table, Table::Names);
        let keys = [
            ("`filename_column`", filename_column, labels.is_some()),
            ("`onset_column`", onset_column, has_times),
            ("`offset_column`", offset_column, has_times),
            ("`label_column`", label_column, has_labels),
            ("`confidence_column`", confidence_column, has_labels),
            ("`default_label`", default_label, has_times),
        ];
        let unused = keys.into_iter().filter(|(_, value, applies)| value.is_some() && !applies);
        let unused = Vec::from_iter(unused.map(|(key, ..)| key)).join(", ");
        (!unused.is_empty())
            .then(|| format!("{}: a set of this kind has no use for {unused}", self.origin().display()))
    }

    /// A warning that says what the confidences of the labels do, if any is below 1.
    fn soft_labels(&self) -> Option<String> {
        let of_events = self.clips.iter().flat_map(|clip| &clip.events).map(|event| event.confidence);
        let all = of_events.chain(self.clips.iter().flat_map(|clip| &clip.tags).map(|tag| tag.confidence));
        let soft = all.clone().filter(|&confidence| confidence < 1.0).count();
        (soft > 0).then(|| {
            format!(
                "{}: {soft} of {} labels have a confidence below 1, which is their target in training; the {} with 0.5 \
                 or less do not count in scoring",
                self.origin().display(),
                all.clone().count(),
                all.filter(|&confidence| !counts_in_scoring(confidence)).count()
            )
        })
    }

    /// Takes the `clips` with their files. One that means no one file is left out, with an error.
    fn find_audio(&mut self, clips: Vec<(Clip, Place)>, findings: &mut Findings) {
        let mut named = HashMap::new();
        for (mut clip, place) in clips {
            let found = match place {
                Place::Recording(index) => Ok(self.source.audio.join(&self.recordings.names()[index])),
                Place::Unknown | Place::Outside => Ok(self.source.audio.join(&clip.name)),
                Place::Ambiguous(cause) => Err(cause),
            };
            let found = found.and_then(|path| match named.insert(path.clone(), clip.name.clone()) {
                Some(other) => Err(format!("{:?} and {other:?} are one file; use one spelling", clip.name)),
                None => Ok(path),
            });
            if let Some(path) = findings.note(found.map_err(|cause| self.error(Some(&clip), cause))) {
                clip.path = path.is_file().then_some(path);
                self.clips.push(clip);
            }
        }
    }

    fn check_missing(&self, missing: Missing, findings: &mut Findings) {
        let Some(first) = self.missing().next() else { return };
        let (all, found, folder) = (self.clips.len(), self.paths().count(), self.source.audio.display());
        let absent = format!("the audio file {:?} is missing from {folder}", first.name);
        let count = format!("{} of {all} clips", all - found);
        let cause = match missing {
            _ if found == 0 => format!("{absent}, as are all {all}: the set is empty"),
            Missing::Error => {
                format!("{absent} (missing: {count}); `data.missing = \"skip\"` leaves such clips out")
            }
            Missing::Skip => {
                let origin = self.origin().display();
                return findings.warnings.push(format!("{origin}: left out {count}, whose audio is missing"));
            }
        };
        findings.errors.push(self.error(Some(first), cause));
    }

    fn read_durations(&mut self, warnings: &mut Vec<String>) -> Result<()> {
        let Some(path) = &self.source.durations else { return Ok(()) };
        let rows = tables::read_durations(path)?;
        let seconds: HashMap<_, _> = rows.iter().map(|row| (clip_id(&row.filename), row.seconds)).collect();
        let mut unlisted = 0;
        for clip in self.clips.iter_mut().filter(|clip| clip.path.is_some()) {
            clip.stated_seconds = seconds.get(&clip_id(&clip.name)).copied();
            unlisted += usize::from(clip.stated_seconds.is_none());
        }
        if unlisted > 0 && unlisted == self.paths().count() {
            let cause = format!("names none of the clips of {}", self.origin().display());
            return Err(Error::in_file(path, cause));
        }
        if unlisted > 0 {
            warnings.push(format!(
                "{}: lacks {unlisted} of the clips; their audio's duration is used",
                path.display()
            ));
        }
        Ok(())
    }
}

impl Clip {
    /// Absent if the audio is missing or unreadable.
    pub fn recording(&self) -> Option<Recording> {
        let AudioFacts { digest, sound, sample_rate, frames } = self.audio?;
        let soft = |tag: &Tag| SoftTag { class: tag.label, confidence: tag.confidence };
        Some(Recording {
            name: self.name.clone(),
            path: self.path.clone()?,
            digest,
            sound,
            sample_rate,
            frames,
            stated_seconds: self.stated_seconds,
            events: self.events.clone(),
            tags: self
                .tags
                .iter()
                .filter(|tag| counts_in_scoring(tag.confidence))
                .map(|tag| tag.label)
                .collect(),
            soft_tags: self.tags.iter().filter(|tag| tag.confidence < 1.0).map(soft).collect(),
        })
    }
}

/// A clip, with what its name means among the recordings.
type LocatedClip = (Clip, Place);

/// Returns the table's labels and its clips.
fn read_table(
    source: &Source,
    table: Table,
    reading: &Reading,
    faults: &mut Faults,
) -> Result<(Vec<String>, Vec<LocatedClip>)> {
    let Reading { recordings, options, .. } = *reading;
    let Some(path) = &source.labels else {
        let clip = |(index, name): (usize, &String)| {
            (Clip { name: name.clone(), ..Clip::default() }, Place::Recording(index))
        };
        return Ok((Vec::new(), recordings.names().iter().enumerate().map(clip).collect()));
    };
    let named = |name, line| Clip { name, line: Some(line), ..Clip::default() };
    let located = |clips: Vec<Clip>| {
        let places = recordings.locate(&Vec::from_iter(clips.iter().map(|clip| &*clip.name)));
        let with_place = |(clip, place): (Clip, Place)| {
            let place = recordings.unless_a_file(&clip.name, place);
            (clip, place)
        };
        clips.into_iter().zip(places).map(with_place).collect()
    };
    Ok(match table {
        Table::Events => {
            let tables::EventTable { labels, clips, .. } = tables::read_annotations(path, reading, faults)?;
            let event = |&tables::Event { label, onset, offset, confidence }: &_| Event {
                class: label,
                onset,
                offset,
                confidence,
            };
            let clip = |row: tables::ClipEvents| {
                let clip = Clip {
                    events: row.events.iter().map(event).collect(),
                    may_run_on: row.may_run_on,
                    file: row.file,
                    group: row.group,
                    ..named(row.filename, row.line)
                };
                (clip, row.recording.map_or(Place::Unknown, Place::Recording))
            };
            (labels, clips.into_iter().map(clip).collect())
        }
        Table::Tags(known) => {
            let tables::TagTable { labels, clips } = tables::read_tags(path, options, known, faults)?;
            let clip = |row: tables::ClipTags| Clip {
                tags: row.tags,
                group: row.group,
                ..named(row.filename, row.line)
            };
            (labels, located(clips.into_iter().map(clip).collect()))
        }
        Table::Names => {
            let rows = tables::read_file_list(path, options)?;
            (Vec::new(), located(rows.into_iter().map(|row| named(row.filename, row.line)).collect()))
        }
    })
}
