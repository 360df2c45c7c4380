//! The tables' times against the lengths of the audio.

use sedcoord_tables::Error;

use crate::findings::Findings;
use crate::source::Clips;
use crate::{Event, Recording};

/// How far a durations table's total may be from the audio's, beyond rounding each to 0.1 s.
const DURATION_TOLERANCE: f64 = 0.1;

/// Rounding can put the end of an event this far past that of its audio.
const ROUNDING_SECONDS: f64 = 0.01;

/// For a source whose audio has been read.
pub(crate) fn check(source: &Clips, findings: &mut Findings) {
    let recordings: Vec<Recording> = source.clips.iter().filter_map(|clip| clip.recording()).collect();
    check_events(source, &recordings, findings);
    check_durations(source, &recordings, findings);
}

/// A few odd events are slips. Many mean that the times are in another unit, or are another audio's.
fn check_events(source: &Clips, recordings: &[Recording], findings: &mut Findings) {
    let events = recordings.iter().flat_map(|clip| clip.events.iter().map(move |event| (clip, event)));
    let all = events.clone().count();
    let mut report = |what: &str, is_odd: fn(&Event, f64) -> bool, refusal: Option<&str>| {
        let mut odd = events.clone().filter(|(clip, event)| is_odd(event, clip.seconds()));
        let Some((clip, Event { onset, offset, .. })) = odd.next() else { return };
        let (count, name, seconds) = (1 + odd.count(), &clip.name, clip.seconds());
        let finding = format!(
            "{count} of {all} events {what}, such as one from {onset} to {offset} s in {name:?}, which lasts {seconds:.3} s"
        );
        match refusal.filter(|_| count * 4 > all) {
            Some(advice) => findings.errors.push(source.error(None, format!("{finding}; {advice}"))),
            None => findings.warnings.push(format!("{}: {finding}", source.origin().display())),
        }
    };
    report(
        "start after their audio ends",
        |event, end| event.onset >= end,
        Some("times must be seconds from the start of the clip"),
    );
    report(
        "run past the end of their audio",
        |event, end| event.onset < end && event.offset > end + ROUNDING_SECONDS,
        None,
    );
    report(
        "have no length and count for nothing",
        |event, _| event.onset == event.offset,
        Some("mark each event's start and end, not a point"),
    );
}

/// The total duration divides the false positives, so a wrong one would move PSDS unnoticed.
fn check_durations(source: &Clips, recordings: &[Recording], findings: &mut Findings) {
    let Some(path) = &source.source.durations else { return };
    let stated: f64 = recordings.iter().map(Recording::scored_seconds).sum();
    let actual: f64 = recordings.iter().map(Recording::seconds).sum();
    if (stated - actual).abs() > DURATION_TOLERANCE * actual + 0.05 * recordings.len() as f64 {
        let cause = format!("the durations add up to {stated:.1} s, but the audio lasts {actual:.1} s");
        findings.errors.push(Error::in_file(path, cause));
    }
}
