//! The parameters of a PSDS scenario.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};

/// When a detection counts, and how PSDS weighs its errors.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Criteria {
    /// The share of a detection that annotations of its class must cover, or it is a false positive.
    pub dtc: f64,
    /// The share of an annotation that accepted detections must cover for a true positive.
    pub gtc: f64,
    /// The share of a false positive that another class must cover for a cross-trigger.
    pub cttc: f64,
    /// The weight of cross-triggers.
    pub alpha_ct: f64,
    /// The weight of the deviation between classes.
    pub alpha_st: f64,
    /// The effective false positives an hour up to which the area is taken.
    pub max_efpr: f64,
}

impl Criteria {
    /// DCASE's PSDS 1: timing matters.
    pub const SCENARIO_1: Self =
        Self { dtc: 0.7, gtc: 0.7, cttc: 0.3, alpha_ct: 0.0, alpha_st: 1.0, max_efpr: 100.0 };
    /// DCASE's PSDS 2: confusion between classes matters.
    pub const SCENARIO_2: Self = Self { dtc: 0.1, gtc: 0.1, alpha_ct: 0.5, ..Self::SCENARIO_1 };
    pub(crate) const INTERSECTION_F1: Self = Self { dtc: 0.5, gtc: 0.5, ..Self::SCENARIO_1 };

    /// Checks that every value is in its range.
    pub fn validate(&self) -> Result<()> {
        for (name, share) in [("dtc", self.dtc), ("gtc", self.gtc), ("cttc", self.cttc)] {
            require(share > 0.0 && share <= 1.0, || {
                format!("{name} must be above 0 and at most 1, not {share}")
            })?;
        }
        for (name, weight) in [("alpha_ct", self.alpha_ct), ("alpha_st", self.alpha_st)] {
            require((0.0..=1e6).contains(&weight), || {
                format!("{name} must be from 0 to 1000000, not {weight}")
            })?;
        }
        require(self.max_efpr > 0.0 && self.max_efpr.is_finite(), || {
            format!("max_efpr must be a finite number above 0, not {}", self.max_efpr)
        })
    }
}
