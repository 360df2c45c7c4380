//! Reads a system's frame scores, and puts them in the ground truth's order.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;
use sedcoord_tables::{self as tables, Place, Recordings, ScoreTable, clip_id, label_key};

use super::classes::Classes;
use super::reference::{OTHER_UNIT, Reference};
use super::{Notes, StoredScores, System};
use crate::error::Result;
use crate::frames::{FrameScores, Track};
use crate::truth::Truth;

/// Frames may miss this share of a clip, or one frame if that is more, as pooling leaves them.
const COVERAGE_TOLERANCE: f64 = 0.01;

/// One system's scores, by the names that it gives the clips.
pub(super) struct ScoreSet<'a> {
    pub path: &'a Path,
    pub classes: Vec<String>,
    /// Whether the file lists a whole test set, so that a clip without scores is in another.
    pub is_whole_set: bool,
    clips: Vec<ScoredClip>,
}

struct ScoredClip {
    name: String,
    file: PathBuf,
    place: Place,
    /// A table that cannot be read matters only if it is that of a clip which is scored.
    scores: tables::Result<ClassTracks>,
}

struct ClassTracks {
    /// Absent if they are those of the set.
    classes: Option<Vec<String>>,
    tracks: Vec<Track>,
}

impl ClassTracks {
    fn of_table(ScoreTable { classes, edges, scores }: ScoreTable) -> Self {
        let edges = Arc::<[f64]>::from(edges);
        Self {
            classes: Some(classes),
            tracks: scores.into_iter().map(|scores| Track::new(edges.clone(), scores)).collect(),
        }
    }
}

impl<'a> ScoreSet<'a> {
    /// Reads the tables in and below the folder at `path`, or the one table there.
    pub fn read_tables(path: &'a Path, recordings: &Recordings) -> Result<Self> {
        let (folder, files) = if path.is_dir() {
            (path, tables::files_below(path, &["tsv", "csv"])?)
        } else {
            path.metadata()
                .map_err(|cause| tables::Error::in_file(path, format!("cannot be read: {cause}")))?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            (path.parent().unwrap_or(path), vec![name.into_owned()])
        };
        if files.is_empty() {
            return Err(tables::Error::in_file(path, "the folder holds no .tsv or .csv file").into());
        }
        let names =
            Vec::from_iter(files.iter().map(|file| file.rsplit_once('.').map_or(&**file, |(stem, _)| stem)));
        let read = |((file, name), place): ((&String, &&str), Place)| {
            let file = folder.join(file);
            let scores = tables::read_scores(&file).map(ClassTracks::of_table);
            ScoredClip { name: (*name).to_owned(), file, place, scores }
        };
        let clips: Vec<_> = files.par_iter().zip(&names).zip(locate(&names, recordings)).map(read).collect();
        let first = clips.iter().find(|clip| clip.place.recording().is_some()).unwrap_or(&clips[0]);
        let classes = first.scores.as_ref().map_err(Clone::clone)?.classes.clone().unwrap_or_default();
        Ok(Self { path, classes, is_whole_set: false, clips })
    }

    pub fn of_stored(
        path: &'a Path,
        StoredScores { classes, clips }: StoredScores,
        recordings: &Recordings,
    ) -> Self {
        let places = recordings.locate(&Vec::from_iter(clips.iter().map(|(name, _)| name.as_str())));
        let clip = |((name, FrameScores { tracks }), place)| ScoredClip {
            name,
            file: path.to_owned(),
            place,
            scores: Ok(ClassTracks { classes: None, tracks }),
        };
        Self { path, classes, is_whole_set: true, clips: clips.into_iter().zip(places).map(clip).collect() }
    }

    /// The positions of the ground truth's clips that have scores.
    pub fn positions<'b>(&'b self, reference: &'b Reference) -> impl Iterator<Item = usize> + 'b {
        self.clips.iter().filter_map(|clip| clip.position(reference))
    }

    pub fn align(
        mut self,
        reference: &Reference,
        truth: &Truth,
        classes: &Classes,
        notes: &mut Notes,
    ) -> Result<System> {
        let usual_order = classes.indices(&self.classes);
        let annotated =
            truth.clips.iter().flat_map(|clip| &clip.annotations).map(|annotations| annotations.class);
        if let Some(class) =
            BTreeSet::from_iter(annotated).into_iter().find(|&class| !usual_order.contains(&Some(class)))
        {
            let cause = format!(
                "the ground truth's class {:?} has no column among {:?}; say which classes to score with --classes, or \
                 which labels are one class with --merge",
                classes.names[class], self.classes
            );
            return Err(tables::Error::in_file(self.path, cause).into());
        }

        let (by_position, strangers) = self.take_by_position(reference)?;
        let (mut frames, mut coverage) = (Vec::with_capacity(truth.clips.len()), Coverage::default());
        for ((scored, source), clip) in by_position.into_iter().zip(&reference.clips).zip(&truth.clips) {
            let mut merged = FrameScores::silent(classes.names.len());
            match scored {
                Some(ScoredClip { scores, file, .. }) => {
                    let ClassTracks { classes: own, tracks } = scores?;
                    let order = match own.filter(|own| *own != self.classes) {
                        Some(own) => &classes.indices(&self.same_classes(own, &file)?),
                        None => &usual_order,
                    };
                    coverage.add(&clip_id(&clip.name), clip.duration, &tracks[0].edges);
                    for (class, track) in
                        order.iter().zip(tracks).filter_map(|(class, track)| Some(((*class)?, track)))
                    {
                        merged.tracks[class].raise_to(track);
                    }
                }
                None if clip.scored => {
                    let mut cause = format!("{:?} has no scores", clip.name);
                    cause += &match self.is_whole_set {
                        true => format!(" in {}", self.path.display()),
                        false => format!(": {} has no {}.tsv", self.path.display(), clip_id(&clip.name)),
                    };
                    if clip.annotations.is_empty() {
                        cause += "; if the system skipped clips without events, pass --drop-eventless-clips";
                    }
                    return Err(reference.error_at(&source.rows, cause).into());
                }
                None => {}
            }
            frames.push(merged);
        }
        notes.list(
            &format!("{}: score tables for clips outside the ground truth, ignored", self.path.display()),
            &strangers,
        );
        coverage.report(self.path, notes)?;
        Ok(System::Frames(frames))
    }

