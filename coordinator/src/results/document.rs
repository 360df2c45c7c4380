//! The whole results document, whose jobs are gathered and written a few at a time.

use std::cell::RefCell;

use sedcoord_proto::JobSelection;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::job::JobRecords;
use super::{JobResults, Results};
use crate::artifacts::Artifacts;
use crate::planner::Job;
use crate::score_files::FullScores;
use crate::status::SweepView;

/// The scores of this many jobs are fetched together, so that S3's latency is not paid for each.
const JOBS_READ_TOGETHER: usize = 64;

/// What `--json` prints. Serialising it uses up the jobs.
#[derive(Serialize)]
#[serde(bound = "Jobs: Iterator<Item = anyhow::Result<JobResults>>")]
pub struct Document<'a, Jobs> {
    #[serde(flatten)]
    results: &'a Results,
    #[serde(serialize_with = "drain")]
    jobs: RefCell<Jobs>,
}

impl<'a, Jobs> Document<'a, Jobs> {
    /// `jobs` are in the order of the sweep file, followed by those that TPE added.
    pub fn new(results: &'a Results, jobs: Jobs) -> Self {
        Self { results, jobs: jobs.into() }
    }
}

fn drain<S: Serializer>(
    jobs: &RefCell<impl Iterator<Item = anyhow::Result<JobResults>>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut list = serializer.serialize_seq(None)?;
    for job in &mut *jobs.borrow_mut() {
        list.serialize_element(&job.map_err(|error| S::Error::custom(format!("{error:#}")))?)?;
    }
    list.end()
}

/// The selection of all jobs, with all of their scores.
pub fn every_job() -> JobSelection {
    JobSelection { all_trials: true, by_class: true, ..JobSelection::default() }
}

/// The results of some of a sweep's jobs, in the sweep's order. It blocks while it reads scores by class.
pub struct SelectedJobs<'a> {
    sweep: SweepView<'a>,
    artifacts: &'a Artifacts,
    by_class: bool,
    unread: std::vec::IntoIter<&'a Job>,
    ready: std::vec::IntoIter<JobRecords<'a>>,
    full_scores: FullScores,
    /// How many tasks' scores by class were not found among the artifacts.
    pub lost_scores: usize,
}

impl<'a> SelectedJobs<'a> {
    /// `artifacts` holds the scores by class, and gives the paths of the jobs' files.
    pub fn new(sweep: SweepView<'a>, artifacts: &'a Artifacts, selection: &JobSelection) -> Self {
        let trials =
            std::collections::HashSet::<_>::from_iter(selection.trials.iter().map(|trial| *trial as usize));
        let is_selected = |job: &&Job| {
            (selection.all_trials || trials.contains(&job.trial))
                && selection.seed.is_none_or(|seed| seed == job.seed)
        };
        Self {
            sweep,
            artifacts,
            by_class: selection.by_class,
            unread: Vec::from_iter(sweep.plan.jobs().iter().filter(is_selected)).into_iter(),
            ready: Default::default(),
            full_scores: FullScores::default(),
            lost_scores: 0,
        }
    }

    fn read_more(&mut self) -> anyhow::Result<()> {
        let jobs = self.unread.by_ref().take(JOBS_READ_TOGETHER);
        let records = Vec::from_iter(jobs.map(|job| JobRecords::of(self.sweep, job)));
        if self.by_class {
            let stored = records.iter().flat_map(JobRecords::all_scores).flat_map(|scores| &scores.stored);
            self.full_scores = FullScores::read(self.artifacts, stored)?;
            self.lost_scores += self.full_scores.lost;
        }
        self.ready = records.into_iter();
        Ok(())
    }
}

impl Iterator for SelectedJobs<'_> {
    type Item = anyhow::Result<JobResults>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.len() == 0
            && let Err(error) = self.read_more()
        {
            return Some(Err(error));
        }
        Some(Ok(JobResults::with(self.sweep, &self.ready.next()?, &self.full_scores, self.artifacts)))
    }
}
