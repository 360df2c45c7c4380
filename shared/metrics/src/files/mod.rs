//! Lines up a ground truth, durations and systems' output, as they lie in files.

mod classes;
mod detections;
mod reference;
mod scores;

use std::path::Path;

pub use classes::ClassChoice;
use classes::Classes;
use detections::DetectionTables;
use reference::{KnownClips, Reference};
use scores::ScoreSet;
use sedcoord_tables::{self as tables, Options, Reading, Recordings, Role, counted};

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
    /// The audio itself.
    Measured {
        /// The files in the folder of audio.
        recordings: &'a Recordings,
        /// The seconds that a file lasts, or why they are unknown.
        measure: &'a (dyn Fn(&Path) -> std::result::Result<f64, String> + Sync),
    },
}

/// The frame scores of a whole set.
pub struct StoredScores {
    /// In the order of the scores.
    pub classes: Vec<String>,
    /// Each clip's name and scores.
    pub clips: Vec<(String, FrameScores)>,
}

/// Where a system's output is.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// A folder with a table of frame scores for each clip, or one such table.
    Scores(&'a Path),
    /// A file with the frame scores of a whole set, and its reader. Only that set's clips are scored.
    Stored(&'a Path, &'a (dyn Fn(&Path) -> Result<StoredScores> + Sync)),
    /// A table of detections, or a folder with a file for each recording or each threshold.
    Detections(&'a Path),
}

impl<'a> Source<'a> {
    fn path(self) -> &'a Path {
        let (Self::Scores(path) | Self::Stored(path, _) | Self::Detections(path)) = self;
        path
    }
}

/// The files to score.
#[derive(Clone)]
pub struct Request<'a> {
    /// The table of annotations, or a folder with Audacity's or Raven's for each clip.
    pub truth: &'a Path,
    /// The clips' durations.
    pub durations: Durations<'a>,
    /// The systems, which are all scored on the same clips.
    pub systems: &'a [Source<'a>],
    /// What the user says about the columns of `truth`.
    pub truth_options: Options,
    /// What the user says about the columns of detections.
    pub detection_options: Options,
    /// Which labels count, and as what.
    pub classes: ClassChoice<'a>,
    /// The confidence above which a detection counts in the F1 scores. Without it, every detection does.
    pub threshold: Option<f64>,
    /// See [`Truth::drop_eventless_clips`]. Those clips then need no scores.
    pub drop_eventless_clips: bool,
}

impl<'a> Request<'a> {
    /// A request with no options.
    pub fn new(truth: &'a Path, durations: Durations<'a>, systems: &'a [Source<'a>]) -> Self {
        Self {
            truth,
            durations,
            systems,
            truth_options: Options::default(),
            detection_options: Options::default(),
            classes: ClassChoice::default(),
            threshold: None,
            drop_eventless_clips: false,
        }
    }
}

/// One system's output, in the ground truth's order of clips and classes.
#[derive(Debug)]
pub enum System {
    /// Each clip's scores.
    Frames(Vec<FrameScores>),
    /// Detections without a confidence, at one or more operating points.
    Detections {
        /// The operating points, in the order of their tables' names.
        points: Vec<Detections>,
        /// The threshold that each stands for, where its name says.
        thresholds: Vec<Option<f64>>,
    },
    /// Detections with a confidence.
    Ranked {
        /// Each clip's highest confidence over time.
        frames: Vec<FrameScores>,
        /// Those above [`Request::threshold`].
        kept: Detections,
    },
}

