//! Reads a system's detections, and puts them in the ground truth's order.

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;
use sedcoord_tables::{
    self as tables, EventTable, Faults, OperatingPoint, Reading, Role, TimeCheck, TimedClip,
};

use super::classes::Classes;
use super::reference::Reference;
use super::{Notes, System};
use crate::detections::Detections;
use crate::error::Result;
use crate::event::{Event, Repairs};
use crate::frames::FrameScores;

pub(super) struct DetectionTables<'a> {
    path: &'a Path,
    points: Vec<OperatingPoint>,
    faults: Faults,
}

/// One table, in the ground truth's order of clips.
struct Aligned {
    kept: Detections,
    /// Present if the confidence is swept.
    frames: Option<Vec<FrameScores>>,
    times: TimeCheck,
    /// The clips that are not in the ground truth.
    strangers: Vec<String>,
    /// Whether it has an event in a clip of the ground truth.
    is_of_these_clips: bool,
}

impl<'a> DetectionTables<'a> {
    pub fn read(path: &'a Path, reading: &Reading) -> Result<Self> {
        let mut faults = Faults::default();
        let points = tables::read_detections(path, reading, &mut faults);
        Ok(Self { path, points: faults.unread.first().cloned().map_or(points, Err)?, faults })
    }

    pub fn labels(&self) -> impl Iterator<Item = &String> {
        self.points.iter().flat_map(|point| &point.table.labels)
    }

    fn clips_without_files<'r>(&self, reference: &'r Reference) -> Vec<&'r str> {
        let [OperatingPoint { has_file_per_recording: true, table, .. }] = &self.points[..] else {
            return Vec::new();
        };
        let with_files =
            table.clips.iter().filter_map(|clip| reference.position(&clip.filename, clip.recording));
        let with_files = BTreeSet::from_iter(with_files);
        let without =
            reference.clips.iter().enumerate().filter(|(position, _)| !with_files.contains(position));
        without.map(|(_, clip)| &*clip.rows.filename).collect()
    }

    pub fn align(
        mut self,
        reference: &Reference,
        classes: &Classes,
        threshold: Option<f64>,
        notes: &mut Notes,
    ) -> Result<System> {
        classes.refuse_respellings(&self.faults.respellings)?;
        notes.0.append(&mut self.faults.warnings);
        let path = self.path.display();
        let has_confidence = self.points.iter().any(|point| point.table.has_confidence);
        let is_ranked = has_confidence && self.points.len() == 1;
        let thresholds = Vec::from_iter(self.points.iter().map(|point| point.threshold));
        match (threshold, &thresholds[..]) {
            _ if is_ranked => {}
            _ if has_confidence => notes.0.push(format!(
                "{path}: each table is one operating point, so their confidences are not used; give the table of the \
                 lowest threshold alone to sweep them"
            )),
            (Some(_), [None]) if !self.points[0].table.labels.is_empty() => {
                notes.0.push(format!("{path}: the detections have no confidence, so --threshold changes nothing"));
            }
            _ => {}
        }
        let what = format!("{path}: clips without a file, taken to have no detections");
        notes.list(&what, &self.clips_without_files(reference));
        let align = |point: OperatingPoint| align(point.table, reference, classes, is_ranked, threshold);
        let aligned: Vec<_> = self.points.into_par_iter().map(align).collect();

        let (mut points, mut ranked) = (Vec::new(), None);
        let (mut repairs, mut times, mut strangers) =
            (Repairs::default(), TimeCheck::default(), BTreeSet::new());
        let mut is_of_these_clips = false;
        for table in aligned {
            let table = table?;
            repairs += table.kept.repairs();
            times.absorb(table.times);
            strangers.extend(table.strangers);
            is_of_these_clips |= table.is_of_these_clips;
            ranked = table.frames;
            points.push(table.kept);
        }
        if let Some(name) = strangers.first().filter(|_| !is_of_these_clips) {
            let cause =
                format!("no detection is in a clip of {}; one is in {name:?}", reference.path.display());
            return Err(tables::Error::in_file(self.path, cause).into());
        }
        notes.times(times, self.path, Role::Detections)?;
        notes.repairs(self.path, "detections", repairs);
        let what = format!("{path}: clips with detections but no ground truth or duration, ignored");
        notes.list(&what, &Vec::from_iter(strangers));
        Ok(match ranked {
            Some(frames) => System::Ranked { frames, kept: points.remove(0) },
            None => System::Detections { points, thresholds },
        })
    }
}

fn align(
    table: EventTable,
    reference: &Reference,
    classes: &Classes,
    is_ranked: bool,
    threshold: Option<f64>,
) -> Result<Aligned> {
    let indices = classes.indices(&table.labels);
    let floor = threshold.filter(|_| is_ranked).unwrap_or(f64::NEG_INFINITY);
    let mut kept = vec![Vec::new(); reference.clips.len()];
    let mut scored = vec![Vec::new(); if is_ranked { reference.clips.len() } else { 0 }];
    let (mut times, mut strangers, mut is_of_these_clips) = (TimeCheck::default(), Vec::new(), false);
    for clip in table.clips.into_iter().filter(|clip| !clip.events.is_empty()) {
        let Some(position) = reference.position(&clip.filename, clip.recording) else {
            strangers.push(clip.filename);
            continue;
        };
        is_of_these_clips = true;
        let seconds = reference.clips[position].duration;
        let timed = TimedClip { name: &clip.filename, seconds, may_run_on: clip.may_run_on };
        kept[position].reserve(clip.events.len());
        for &tables::Event { label, onset, offset, confidence } in &clip.events {
            let Some(class) = indices[label] else { continue };
            let event = Event { class, onset, offset };
            times.add(timed, onset, offset);
            if confidence > floor {
                kept[position].push(event);
            }
            if is_ranked {
                scored[position].push((event, confidence));
            }
        }
    }
    let class_count = classes.names.len();
    let frames = is_ranked
        .then(|| scored.into_par_iter().map(|events| FrameScores::of_events(class_count, events)).collect());
    Ok(Aligned { kept: Detections::new(class_count, kept)?, frames, times, strangers, is_of_these_clips })
}
