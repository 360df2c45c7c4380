//! Counts by overlap, for PSDS and intersection F1.

use std::cmp::Reverse;
use std::ops::Range;

use super::Convention;
use super::changes::{Counter, Recorder, sort_key};
use crate::criteria::Criteria;
use crate::event::{Cursor, Span, to_microsecond};
use crate::frames::{NEVER, Run, Track};
use crate::truth::{Annotations, TruthClip};

/// Whether `seconds` of overlap are at least `share` of `span`, to the microsecond.
fn is_enough(seconds: f64, span: Span, share: f64) -> bool {
    let needed = share * span.length();
    // Rounding is slow, and cannot reverse an order or close a gap this wide.
    seconds >= needed || (needed - seconds < 2e-6 && to_microsecond(seconds) >= to_microsecond(needed))
}

/// Whether `parts` cover at least `share` of `span`.
fn is_covered(convention: Convention, span: Span, parts: &[Span], share: f64) -> bool {
    let overlaps = parts.iter().map(|&part| span.overlap(part));
    match convention {
        _ if parts.is_empty() => false,
        Convention::Frames => is_enough(overlaps.sum(), span, share),
        Convention::Events => compensated_sum(overlaps.map(|overlap| overlap / span.length())) >= share,
    }
}

/// Kahan's sum. pandas adds up psds_eval's shares in this way, and the last bit decides exact ties.
fn compensated_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let (mut sum, mut excess) = (0.0, 0.0);
    for term in terms {
        let corrected = term - excess;
        let next = sum + corrected;
        (sum, excess) = (next, (next - sum) - corrected);
    }
    sum
}

/// One class's annotations in one clip, ready for queries.
struct Reference<'a> {
    annotations: &'a Annotations,
    cursor: Cursor<'a>,
}

impl<'a> Reference<'a> {
    fn new(annotations: &'a Annotations) -> Self {
        Self { annotations, cursor: Cursor::new(&annotations.spans) }
    }

    /// The annotations that overlap `detection`, if they cover at least `share` of it.
    #[inline(always)]
    fn covering(&mut self, convention: Convention, detection: Span, share: f64) -> Option<Range<usize>> {
        let overlapping = self.cursor.overlapping(detection);
        (!overlapping.is_empty() && self.cover(overlapping.clone(), convention, detection, share))
            .then_some(overlapping)
    }

    #[inline(never)]
    fn cover(&self, overlapping: Range<usize>, convention: Convention, detection: Span, share: f64) -> bool {
        match &self.annotations.spans[overlapping.clone()] {
            // In a long recording, detections at thousands of thresholds each span thousands of annotations.
            [first, _, .., last] if convention == Convention::Frames => {
                let running = &self.annotations.running_length;
                let between = running[overlapping.end - 1] - running[overlapping.start + 1];
                is_enough(detection.overlap(*first) + between + detection.overlap(*last), detection, share)
            }
            parts => is_covered(convention, detection, parts, share),
        }
    }
}

/// Applies the criteria to one class's detections in one clip.
pub(crate) struct Judge<'a> {
    criteria: &'a Criteria,
    convention: Convention,
    whole_clip: Span,
    own: Reference<'a>,
    /// The other classes in the clip, if cross-triggers matter.
    others: Vec<Reference<'a>>,
    accepted: Vec<Span>,
}

impl<'a> Judge<'a> {
    pub fn new(clip: &'a TruthClip, class: usize, criteria: &'a Criteria, convention: Convention) -> Self {
        let others = clip.annotations.iter().filter(|other| other.class != class && criteria.alpha_ct > 0.0);
        Self {
            criteria,
            convention,
            whole_clip: Span { onset: 0.0, offset: clip.duration },
            own: Reference::new(clip.of(class)),
            others: others.map(Reference::new).collect(),
            accepted: Vec::new(),
        }
    }

