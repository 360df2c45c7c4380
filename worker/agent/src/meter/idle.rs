//! What a device draws with nothing running, and how often its meter really ticks.

use std::time::{Duration, Instant};

use super::Meter;

const WINDOW: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A meter that has not ticked twice by then gives no figure.
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub(crate) struct Idle {
    /// Absent if something was using the device.
    pub watts: Option<f64>,
    pub tick: Duration,
}

impl Idle {
    /// Blocks for about a second.
    pub fn measure(meter: &mut Meter) -> Option<Self> {
        let (began, mut latest) = (Instant::now(), meter.read().ok()?);
        let mut shared = meter.is_shared(0);
        let mut changes: Vec<(Duration, f64)> = Vec::new();
        let span = |changes: &[(Duration, f64)]| Some(changes.last()?.0 - changes.first()?.0);
        while began.elapsed() < DEADLINE && span(&changes) < Some(WINDOW) {
            std::thread::sleep(POLL_INTERVAL);
            let joules = meter.read().ok()?;
            if std::mem::replace(&mut latest, joules) != joules {
                changes.push((began.elapsed(), joules));
            }
        }
        shared |= meter.is_shared(0);
        Self::between(&changes).map(|idle| Self { watts: idle.watts.filter(|_| !shared), ..idle })
    }

    /// From the times at which the reading changed, so that no part of a tick is cut off at either end.
    fn between(changes: &[(Duration, f64)]) -> Option<Self> {
        let [(began, before), .., (ended, after)] = *changes else { return None };
        let mut intervals: Vec<Duration> = changes.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        intervals.sort();
        let watts = (after - before) / (ended - began).as_secs_f64();
        Some(Self { watts: Some(watts), tick: intervals[intervals.len() / 2] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coarse_tick_or_a_late_look_does_not_bend_the_power() {
        let changes = [(125, 15.0), (375, 30.0), (700, 45.0), (875, 60.0), (1125, 75.0)];
        let changes = changes.map(|(millis, joules)| (Duration::from_millis(millis), joules));
        assert_eq!(
            Idle::between(&changes),
            Some(Idle { watts: Some(60.0), tick: Duration::from_millis(250) })
        );
        assert_eq!(Idle::between(&changes[..1]), None);
    }
}
