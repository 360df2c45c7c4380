//! Each definition written out directly, with no thought for speed and no code from the library.

use sedcoord_metrics::{Counts, Criteria, Csebb, F1Kind};

pub type Span = (f64, f64);

#[derive(Debug, Clone)]
pub struct Clip {
    pub duration: f64,
    /// For each class; they never overlap.
    pub annotations: Vec<Vec<Span>>,
    pub edges: Vec<f64>,
    /// For each class.
    pub scores: Vec<Vec<f64>>,
}

/// Whose arithmetic: sed_scores_eval's, or that of psds_eval and sed_eval.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Times {
    Rounded,
    Exact,
}

fn round(seconds: f64) -> f64 {
    (seconds * 1e6).round_ties_even() / 1e6
}

fn overlap(a: Span, b: Span) -> f64 {
    (a.1.min(b.1) - a.0.max(b.0)).max(0.0)
}

fn covered(times: Times, span: Span, by: &[Span], share: f64) -> bool {
    let (length, overlaps) = (span.1 - span.0, by.iter().map(|&other| overlap(span, other)));
    if times == Times::Rounded {
        return round(overlaps.sum()) >= round(share * length);
    }
    let kahan = |(sum, lost): (f64, f64), term: f64| {
        (sum + (term - lost), ((sum + (term - lost)) - sum) - (term - lost))
    };
    overlaps.filter(|&seconds| seconds > 0.0).map(|seconds| seconds / length).fold((0.0, 0.0), kahan).0
        >= share
}

impl Clip {
    pub fn detections(&self, class: usize, threshold: f64) -> Vec<Span> {
        let mut found: Vec<Span> = Vec::new();
        for (frame, _) in self.scores[class].iter().enumerate().filter(|&(_, &score)| score > threshold) {
            match found.last_mut() {
                Some(last) if last.1 == self.edges[frame] => last.1 = self.edges[frame + 1],
                _ => found.push((self.edges[frame], self.edges[frame + 1])),
            }
        }
        found
    }

    /// True positives, false positives, and cross-triggers on each class.
    fn overlaps(
        &self,
        times: Times,
        class: usize,
        threshold: f64,
        criteria: &Criteria,
    ) -> (usize, usize, Vec<usize>) {
        let own = &self.annotations[class];
        let (accepted, rejected): (Vec<Span>, Vec<Span>) = self
            .detections(class, threshold)
            .into_iter()
            .partition(|&span| covered(times, span, own, criteria.dtc));
        let on = |other: usize| {
            rejected
                .iter()
                .filter(|&&span| {
                    other != class && covered(times, span, &self.annotations[other], criteria.cttc)
                })
                .count()
        };
        (
            own.iter().filter(|&&span| covered(times, span, &accepted, criteria.gtc)).count(),
            rejected.iter().filter(|span| times == Times::Rounded || span.0 < self.duration).count(),
            (0..self.annotations.len()).map(on).collect(),
        )
    }

    fn counts(&self, kind: F1Kind, times: Times, class: usize, threshold: f64) -> [usize; 3] {
        let (detections, own) = (self.detections(class, threshold), &self.annotations[class]);
        let fix = |seconds: f64| if times == Times::Rounded { round(seconds) } else { seconds };
        match kind {
            F1Kind::Intersection => {
                let (tp, fp, _) = self.overlaps(
                    times,
                    class,
                    threshold,
                    &Criteria { dtc: 0.5, gtc: 0.5, ..Criteria::SCENARIO_1 },
                );
                [tp, fp, own.len()]
            }
            F1Kind::Collar => {
                let suits = |d: Span, g: Span| {
                    fix((d.0 - g.0).abs() - 0.2) <= 0.0
                        && fix((d.1 - g.1).abs() - (0.2 * (g.1 - g.0)).max(0.2)) <= 0.0
                };
                let tp = largest_matching(&detections, own, &suits);
                [tp, detections.len() - tp, own.len()]
            }
            F1Kind::Segment => {
                let segments = if times == Times::Rounded { self.duration.ceil() as usize } else { 1000 };
                let marks = |spans: &[Span], at: usize| {
                    spans.iter().any(|span| fix(span.0) < at as f64 + 1.0 && fix(span.1) > at as f64)
                };
                let count = |keep: fn(bool, bool) -> bool| {
                    (0..segments).filter(|&at| keep(marks(&detections, at), marks(own, at))).count()
                };
                [count(|d, g| d && g), count(|d, g| d && !g), count(|_, g| g)]
            }
        }
    }
}

/// Tries every way of pairing the first detection.
fn largest_matching(detections: &[Span], annotations: &[Span], suits: &dyn Fn(Span, Span) -> bool) -> usize {
    let Some((&first, rest)) = detections.split_first() else { return 0 };
    let paired = (0..annotations.len()).filter(|&index| suits(first, annotations[index])).map(|index| {
        1 + largest_matching(rest, &[&annotations[..index], &annotations[index + 1..]].concat(), suits)
    });
    paired.fold(largest_matching(rest, annotations, suits), usize::max)
}

pub fn f1_counts(clips: &[Clip], kind: F1Kind, times: Times, class: usize, threshold: f64) -> Counts {
    let total =
        |which: usize| clips.iter().map(|clip| clip.counts(kind, times, class, threshold)[which]).sum();
    Counts { tp: total(0), fp: total(1), n_ref: total(2) }
}

/// A threshold just below each distinct finite score, from the highest down.
pub fn every_threshold(clips: &[Clip]) -> Vec<f64> {
    let mut scores: Vec<f64> =
        clips.iter().flat_map(|clip| clip.scores.concat()).filter(|score| score.is_finite()).collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    scores.dedup();
    scores.into_iter().map(f64::next_down).collect()
}