impl System {
    /// The output to evaluate. Operating points have F1 scores if a table is named for `threshold`, or if there is
    /// just one and no threshold is known for it.
    pub fn output(&self, threshold: f64) -> Output<'_> {
        match self {
            Self::Frames(frames) => Output::Frames { frames, threshold },
            Self::Ranked { frames, kept } => Output::Ranked { frames, for_f1: kept },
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

/// A system's output as it was read.
enum Unaligned<'a> {
    Scores(ScoreSet<'a>),
    Detections(DetectionTables<'a>),
}

impl Unaligned<'_> {
    fn labels(&self) -> Vec<&String> {
        match self {
            Self::Scores(scores) => scores.classes.iter().collect(),
            Self::Detections(detections) => detections.labels().collect(),
        }
    }

    fn scores(&self) -> Option<&ScoreSet<'_>> {
        match self {
            Self::Scores(scores) => Some(scores),
            Self::Detections(_) => None,
        }
    }
}

impl Inputs {
    /// Reads the files. Clips are matched through [`Recordings`], and classes by [`sedcoord_tables::label_key`].
    pub fn read(request: Request) -> Result<Self> {
        let known = KnownClips::read(request.durations)?;
        let mut paths =
            Vec::from_iter(request.systems.iter().map(|source| source.path()).chain([request.truth]));
        if let Durations::Table(path) = request.durations {
            paths.push(path);
        }
        let reading =
            |role, options| Reading { role, options, recordings: known.recordings(), other_inputs: &paths };
        let read = |source: &Source<'_>, path| match *source {
            Source::Scores(_) => ScoreSet::read_tables(path, known.recordings()).map(Unaligned::Scores),
            Source::Stored(_, read) => {
                Ok(Unaligned::Scores(ScoreSet::of_stored(path, read(path)?, known.recordings())))
            }
            Source::Detections(_) => {
                let reading = reading(Role::Detections, &request.detection_options);
                DetectionTables::read(path, &reading).map(Unaligned::Detections)
            }
        };
        let (reference, unaligned) = rayon::join(
            || Reference::read(request.truth, &reading(Role::Truth, &request.truth_options), &known),
            || request.systems.iter().map(|source| read(source, source.path())).collect::<Result<Vec<_>>>(),
        );
        let (mut reference, unaligned) = (reference?, unaligned?);
        let mut notes = Notes::default();
        reference
            .settle_clips(&Vec::from_iter(unaligned.iter().filter_map(Unaligned::scores)), &mut notes)?;

        let labels = reference.labels().iter().chain(unaligned.iter().flat_map(Unaligned::labels));
        let classes = Classes::choose(&Vec::from_iter(labels.map(String::as_str)), request.classes)?;
        let truth =
            reference.to_truth(&classes, &mut notes)?.drop_eventless_clips(request.drop_eventless_clips);
        notes.repairs(request.truth, "annotations", truth.repairs());
        notes.list(
            "classes that are never annotated, left out of PSDS and the macro means",
            &truth.unannotated_classes(),
        );

        let align = |system: Unaligned| match system {
            Unaligned::Scores(scores) => scores.align(&reference, &truth, &classes, &mut notes),
            Unaligned::Detections(tables) => {
                tables.align(&reference, &classes, request.threshold, &mut notes)
            }
        };
        let systems = unaligned.into_iter().map(align).collect::<Result<_>>()?;
        Ok(Self { truth, systems, notes: notes.0 })
    }
}

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    /// Notes how many `names` there are and shows the first few, if there are any.
    fn list(&mut self, what: &str, names: &[impl AsRef<str>]) {
        if !names.is_empty() {
            self.0.push(format!("{what}: {}", counted(names)));
        }
    }

    /// Events of no length are noted with the other times that do not fit.
    fn repairs(&mut self, path: &Path, events: &str, Repairs { merged, .. }: Repairs) {
        if merged > 0 {
            self.0.push(format!(
                "{}: {events} merged into one of their class that they overlap or repeat: {merged}",
                path.display()
            ));
        }
    }

    /// Notes the times that do not fit their clips, or fails if there are too many.
    fn times(&mut self, check: tables::TimeCheck, path: &Path, role: Role) -> Result<()> {
        let mut errors = Vec::new();
        check.report(path, role, &mut errors, &mut self.0);
        errors.into_iter().next().map_or(Ok(()), |error| Err(error.into()))
    }
}
