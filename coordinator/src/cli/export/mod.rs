//! `coord export`: a job's model, or a trial's submission to the DCASE challenge.

mod meta;
pub(super) mod model_file;
mod submission;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use sedcoord_commands::predict::NetworkName;
use sedcoord_outputs::model;
use sedcoord_outputs::tensors::Reader;
use sedcoord_proto::JobSelection;

use super::files::{Files, HOW_TO_REMAKE};
use super::print;
use super::read::Source;
use crate::BadInput;
use crate::results::{JobResults, Results, TrialSummary};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A job (`demo-small-t1-s42`), a trial (`demo-small-t1`) or a sweep, whose best on validation data is taken
    job: String,
    /// The safetensors file to write, or with --submission a new folder, whose name is the system's label
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// Write the trial's DCASE submission, with a run for each seed
    #[arg(long)]
    submission: bool,
    /// The test set whose scores are submitted [default: the only one without labels, else the only one]
    #[arg(long, value_name = "SET", requires = "submission")]
    test: Option<String>,
    /// Whose scores are submitted [default: the one that `train.select` names]
    #[arg(long, value_enum, ignore_case = true, requires = "submission")]
    network: Option<NetworkName>,
    /// An earlier revision of the sweep [default: the latest]
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
    /// Print the record of what was exported
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    from: Source,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if !args.submission {
        model_file::check_name(&args.out)?;
    }
    let mut files = Files::open(&args.from).await?;
    let results = sweep_of(&mut files, &args.job, args.revision).await?;
    let Choice { trial, seed } = choose(&results, &args.job).map_err(BadInput::of)?;
    let seed = seed.filter(|_| !args.submission);
    let selection =
        JobSelection { trials: vec![trial.jobs.index], seed, by_class: true, ..Default::default() };
    let jobs = files.jobs(&results, selection).await?;
    let record = if args.submission {
        let jobs = jobs.collect::<anyhow::Result<Vec<_>>>()?;
        submission::write(&args, &mut files, &results, &Vec::from_iter(&jobs)).await?
    } else {
        model_file::write(&args.out, &mut files, &best_of(jobs)?).await?
    };
    if args.json {
        print(&serde_json::to_string_pretty(&record)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Names may hold hyphens, so several sweeps' names can begin an id.
async fn sweep_of(files: &mut Files, id: &str, revision: Option<u32>) -> anyhow::Result<Results> {
    let mut names = files.sweep_names().await?;
    let listed = format!("{:?}", &names[..names.len().min(100)]);
    names.retain(|name| id == name || id.starts_with(&format!("{name}-")));
    if names.iter().any(|name| name == id) {
        return files.results(id, revision).await;
    }
    let mut found: Option<Results> = None;
    for name in names {
        let results = files.results(&name, revision).await?;
        if find(&results, id).is_some()
            && let Some(other) = found.replace(results)
        {
            return Err(BadInput(format!("the sweeps {:?} and {name:?} both have {id:?}", other.name)).into());
        }
    }
    let ids = "a job's id reads SWEEP-VARIANT-tTRIAL-sSEED";
    let unknown = format!("there is no sweep, trial or job {id:?}; {ids}, and the sweeps are {listed}");
    Ok(found.ok_or(BadInput(unknown))?)
}

/// A trial, and perhaps one of its seeds.
struct Choice<'a> {
    trial: &'a TrialSummary,
    seed: Option<u64>,
}

/// The trial or the job whose id is `id`.
fn find<'a>(results: &'a Results, id: &str) -> Option<Choice<'a>> {
    results.summary.iter().find_map(|trial| {
        let seed = match id.strip_prefix(&format!("{}-{}-t{}", results.name, trial.variant, trial.trial))? {
            "" => None,
            rest => Some(*results.seeds.iter().find(|seed| rest == format!("-s{seed}"))?),
        };
        Some(Choice { trial, seed })
    })
}

/// What `id` names or, if that is the sweep, its best trial.
fn choose<'a>(results: &'a Results, id: &str) -> anyhow::Result<Choice<'a>> {
    let best = results.summary.iter().find(|trial| trial.rank == Some(1) || results.summary.len() == 1);
    let choice = find(results, id).or(best.map(|trial| Choice { trial, seed: None }));
    choice.with_context(|| format!("no trial of {id} has a rank yet; name a job"))
}

/// The first of the jobs with the highest validation objective.
fn best_of(mut jobs: impl Iterator<Item = anyhow::Result<JobResults>>) -> anyhow::Result<JobResults> {
    let first = jobs.next().context("the trial has no jobs")??;
    jobs.try_fold(first, |best, job| job.map(|job| if job.objective > best.objective { job } else { best }))
}

/// One of a job's files, which must be stored at `location`.
async fn stored(
    files: &mut Files,
    job: &JobResults,
    what: &str,
    location: Option<&String>,
) -> anyhow::Result<Vec<u8>> {
    let lacking = || {
        let cause = job.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
        BadInput(format!("{} has no {what}: it is {}{cause}", job.id, job.state.name()))
    };
    let bytes = files.read_at(location.ok_or_else(lacking)?).await?;
    bytes.with_context(|| format!("the {what} of {} is no longer among the artifacts{HOW_TO_REMAKE}", job.id))
}

async fn stored_model(files: &mut Files, job: &JobResults) -> anyhow::Result<Reader> {
    let bytes = stored(files, job, "model", job.model.as_ref()).await?;
    Reader::new(&format!("the model of {}", job.id), bytes, &model::FORMAT)
}
