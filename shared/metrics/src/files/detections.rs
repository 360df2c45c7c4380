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
    let (mut by_position, mut strangers) = (Vec::with_capacity(table.clips.len()), Vec::new());
    for clip in table.clips.iter().filter(|clip| !clip.events.is_empty()) {
        match reference.position(&clip.filename, clip.recording) {
            Some(position) => by_position.push((position, clip)),
            None => strangers.push(clip.filename.clone()),
        }
    }
    by_position.sort_by_key(|&(position, _)| position);
    let is_of_these_clips = !by_position.is_empty();

    let class_count = classes.names.len();
    let (mut kept, mut times) = (Detections::without_clips(class_count), TimeCheck::default());
    let (mut frames, mut above_floor) = (is_ranked.then(Vec::new), Vec::new());
    let mut by_position = by_position.into_iter().peekable();
    for (position, known) in reference.clips.iter().enumerate() {
        let mut scored = Vec::new();
        while let Some((_, clip)) = by_position.next_if(|&(own, _)| own == position) {
            let timed =
                TimedClip { name: &clip.filename, seconds: known.duration, may_run_on: clip.may_run_on };
            for &tables::Event { label, onset, offset, confidence } in &clip.events {
                let Some(class) = indices[label] else { continue };
                let event = Event { class, onset, offset };
                times.add(timed, onset, offset);
                if confidence > floor {
                    above_floor.push(event);
                }
                if is_ranked {
                    scored.push((event, confidence));
                }
            }
        }
        kept.add_clip(&mut above_floor)?;
        if let Some(frames) = &mut frames {
            frames.push(FrameScores::of_events(class_count, scored));
        }
    }
    Ok(Aligned { kept, frames, times, strangers, is_of_these_clips })
}
