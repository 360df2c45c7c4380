//! Lines up a ground truth, durations and systems' output, as they lie in files.

mod reference;
mod systems;

use std::path::Path;

use reference::{Classes, Reference};
use systems::Unaligned;

use crate::detections::Detections;
use crate::error::Result;
use crate::evaluation::Output;
use crate::event::Repairs;
use crate::frames::FrameScores;
use crate::truth::Truth;

/// Where the clips' durations come from.
#[derive(Clone, Copy)]
pub enum Durations<'a> {
    /// A table. A clip that it names and the ground truth does not is taken to have no events.
    Table(&'a Path),
    /// A function from a file name in the ground truth to seconds, or to why they are unknown.
    Measured(&'a (dyn Fn(&str) -> std::result::Result<f64, String> + Sync)),
}

/// Where a system's output is.
#[derive(Debug, Clone, Copy)]
pub enum Source<'a> {
    /// A folder with a table of frame scores for each clip.
    Scores(&'a Path),
    /// A table of detections, or a folder with one for each threshold.
    Detections(&'a Path),
}

/// The files to score.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The table of annotations, or a folder with Audacity's or Raven's for each clip.
    pub truth: &'a Path,
    /// The column of `truth` that holds the labels, where its name does not show it.
    pub label_column: Option<&'a str>,
    /// The clips' durations.
    pub durations: Durations<'a>,
    /// The systems, which are all scored on the same clips.
    pub systems: &'a [Source<'a>],
    /// See [`Truth::drop_eventless_clips`]. Those clips then need no scores.
    pub drop_eventless_clips: bool,
}

/// One system's output, in the ground truth's order of clips and classes.
#[derive(Debug)]
pub enum System {
    /// Each clip's scores.
    Frames(Vec<FrameScores>),
    /// Each table's detections.
    Detections {
        /// The tables, in the order of their names.
        points: Vec<Detections>,
        /// The threshold that each table stands for, where its name says.
        thresholds: Vec<Option<f64>>,
    },
}

impl System {
    /// The output to evaluate. Detections have F1 scores if a table is named for `threshold`, or if there is just
    /// one table and no threshold is known for it.
    pub fn output(&self, threshold: f64) -> Output<'_> {
        match self {
            Self::Frames(frames) => Output::Frames { frames, threshold },
            Self::Detections { points, thresholds } => {
                let named =
                    |named: &Option<f64>| named.map_or(points.len() == 1, |at| (at - threshold).abs() < 1e-9);
                Output::Detections {
                    points,
                    for_f1: thresholds.iter().position(named).map(|point| &points[point]),
                }
            }
        }
    }
}

/// Files that have been read and matched with each other.
#[derive(Debug)]
pub struct Inputs {
    /// The clips, sorted by name so that the order of rows changes no bootstrap sample.
    pub truth: Truth,
    /// The systems, in the order asked for.
    pub systems: Vec<System>,
    /// What was repaired, left out or assumed, for the user to read.
    pub notes: Vec<String>,
}

impl Inputs {
    /// Reads the files. Clips are matched by [`sedcoord_tables::clip_id`], and
    /// classes by [`sedcoord_tables::label_key`].
    pub fn read(request: Request) -> Result<Self> {
        let (reference, unaligned) = rayon::join(
            || Reference::read(&request),
            || request.systems.iter().copied().map(Unaligned::read).collect::<Result<Vec<_>>>(),
        );
        let (mut reference, unaligned) = (reference?, unaligned?);
        let mut notes = Notes::default();
        reference
            .settle_unlisted_clips(|id| unaligned.iter().all(|system| system.was_run_on(id)), &mut notes);

        let classes =
            Classes::new(reference.labels().iter().chain(unaligned.iter().flat_map(Unaligned::labels)));
        let truth = reference.to_truth(&classes)?.drop_eventless_clips(request.drop_eventless_clips);
        notes.repairs(request.truth, "annotations", truth.repairs());
        notes.list(
            "classes that are never annotated, left out of PSDS and the macro means",
            truth.unannotated_classes(),
        );

        let align = |system: Unaligned| system.align(&reference, &truth, &classes, &mut notes);
        let systems = unaligned.into_iter().map(align).collect::<Result<_>>()?;
        Ok(Self { truth, systems, notes: notes.0 })
    }
}

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    /// Notes how many `names` there are and shows the first few, if there are any.
    fn list(&mut self, what: &str, names: Vec<&str>) {
        if !names.is_empty() {
            let shown = &names[..names.len().min(3)];
            let more = if shown.len() < names.len() { ", …" } else { "" };
            self.0.push(format!("{what}: {} ({}{more})", names.len(), shown.join(", ").escape_debug()));
        }
    }

    fn repairs(&mut self, path: &Path, events: &str, Repairs { merged, empty }: Repairs) {
        let path = path.display();
        if merged > 0 {
            self.0.push(format!(
                "{path}: {events} merged into one of their class that they overlap or repeat: {merged}"
            ));
        }
        if empty > 0 {
            self.0.push(format!("{path}: {events} dropped for having no length: {empty}"));
        }
    }
}
