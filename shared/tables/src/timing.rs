//! Events' times against the lengths of their clips.

use std::path::Path;

use crate::error::Error;
use crate::options::Role;

/// Rounding can put the end of an event this far past that of its audio.
const ROUNDING_SECONDS: f64 = 0.01;

/// A clip whose events are checked.
#[derive(Debug, Clone, Copy)]
pub struct TimedClip<'a> {
    /// Its name, for messages.
    pub name: &'a str,
    /// Its length.
    pub seconds: f64,
    /// See [`ClipEvents::may_run_on`](crate::ClipEvents::may_run_on).
    pub may_run_on: bool,
}

/// Counts the events whose times do not fit their clips. A few are slips. Many mean that the times are in another
/// unit, or are another recording's.
#[derive(Debug, Default)]
pub struct TimeCheck {
    events: usize,
    late: Tally,
    /// The late events of tables that may have counted from the start of an earlier sound file.
    run_on: Tally,
    overrunning: Tally,
    points: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    count: usize,
    /// The first such event, in words.
    example: String,
}

impl Tally {
    fn absorb(&mut self, later: Self) {
        if self.count == 0 {
            self.example = later.example;
        }
        self.count += later.count;
    }

    #[cold]
    fn add(&mut self, TimedClip { name, seconds, .. }: TimedClip, onset: f64, offset: f64) {
        if self.count == 0 {
            self.example = format!("one from {onset} to {offset} s in {name:?}, which lasts {seconds:.3} s");
        }
        self.count += 1;
    }
}

impl TimeCheck {
    /// Counts one event.
    #[inline]
    pub fn add(&mut self, clip: TimedClip, onset: f64, offset: f64) {
        self.events += 1;
        if onset >= clip.seconds {
            let tally = if clip.may_run_on { &mut self.run_on } else { &mut self.late };
            tally.add(clip, onset, offset);
        } else if offset > clip.seconds + ROUNDING_SECONDS {
            self.overrunning.add(clip, onset, offset);
        }
        if onset == offset {
            self.points.add(clip, onset, offset);
        }
    }

    /// Adds the counts of another table of the same input.
    pub fn absorb(&mut self, later: Self) {
        self.events += later.events;
        self.late.absorb(later.late);
        self.run_on.absorb(later.run_on);
        self.overrunning.absorb(later.overrunning);
        self.points.absorb(later.points);
    }

    /// Adds what was found in the table or folder at `path` to the `errors` or the `warnings`.
    pub fn report(self, path: &Path, role: Role, errors: &mut Vec<Error>, warnings: &mut Vec<String>) {
        // A system that pads short clips also detects things in the padding.
        let (events, tolerated) = match role {
            Role::Detections => ("detections", self.events / 2),
            Role::Set | Role::Truth => ("events", self.events / 4),
        };
        let mut report = |Tally { count, example }, what: &str, tolerated: usize, advice: &str| {
            let finding = format!("{count} of {} {events} {what}, such as {example}", self.events);
            if count > tolerated {
                errors.push(Error::in_file(path, format!("{finding}; {advice}")));
            } else if count > 0 {
                warnings.push(format!("{}: {finding}", path.display()));
            }
        };
        let late = "start after their audio ends";
        let advice = "Raven counts from the start of the first sound file that is open, so add its \"File Offset (s)\" \
                      measurement to the table";
        report(self.run_on, late, 0, advice);
        report(self.late, late, tolerated, "times must be seconds from the start of the clip");
        report(self.overrunning, "run past the end of their audio", usize::MAX, "");
        let advice = "mark each event's start and end, not a point";
        report(self.points, "have no length and count for nothing", tolerated, advice);
    }
}
