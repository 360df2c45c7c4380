//! Scores one system: counts once, then answers for the whole set or for resamples of it.

use rayon::prelude::*;

use crate::bootstrap::{Bootstrap, Difference, Interval};
use crate::count::Convention;
use crate::criteria::Criteria;
use crate::detections::Detections;
use crate::error::{Result, require};
use crate::f1::{Counts, F1Counts, F1Kind};
use crate::frames::FrameScores;
use crate::roc::{Curve, Roc, RocCounts};
use crate::scores::{Metric, Metrics, MicroF1, Scores};
use crate::truth::{Sample, Truth};

/// Every standard score, with the F1 scores at `threshold`. `frames` follows the ground truth's order of clips.
pub fn score(truth: &Truth, frames: &[FrameScores], threshold: f64) -> Result<Scores> {
    Ok(Evaluation::new(truth, Output::Frames { frames, threshold }, Options::default())?.scores())
}

/// Only the threshold-independent PSDS of one scenario; `None` if nothing is annotated.
pub fn psds(truth: &Truth, frames: &[FrameScores], criteria: &Criteria) -> Result<Option<f64>> {
    Ok(roc(truth, frames, criteria)?.overall.as_ref().map(Curve::area))
}

/// Only the macro intersection F1 at `threshold`; `None` if nothing is annotated.
pub fn intersection_f1(truth: &Truth, frames: &[FrameScores], threshold: f64) -> Result<Option<f64>> {
    Output::Frames { frames, threshold }.check(truth)?;
    let detections = decode(truth, frames, threshold)?;
    let counts = F1Counts::new(F1Kind::Intersection, Convention::Frames, truth, &detections);
    Ok(Counts::macro_f1(&counts.totals(&Sample::whole(truth))))
}

pub(crate) fn roc(truth: &Truth, frames: &[FrameScores], criteria: &Criteria) -> Result<Roc> {
    truth.require_shape(frames.len(), frames.iter().map(|clip| clip.tracks.len()))?;
    criteria.validate()?;
    let whole = Sample::whole(truth);
    Ok(RocCounts::every_threshold(truth, frames, *criteria, &[&whole]).curves(&whole))
}

fn decode(truth: &Truth, frames: &[FrameScores], threshold: f64) -> Result<Detections> {
    let events: Vec<_> = frames.par_iter().map(|clip| clip.decode(threshold)).collect();
    Detections::new(truth.classes().len(), events)
}

/// What a system produced, in the ground truth's order of clips and classes.
#[derive(Debug, Clone, Copy)]
pub enum Output<'a> {
    /// Scores over time, which give every metric.
    Frames {
        /// Each clip's scores, already post-processed.
        frames: &'a [FrameScores],
        /// The threshold of the F1 scores.
        threshold: f64,
    },
    /// Events with a confidence, which give every metric.
    Ranked {
        /// Each clip's highest confidence over time, which PSDS sweeps.
        frames: &'a [FrameScores],
        /// The detections for the F1 scores.
        for_f1: &'a Detections,
    },
    /// Events, which give no threshold-independent PSDS.
    Detections {
        /// The operating points of PSDS, in any order.
        points: &'a [Detections],
        /// The detections for the F1 scores, if there are any.
        for_f1: Option<&'a Detections>,
    },
}

impl Output<'_> {
    fn check(self, truth: &Truth) -> Result<()> {
        match self {
            Self::Frames { frames, threshold } => {
                require(threshold.is_finite(), || {
                    format!("the threshold must be a finite number, not {threshold}")
                })?;
                truth.require_shape(frames.len(), frames.iter().map(|clip| clip.tracks.len()))
            }
            Self::Ranked { frames, for_f1 } => {
                truth.require_shape(frames.len(), frames.iter().map(|clip| clip.tracks.len()))?;
                for_f1.require_shape_of(truth)
            }
            Self::Detections { points, for_f1 } => {
                points.iter().chain(for_f1).try_for_each(|point| point.require_shape_of(truth))
            }
        }
    }
}

/// What to compute beyond the standard scores.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options<'a> {
    /// A third PSDS scenario.
    pub custom: Option<Criteria>,
    /// Resamples of the same ground truth, for intervals and comparisons.
    pub bootstrap: Option<&'a Bootstrap>,
}

enum Counted {
    Psds(RocCounts),
    F1(F1Counts),
}

impl Counted {
    fn result(&self, sample: &Sample) -> Summed {
        match self {
            Self::Psds(counts) => Summed::Psds(counts.curves(sample)),
            Self::F1(counts) => Summed::F1(counts.totals(sample)),
        }
    }
}

#[derive(Debug)]
enum Summed {
    Psds(Roc),
    F1(Vec<Counts>),
}

impl Summed {
    fn overall(&self) -> Option<f64> {
        match self {
            Self::Psds(roc) => roc.overall.as_ref().map(Curve::area),
            Self::F1(classes) => Counts::macro_f1(classes),
        }
    }

    fn of_class(&self, class: usize) -> Option<f64> {
        match self {
            Self::Psds(roc) => roc.per_class[class].as_ref().map(Curve::area),
            Self::F1(classes) => classes[class].f1(),
        }
    }
}

/// One metric on the whole set, and its overall value in each resample.
#[derive(Debug)]
struct Measured {
    whole: Summed,
    resampled: Vec<Option<f64>>,
}

