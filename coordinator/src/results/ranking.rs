//! The order of a sweep's trials, which looks at validation data alone.

use std::cmp::Ordering;
use std::collections::HashMap;

use sedcoord_sweep::SelectMetric;

use super::{Spread, Tradeoff, TrialSummary, front, overall};
use crate::planner::Job;
use crate::status::SweepView;

const BY_OBJECTIVE: &str = "objective";

/// A sweep's trials from best to worst.
pub struct Ranking {
    /// The score that decides.
    pub by: String,
    /// Each trial's index and rank. One that has not trained with every seed has no rank, and comes last.
    pub order: Vec<(usize, Option<usize>)>,
    /// By index, for the ranked trials.
    scores: Vec<Option<Spread>>,
}

impl Ranking {
    /// Ranks by the mean over seeds of the score that picks the best epoch.
    pub fn of(sweep: SweepView) -> Self {
        let (trials, is_named) = (sweep.plan.sweep().trials(), sweep.plan.sweep().search.objective.is_some());
        let mut kinds = trials.iter().map(|trial| {
            (trial.settings.objective_kind(), (!is_named).then_some(trial.settings.train.select.network))
        });
        // Objectives of different kinds cannot be compared, but every job has the student's PSDS.
        let shared = kinds.next().filter(|first| kinds.all(|kind| kind == *first));
        let score = |job: &Job| match (shared, job.objective?) {
            (Some(_), objective) => Some(objective),
            (None, _) => {
                let train = sweep.train(job)?;
                let student = overall::of(train.trained()?.validation.as_ref()?).student?;
                let score = |key| overall::entries(&student).find(|(name, _)| *name == key)?.1;
                Some(score("psds1")? + score("psds2")?)
            }
        };
        let over_seeds = |trial| {
            let jobs = sweep.plan.jobs_of(trial);
            Spread::of(jobs.iter().filter_map(score)).filter(|spread| spread.count == jobs.len())
        };
        let scores = Vec::from_iter((0..trials.len()).map(over_seeds));
        let standing =
            |trial: usize| (trial, (scores[trial].map(|score| score.mean), sweep.plan.pruned_at(trial)));
        let mut standings = Vec::from_iter((0..trials.len()).map(standing));
        standings.sort_by(|(_, a), (_, b)| b.partial_cmp(a).unwrap_or(Ordering::Equal));
        let order =
            standings.into_iter().zip(1..).map(|((trial, (mean, _)), rank)| (trial, mean.map(|_| rank)));
        let by = if shared.is_some() { BY_OBJECTIVE } else { "student psds1 + psds2" };
        Self { by: by.into(), order: order.collect(), scores }
    }

    /// Fills in how each trial compares with those that were scored on the same validation data. `summary` is in
    /// the order of the ranking. Returns a warning if the ranked trials were not all scored on the same.
    pub(super) fn compare(&self, sweep: SweepView, summary: &mut [TrialSummary]) -> Option<String> {
        let mut fields: HashMap<_, Vec<&mut TrialSummary>> = HashMap::new();
        for (trial, &(index, rank)) in summary.iter_mut().zip(&self.order) {
            trial.score = self.scores[index];
            trial.pruned_with_score = sweep.plan.pruned_at(index).map(|(_, score)| score);
            if rank.is_some() {
                let job = &sweep.plan.jobs_of(index)[0];
                let mut settings = sweep.plan.trial(job).settings.clone();
                // Held-out tags are no part of the PSDS that then ranks.
                if self.by != BY_OBJECTIVE {
                    settings.train.select.metric = SelectMetric::PsdsSum;
                }
                let classes = sweep.plan.inspected(job).map(|found| &found.classes);
                fields.entry((settings.validated_on(), classes)).or_default().push(trial);
            }
        }
        fields.values_mut().for_each(|field| compare_within(field));
        let mut leaders = Vec::from_iter(fields.values().map(|field| &field[0]));
        leaders.sort_by_key(|trial| trial.rank);
        let name = |trial: &TrialSummary| format!("{}-t{}", trial.variant, trial.trial);
        Some(format!(
            "some trials, such as {} and {}, were scored on different validation data, so their order says nothing \
             of which is better",
            name(leaders.first()?),
            name(leaders.get(1)?)
        ))
    }
}

/// `field` has ranked trials, the best first.
fn compare_within(field: &mut [&mut TrialSummary]) {
    let sample = |trial: &TrialSummary| Some((trial.score?.mean, trial.score?.deviation?));
    let best = sample(field[0]).filter(|_| field[0].rank == Some(1));
    for trial in &mut field[1..] {
        let pair = best.zip(sample(trial));
        trial.p_against_best = pair.and_then(|pair| sedcoord_search::p_value(pair.into(), trial.seeds));
    }
    let metered = field.iter().enumerate().filter_map(|(place, trial)| {
        Some((place, Tradeoff::of(trial.inference.as_ref()?, trial.score?.mean)?))
    });
    let (places, tradeoffs): (Vec<_>, Vec<_>) = metered.unzip();
    for (place, is_on) in places.into_iter().zip(front(&tradeoffs)) {
        field[place].on_front = Some(is_on);
    }
}
