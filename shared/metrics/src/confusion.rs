//! The counts behind one operating point of PSDS.

use crate::count::Convention;
use crate::count::changes::Counter;
use crate::count::intersection::Judge;
use crate::criteria::Criteria;
use crate::detections::Detections;
use crate::error::Result;
use crate::truth::Truth;

/// How one class's detections fare.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Confusion {
    /// Annotations found.
    pub tp: usize,
    /// Detections rejected.
    pub fp: usize,
    /// How many rejected detections lie on each other class. All are 0 when `alpha_ct` is.
    pub cross_triggers: Vec<usize>,
}

/// Each class's true positives, false positives and cross-triggers at one operating point.
pub fn confusion(truth: &Truth, detections: &Detections, criteria: &Criteria) -> Result<Vec<Confusion>> {
    detections.require_shape_of(truth)?;
    criteria.validate()?;
    let of_class = |class| {
        let mut counts = vec![0; Counter::cross_triggers_on(truth.classes().len()).index()];
        let mut detections = detections.of_class(class);
        for (index, clip) in truth.scored_clips() {
            Judge::new(clip, class, criteria, Convention::Events)
                .count(detections.take(index), |counter| counts[counter.index()] += 1);
        }
        Confusion {
            tp: counts[Counter::TRUE_POSITIVES.index()],
            fp: counts[Counter::FALSE_POSITIVES.index()],
            cross_triggers: counts.split_off(Counter::cross_triggers_on(0).index()),
        }
    };
    Ok((0..truth.classes().len()).map(of_class).collect())
}
