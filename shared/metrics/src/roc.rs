//! PSD-ROC curves and the area under them.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::count::Convention;
use crate::count::changes::{Changes, Recorder};
use crate::count::intersection::Judge;
use crate::count::operating_points::{self, StandardPoints};
use crate::criteria::Criteria;
use crate::detections::Detections;
use crate::frames::{FrameScores, NEVER, lower};
use crate::truth::{Sample, Truth};

const SECONDS_PER_HOUR: f64 = 3600.0;

/// A staircase from 0 to the scenario's `max_efpr`: each rate holds until the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// Effective false positives an hour, rising.
    pub efpr: Vec<f64>,
    /// The true positive rate from there on.
    pub tpr: Vec<f64>,
}

impl Curve {
    /// The mean height: a PSDS.
    pub fn area(&self) -> f64 {
        let steps = self.efpr.windows(2).zip(&self.tpr).map(|(step, tpr)| (step[1] - step[0]) * tpr);
        steps.sum::<f64>() / self.efpr.last().unwrap_or(&1.0)
    }

    fn push(&mut self, efpr: f64, tpr: f64) {
        self.efpr.push(efpr);
        self.tpr.push(tpr);
    }
}

/// The curves of one scenario.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roc {
    /// The classes' mean less `alpha_st` deviations, if any class is annotated.
    pub overall: Option<Curve>,
    /// The curve of each annotated class.
    pub per_class: Vec<Option<Curve>>,
}

/// Every class's counts under one scenario.
pub(crate) struct RocCounts {
    criteria: Criteria,
    convention: Convention,
    classes: Vec<Changes>,
}

impl RocCounts {
    fn gather(
        truth: &Truth,
        criteria: Criteria,
        convention: Convention,
        count_class: impl Fn(usize, &mut Recorder) + Sync,
    ) -> Self {
        let class_count = truth.classes().len();
        let classes = (0..class_count).into_par_iter().with_max_len(1).map(|class| {
            let mut recorder = Recorder::new(class_count);
            count_class(class, &mut recorder);
            recorder.finish()
        });
        Self { criteria, convention, classes: classes.collect() }
    }

    /// Counts at every threshold that can add area in any of `samples`; no other sample may be asked for later.
    pub fn every_threshold(
        truth: &Truth,
        frames: &[FrameScores],
        criteria: Criteria,
        samples: &[&Sample],
    ) -> Self {
        Self::gather(truth, criteria, Convention::Frames, |class, recorder| {
            let floor = hopeless_score(truth, frames, class, criteria.max_efpr, samples);
            for (index, clip) in truth.scored_clips() {
                let track = &frames[index].tracks[class];
                if track.peak > floor {
                    recorder.clip = index;
                    Judge::new(clip, class, &criteria, Convention::Frames)
                        .count_every_threshold(track, floor, recorder);
                }
            }
        })
    }

    /// Counts at DCASE's 50 thresholds, exactly as if their detections had been written to files.
    pub fn standard_points(truth: &Truth, frames: &[FrameScores], criteria: Criteria) -> Self {
        Self::gather(truth, criteria, Convention::Events, |class, recorder| {
            let mut points = StandardPoints::new();
            for (index, clip) in truth.scored_clips() {
                let track = &frames[index].tracks[class];
                if operating_points::reaches_a_standard_point(track) {
                    recorder.clip = index;
                    let judge = Judge::new(clip, class, &criteria, Convention::Events);
                    operating_points::record(judge, points.decode(track), recorder);
                }
            }
        })
    }

    /// Counts at the given operating points.
    pub fn given_points(truth: &Truth, points: &[Detections], criteria: Criteria) -> Self {
        Self::gather(truth, criteria, Convention::Events, |class, recorder| {
            let mut points: Vec<_> = points.iter().map(|point| point.of_class(class)).collect();
            for (index, clip) in truth.scored_clips() {
                recorder.clip = index;
                let judge = Judge::new(clip, class, &criteria, Convention::Events);
                operating_points::record(judge, points.iter_mut().map(|point| point.take(index)), recorder);
            }
        })
    }

