//! One folder of audio and its tables, read into clips.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sedcoord_sweep::{Missing, Source};
use sedcoord_tables::{self as tables, clip_id, label_key};

use crate::audio_facts::{AudioFacts, audio_facts};
use crate::listing::{Finder, audio_files};
use crate::{Error, Event, Progress, Recording, Result};

/// How far a durations table's total may be from the audio's, beyond rounding each to 0.1 s.
const DURATION_TOLERANCE: f64 = 0.1;

/// What a source's `labels` table holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Table {
    Events,
    Tags,
    Names,
}

/// The clips of one source.
pub(crate) struct Clips {
    pub source: Source,
    /// The table's own labels. Events and tags index these until [`Clips::use_classes`].
    pub labels: Vec<String>,
    /// Weak clips are in table order, which their split depends on. Others are sorted by name.
    pub clips: Vec<Clip>,
}

#[derive(Default)]
pub(crate) struct Clip {
    pub name: String,
    line: Option<usize>,
    /// Absent if the audio is missing.
    pub path: Option<PathBuf>,
    /// Present after [`Clips::read_audio`], unless the audio is missing.
    pub audio: Option<AudioFacts>,
    stated_seconds: Option<f64>,
    events: Vec<Event>,
    tags: Vec<usize>,
}

impl Clips {
    /// Reads the tables and finds the files, but opens no audio.
    pub fn list(source: Source, table: Table, missing: Missing, warnings: &mut Vec<String>) -> Result<Self> {
        let files = audio_files(&source.audio)?;
        let (labels, clips) = match &source.labels {
            Some(path) => read_table(path, table)?,
            None => (
                Vec::new(),
                files.iter().map(|name| Clip { name: name.clone(), ..Clip::default() }).collect(),
            ),
        };
        let mut listed = Self { source, labels, clips };
        if listed.clips.is_empty() {
            let cause = if listed.source.labels.is_some() {
                "the table names no clips"
            } else {
                "the folder holds no audio"
            };
            return Err(listed.error(None, format!("the set is empty: {cause}")));
        }
        if table != Table::Names && listed.source.labels.is_some() && listed.labels.is_empty() {
            return Err(listed.error(None, "the table holds no events or tags"));
        }
        listed.find_audio(&files)?;
        listed.check_missing(missing, warnings)?;
        listed.read_durations(warnings)?;
        if table != Table::Tags {
            listed.clips.sort_by_cached_key(|clip| (clip_id(&clip.name).into_owned(), clip.name.clone()));
        }
        Ok(listed)
    }

    /// The table that lists the clips, or else their folder.
    pub fn origin(&self) -> &Path {
        self.source.labels.as_ref().unwrap_or(&self.source.audio)
    }

    /// An error about this source, at the line of `clip` if it has one.
    pub fn error(&self, clip: Option<&Clip>, cause: impl ToString) -> Error {
        tables::Error {
            line: clip.and_then(|clip| clip.line),
            ..tables::Error::in_file(self.origin(), cause)
        }
        .into()
    }

