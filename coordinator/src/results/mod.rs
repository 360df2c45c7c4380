//! The results document: what `--json` prints, and what the table and the Prometheus series are made from.

mod document;
mod energy;
mod front;
mod job;
mod lines;
mod notes;
pub(crate) mod overall;
mod phases;
mod ranking;
mod spread;
mod summary;
#[cfg(test)]
mod tests;
mod zeros;

use std::collections::BTreeMap;

use rayon::prelude::*;
use sedcoord_proto::Phase;
use serde::{Deserialize, Serialize};

use crate::status::{State, SweepView};

pub use document::{Document, SelectedJobs, every_job};
pub use energy::{Basis, Inference, JOULES_PER_KWH, JobEnergy, co2_kg};
pub use front::{Tradeoff, front};
pub use job::{JobResults, Networks, TestResults};
pub use lines::{LineReader, write_lines};
pub use notes::JobNotes;
pub use phases::PhaseEnergy;
pub use ranking::Ranking;
pub use spread::{Spread, Spreads};
pub use summary::{AboutJobs, TrialSummary};

const SCHEMA_VERSION: u32 = 1;

/// A sweep's totals and a summary of each trial. What is not known is `null`.
///
/// The jobs are streamed apart from it, since those of a large sweep would take gigabytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    /// Raised when a field changes its meaning; fields may be added without.
    pub schema_version: u32,
    /// The sweep's.
    pub name: String,
    /// The sweep's.
    pub state: State,
    /// Counts, from 1, the submissions under this name whose file or data differed.
    pub revision: u32,
    /// Whoever first submitted it.
    pub owner: String,
    /// Each trial runs once with each.
    pub seeds: Vec<u64>,
    /// The validation score whose mean over seeds ranks the trials.
    pub ranked_by: String,
    /// The key of the budget that stopped it.
    pub stopped_by: Option<String>,
    /// The most that TPE may yet add.
    pub trials_to_come: usize,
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
    /// By source: why that figure is not whole, or holds another process's energy.
    pub extraction_caveats: BTreeMap<String, String>,
    /// From the ranking, the search and inspection.
    pub warnings: Vec<String>,
    /// A trial each, best first.
    pub summary: Vec<TrialSummary>,
}

impl Results {
    /// Gathers them from the records alone.
    pub fn of(sweep: SweepView) -> Self {
        let ranking = Ranking::of(sweep);
        let trials = ranking.order.par_iter().map(|&(trial, rank)| TrialSummary::of(sweep, trial, rank));
        let mut summary: Vec<_> = trials.collect();
        let incomparable = ranking.compare(sweep, &mut summary);
        let (joules, grams_co2_per_kwh) = (sweep.joules(), sweep.plan.sweep().grams_co2_per_kwh);
        let extraction_joules = sweep.joules_in(|phase| phase == Phase::Extract);
        let caveat = |source: &String| Some((source.clone(), sweep.caveat(source, Phase::Extract)?.into()));
        Self {
            schema_version: SCHEMA_VERSION,
            name: sweep.plan.record().name.clone(),
            state: sweep.state(),
            revision: sweep.plan.record().revision,
            owner: sweep.plan.record().owner.clone(),
            seeds: sweep.plan.sweep().seeds.clone(),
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
            extraction_caveats: extraction_joules.keys().filter_map(caveat).collect(),
            extraction_joules,
            warnings: zeros::warnings(&summary).chain(incomparable).chain(sweep.warnings()).collect(),
            summary,
            ranked_by: ranking.by.clone(),
            stopped_by: sweep.plan.spent_budget().map(str::to_owned),
            trials_to_come: sweep.plan.trials_to_come(),
        }
    }

    /// How many jobs the summarised trials have.
    pub fn job_count(&self) -> usize {
        self.summary.len() * self.seeds.len()
    }

    /// What stands out among those jobs.
    pub fn job_notes(&self) -> JobNotes {
        JobNotes::of_all(self.summary.iter().map(|trial| &trial.jobs.notes))
    }
}