    pub fn curves(&self, sample: &Sample) -> Roc {
        let others = sample.annotations.iter().filter(|&&count| count > 0).count().max(2) - 1;
        let weight = SECONDS_PER_HOUR * self.criteria.alpha_ct / others as f64;
        let cost = |&seconds: &f64| if seconds > 0.0 { weight / seconds } else { 0.0 };
        let costs: Vec<f64> = sample.annotated_seconds.iter().map(cost).collect();
        let per_class: Vec<_> =
            (0..self.classes.len()).map(|class| self.class_curve(class, sample, &costs)).collect();
        Roc { overall: self.overall_curve(&per_class.iter().flatten().collect::<Vec<_>>()), per_class }
    }

    fn class_curve(&self, class: usize, sample: &Sample, cross_trigger_costs: &[f64]) -> Option<Curve> {
        let annotations = Some(sample.annotations[class]).filter(|&count| count > 0)?;
        let cost = SECONDS_PER_HOUR
            / match self.convention {
                Convention::Events => sample.seconds,
                Convention::Frames => sample.scored_seconds,
            };
        // The lowest rate at which each number of true positives is reached. It saves sorting the points.
        let mut cheapest = vec![f64::INFINITY; annotations + 1];
        cheapest[0] = 0.0;
        self.classes[class].for_each_point(&sample.weights, cross_trigger_costs, |point| {
            let efpr = point.false_positives as f64 * cost + point.cross_trigger_cost;
            cheapest[point.true_positives] = lower(cheapest[point.true_positives], efpr);
        });

        let (mut curve, mut limit) = (Curve::default(), self.criteria.max_efpr);
        for (true_positives, &efpr) in cheapest.iter().enumerate().rev() {
            if efpr < limit {
                curve.push(efpr, true_positives as f64 / annotations as f64);
                limit = efpr;
            }
        }
        curve.efpr.reverse();
        curve.tpr.reverse();
        curve.push(self.criteria.max_efpr, *curve.tpr.last()?);
        Some(curve)
    }

    fn overall_curve(&self, classes: &[&Curve]) -> Option<Curve> {
        let mut steps = vec![0; classes.len()];
        let (mut curve, mut efpr) = (Curve::default(), 0.0);
        loop {
            let rates = || classes.iter().zip(&steps).map(|(curve, &step)| curve.tpr[step]);
            let mean_rate = mean(rates())?;
            let deviation = mean(rates().map(|rate| (rate - mean_rate).powi(2)))?.sqrt();
            curve.push(efpr, (mean_rate - self.criteria.alpha_st * deviation).max(0.0));
            if efpr == self.criteria.max_efpr {
                return Some(curve);
            }
            efpr = classes.iter().zip(&steps).map(|(curve, step)| curve.efpr[step + 1]).reduce(lower)?;
            for (curve, step) in classes.iter().zip(&mut steps) {
                *step += usize::from(curve.efpr[*step + 1] == efpr);
            }
        }
    }
}

/// The mean, unless there are no values.
pub(crate) fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// A score at and below which the class has too many false positives to add area, in every sample.
///
/// A clip without the class has a false positive at every threshold up to its peak. That bound only grows as the
/// threshold falls, which the true count does not, and on a set of short clips it rules out most frames.
fn hopeless_score(
    truth: &Truth,
    frames: &[FrameScores],
    class: usize,
    max_efpr: f64,
    samples: &[&Sample],
) -> f64 {
    let without_class = truth.scored_clips().filter(|(_, clip)| clip.of(class).spans.is_empty());
    let mut peaks: Vec<_> =
        without_class.map(|(index, _)| (frames[index].tracks[class].peak, index)).collect();
    peaks.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let in_sample = |sample: &&Sample| {
        let mut allowed = max_efpr * sample.scored_seconds / SECONDS_PER_HOUR;
        let last_straw = peaks.iter().find(|&&(_, clip)| {
            allowed -= f64::from(sample.weights[clip]);
            allowed < 0.0
        });
        last_straw.map_or(NEVER, |&(peak, _)| peak)
    };
    samples.iter().map(in_sample).fold(f64::INFINITY, lower)
}
