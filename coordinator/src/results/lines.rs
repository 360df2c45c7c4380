//! Results on their way to a command, as lines of JSON.

use std::io::{BufRead, Write};

use anyhow::{Context, bail};
use sedcoord_proto::ResultLinesRequest;
use serde::{Deserialize, Serialize};

use super::{AboutJobs, JobResults, Results, SelectedJobs, TrialSummary};
use crate::artifacts::Artifacts;
use crate::status::SweepView;

/// The variants are in the order in which the lines come.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(clippy::large_enum_variant, reason = "only one line is held at a time")]
enum Line {
    Trial(TrialSummary, AboutJobs),
    /// The results without their summary, which the lines before have given.
    Sweep(Results),
    Job(JobResults),
    /// It shows that no line is missing.
    End {
        lost_scores: usize,
    },
}

/// Writes the parts of the sweep's results that `request` asks for.
pub fn write_lines(
    sweep: SweepView,
    artifacts: &Artifacts,
    request: &ResultLinesRequest,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut write = |line: Line| {
        serde_json::to_writer(&mut *out, &line)?;
        anyhow::Ok(out.write_all(b"\n")?)
    };
    if request.summary {
        let mut results = Results::of(sweep);
        for mut trial in std::mem::take(&mut results.summary) {
            let jobs = std::mem::take(&mut trial.jobs);
            write(Line::Trial(trial, jobs))?;
        }
        write(Line::Sweep(results))?;
    }
    let mut jobs = SelectedJobs::new(sweep, artifacts, &request.jobs.clone().unwrap_or_default());
    jobs.by_ref().try_for_each(|job| write(Line::Job(job?)))?;
    write(Line::End { lost_scores: jobs.lost_scores })
}

/// Reads what [`write_lines`] wrote: first the [summary](Self::summary), if that was asked for, and then the jobs.
pub struct LineReader<R>(Option<std::io::Lines<R>>);

impl<R: BufRead> LineReader<R> {
    /// Reads nothing yet.
    pub fn new(reader: R) -> Self {
        Self(Some(reader.lines()))
    }

    /// The sweep's totals and its trials.
    pub fn summary(&mut self) -> anyhow::Result<Results> {
        let mut summary = Vec::new();
        loop {
            match self.line()? {
                Line::Trial(trial, jobs) => summary.push(TrialSummary { jobs, ..trial }),
                Line::Sweep(results) => return Ok(Results { summary, ..results }),
                Line::Job(_) | Line::End { .. } => bail!("the results lack their summary"),
            }
        }
    }

    fn line(&mut self) -> anyhow::Result<Line> {
        let line = self.0.as_mut().and_then(Iterator::next).context("the results were cut short")??;
        serde_json::from_str(&line)
            .context("cannot read the results; run the same release as the coordinator")
    }
}

impl<R: BufRead> Iterator for LineReader<R> {
    type Item = anyhow::Result<JobResults>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.as_ref()?;
        let error = match self.line() {
            Ok(Line::Job(job)) => return Some(Ok(job)),
            Ok(Line::End { lost_scores: 0 }) => None,
            Ok(Line::End { lost_scores }) => {
                tracing::warn!(
                    "the scores by class of {lost_scores} tasks are not among the artifacts, so they are null. \
                     With --state, give --artifacts if the coordinator had it"
                );
                None
            }
            Ok(Line::Trial(..) | Line::Sweep(_)) => {
                Some(anyhow::anyhow!("the results' lines are out of order"))
            }
            Err(error) => Some(error),
        };
        self.0 = None;
        error.map(Err)
    }
}