    /// Accepts a detection and returns the annotations that it overlaps, or else counts its errors.
    #[inline]
    fn accept(&mut self, detection: Span, mut count: impl FnMut(Counter)) -> Option<Range<usize>> {
        if let Some(overlapping) = self.own.covering(self.convention, detection, self.criteria.dtc) {
            return Some(overlapping);
        }
        if self.convention == Convention::Frames || detection.overlap(self.whole_clip) > 0.0 {
            count(Counter::FALSE_POSITIVES);
        }
        for other in &mut self.others {
            if other.covering(self.convention, detection, self.criteria.cttc).is_some() {
                count(Counter::cross_triggers_on(other.annotations.class));
            }
        }
        None
    }

    /// Calls `count` once for each true positive, false positive and cross-trigger at one threshold.
    pub fn count(&mut self, detections: &[Span], mut count: impl FnMut(Counter)) {
        self.accepted.clear();
        for &detection in detections {
            if self.accept(detection, &mut count).is_some() {
                self.accepted.push(detection);
            }
        }
        let mut accepted = Cursor::new(&self.accepted);
        for &annotation in &self.own.annotations.spans {
            let parts = &self.accepted[accepted.overlapping(annotation)];
            if is_covered(self.convention, annotation, parts, self.criteria.gtc) {
                count(Counter::TRUE_POSITIVES);
            }
        }
    }

    /// Records the counts at every threshold above `floor`.
    ///
    /// An annotation wholly inside a detection is a true positive for as long as that detection is accepted. Only
    /// the two at a detection's ends can be shared with others, so each detection takes constant time.
    pub fn count_every_threshold(&mut self, track: &Track, floor: f64, recorder: &mut Recorder) {
        let annotations = &self.own.annotations.spans;
        let mut partial = PartialCover::default();
        let level = |score: f64| if score > floor { score } else { NEVER };
        track.for_each_run(level, |run| {
            let Some(overlapping) = self.accept(run.span, |counter| recorder.add_during(counter, run, 1))
            else {
                return;
            };
            let mut inside = overlapping.len();
            for end in [overlapping.start, overlapping.end - 1].into_iter().take(overlapping.len()) {
                if !run.span.contains(annotations[end]) {
                    partial.add(end, run, run.span.overlap(annotations[end]));
                    inside -= 1;
                }
            }
            recorder.add_during(Counter::TRUE_POSITIVES, run, inside as i32);
        });
        partial.record(annotations, self.criteria.gtc, recorder);
    }
}

/// How much of each annotation is covered by accepted detections that do not contain it.
#[derive(Default)]
struct PartialCover(Vec<CoverChange>);

struct CoverChange {
    annotation: usize,
    score: f64,
    seconds: f64,
}

impl PartialCover {
    fn add(&mut self, annotation: usize, run: Run, seconds: f64) {
        match self.0.last_mut() {
            Some(last) if last.annotation == annotation && last.score == run.score => last.seconds += seconds,
            _ => self.0.push(CoverChange { annotation, score: run.score, seconds }),
        }
        self.0.push(CoverChange { annotation, score: run.until, seconds: -seconds });
    }

    fn record(mut self, annotations: &[Span], share: f64, recorder: &mut Recorder) {
        self.0.sort_unstable_by_key(|change| (change.annotation, Reverse(sort_key(change.score))));
        for changes in self.0.chunk_by(|a, b| a.annotation == b.annotation) {
            let (mut seconds, mut was_hit) = (0.0, false);
            for together in changes.chunk_by(|a, b| a.score == b.score) {
                seconds += together.iter().map(|change| change.seconds).sum::<f64>();
                // The first test is for an annotation so short that what it needs rounds to nothing.
                let is_hit = seconds > 1e-9 && is_enough(seconds, annotations[changes[0].annotation], share);
                if is_hit != was_hit {
                    recorder.add(Counter::TRUE_POSITIVES, together[0].score, if is_hit { 1 } else { -1 });
                    was_hit = is_hit;
                }
            }
        }
    }
}
