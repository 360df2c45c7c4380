//! Change-point sound event bounding boxes (Ebbers, Germain, Wichern and Le Roux, 2024).
//!
//! A threshold on frame scores decides both whether there is an event and how long it is. Here the rises and falls
//! of the scores fix each event's extent first, and a threshold only accepts or rejects the whole box.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::event::{Span, to_microsecond};
use crate::frames::{NEVER, Track, higher, lower};

/// Keeps the ratio of two scores near zero from being large.
const SCORE_OFFSET: f64 = 0.001;

/// The parameters of cSEBB for one class.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Csebb {
    /// The length of the step filter that finds changes: half lies before a point and half after.
    pub step_seconds: f64,
    /// Neighbours join only if both peaks exceed the gap's lowest score by less than this; `None` is no limit.
    pub merge_abs: Option<f64>,
    /// Neighbours join only if both peaks are below this multiple of the gap's lowest score; `None` is no limit.
    pub merge_rel: Option<f64>,
}

impl Default for Csebb {
    fn default() -> Self {
        Self { step_seconds: 0.5, merge_abs: Some(1.0), merge_rel: Some(2.0) }
    }
}

impl Csebb {
    pub(super) fn validate(&self) -> Result<()> {
        require((0.001..=3600.0).contains(&self.step_seconds), || {
            format!("cSEBB's step_seconds must be from 0.001 to 3600, not {}", self.step_seconds)
        })?;
        require(
            self.merge_abs.iter().chain(&self.merge_rel).all(|limit| limit.is_finite() && *limit >= 0.0),
            || "cSEBB's merge_abs and merge_rel must be finite and not negative, or null".into(),
        )
    }

    /// A track that holds each box's confidence, and is never active between boxes.
    pub(super) fn boxes(&self, track: &Track) -> Result<Track> {
        Ok(self.merge(&Candidates::find(track, self.step_seconds)?))
    }

    pub(super) fn merge(&self, candidates: &Candidates) -> Track {
        let is_shallow = |peak: f64, gap: f64| {
            let (peak, gap) = (peak + SCORE_OFFSET, gap + SCORE_OFFSET);
            self.merge_rel.is_none_or(|limit| peak / gap < limit)
                && self.merge_abs.is_none_or(|limit| peak - gap < limit)
        };
        let joins = |a: &Candidate, b: &Candidate| {
            is_shallow(a.inside.highest, b.gap_before.lowest)
                && is_shallow(b.inside.highest, b.gap_before.lowest)
        };
        let (mut edges, mut scores) = (Vec::new(), Vec::new());
        for joined in candidates.0.chunk_by(joins) {
            let span = Span { onset: joined[0].span.onset, offset: joined[joined.len() - 1].span.offset };
            let later: f64 =
                joined[1..].iter().map(|next| next.gap_before.integral + next.inside.integral).sum();
            edges.extend([span.onset, span.offset]);
            scores.extend([(joined[0].inside.integral + later) / span.length(), NEVER]);
        }
        match scores.pop() {
            Some(_) => Track::new(edges.into(), scores),
            None => Track::silent(),
        }
    }
}

/// A track's boxes before any are joined.
pub(super) struct Candidates(Vec<Candidate>);

struct Candidate {
    span: Span,
    inside: Summary,
    gap_before: Summary,
}

/// The scores over a stretch of time.
#[derive(Clone, Copy)]
struct Summary {
    lowest: f64,
    highest: f64,
    integral: f64,
}

impl Summary {
    const EMPTY: Self = Self { lowest: f64::INFINITY, highest: NEVER, integral: 0.0 };

    fn and(self, other: Self) -> Self {
        Self {
            lowest: lower(self.lowest, other.lowest),
            highest: higher(self.highest, other.highest),
            integral: self.integral + other.integral,
        }
    }
}

impl Candidates {
    /// Takes the peaks of the step filter's output as onsets, and its troughs as offsets.
    ///
    /// That output is linear between the points at which the filter's middle or an end meets a frame edge, so
    /// only the sign of each piece's slope is needed. Unlike a difference of running sums, it is exactly zero
    /// where the scores are constant.
    pub(super) fn find(track: &Track, step_seconds: f64) -> Result<Self> {
        require(track.scores.iter().all(|&score| score >= 0.0 || score == NEVER), || {
            "cSEBB compares ratios of scores, so they must not be negative; apply a sigmoid to logits".into()
        })?;
        let mut taps = [-0.5, 0.0, 0.5].map(|share| Tap::new(track, share * step_seconds));
        let (mut time, end) =
            (to_microsecond(track.edges[0]), to_microsecond(track.edges[track.scores.len()]));
        let mut found = Vec::new();
        // The onset and gap of the open box, if there is one.
        let mut open: Option<(f64, Summary)> = None;
        // Where the output last stopped rising. `settled` covers the time up to there, and `recent` the rest.
        let (mut level_since, mut settled, mut recent) = (time, Summary::EMPTY, Summary::EMPTY);
        let start = time;
        while time < end {
            let [before, here, after] = taps.each_mut().map(|tap| tap.score_from(time));
            let slope = (after - here) - (here - before);
            match open {
                None if slope < 0.0 || (slope == 0.0 && time == start) => open = Some((level_since, settled)),
                Some((onset, gap_before)) if slope > 0.0 => {
                    found.push(Candidate { span: Span { onset, offset: time }, inside: recent, gap_before });
                    (open, settled, recent) = (None, Summary::EMPTY, Summary::EMPTY);
                }
                _ => {}
            }
            let next = taps.iter().map(|tap| tap.next_change).fold(end, lower);
            recent = recent.and(Summary { lowest: here, highest: here, integral: here * (next - time) });
            if slope > 0.0 {
                (level_since, settled, recent) = (next, settled.and(recent), Summary::EMPTY);
            }
            time = next;
        }
        if let Some((onset, gap_before)) = open {
            found.push(Candidate { span: Span { onset, offset: end }, inside: recent, gap_before });
        }
        Ok(Self(found))
    }
}

/// Reads the scores at a fixed distance from a point that moves forwards. They are 0 outside the clip.
struct Tap<'a> {
    track: &'a Track,
    lead_seconds: f64,
    edges_passed: usize,
    /// When the tap reaches its next frame edge.
    next_change: f64,
}

impl<'a> Tap<'a> {
    fn new(track: &'a Track, lead_seconds: f64) -> Self {
        Self {
            track,
            lead_seconds,
            edges_passed: 0,
            next_change: to_microsecond(track.edges[0] - lead_seconds),
        }
    }

    fn score_from(&mut self, time: f64) -> f64 {
        while self.next_change <= time {
            self.edges_passed += 1;
            let edge = self.track.edges.get(self.edges_passed);
            self.next_change = edge.map_or(f64::INFINITY, |edge| to_microsecond(edge - self.lead_seconds));
        }
        let frame = self.edges_passed.checked_sub(1).and_then(|frame| self.track.scores.get(frame));
        frame.map_or(0.0, |&score| higher(score, 0.0))
    }
}
