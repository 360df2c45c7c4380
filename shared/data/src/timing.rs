//! The tables' times against the lengths of the audio.

use sedcoord_tables::{Error, Role, TimeCheck, TimedClip};

use crate::Recording;
use crate::findings::Findings;
use crate::source::Clips;

/// How far a durations table's total may be from the audio's, beyond rounding each to 0.1 s.
const DURATION_TOLERANCE: f64 = 0.1;

/// For a source whose audio has been read.
pub(crate) fn check(source: &Clips, findings: &mut Findings) {
    let (mut times, mut recordings) = (TimeCheck::default(), Vec::new());
    for clip in &source.clips {
        let Some(recording) = clip.recording() else { continue };
        let timed = TimedClip { name: &clip.name, seconds: recording.seconds(), may_run_on: clip.may_run_on };
        clip.events.iter().for_each(|event| times.add(timed, event.onset, event.offset));
        recordings.push(recording);
    }
    times.report(source.origin(), Role::Set, &mut findings.errors, &mut findings.warnings);
    check_durations(source, &recordings, findings);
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
