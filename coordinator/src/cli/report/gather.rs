//! The part of a sweep that its report shows, with the files behind it.

use std::collections::{BTreeMap, BTreeSet};

use sedcoord_metrics::{Curve, Interval};
use sedcoord_outputs::{Detail, Scenario};
use sedcoord_proto::JobSelection;
use sedcoord_proto::artifact::DETAIL;
use sedcoord_sweep::Network;
use serde::Deserialize;

use super::energy::PhaseTotals;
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
}

pub struct Trial<'a> {
    /// From 0, in the order of ranking.
    pub place: usize,
    pub summary: &'a TrialSummary,
    /// The files of its first seeds.
    files: Vec<JobLocations>,
    /// The energy of its jobs.
    pub phases: PhaseTotals,
    /// The seeds' PSDS by class. Only a plotted trial has them.
    pub class_scores: BTreeMap<ClassScore<'a>, Mean>,
    /// For each seed that has one.
    pub curves: Vec<Vec<Epoch>>,
    /// By test set, for each seed that has one.
    details: BTreeMap<&'a String, Vec<Detail>>,
}

/// Where a job's files are.
struct JobLocations {
    id: String,
    curve: Option<String>,
    /// The frame scores, by test set.
    scores: BTreeMap<String, String>,
}

/// Names one score of one class.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassScore<'a> {
    pub set: &'a str,
    /// The [`Network`] as a number.
    pub network: usize,
    pub class: String,
    pub key: &'a str,
}

/// A running mean over the seeds that have a value.
#[derive(Default)]
pub struct Mean {
    sum: f64,
    count: usize,
}

impl Mean {
    pub fn value(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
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
    /// Without what only the jobs and their files can tell. `wanted` are the user's test sets.
    pub fn of(results: &'a Results, wanted: &[String]) -> Result<Self, BadInput> {
        let trials = results.summary.iter().take(LISTED_TRIALS).enumerate().map(|(place, summary)| Trial {
            place,
            summary,
            files: Vec::new(),
            phases: PhaseTotals::default(),
            class_scores: BTreeMap::new(),
            curves: Vec::new(),
            details: BTreeMap::new(),
        });
        let tests = results.summary.iter().flat_map(|trial| &trial.jobs.tests);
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
        Ok(Self { results, trials: trials.collect(), other_sets: labelled.len() - sets.len(), sets })
    }

    /// Reads the listed trials' jobs and files. A file that is no longer stored only leaves a gap.
    pub async fn fetch(&mut self, files: &mut Files) -> anyhow::Result<()> {
        for by_class in [true, false] {
            let trials = self.trials.iter().filter(|trial| (trial.place < PLOTTED_TRIALS) == by_class);
            let trials = Vec::from_iter(trials.map(|trial| trial.summary.jobs.index));
            if !trials.is_empty() {
                for job in
                    files.jobs(self.results, JobSelection { trials, by_class, ..Default::default() }).await?
                {
                    self.add(job?);
                }
            }
        }
        for trial in &mut self.trials {
            for job in &trial.files {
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
                    let scores = job.scores.get(set).and_then(|location| Artifacts::locate(location));
                    let Some(scores) = scores else { continue };
                    let Some(bytes) = files.read(&scores.named(DETAIL)).await? else { continue };
                    let detail = Detail::from_bytes(&format!("{DETAIL} of {}", job.id), &bytes)?;
                    trial.details.entry(set).or_default().push(detail);
                }
            }
        }
        Ok(())
    }

    /// Keeps what the page shows of a job, if its trial is listed.
    pub fn add(&mut self, job: JobResults) {
        let is_own =
            |trial: &&mut Trial| (&trial.summary.variant, trial.summary.trial) == (&job.variant, job.trial);
        let Some(trial) = self.trials.iter_mut().find(is_own) else { return };
        trial.phases.add(&job);
        if trial.place < PLOTTED_TRIALS {
            self.sets.iter().for_each(|set| trial.add_class_scores(&job, set));
        }
        if trial.files.len() < READ_SEEDS {
            let scores = job.tests.into_iter().filter_map(|(set, test)| Some((set, test.scores?))).collect();
            trial.files.push(JobLocations { id: job.id, curve: job.curve, scores });
        }
    }

    /// The trials that have a colour.
    pub fn plotted(&self) -> &[Trial<'a>] {
        &self.trials[..self.trials.len().min(PLOTTED_TRIALS)]
    }
}

impl<'a> Trial<'a> {
    fn add_class_scores(&mut self, job: &JobResults, set: &'a str) {
        let networks = job.tests.get(set).into_iter().flat_map(|test| test.networks.named());
        for (network, (_, scores)) in networks.enumerate() {
            for (class, scores) in scores["per_class"].as_object().into_iter().flatten() {
                for key in ["psds1", "psds2"] {
                    let mean = self
                        .class_scores
                        .entry(ClassScore { set, network, class: class.clone(), key })
                        .or_default();
                    if let Some(score) = scores[key].as_f64() {
                        mean.sum += score;
                        mean.count += 1;
                    }
                }
            }
        }
    }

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
