//! Reads a system's tables, and puts them in the ground truth's order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rayon::prelude::*;
use sedcoord_tables::{self as tables, EventTable, ScoreTable, clip_id, label_key};

use super::reference::{Classes, Reference, events};
use super::{Notes, Source, System};
use crate::detections::Detections;
use crate::error::Result;
use crate::event::Repairs;
use crate::frames::{FrameScores, Track};
use crate::truth::Truth;

/// A system's tables as they were read.
pub(super) enum Unaligned<'a> {
    Scores(ScoreFolder<'a>),
    Detections(DetectionTables<'a>),
}

impl<'a> Unaligned<'a> {
    pub fn read(source: Source<'a>) -> Result<Self> {
        match source {
            Source::Scores(path) => ScoreFolder::read(path).map(Self::Scores),
            Source::Detections(path) => DetectionTables::read(path).map(Self::Detections),
        }
    }

    /// Detections leave out a clip in which nothing was found, so they are taken to cover every clip.
    pub fn was_run_on(&self, id: &str) -> bool {
        match self {
            Self::Scores(folder) => folder.clips.contains_key(id),
            Self::Detections(_) => true,
        }
    }

    pub fn labels(&self) -> Vec<&String> {
        match self {
            Self::Scores(folder) => folder.classes.iter().collect(),
            Self::Detections(detections) => {
                detections.tables.iter().flat_map(|table| &table.labels).collect()
            }
        }
    }

    pub fn align(
        self,
        reference: &Reference,
        truth: &Truth,
        classes: &Classes,
        notes: &mut Notes,
    ) -> Result<System> {
        match self {
            Self::Scores(folder) => folder.align(reference, truth, classes, notes),
            Self::Detections(detections) => detections.align(reference, classes, notes),
        }
    }
}

/// Reads in parallel. Of several errors, the first in the order of `paths` is reported, so that runs agree.
fn read_all<T: Send>(paths: &[PathBuf], read: fn(&Path) -> tables::Result<T>) -> Result<Vec<T>> {
    let results: Vec<_> = paths.par_iter().map(|path| read(path)).collect();
    Ok(results.into_iter().collect::<tables::Result<_>>()?)
}

pub(super) struct ScoreFolder<'a> {
    path: &'a Path,
    classes: Vec<String>,
    /// By clip id.
    clips: BTreeMap<String, ScoreTable>,
}

impl<'a> ScoreFolder<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        let files = tables::list_tables(path)?;
        let read = read_all(&files, tables::read_scores)?;
        let classes = read[0].classes.clone();
        let keys = |labels: &[String]| labels.iter().map(|label| label_key(label)).collect::<BTreeSet<_>>();
        let mut clips = BTreeMap::new();
        for (file, table) in files.iter().zip(read) {
            if table.classes != classes && keys(&table.classes) != keys(&classes) {
                let cause = format!(
                    "its classes are {:?}, but {} has {classes:?}",
                    table.classes,
                    files[0].display()
                );
                return Err(tables::Error::in_file(file, cause).into());
            }
            let id = clip_id(&file.file_stem().unwrap_or_default().to_string_lossy()).into_owned();
            if clips.insert(id, table).is_some() {
                return Err(
                    tables::Error::in_file(file, "the folder has another table for the same clip").into()
                );
            }
        }
        Ok(Self { path, classes, clips })
    }

    fn align(
        mut self,
        reference: &Reference,
        truth: &Truth,
        classes: &Classes,
        notes: &mut Notes,
    ) -> Result<System> {
        let usual_order = classes.indices(&self.classes);
        let mut annotated = reference.labels().iter().zip(classes.indices(reference.labels()));
        if let Some((label, _)) = annotated.find(|(_, class)| !usual_order.contains(class)) {
            let cause = format!("the ground truth's class {label:?} has no column among {:?}", self.classes);
            return Err(tables::Error::in_file(self.path, cause).into());
        }

        let mut frames = Vec::with_capacity(truth.clips.len());
        for ((id, source), clip) in reference.clips.iter().zip(&truth.clips) {
            let Some(table) = self.clips.remove(id) else {
                if clip.scored {
                    let mut cause =
                        format!("{:?} has no scores: {} has no {id}.tsv", clip.name, self.path.display());
                    if clip.annotations.is_empty() {
                        cause += "; if the system skipped clips without events, pass --drop-eventless-clips";
                    }
                    return Err(tables::Error::at_line(reference.path, source.rows.line, cause).into());
                }
                frames.push(FrameScores::silent(classes.names.len()));
                continue;
            };
            let order =
                if table.classes == self.classes { &usual_order } else { &classes.indices(&table.classes) };
            frames.push(in_class_order(table, order, classes.names.len()));
        }
        let what =
            format!("{}: score tables for clips outside the ground truth, ignored", self.path.display());
        notes.list(&what, self.clips.keys().map(String::as_str).collect());
        Ok(System::Frames(frames))
    }
}

fn in_class_order(table: ScoreTable, order: &[usize], class_count: usize) -> FrameScores {
    let (edges, mut frames) = (std::sync::Arc::<[f64]>::from(table.edges), FrameScores::silent(class_count));
    for (&class, scores) in order.iter().zip(table.scores) {
        frames.tracks[class] = Track::new(edges.clone(), scores);
    }
    frames
}

pub(super) struct DetectionTables<'a> {
    path: &'a Path,
    tables: Vec<EventTable>,
    thresholds: Vec<Option<f64>>,
}

impl<'a> DetectionTables<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self { path, tables: vec![tables::read_detections(path)?], thresholds: vec![None] });
        }
        let files = tables::list_tables(path)?;
        let thresholds: Vec<_> = files.iter().map(|file| tables::threshold_in_name(file)).collect();
        Ok(Self { path, tables: read_all(&files, tables::read_detections)?, thresholds })
    }

    fn align(self, reference: &Reference, classes: &Classes, notes: &mut Notes) -> Result<System> {
        let places: HashMap<&str, usize> = reference.clips.keys().map(String::as_str).zip(0..).collect();
        let aligned: Vec<_> =
            self.tables.into_par_iter().map(|table| in_clip_order(table, &places, classes)).collect();

        let (mut points, mut repairs, mut strangers) = (Vec::new(), Repairs::default(), BTreeSet::new());
        for result in aligned {
            let (point, unknown) = result?;
            repairs += point.repairs();
            strangers.extend(unknown);
            points.push(point);
        }
        if let Some(name) = strangers.first().filter(|_| points.iter().all(Detections::is_empty)) {
            let cause =
                format!("no detection is in a clip of {}; one is in {name:?}", reference.path.display());
            return Err(tables::Error::in_file(self.path, cause).into());
        }
        notes.repairs(self.path, "detections", repairs);
        let what = format!(
            "{}: clips with detections but no ground truth or duration, ignored",
            self.path.display()
        );
        notes.list(&what, strangers.iter().map(String::as_str).collect());
        Ok(System::Detections { points, thresholds: self.thresholds })
    }
}

/// A table's detections in the known clips, and the names of its other clips.
fn in_clip_order(
    table: EventTable,
    places: &HashMap<&str, usize>,
    classes: &Classes,
) -> Result<(Detections, Vec<String>)> {
    let indices = classes.indices(&table.labels);
    let (mut clips, mut strangers) = (vec![Vec::new(); places.len()], Vec::new());
    for clip in table.clips {
        match places.get(&*clip_id(&clip.filename)) {
            Some(&place) => clips[place].extend(events(&clip, &indices)),
            None => strangers.push(clip.filename),
        }
    }
    Ok((Detections::new(classes.names.len(), clips)?, strangers))
}
