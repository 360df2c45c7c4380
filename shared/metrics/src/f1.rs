//! The three F1 scores, at one threshold and at each class's best.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::count::changes::{Counter, Recorder};
use crate::count::intersection::Judge;
use crate::count::segment::Grid;
use crate::count::{Convention, collar};
use crate::criteria::Criteria;
use crate::detections::Detections;
use crate::error::Result;
use crate::event::Span;
use crate::frames::{FrameScores, NEVER};
use crate::roc::mean;
use crate::truth::{Sample, Truth, TruthClip};

/// What an F1 score counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum F1Kind {
    /// Events that overlap by half, each way.
    Intersection,
    /// Events whose onsets are within 0.2 s, and whose offsets are within that or 20% of the annotation.
    Collar,
    /// Segments of one second.
    Segment,
}

/// What an F1 score is made from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// True positives.
    pub tp: usize,
    /// False positives.
    pub fp: usize,
    /// Annotated events or segments.
    pub n_ref: usize,
}

impl Counts {
    /// The F1 score, unless nothing is annotated.
    pub fn f1(self) -> Option<f64> {
        (self.n_ref > 0).then(|| 2.0 * self.tp as f64 / (self.tp + self.fp + self.n_ref) as f64)
    }

    /// The mean F1 of the annotated classes. One that is never detected counts as 0.
    pub fn macro_f1(classes: &[Self]) -> Option<f64> {
        mean(classes.iter().filter_map(|counts| counts.f1()))
    }

    /// The F1 of the classes' pooled counts.
    pub fn micro_f1(classes: &[Self]) -> Option<f64> {
        classes.iter().fold(Self::default(), |sum, &counts| sum.plus(counts, 1)).f1()
    }

    fn plus(self, other: Self, times: usize) -> Self {
        Self {
            tp: self.tp + times * other.tp,
            fp: self.fp + times * other.fp,
            n_ref: self.n_ref + times * other.n_ref,
        }
    }

    /// Compares F1 scores without rounding, so that a tie is a tie.
    fn beats(self, other: Self) -> bool {
        let denominator = |counts: Self| (counts.tp + counts.fp + counts.n_ref) as u128;
        self.tp as u128 * denominator(other) > other.tp as u128 * denominator(self)
    }
}

impl F1Kind {
    fn count(self, convention: Convention, clip: &TruthClip, class: usize, detections: &[Span]) -> Counts {
        let annotations = &clip.of(class).spans;
        match self {
            _ if detections.is_empty() && annotations.is_empty() => Counts::default(),
            Self::Intersection => {
                let mut counts = Counts { n_ref: annotations.len(), ..Counts::default() };
                Judge::new(clip, class, &Criteria::INTERSECTION_F1, convention).count(
                    detections,
                    |counter| {
                        *(if counter == Counter::TRUE_POSITIVES {
                            &mut counts.tp
                        } else {
                            &mut counts.fp
                        }) += 1;
                    },
                );
                counts
            }
            // sed_eval is given only the clips that the ground truth names.
            _ if convention == Convention::Events && !clip.listed => Counts::default(),
            Self::Collar => {
                let tp = collar::matches(convention, detections, annotations);
                Counts { tp, fp: detections.len() - tp, n_ref: annotations.len() }
            }
            Self::Segment => {
                let grid = Grid::new(convention, clip.duration);
                let tp = grid.count_shared(detections, annotations);
                Counts { tp, fp: grid.count(detections) - tp, n_ref: grid.count(annotations) }
            }
        }
    }
}

/// For each class, the clips in which something was counted.
pub(crate) struct F1Counts(Vec<Vec<(usize, Counts)>>);

impl F1Counts {
    pub fn new(kind: F1Kind, convention: Convention, truth: &Truth, detections: &Detections) -> Self {
        let count_class = |class| {
            let mut detections = detections.of_class(class);
            let count = |(index, clip): (usize, _)| {
                (index, kind.count(convention, clip, class, detections.take(index)))
            };
            truth.scored_clips().map(count).filter(|&(_, counts)| counts != Counts::default()).collect()
        };
        Self((0..truth.classes().len()).into_par_iter().map(count_class).collect())
    }

    /// Each class's totals.
    pub fn totals(&self, sample: &Sample) -> Vec<Counts> {
        let add =
            |sum: Counts, &(clip, counts): &(usize, Counts)| sum.plus(counts, sample.weights[clip] as usize);
        self.0.iter().map(|clips| clips.iter().fold(Counts::default(), add)).collect()
    }
}

/// One class at the threshold that gives it the highest F1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BestF1 {
    /// Frames above this are active. `None` if no threshold gives a true positive; nothing is detected then.
    pub threshold: Option<f64>,
    /// The counts there.
    #[serde(flatten)]
    pub counts: Counts,
}

/// Each class's best F1 over all thresholds; on a tie, at the highest. Thresholds chosen on the data that is
/// scored flatter the system, so this is an upper bound unless that is validation data.
pub fn best_f1(truth: &Truth, frames: &[FrameScores], kind: F1Kind) -> Result<Vec<BestF1>> {
    truth.require_shape(frames.len(), frames.iter().map(|clip| clip.tracks.len()))?;
    let classes = (0..truth.classes().len()).into_par_iter().with_max_len(1);
    Ok(classes.map(|class| best_of_class(truth, frames, kind, class)).collect())
}

fn best_of_class(truth: &Truth, frames: &[FrameScores], kind: F1Kind, class: usize) -> BestF1 {
    let (mut recorder, mut n_ref) = (Recorder::new(0), 0);
    for (index, clip) in truth.scored_clips() {
        let (track, annotations) = (&frames[index].tracks[class], &clip.of(class).spans);
        n_ref += kind.count(Convention::Frames, clip, class, &[]).n_ref;
        recorder.clip = index;
        match kind {
            F1Kind::Intersection => Judge::new(clip, class, &Criteria::INTERSECTION_F1, Convention::Frames)
                .count_every_threshold(track, NEVER, &mut recorder),
            F1Kind::Collar => collar::count_every_threshold(track, annotations, &mut recorder),
            F1Kind::Segment => {
                Grid::new(Convention::Frames, clip.duration).count_every_threshold(
                    track,
                    annotations,
                    &mut recorder,
                );
            }
        }
    }
    let mut best = BestF1 { threshold: None, counts: Counts { n_ref, ..Counts::default() } };
    recorder.finish().for_each_point(&vec![1; frames.len()], &[], |point| {
        let counts = Counts { tp: point.true_positives, fp: point.false_positives, n_ref };
        if counts.beats(best.counts) {
            let just_below = point.score.next_down();
            let halfway = point.score.midpoint(point.next_score).min(just_below);
            best = BestF1 { threshold: Some(if halfway == NEVER { just_below } else { halfway }), counts };
        }
    });
    best
}
