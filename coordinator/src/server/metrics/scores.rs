//! The series of each sweep's best variants and jobs.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::page::{Labels, Page};
use crate::artifacts::Artifacts;
use crate::planner::Job;
use crate::results::{JobResults, Ranking, Spread};
use crate::status::{State, SweepView};

pub(super) const MAX_JOBS: usize = 24;
const MAX_VARIANTS: usize = 24;
const MAX_TEST_SETS: usize = 4;
/// Ranking looks at every job. While a sweep runs, it is ranked again only after this many times as long as that
/// last took, so that scrapes leave the scheduler its time.
const REST: u32 = 100;

/// The name and the help of a series.
type Series = (&'static str, &'static str);
/// PSDS, and then EW-PSDS.
const OF_JOB: [Series; 2] = [
    ("psds", "Threshold-independent PSDS of a leading job on a test set."),
    ("ew_psds", "That PSDS times the baseline's inference energy over the system's."),
];
const OF_VARIANT: [Series; 2] = [
    ("variant_psds", "Mean PSDS over the seeds of a variant's best trial."),
    ("variant_ew_psds", "Mean energy-weighted PSDS over the seeds of a variant's best trial."),
];

/// Keeps each sweep's series until its results change.
pub(super) struct Leaderboards {
    artifacts: Artifacts,
    by_sweep: HashMap<String, Leaderboard>,
}

struct Leaderboard {
    submission: u64,
    /// What changes when its results do.
    results: [u64; 3],
    rests_until: Instant,
    page: Page,
}

impl Leaderboards {
    pub fn new(artifacts: Artifacts) -> Self {
        Self { artifacts, by_sweep: HashMap::new() }
    }

    /// Adds the series of `sweeps`, and forgets any other's.
    pub fn add_to<'a>(&mut self, page: &mut Page, sweeps: impl Iterator<Item = SweepView<'a>>) {
        let mut earlier = std::mem::take(&mut self.by_sweep);
        for sweep in sweeps {
            let (plan, began) = (sweep.plan, Instant::now());
            let (name, submission) = (&plan.record().name, plan.record().submission);
            let results = [plan.successes(), plan.count(State::Succeeded), plan.count(State::Queued)];
            let holds = |known: &Leaderboard| {
                known.submission == submission
                    && (known.results == results || !plan.is_finished() && began < known.rests_until)
            };
            let leaderboard = earlier.remove(name).filter(holds).unwrap_or_else(|| {
                let page = leaders(sweep, &self.artifacts);
                Leaderboard { submission, results, rests_until: began + REST * began.elapsed(), page }
            });
            page.extend(&leaderboard.page);
            self.by_sweep.insert(name.clone(), leaderboard);
        }
    }
}

fn leaders(sweep: SweepView, artifacts: &Artifacts) -> Page {
    let name = sweep.plan.record().name.as_str();
    let (mut page, mut variants, mut jobs_left) = (Page::default(), HashSet::new(), MAX_JOBS);
    let is_scored = |job: &&Job| job.objective.is_some() || job.state == State::Succeeded;
    for (trial, rank) in Ranking::of(sweep).order {
        let scored = sweep.plan.jobs_of(trial).iter().filter(is_scored);
        let Some(trial) = scored.clone().next().map(|job| sweep.plan.trial(job)) else { continue };
        let leads_variant = variants.len() < MAX_VARIANTS && variants.insert(&trial.variant);
        let wanted = scored.take(if leads_variant { usize::MAX } else { jobs_left });
        let jobs: Vec<_> = wanted.map(|job| JobResults::of(sweep, job, artifacts)).collect();
        let Some(first) = jobs.first() else { continue };

        let number = trial.number.to_string();
        let labels = [("sweep", name), ("variant", &trial.variant), ("trial", &number)];
        let rank = rank.map(|rank| rank as f64);
        page.gauge("trial_rank", "A trial's place by validation data, from 1.", &labels, rank);
        if let Some(inference) = &first.inference {
            let labels = [&labels[..], &[("source", &inference.source)]].concat();
            page.gauge(
                "inference_joules",
                "Energy of one network for one clip.",
                &labels,
                inference.joules_per_clip,
            );
            page.gauge(
                "energy_ratio",
                "The baseline's inference energy over the system's.",
                &labels,
                inference.weight(),
            );
            page.gauge(
                "energy_ratio_uncertainty",
                "Half the width of that ratio's 95% interval.",
                &labels,
                inference.ratio_uncertainty,
            );
        }
        let labelled = |set: &&String| jobs.iter().any(|job| job.tests[*set].networks.student.is_object());
        for set in first.tests.keys().filter(labelled).take(MAX_TEST_SETS) {
            let labels = [&labels[..], &[("test_set", set)]].concat();
            let missing = first.tests[set].missing_clips as f64;
            page.gauge("missing_clips", "Clips that a score leaves out for want of audio.", &labels, missing);
            if leads_variant {
                add_means(&mut page, OF_VARIANT, &labels, &jobs, set);
            }
            for job in jobs.chunks(1).take(jobs_left) {
                let seed = job[0].seed.to_string();
                add_means(&mut page, OF_JOB, &[&labels[..], &[("seed", &seed)]].concat(), job, set);
            }
        }
        jobs_left = jobs_left.saturating_sub(jobs.len());
    }
    page
}

/// The scores on `set`, each as a mean over those of one trial's `jobs` that have it.
fn add_means(
    page: &mut Page,
    [plain, weighted]: [Series; 2],
    labels: &Labels,
    jobs: &[JobResults],
    set: &str,
) {
    let source = jobs[0].inference.as_ref().map_or("", |inference| &inference.source);
    for (index, (network, _)) in jobs[0].tests[set].networks.named().into_iter().enumerate() {
        let mean = |key: String| {
            let scores =
                jobs.iter().filter_map(|job| job.tests[set].networks.named()[index].1[&key].as_f64());
            Spread::of(scores).map(|spread| spread.mean)
        };
        for scenario in ["1", "2"] {
            let mut labels = [labels, &[("network", network), ("scenario", scenario)]].concat();
            page.gauge(plain.0, plain.1, &labels, mean(format!("psds{scenario}")));
            labels.push(("source", source));
            page.gauge(weighted.0, weighted.1, &labels, mean(format!("ew_psds{scenario}")));
        }
    }
}
