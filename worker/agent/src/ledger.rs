//! Books a meter's readings to the phases of one attempt.

use std::time::Duration;

use sedcoord_proto::{Energy, Phase};

/// A pause of the worker adds an idle device's energy to the totals. It may last this share of the attempt's time.
const PAUSE_TOLERANCE: f64 = 0.01;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// The share of the time for which others may use the device before the totals count as disturbed.
    pub tolerance: f64,
    energy: Energy,
    phase: Phase,
    booked_joules: f64,
    shared_seconds: f64,
    paused_seconds: f64,
    /// Why the latest reading that counts has failed.
    fault: Option<String>,
    /// A phase ended without a reading, so its share can never be known.
    lost_a_boundary: bool,
}

impl Ledger {
    /// Books the energy up to `reading`, and the `interval` since the last one, to the current phase. A failed
    /// reading leaves the totals incomplete until a later one, being a running total, makes up for it.
    pub fn book(&mut self, reading: Result<f64, String>, interval: Duration, shared: bool) {
        *self.energy.seconds.entry(self.phase.into()).or_default() += interval.as_secs_f64();
        if shared {
            self.shared_seconds += interval.as_secs_f64();
        }
        let seconds: f64 = self.energy.seconds.values().sum();
        self.energy.disturbed = self.shared_seconds > self.tolerance * seconds;
        if let Ok(joules) = reading {
            *self.energy.joules.entry(self.phase.into()).or_default() += joules - self.booked_joules;
            self.booked_joules = joules;
        }
        if !self.lost_a_boundary {
            self.fault = reading.err();
        }
        let pause = (self.paused_seconds > PAUSE_TOLERANCE * seconds).then(|| {
            format!("the worker was paused for {:.0} s, while its meter counted on", self.paused_seconds)
        });
        let fault = self.fault.clone().or(pause);
        self.energy.incomplete = fault.is_some();
        self.energy.fault = fault.unwrap_or_default();
    }

    /// Notes that the next reading includes this long a time in which the rank stood still.
    pub fn add_pause(&mut self, pause: Duration) {
        self.paused_seconds += pause.as_secs_f64();
    }

    /// Begins `phase`. The caller books a reading first.
    pub fn enter(&mut self, phase: Phase) {
        self.lost_a_boundary = self.fault.is_some();
        self.phase = phase;
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn energy(&self) -> &Energy {
        &self.energy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_phase_that_recurs_adds_up() {
        let mut ledger = Ledger::default();
        for (reading, next) in [(1.0, Phase::Train), (5.0, Phase::Validate), (7.0, Phase::Train)] {
            ledger.book(Ok(reading), SECOND, false);
            ledger.enter(next);
        }
        ledger.book(Ok(10.0), SECOND, false);
        let expected = [(Phase::Start, 1.0), (Phase::Train, 7.0), (Phase::Validate, 2.0)];
        assert_eq!(ledger.energy().joules, expected.map(|(phase, joules)| (phase.into(), joules)).into());
        assert_eq!(ledger.energy().seconds[&Phase::Train.into()], 2.0);
        assert!(!ledger.energy().incomplete);
    }

    #[test]
    fn a_failed_reading_is_not_a_zero() {
        let mut ledger = Ledger::default();
        ledger.book(Err("first".into()), SECOND, false);
        assert!(ledger.energy().incomplete && ledger.energy().joules.is_empty());
        ledger.book(Ok(3.0), SECOND, true);
        assert!(!ledger.energy().incomplete);

        ledger.book(Err("second".into()), SECOND, false);
        ledger.enter(Phase::Train);
        ledger.book(Ok(9.0), SECOND, false);
        assert!(ledger.energy().incomplete && ledger.energy().disturbed && ledger.energy().fault == "second");
    }

    #[test]
    fn a_pause_voids_the_totals_until_it_is_a_negligible_part_of_them() {
        let mut ledger = Ledger::default();
        ledger.add_pause(3 * SECOND);
        ledger.book(Ok(1.0), 299 * SECOND, false);
        assert!(ledger.energy().incomplete && ledger.energy().fault.contains("paused for 3 s"));
        ledger.enter(Phase::Train);
        ledger.book(Ok(2.0), 2 * SECOND, false);
        assert!(!ledger.energy().incomplete);
    }

    #[test]
    fn brief_sharing_is_tolerated_once_the_attempt_is_long_enough() {
        let mut ledger = Ledger { tolerance: 0.05, ..Ledger::default() };
        for (seconds, shared, disturbed) in [(1, true, true), (18, false, true), (2, false, false)] {
            ledger.book(Ok(0.0), seconds * SECOND, shared);
            assert_eq!(ledger.energy().disturbed, disturbed);
        }
    }
}
