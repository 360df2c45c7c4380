//! The part of a sweep that its report shows, with the files behind it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sedcoord_metrics::{Curve, Interval};
use sedcoord_outputs::{Detail, Scenario};
use sedcoord_proto::artifact::DETAIL;
use sedcoord_sweep::Network;
use serde::Deserialize;

use crate::BadInput;
use crate::artifacts::Artifacts;
use crate::cli::files::Files;
use crate::results::{JobResults, Results, TrialSummary};

/// Trials in the tables.
const LISTED_TRIALS: usize = 50;
/// Trials with curves, and so with a colour.
pub const PLOTTED_TRIALS: usize = 6;
/// A trial's seeds whose files are read.
pub const READ_SEEDS: usize = 10;
const TEST_SETS: usize = 6;

pub struct Report<'a> {
    pub results: &'a Results,
    /// The best, in order.
    pub trials: Vec<Trial<'a>>,
    /// The test sets that are shown.
    pub sets: Vec<&'a String>,
    /// How many others have labels.
    pub other_sets: usize,
    /// Of every trial, in the order of ranking.
    pub clip_seconds: Vec<f64>,
}

pub struct Trial<'a> {
    /// From 0, in the order of ranking.
    pub place: usize,
    pub summary: &'a TrialSummary,
    pub jobs: Vec<&'a JobResults>,
    /// For each seed that has one.
    pub curves: Vec<Vec<Epoch>>,
    /// By test set, for each seed that has one.
    details: BTreeMap<&'a String, Vec<Detail>>,
}

/// What the report takes from a line of a training curve.
#[derive(Deserialize)]
pub struct Epoch {
    pub epoch: f64,
    pub objective: Option<f64>,
    pub strong_loss: Option<f64>,
    pub weak_loss: Option<f64>,
}

impl<'a> Report<'a> {
    /// Without what only the jobs' files can tell. `wanted` are the user's test sets.
    pub fn of(results: &'a Results, wanted: &[String]) -> Result<Self, BadInput> {
        let mut jobs = HashMap::<_, Vec<_>>::new();
        results.jobs.iter().for_each(|job| jobs.entry((&job.variant, job.trial)).or_default().push(job));
        let clip_seconds =
            |trial: &TrialSummary| jobs[&(&trial.variant, trial.trial)][0].settings.features.clip_seconds;
        let clip_seconds = results.summary.iter().map(clip_seconds).collect();
        let trials = results.summary.iter().take(LISTED_TRIALS).enumerate().map(|(place, summary)| {
            let jobs = jobs.remove(&(&summary.variant, summary.trial)).unwrap_or_default();
            Trial { place, summary, jobs, curves: Vec::new(), details: BTreeMap::new() }
        });
        let tests = results.jobs.iter().flat_map(|job| &job.tests);
        let labelled = BTreeSet::from_iter(tests.filter(|(_, test)| test.labelled).map(|(name, _)| name));
        if let Some(unknown) = wanted.iter().find(|name| !labelled.contains(name)) {
            return Err(BadInput(format!(
                "--test names {unknown:?}, but the test sets with labels are {labelled:?}"
            )));
        }
        let is_shown = |&(index, name): &(usize, &&String)| {
            if wanted.is_empty() { index < TEST_SETS } else { wanted.contains(name) }
        };
        let sets = Vec::from_iter(labelled.iter().enumerate().filter(is_shown).map(|(_, name)| *name));
        Ok(Self {
            results,
            trials: trials.collect(),
            other_sets: labelled.len() - sets.len(),
            sets,
            clip_seconds,
        })
    }

    /// A file that is no longer stored only leaves a gap.
    pub async fn fetch(&mut self, files: &mut Files) -> anyhow::Result<()> {
        for trial in &mut self.trials {
            for job in trial.jobs.iter().take(READ_SEEDS) {
                if let Some(location) = job.curve.as_ref().filter(|_| trial.place < PLOTTED_TRIALS)
                    && let Some(lines) = files.read_at(location).await?
                {
                    trial.curves.push(
                        serde_json::Deserializer::from_slice(&lines)
                            .into_iter()
                            .map_while(Result::ok)
                            .collect(),
                    );
                }
                for &set in &self.sets {
                    let scores = job.tests.get(set).and_then(|test| Artifacts::locate(test.scores.as_ref()?));
                    let Some(scores) = scores else { continue };
                    let Some(bytes) = files.read(&scores.named(DETAIL)).await? else { continue };
                    let detail = Detail::from_bytes(&format!("{DETAIL} of {}", job.id), &bytes)?;
                    trial.details.entry(set).or_default().push(detail);
                }
            }
        }
        Ok(())
    }

    /// The trials that have a colour.
    pub fn plotted(&self) -> &[Trial<'a>] {
        &self.trials[..self.trials.len().min(PLOTTED_TRIALS)]
    }
}

impl Trial<'_> {
    fn scenarios(&self, set: &String, network: Network, scenario: usize) -> impl Iterator<Item = &Scenario> {
        self.details
            .get(set)
            .into_iter()
            .flatten()
            .filter_map(move |detail| detail.0[network as usize][scenario].as_ref())
    }

    /// Of a PSDS, over the seeds and the resamples of the clips together.
    pub fn interval(&self, set: &String, network: Network, scenario: usize) -> Option<Interval> {
        Interval::of(&Vec::from_iter(
            self.scenarios(set, network, scenario).flat_map(|each| &each.resampled).copied(),
        ))
    }

    /// The mean of the seeds' PSD-ROC curves, which have the same steps.
    pub fn roc(&self, set: &String, network: Network, scenario: usize) -> Vec<(f64, f64)> {
        let curves: Vec<&Curve> = self.scenarios(set, network, scenario).map(|each| &each.curve).collect();
        let height =
            |step| curves.iter().filter_map(|curve| curve.tpr.get(step)).sum::<f64>() / curves.len() as f64;
        let steps = curves.first().into_iter().flat_map(|curve| curve.efpr.iter().enumerate());
        steps.map(|(step, &efpr)| (efpr, height(step))).collect()
    }
}

/// A trial's name without its parameters.
pub fn short_name(trial: &TrialSummary) -> String {
    if trial.params.is_empty() {
        trial.variant.clone()
    } else {
        format!("{}-t{}", trial.variant, trial.trial)
    }
}