/// The overall PSDS, and each class's.
pub fn psds(
    clips: &[Clip],
    times: Times,
    thresholds: &[f64],
    criteria: &Criteria,
) -> (Option<f64>, Vec<Option<f64>>) {
    let all_classes = 0..clips[0].annotations.len();
    let annotations = |class: usize| clips.iter().flat_map(move |clip| &clip.annotations[class]);
    let classes: Vec<usize> = all_classes.clone().filter(|&class| annotations(class).count() > 0).collect();
    let point = |class: usize, threshold: f64| {
        let counted: Vec<_> =
            clips.iter().map(|clip| clip.overlaps(times, class, threshold, criteria)).collect();
        let mut rate = counted.iter().map(|counts| counts.1 as f64).sum::<f64>()
            / clips.iter().map(|clip| clip.duration).sum::<f64>();
        for &other in classes.iter().filter(|&&other| other != class) {
            let crossings: f64 = counted.iter().map(|counts| counts.2[other] as f64).sum();
            let length: f64 = annotations(other).map(|span| span.1 - span.0).sum();
            rate += criteria.alpha_ct * crossings / length / (classes.len() - 1) as f64;
        }
        (
            3600.0 * rate,
            counted.iter().map(|counts| counts.0 as f64).sum::<f64>() / annotations(class).count() as f64,
        )
    };
    let points: Vec<Vec<_>> =
        classes.iter().map(|&class| thresholds.iter().map(|&at| point(class, at)).collect()).collect();

    let mut steps: Vec<f64> = points.concat().iter().map(|point| point.0.min(criteria.max_efpr)).collect();
    steps.extend([0.0, criteria.max_efpr]);
    steps.sort_by(f64::total_cmp);
    let area = |height: &dyn Fn(f64) -> f64| {
        steps.windows(2).map(|step| (step[1] - step[0]) * height(step[0])).sum::<f64>() / criteria.max_efpr
    };
    let rate = |points: &[(f64, f64)], efpr: f64| {
        points.iter().filter(|point| point.0 <= efpr).fold(0.0, |best, point| point.1.max(best))
    };
    let effective = |efpr: f64| {
        let rates: Vec<f64> = points.iter().map(|class| rate(class, efpr)).collect();
        let mean = rates.iter().sum::<f64>() / rates.len() as f64;
        let variance = rates.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / rates.len() as f64;
        (mean - criteria.alpha_st * variance.sqrt()).max(0.0)
    };
    let of_class = |class| {
        classes.iter().position(|&known| known == class).map(|at| area(&|efpr| rate(&points[at], efpr)))
    };
    ((!classes.is_empty()).then(|| area(&effective)), all_classes.map(of_class).collect())
}

pub fn median(scores: &[f64], width: usize) -> Vec<f64> {
    let length = scores.len() as isize;
    let mirrored = |place: isize| {
        let place = place.rem_euclid(2 * length);
        scores[place.min(2 * length - 1 - place) as usize]
    };
    let filtered = |frame: isize| {
        let mut window: Vec<f64> =
            (0..width as isize).map(|step| mirrored(frame - width as isize / 2 + step)).collect();
        window.sort_by(f64::total_cmp);
        window[width / 2]
    };
    (0..length).map(filtered).collect()
}

/// Boxes and confidences for frames of one second. Sums must be exact, or a flat stretch will not look flat.
pub fn csebb(scores: &[f64], parameters: &Csebb) -> Vec<(Span, f64)> {
    let (half, end) = (parameters.step_seconds / 2.0, scores.len() as f64);
    let frames = || scores.iter().zip(0..).map(|(&score, at)| (score, (f64::from(at), f64::from(at + 1))));
    let integral = |span: Span| frames().map(|(score, frame)| score * overlap(span, frame)).sum::<f64>();
    let within = |span: Span| {
        frames().filter(move |&(_, frame)| overlap(span, frame) > 0.0).map(|(score, _)| score + 0.001)
    };

    let mut times: Vec<f64> =
        (0..=scores.len()).flat_map(|edge| [-half, 0.0, half].map(|shift| edge as f64 + shift)).collect();
    times.retain(|time| (0.0..=end).contains(time));
    times.sort_by(f64::total_cmp);
    times.dedup();
    let change: Vec<f64> =
        times.iter().map(|&at| integral((at, at + half)) - integral((at - half, at))).collect();
    let is_peak = |at: usize| match at {
        0 => change[1] <= change[0],
        _ => {
            change[at - 1] < change[at]
                && change[at..]
                    .iter()
                    .find(|&&next| next != change[at])
                    .is_some_and(|&next| next < change[at])
        }
    };
    let (mut candidates, mut from) = (Vec::new(), 0);
    while let Some(onset) = (from..times.len()).find(|&at| is_peak(at)) {
        from =
            (onset + 1..times.len() - 1).find(|&at| change[at + 1] > change[at]).unwrap_or(times.len() - 1);
        candidates.push((times[onset], times[from]));
    }

    let joins = |a: &Span, b: &Span| {
        let gap = within((a.1, b.0)).fold(f64::INFINITY, f64::min);
        [*a, *b].into_iter().map(|span| within(span).fold(0.0, f64::max)).all(|peak| {
            peak / gap < parameters.merge_rel.unwrap_or(f64::INFINITY)
                && peak - gap < parameters.merge_abs.unwrap_or(f64::INFINITY)
        })
    };
    let spans = candidates.chunk_by(joins).map(|joined| (joined[0].0, joined[joined.len() - 1].1));
    spans.map(|span| (span, integral(span) / (span.1 - span.0))).collect()
}
