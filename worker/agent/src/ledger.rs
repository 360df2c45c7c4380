//! Books a meter's readings to the phases of one attempt.

use sedcoord_proto::{Energy, Phase};

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    energy: Energy,
    phase: Phase,
    booked_joules: f64,
    /// A phase ended without a reading, so its share can never be known.
    lost_a_boundary: bool,
}

impl Ledger {
    /// Books the energy up to `reading` to the current phase. A failed reading leaves the totals incomplete
    /// until a later one, being a running total, makes up for it.
    pub fn book(&mut self, reading: Option<f64>, disturbed: bool) {
        self.energy.disturbed |= disturbed;
        self.energy.incomplete = reading.is_none() || self.lost_a_boundary;
        if let Some(joules) = reading {
            *self.energy.joules.entry(self.phase.into()).or_default() += joules - self.booked_joules;
            self.booked_joules = joules;
        }
    }

    /// Begins `phase`. The caller books a reading first.
    pub fn enter(&mut self, phase: Phase) {
        self.lost_a_boundary = self.energy.incomplete;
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

    #[test]
    fn a_phase_that_recurs_adds_up() {
        let mut ledger = Ledger::default();
        for (reading, next) in [(1.0, Phase::Train), (5.0, Phase::Validate), (7.0, Phase::Train)] {
            ledger.book(Some(reading), false);
            ledger.enter(next);
        }
        ledger.book(Some(10.0), false);
        let expected = [(Phase::Start, 1.0), (Phase::Train, 7.0), (Phase::Validate, 2.0)];
        assert_eq!(ledger.energy().joules, expected.map(|(phase, joules)| (phase.into(), joules)).into());
        assert!(!ledger.energy().incomplete);
    }

    #[test]
    fn a_failed_reading_is_not_a_zero() {
        let mut ledger = Ledger::default();
        ledger.book(None, false);
        assert!(ledger.energy().incomplete && ledger.energy().joules.is_empty());
        ledger.book(Some(3.0), true);
        assert!(!ledger.energy().incomplete);

        ledger.book(None, false);
        ledger.enter(Phase::Train);
        ledger.book(Some(9.0), false);
        assert!(ledger.energy().incomplete && ledger.energy().disturbed);
    }
}
