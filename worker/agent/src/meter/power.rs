//! Energy from readings of power, for a GPU that has no energy counter.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::MeterError;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
/// Across a longer gap between readings, interpolating would be guessing.
const LONGEST_GAP: Duration = Duration::from_secs(5);

type Watts = Result<f64, MeterError>;

/// Reads the sensor on a thread of its own, which ends after this is dropped.
pub(super) struct Integrator(Arc<Mutex<Sampled>>);

struct Sampled {
    sensor: Box<dyn Fn() -> Watts + Send>,
    integral: Integral,
}

impl Integrator {
    pub fn start(sensor: impl Fn() -> Watts + Send + 'static) -> Result<Self, MeterError> {
        let integral = Integral { joules: Some(0.0), watts: sensor()?, at: Instant::now() };
        let sampled = Arc::new(Mutex::new(Sampled { sensor: Box::new(sensor), integral }));
        let weak = Arc::downgrade(&sampled);
        std::thread::spawn(move || {
            // A failure shows in the owner's next reading, if it matters by then.
            while weak.upgrade().map(|sampled| Self(sampled).joules()).is_some() {
                std::thread::sleep(SAMPLE_INTERVAL);
            }
        });
        Ok(Self(sampled))
    }

    pub fn joules(&self) -> Result<f64, MeterError> {
        let mut sampled = self.0.lock().expect("sampling does not panic");
        let watts = (sampled.sensor)()?;
        sampled.integral.add(watts, Instant::now())
    }
}

/// The trapezoid rule.
struct Integral {
    /// Absent after a gap.
    joules: Option<f64>,
    watts: f64,
    at: Instant,
}

impl Integral {
    fn add(&mut self, watts: f64, at: Instant) -> Result<f64, MeterError> {
        let (interval, mean) = (at - self.at, self.watts.midpoint(watts));
        let joules = self.joules.filter(|_| interval <= LONGEST_GAP);
        *self = Self { joules: joules.map(|joules| joules + mean * interval.as_secs_f64()), watts, at };
        self.joules.ok_or(MeterError::Gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_is_integrated_but_never_across_a_gap() {
        let start = Instant::now();
        let mut integral = Integral { joules: Some(0.0), watts: 100.0, at: start };
        let mut add = |watts, seconds| integral.add(watts, start + Duration::from_secs(seconds)).ok();
        assert_eq!(
            [add(100.0, 1), add(300.0, 3), add(300.0, 9), add(300.0, 10)],
            [Some(100.0), Some(500.0), None, None]
        );
    }
}
