//! The results document: what `--json` prints, and what the table and the Prometheus series are made from.

mod energy;
mod job;
mod phases;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sedcoord_proto::Phase;
use serde::{Deserialize, Serialize};

use crate::artifacts::Artifacts;
use crate::status::{State, SweepView};

pub use energy::{Inference, JOULES_PER_KWH, JobEnergy, co2_kg};
pub use job::{JobResults, Networks, TestResults};
pub use phases::PhaseEnergy;
pub use summary::{Ranking, Spread, TrialSummary};

const SCHEMA_VERSION: u32 = 1;

/// All that is known of a sweep. What is not known is `null`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    /// Raised when a field changes its meaning; fields may be added without.
    pub schema_version: u32,
    /// The sweep's.
    pub name: String,
    /// The sweep's.
    pub state: State,
    /// The validation score whose mean over seeds ranks the trials.
    pub ranked_by: String,
    /// By source: everything run under this name, with inspection, metering and failed attempts.
    pub total_joules: BTreeMap<String, f64>,
    /// The same in kilowatt-hours.
    pub total_kwh: BTreeMap<String, f64>,
    /// The carbon intensity that the sweep file gives.
    pub grams_co2_per_kwh: Option<f64>,
    /// By source, if there is an intensity.
    pub total_co2_kg: Option<BTreeMap<String, f64>>,
    /// By source: the part of `total_joules` that made embeddings. Jobs share them, so it is in no job's energy.
    pub extraction_joules: BTreeMap<String, f64>,
    /// From inspection.
    pub warnings: Vec<String>,
    /// A trial each, best first.
    pub summary: Vec<TrialSummary>,
    /// In the order of the sweep file.
    pub jobs: Vec<JobResults>,
}

impl Results {
    /// Gathers a sweep's results. `artifacts` gives the paths of its files.
    pub fn of(sweep: SweepView, artifacts: &Artifacts) -> Self {
        let jobs: Vec<_> =
            sweep.plan.jobs().iter().map(|job| JobResults::of(sweep, job, artifacts)).collect();
        let ranking = Ranking::of(sweep);
        let seeds = sweep.plan.sweep().seeds.len();
        let summarise =
            |&(trial, rank): &(usize, Option<usize>)| TrialSummary::of(&jobs[trial * seeds..][..seeds], rank);
        let (joules, grams_co2_per_kwh) = (sweep.joules(), sweep.plan.sweep().grams_co2_per_kwh);
        Self {
            schema_version: SCHEMA_VERSION,
            name: sweep.plan.record().name.clone(),
            state: sweep.state(),
            total_kwh: joules
                .iter()
                .map(|(source, joules)| (source.clone(), joules / JOULES_PER_KWH))
                .collect(),
            grams_co2_per_kwh,
            total_co2_kg: grams_co2_per_kwh.and(
                joules
                    .iter()
                    .map(|(source, joules)| Some((source.clone(), co2_kg(*joules, grams_co2_per_kwh)?)))
                    .collect(),
            ),
            total_joules: joules,
            extraction_joules: sweep.joules_in(|phase| phase == Phase::Extract),
            warnings: sweep.warnings(),
            summary: ranking.order.iter().map(summarise).collect(),
            ranked_by: ranking.by,
            jobs,
        }
    }
}