    /// The scores of each of the ground truth's clips, and the names of the others.
    fn take_by_position(&mut self, reference: &Reference) -> Result<(Vec<Option<ScoredClip>>, Vec<String>)> {
        let mut by_position = Vec::from_iter(reference.clips.iter().map(|_| None::<ScoredClip>));
        let mut strangers = Vec::new();
        for clip in std::mem::take(&mut self.clips) {
            if let Place::Ambiguous(cause) = &clip.place {
                let cause = format!("{cause}; put the scores in folders as the recordings are");
                return Err(tables::Error::in_file(&clip.file, cause).into());
            }
            match clip.position(reference).map(|position| &mut by_position[position]) {
                Some(Some(other)) => {
                    let cause = format!("there is another table for the same clip, that of {:?}", other.name);
                    return Err(tables::Error::in_file(&clip.file, cause).into());
                }
                Some(free) => *free = Some(clip),
                None => strangers.push(clip_id(&clip.name).into_owned()),
            }
        }
        Ok((by_position, strangers))
    }

    /// The classes of `file`, which must be those of the set in any order and letter case.
    fn same_classes(&self, own: Vec<String>, file: &Path) -> Result<Vec<String>> {
        let keys = |labels: &[String]| BTreeSet::from_iter(labels.iter().map(|label| label_key(label)));
        if keys(&own) != keys(&self.classes) {
            let cause =
                format!("its classes are {own:?}, but the folder's first table has {:?}", self.classes);
            return Err(tables::Error::in_file(file, cause).into());
        }
        Ok(own)
    }
}

impl ScoredClip {
    fn position(&self, reference: &Reference) -> Option<usize> {
        reference.position(&self.name, self.place.recording())
    }
}

/// The recordings that tables are named after. A copy in a subfolder gives way to a table that has the very name.
fn locate(names: &[&str], recordings: &Recordings) -> Vec<Place> {
    let mut places = recordings.locate(names);
    if names.iter().any(|name| name.contains('/')) {
        let taken = HashSet::from_iter(names.iter().filter_map(|name| recordings.exactly(name)));
        for (name, place) in names.iter().zip(&mut places) {
            if place.recording().is_some_and(|index| taken.contains(&index))
                && recordings.exactly(name).is_none()
            {
                *place = Place::Unknown;
            }
        }
    }
    places
}

/// How much of their clips the frames cover.
#[derive(Default)]
struct Coverage {
    clip_seconds: f64,
    frame_seconds: f64,
    /// Each clip that its frames leave partly uncovered, in words.
    short: Vec<String>,
    /// Each clip that its frames overrun, in words.
    long: Vec<String>,
}

impl Coverage {
    fn add(&mut self, name: &str, duration: f64, edges: &[f64]) {
        let (start, end) = (edges[0], edges[edges.len() - 1]);
        let tolerance = (COVERAGE_TOLERANCE * duration).max((end - start) / (edges.len() - 1) as f64);
        self.clip_seconds += duration;
        self.frame_seconds += end;
        let in_words = || format!("{start} to {end} s of {name}'s {duration} s");
        if start > tolerance || end < duration - tolerance {
            self.short.push(in_words());
        } else if end > duration + tolerance {
            self.long.push(in_words());
        }
    }

    fn report(self, path: &Path, notes: &mut Notes) -> Result<()> {
        let Self { clip_seconds, frame_seconds, short, long } = self;
        if clip_seconds > OTHER_UNIT * frame_seconds || frame_seconds > OTHER_UNIT * clip_seconds {
            let cause = format!(
                "the frames cover {frame_seconds:.1} s in all, but their clips last {clip_seconds:.1} s; the times and the \
                 durations must both be seconds"
            );
            return Err(tables::Error::in_file(path, cause).into());
        }
        let path = path.display();
        notes.list(
            &format!("{path}: clips whose scores cover only part of them, with nothing detected in the rest"),
            &short,
        );
        notes.list(&format!("{path}: clips whose scores run past their end"), &long);
        Ok(())
    }
}