    /// The audio files that are there.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.clips.iter().filter_map(|clip| clip.path.as_deref())
    }

    fn find_audio(&mut self, files: &[String]) -> Result<()> {
        let finder = Finder::new(&self.source.audio, files);
        let mut named = HashMap::new();
        let mut paths = Vec::with_capacity(self.clips.len());
        for clip in &self.clips {
            let name = &clip.name;
            let path = finder
                .find(name)
                .map_err(|files| self.error(Some(clip), format!("{name:?} could be any of {files:?}")))?;
            if let Some(other) = named.insert(path.clone(), name) {
                return Err(
                    self.error(Some(clip), format!("{name:?} and {other:?} are one file; use one spelling"))
                );
            }
            paths.push(path.is_file().then_some(path));
        }
        self.clips.iter_mut().zip(paths).for_each(|(clip, path)| clip.path = path);
        Ok(())
    }

    fn check_missing(&self, missing: Missing, warnings: &mut Vec<String>) -> Result<()> {
        let Some(first) = self.clips.iter().find(|clip| clip.path.is_none()) else { return Ok(()) };
        let (all, found, folder) = (self.clips.len(), self.paths().count(), self.source.audio.display());
        let absent = format!("the audio file {:?} is missing from {folder}", first.name);
        let count = format!("{} of {all} clips", all - found);
        match missing {
            _ if found == 0 => {
                Err(self.error(Some(first), format!("{absent}, as are all {all}: the set is empty")))
            }
            Missing::Error => Err(self.error(
                Some(first),
                format!("{absent} (missing: {count}); `data.missing = \"skip\"` leaves such clips out"),
            )),
            Missing::Skip => {
                warnings
                    .push(format!("{}: left out {count}, whose audio is missing", self.origin().display()));
                Ok(())
            }
        }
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
        if unlisted == self.paths().count() {
            return Err(Error::input(
                path,
                format!("names none of the clips of {}", self.origin().display()),
            ));
        }
        if unlisted > 0 {
            warnings.push(format!(
                "{}: lacks {unlisted} of the clips; their audio's duration is used",
                path.display()
            ));
        }
        Ok(())
    }

    /// Numbers events and tags by `classes`, in place of the table's own labels.
    pub fn use_classes(&mut self, classes: &[String]) -> Result<()> {
        let by_key: HashMap<String, usize> = classes.iter().map(|class| label_key(class)).zip(0..).collect();
        let number = |(index, label): (usize, &String)| {
            by_key.get(&label_key(label)).copied().ok_or_else(|| {
                let clip =
                    self.clips.iter().find(|clip| clip.events.iter().any(|event| event.class == index));
                self.error(clip, format!("the label {label:?} is in no training or validation table"))
            })
        };
        let numbers: Vec<usize> = self.labels.iter().enumerate().map(number).collect::<Result<_>>()?;
        for clip in &mut self.clips {
            let labels = clip.events.iter_mut().map(|event| &mut event.class).chain(&mut clip.tags);
            labels.for_each(|label| *label = numbers[*label]);
            clip.tags.sort_unstable();
            clip.events.sort_by(|a, b| {
                a.onset.total_cmp(&b.onset).then(a.offset.total_cmp(&b.offset)).then(a.class.cmp(&b.class))
            });
        }
        Ok(())
    }

    /// Decodes the audio, and checks the tables' times against it.
    pub fn read_audio(
        &mut self,
        cache: &Path,
        progress: &Progress,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let facts = audio_facts(&self.source.audio, &self.paths().collect::<Vec<_>>(), cache, progress)?;
        let present = self.clips.iter_mut().filter(|clip| clip.path.is_some());
        present.zip(facts).for_each(|(clip, facts)| clip.audio = Some(facts));
        let recordings: Vec<Recording> = self.clips.iter().filter_map(Clip::recording).collect();
        self.check_event_times(&recordings, warnings)?;
        self.check_durations(&recordings)
    }

    /// A few late events are slips. Many mean that the times are in another unit, or are another audio's.
    fn check_event_times(&self, recordings: &[Recording], warnings: &mut Vec<String>) -> Result<()> {
        let events = recordings.iter().flat_map(|clip| clip.events.iter().map(move |event| (clip, event)));
        let late: Vec<_> = events.clone().filter(|(clip, event)| event.onset >= clip.seconds()).collect();
        let Some((clip, event)) = late.first() else { return Ok(()) };
        let all = events.count();
        let finding = format!(
            "{} of {all} events start after their audio ends, such as one at {} s in {:?}, which lasts {:.3} s",
            late.len(),
            event.onset,
            clip.name,
            clip.seconds()
        );
        if late.len() * 4 > all {
            return Err(
                self.error(None, format!("{finding}; times must be seconds from the start of the clip"))
            );
        }
        warnings.push(format!("{}: {finding}", self.origin().display()));
        Ok(())
    }

    /// The total duration divides the false positives, so a wrong one would move PSDS unnoticed.
    fn check_durations(&self, recordings: &[Recording]) -> Result<()> {
        let Some(path) = &self.source.durations else { return Ok(()) };
        let stated: f64 = recordings.iter().map(Recording::scored_seconds).sum();
        let actual: f64 = recordings.iter().map(Recording::seconds).sum();
        if (stated - actual).abs() > DURATION_TOLERANCE * actual + 0.05 * recordings.len() as f64 {
            let cause = format!("the durations add up to {stated:.1} s, but the audio lasts {actual:.1} s");
            return Err(Error::input(path, cause));
        }
        Ok(())
    }
}

impl Clip {
    /// Absent if the audio is missing.
    pub fn recording(&self) -> Option<Recording> {
        let AudioFacts { digest, sample_rate, frames, .. } = self.audio?;
        Some(Recording {
            name: self.name.clone(),
            path: self.path.clone()?,
            digest,
            sample_rate,
            frames,
            stated_seconds: self.stated_seconds,
            events: self.events.clone(),
            tags: self.tags.clone(),
        })
    }
}

fn read_table(path: &Path, table: Table) -> Result<(Vec<String>, Vec<Clip>)> {
    let named = |name, line| Clip { name, line: Some(line), ..Clip::default() };
    Ok(match table {
        Table::Events => {
            let tables::EventTable { labels, clips } = tables::read_events(path)?;
            let event = |event: &tables::Event| Event {
                class: event.label,
                onset: event.onset,
                offset: event.offset,
            };
            let clip = |row: tables::ClipEvents| Clip {
                events: row.events.iter().map(event).collect(),
                ..named(row.filename, row.line)
            };
            (labels, clips.into_iter().map(clip).collect())
        }
        Table::Tags => {
            let tables::TagTable { labels, clips } = tables::read_tags(path)?;
            (
                labels,
                clips
                    .into_iter()
                    .map(|row| Clip { tags: row.labels, ..named(row.filename, row.line) })
                    .collect(),
            )
        }
        Table::Names => (
            Vec::new(),
            tables::read_file_list(path)?.into_iter().map(|row| named(row.filename, row.line)).collect(),
        ),
    })
}
