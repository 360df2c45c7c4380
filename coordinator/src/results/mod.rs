//! The results document: what `--json` prints, and what the table and the Prometheus series are made from.

mod energy;
mod front;
mod job;
mod phases;
mod ranking;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use sedcoord_proto::Phase;
use serde::{Deserialize, Serialize, Serializer};

use crate::artifacts::Artifacts;
use crate::status::{State, SweepView};

pub use energy::{Inference, JOULES_PER_KWH, JobEnergy, co2_kg};
pub use front::front;
pub use job::{JobResults, Networks, TestResults};
pub use phases::PhaseEnergy;
pub use ranking::Ranking;
pub use summary::{Spread, TrialSummary};

const SCHEMA_VERSION: u32 = 1;

/// All that is known of a sweep. What is not known is `null`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results<Jobs = Vec<JobResults>> {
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
    /// In the order of the sweep file, then those that TPE added.
    pub jobs: Jobs,
}

impl Results {
    /// Gathers a sweep's results. `artifacts` gives the paths of its files.
    pub fn of(sweep: SweepView, artifacts: &Artifacts) -> Self {
        let jobs: Vec<_> =
            sweep.plan.jobs().iter().map(|job| JobResults::of(sweep, job, artifacts)).collect();
        let ranking = Ranking::of(sweep);
        let summarise = |&(trial, rank): &_| TrialSummary::of(&jobs[sweep.plan.job_range(trial)], rank);
        Self::with(sweep, &ranking, ranking.order.iter().map(summarise).collect(), jobs)
    }

    /// The same, to be serialised. It holds one trial's jobs at a time, since all of a large sweep's take gigabytes.
    pub fn streamed<'a>(sweep: SweepView<'a>, artifacts: &'a Artifacts) -> impl Serialize + 'a {
        let ranking = Ranking::of(sweep);
        let summarise = |&(trial, rank): &_| {
            let jobs = sweep.plan.jobs_of(trial).iter().map(|job| JobResults::of(sweep, job, artifacts));
            TrialSummary::of(&jobs.collect::<Vec<_>>(), rank)
        };
        Results::with(
            sweep,
            &ranking,
            ranking.order.iter().map(summarise).collect(),
            LazyJobs(sweep, artifacts),
        )
    }
}

struct LazyJobs<'a>(SweepView<'a>, &'a Artifacts);

impl Serialize for LazyJobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.plan.jobs().iter().map(|job| JobResults::of(self.0, job, self.1)))
    }
}

impl<Jobs> Results<Jobs> {
    fn with(sweep: SweepView, ranking: &Ranking, mut summary: Vec<TrialSummary>, jobs: Jobs) -> Self {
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
            warnings: incomparable.into_iter().chain(sweep.warnings()).collect(),
            summary,
            ranked_by: ranking.by.clone(),
            stopped_by: sweep.plan.spent_budget().map(str::to_owned),
            trials_to_come: sweep.plan.trials_to_come(),
            jobs,
        }
    }
}