/// Everything known about one system on one set.
#[derive(Debug)]
pub struct Evaluation<'a> {
    truth: &'a Truth,
    metrics: Metrics<Measured>,
}

impl<'a> Evaluation<'a> {
    /// Scores `output`.
    pub fn new(truth: &'a Truth, output: Output, options: Options) -> Result<Self> {
        output.check(truth)?;
        options.custom.iter().try_for_each(Criteria::validate)?;
        let whole = Sample::whole(truth);
        let resamples = options.bootstrap.map_or(&[][..], |bootstrap| &bootstrap.samples);
        for sample in resamples {
            truth.require_shape(sample.weights.len(), [sample.annotations.len()].into_iter())?;
        }
        let samples: Vec<&Sample> = resamples.iter().chain([&whole]).collect();

        let decoded;
        let (for_f1, convention) = match output {
            Output::Frames { frames, threshold } => {
                decoded = decode(truth, frames, threshold)?;
                (Some(&decoded), Convention::Frames)
            }
            Output::Ranked { for_f1, .. } => (Some(for_f1), Convention::Events),
            Output::Detections { for_f1, .. } => (for_f1, Convention::Events),
        };
        let f1 = |kind| Some(Counted::F1(F1Counts::new(kind, convention, truth, for_f1?)));
        let every_threshold = |criteria| match output {
            Output::Frames { frames, .. } | Output::Ranked { frames, .. } => {
                Some(Counted::Psds(RocCounts::every_threshold(truth, frames, criteria, &samples)))
            }
            Output::Detections { .. } => None,
        };
        let at_points = |criteria| match output {
            Output::Frames { frames, .. } | Output::Ranked { frames, .. } => {
                Some(Counted::Psds(RocCounts::standard_points(truth, frames, criteria)))
            }
            Output::Detections { points: [], .. } => None,
            Output::Detections { points, .. } => {
                Some(Counted::Psds(RocCounts::given_points(truth, points, criteria)))
            }
        };

        let metrics = Metrics::from_fn(|metric| {
            let counted = match metric {
                Metric::Psds1 => every_threshold(Criteria::SCENARIO_1),
                Metric::Psds2 => every_threshold(Criteria::SCENARIO_2),
                Metric::Psds1Op => at_points(Criteria::SCENARIO_1),
                Metric::Psds2Op => at_points(Criteria::SCENARIO_2),
                Metric::PsdsCustom => every_threshold(options.custom?),
                Metric::PsdsCustomOp => at_points(options.custom?),
                Metric::IntersectionF1 => f1(F1Kind::Intersection),
                Metric::CollarF1 => f1(F1Kind::Collar),
                Metric::SegmentF1 => f1(F1Kind::Segment),
            }?;
            let resampled = resamples.par_iter().map(|sample| counted.result(sample).overall()).collect();
            Some(Measured { whole: counted.result(&whole), resampled })
        });
        Ok(Self { truth, metrics })
    }

    /// The scores on the whole set.
    pub fn scores(&self) -> Scores {
        let micro = |metric| Counts::micro_f1(self.counts(metric)?);
        let of_class = |(class, name): (usize, &String)| {
            (name.clone(), self.metrics.and_then(|m| m.whole.of_class(class)))
        };
        Scores {
            overall: self.metrics.and_then(|measured| measured.whole.overall()),
            micro: MicroF1 {
                intersection_f1: micro(Metric::IntersectionF1),
                collar_f1: micro(Metric::CollarF1),
                segment_f1: micro(Metric::SegmentF1),
            },
            per_class: self.truth.classes().iter().enumerate().map(of_class).collect(),
        }
    }

    /// The curves behind a PSDS.
    pub fn curves(&self, metric: Metric) -> Option<&Roc> {
        match &self.metrics.get(metric)?.whole {
            Summed::Psds(roc) => Some(roc),
            Summed::F1(_) => None,
        }
    }

    /// Each class's counts behind an F1 score.
    pub fn counts(&self, metric: Metric) -> Option<&[Counts]> {
        match &self.metrics.get(metric)?.whole {
            Summed::F1(classes) => Some(classes),
            Summed::Psds(_) => None,
        }
    }

    /// Each overall score in each resample, leaving out any sample that has no annotation.
    pub fn resampled(&self) -> Metrics<Vec<f64>> {
        self.metrics.and_then(|measured| Some(measured.resampled.iter().flatten().copied().collect()))
    }

    /// The confidence interval of each overall score, if there were resamples.
    pub fn intervals(&self) -> Metrics<Interval> {
        self.resampled().and_then(|values| Interval::of(values))
    }

    /// What this system gains over `other`, which must have been scored with the same [`Bootstrap`].
    pub fn gain_over(&self, other: &Self) -> Metrics<Difference> {
        Metrics::from_fn(|metric| {
            let (ours, theirs) = (self.metrics.get(metric)?, other.metrics.get(metric)?);
            let pairs = ours.resampled.iter().zip(&theirs.resampled);
            let gains: Vec<f64> = pairs.filter_map(|(&ours, &theirs)| Some(ours? - theirs?)).collect();
            Difference::new(ours.whole.overall()? - theirs.whole.overall()?, &gains)
        })
    }
}
