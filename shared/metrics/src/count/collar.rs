//! Counts by the distance between onsets and between offsets.

use std::cmp::Reverse;

use super::Convention;
use super::changes::{Counter, Recorder, sort_key};
use crate::event::{Span, to_microsecond};
use crate::frames::{Run, Track};

const COLLAR_SECONDS: f64 = 0.2;
/// An offset may also be out by this share of the annotation's length.
const OFFSET_SHARE: f64 = 0.2;
/// No onset further away than this can match, however it is rounded.
const REACH_SECONDS: f64 = COLLAR_SECONDS + 1e-5;

fn is_match(convention: Convention, detection: Span, annotation: Span) -> bool {
    let within = |a: f64, b: f64, limit: f64| match convention {
        Convention::Events => (a - b).abs() <= limit,
        Convention::Frames => to_microsecond((a - b).abs() - limit) <= 0.0,
    };
    within(detection.onset, annotation.onset, COLLAR_SECONDS)
        && within(detection.offset, annotation.offset, COLLAR_SECONDS.max(OFFSET_SHARE * annotation.length()))
}

/// The index of the first annotation that `detection` matches.
fn first_match(convention: Convention, detection: Span, annotations: &[Span]) -> Option<usize> {
    let start = annotations.partition_point(|annotation| annotation.onset < detection.onset - REACH_SECONDS);
    (start..annotations.len())
        .take_while(|&index| annotations[index].onset <= detection.onset + REACH_SECONDS)
        .find(|&index| is_match(convention, detection, annotations[index]))
}

/// The size of the largest one-to-one matching.
///
/// Neither list has overlaps, so the detections that suit an annotation are consecutive, and both ends of that
/// range move right from one annotation to the next. Pairing in time order is then optimal.
pub(crate) fn matches(convention: Convention, detections: &[Span], mut annotations: &[Span]) -> usize {
    let mut pairs = 0;
    for &detection in detections {
        if let Some(index) = first_match(convention, detection, annotations) {
            annotations = &annotations[index + 1..];
            pairs += 1;
        }
    }
    pairs
}

/// Records the counts at every threshold.
pub(crate) fn count_every_threshold(track: &Track, annotations: &[Span], recorder: &mut Recorder) {
    let mut candidates = Vec::new();
    track.for_each_run(std::convert::identity, |run| {
        recorder.add_during(Counter::FALSE_POSITIVES, run, 1);
        if first_match(Convention::Frames, run.span, annotations).is_some() {
            candidates.push(run);
        }
    });
    candidates.sort_unstable_by_key(|run| sort_key(run.span.onset));
    for rivals in candidates.chunk_by(|a, b| b.span.onset - a.span.onset <= 2.0 * REACH_SECONDS) {
        record_matches(rivals, annotations, recorder);
    }
}

/// Turns false positives into true ones, among detections that may compete for the same annotations.
fn record_matches(rivals: &[Run], annotations: &[Span], recorder: &mut Recorder) {
    let mut steps: Vec<(f64, Span)> =
        rivals.iter().flat_map(|run| [(run.score, run.span), (run.until, run.span)]).collect();
    steps.sort_unstable_by_key(|&(score, _)| Reverse(sort_key(score)));
    let (mut present, mut pairs_before) = (Vec::<Span>::new(), 0);
    for together in steps.chunk_by(|a, b| a.0 == b.0) {
        for &(_, span) in together {
            match present.binary_search_by_key(&sort_keys(span), |&other| sort_keys(other)) {
                Ok(place) => drop(present.remove(place)),
                Err(place) => present.insert(place, span),
            }
        }
        let pairs = matches(Convention::Frames, &present, annotations) as i32;
        recorder.add(Counter::TRUE_POSITIVES, together[0].0, pairs - pairs_before);
        recorder.add(Counter::FALSE_POSITIVES, together[0].0, pairs_before - pairs);
        pairs_before = pairs;
    }
}

fn sort_keys(span: Span) -> (i64, i64) {
    (sort_key(span.onset), sort_key(span.offset))
}
