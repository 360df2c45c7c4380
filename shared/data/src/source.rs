//! One folder of audio and its tables, read into clips.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sedcoord_sweep::{Missing, Source};
use sedcoord_tables::{self as tables, Error, Faults, Reading, Result, clip_id};

use crate::audio_facts::AudioFacts;
use crate::findings::Findings;
use crate::{Event, Finder, Recording};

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
    pub finder: Finder,
    /// Whether every row could be read.
    pub is_whole: bool,
}

#[derive(Default)]
pub(crate) struct Clip {
    pub name: String,
    /// Its own file of annotations, if it has one.
    file: Option<PathBuf>,
    line: Option<usize>,
    pub group: Option<String>,
    pub part: Part,
    /// Absent if the audio is missing.
    pub path: Option<PathBuf>,
    /// Present once the audio has been read.
    pub audio: Option<AudioFacts>,
    pub stated_seconds: Option<f64>,
    pub events: Vec<Event>,
    pub tags: Vec<usize>,
}

impl Clips {
    /// Reads the tables and finds the files, but opens no audio. It fails if there are no clips to go on with.
    pub fn list(source: Source, table: Table, missing: Missing, findings: &mut Findings) -> Result<Self> {
        let (finder, mut faults) = (Finder::new(&source.audio)?, Faults::default());
        let read = read_table(&source, table, &finder, &mut faults);
        let is_whole = faults.unread.is_empty();
        findings.errors.append(&mut faults.unread);
        let (labels, clips) = read?;
        let mut listed = Self { source, labels, clips, faults, finder, is_whole };
        if is_whole {
            listed.refuse_empty(table)?;
        }
        listed.find_audio(findings);
        if !matches!(table, Table::Tags(_)) {
            listed.clips.sort_by_cached_key(|clip| (clip_id(&clip.name).into_owned(), clip.name.clone()));
        }
        listed.check_missing(missing, findings);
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

    fn refuse_empty(&self, table: Table) -> Result<()> {
        let cause = match &self.source.labels {
            None if self.clips.is_empty() => "the set is empty: the folder holds no audio",
            Some(folder) if self.clips.is_empty() && folder.is_dir() => {
                "the set is empty: the folder holds no Audacity labels or Raven selection tables"
            }
            Some(_) if self.clips.is_empty() => "the set is empty: the table names no clips",
            Some(_) if self.labels.is_empty() && !matches!(table, Table::Names) => {
                "the table holds no events or tags"
            }
            _ => return Ok(()),
        };
        Err(self.error(None, cause))
    }

    /// A clip that means no one file is left out, with an error.
    fn find_audio(&mut self, findings: &mut Findings) {
        let mut named = HashMap::new();
        for mut clip in std::mem::take(&mut self.clips) {
            let found = self.finder.find(&clip.name).and_then(|path| {
                match named.insert(path.clone(), clip.name.clone()) {
                    Some(other) => {
                        Err(format!("{:?} and {other:?} are one file; use one spelling", clip.name))
                    }
                    None => Ok(path),
                }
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
        Some(Recording {
            name: self.name.clone(),
            path: self.path.clone()?,
            digest,
            sound,
            sample_rate,
            frames,
            stated_seconds: self.stated_seconds,
            events: self.events.clone(),
            tags: self.tags.clone(),
        })
    }
}

fn read_table(
    source: &Source,
    table: Table,
    finder: &Finder,
    faults: &mut Faults,
) -> Result<(Vec<String>, Vec<Clip>)> {
    let Some(path) = &source.labels else {
        let clips = finder.files().map(|name| Clip { name: name.clone(), ..Clip::default() });
        return Ok((Vec::new(), clips.collect()));
    };
    let named = |name, line| Clip { name, line: Some(line), ..Clip::default() };
    Ok(match table {
        Table::Events => {
            let reading = Reading {
                is_recording: &|name| finder.knows(name),
                label_column: source.label_column.as_deref(),
                default_label: source.default_label.as_deref(),
            };
            let tables::EventTable { labels, clips } = tables::read_annotations(path, &reading, faults)?;
            let event = |&tables::Event { label, onset, offset }: &_| Event { class: label, onset, offset };
            let clip = |row: tables::ClipEvents| Clip {
                events: row.events.iter().map(event).collect(),
                file: row.file,
                group: row.group,
                ..named(row.filename, row.line)
            };
            (labels, clips.into_iter().map(clip).collect())
        }
        Table::Tags(known) => {
            let tables::TagTable { labels, clips } = tables::read_tags(path, known, faults)?;
            let clip = |row: tables::ClipTags| Clip {
                tags: row.labels,
                group: row.group,
                ..named(row.filename, row.line)
            };
            (labels, clips.into_iter().map(clip).collect())
        }
        Table::Names => (
            Vec::new(),
            tables::read_file_list(path)?.into_iter().map(|row| named(row.filename, row.line)).collect(),
        ),
    })
}
