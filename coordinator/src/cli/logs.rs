//! `coord logs`.

use std::collections::HashMap;
use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use sedcoord_proto::artifact::log_of;
use sedcoord_proto::{Artifact, JobFiles, TaskFiles, log};

use super::files::Files;
use super::read::Source;
use super::{is_broken_pipe, note};
use crate::BadInput;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long following waits for a coordinator that is restarting.
const RECONNECT_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The job's id, such as `demo-baseline-t1-s42`
    job: String,
    /// Go on printing what the job writes, until it has finished
    #[arg(long, short)]
    follow: bool,
    /// `train`, `inspect`, `meter`, `evaluate` or a test set's name [default: train, and any task that failed]
    #[arg(long)]
    task: Option<String>,
    /// Only this attempt, counted from 1 [default: each in turn]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Of a job on several devices
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: u32,
    #[command(flatten)]
    from: Source,
}

/// How far a log has been printed.
#[derive(Default)]
struct Printed {
    bytes: u64,
    /// Its attempt had ended by then.
    whole: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut files = Some(Files::open(&args.from).await?);
    let (mut printed, mut heard_at) = (HashMap::new(), Instant::now());
    loop {
        let round = async {
            let mut open = match files.take() {
                Some(open) => open,
                None => Files::open(&args.from).await?,
            };
            let finished = args.print_news(&mut open, &mut printed).await?;
            // Nothing writes to a state folder that has no coordinator.
            anyhow::Ok(finished | matches!(files.insert(open), Files::State(..)))
        };
        let outcome = round.await;
        // A `coord run` that is ending holds its folder for a moment after its last answer.
        let may_pass = |error: &anyhow::Error| {
            !error.is::<BadInput>() || args.from.state.is_some() && !printed.is_empty()
        };
        match outcome {
            Ok(finished) if finished || !args.follow => break,
            Ok(_) => heard_at = Instant::now(),
            // A reader such as `head` has all that it wants.
            Err(error) if is_broken_pipe(&error) => return Ok(ExitCode::SUCCESS),
            Err(error) if args.follow && may_pass(&error) && heard_at.elapsed() < RECONNECT_FOR => {}
            Err(error) => return Err(error),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    if printed.values().all(|log| log.bytes == 0) {
        note(&format!("{} has written no such log", args.job));
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Says whether the job had finished beforehand, so that nothing more will come.
    async fn print_news(
        &self,
        files: &mut Files,
        printed: &mut HashMap<Artifact, Printed>,
    ) -> anyhow::Result<bool> {
        let job = files.of_job(&self.job).await?;
        for task in self.tasks(&job)? {
            let attempts = (1..).zip(&task.ranks).filter(|&(attempt, &ranks)| {
                self.rank < ranks && self.attempt.is_none_or(|wanted| wanted == attempt)
            });
            for (attempt, _) in attempts {
                let artifact = Artifact { task: task.id.clone(), attempt, name: log_of(self.rank) };
                let log = printed.entry(artifact.clone()).or_default();
                if log.whole {
                    continue;
                }
                let file = files.read(&artifact).await?.unwrap_or_default();
                if log.bytes == 0 && !file.is_empty() {
                    note(&format!("== {}, attempt {attempt} ==", name(task)));
                }
                let text = String::from_utf8_lossy(&log::unseen(&file, &mut log.bytes))
                    .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), " ");
                let mut out = std::io::stdout();
                out.write_all(text.as_bytes()).and_then(|()| out.flush())?;
                log.whole = task.succeeded || (attempt as usize) < task.ranks.len();
            }
        }
        Ok(job.finished)
    }

    fn tasks<'a>(&self, job: &'a JobFiles) -> Result<Vec<&'a TaskFiles>, BadInput> {
        let chosen = job.tasks.iter().filter(|task| match &self.task {
            Some(wanted) => wanted.eq_ignore_ascii_case(&task.kind) || wanted == name(task),
            None => task.kind == "train" || task.failed,
        });
        match (chosen.collect::<Vec<_>>(), &self.task) {
            // Until then a task may be yet to come.
            (none, Some(wanted)) if none.is_empty() && (job.finished || !self.follow) => {
                let known: Vec<&str> = job.tasks.iter().map(name).collect();
                Err(BadInput::of(anyhow::anyhow!("{} has no task {wanted:?}; it has {known:?}", self.job)))
            }
            (chosen, _) => Ok(chosen),
        }
    }
}

fn name(task: &TaskFiles) -> &str {
    task.test_set.as_ref().unwrap_or(&task.kind)
}
