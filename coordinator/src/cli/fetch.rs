//! `coord fetch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sedcoord_proto::artifact::{CHECKPOINT, CURVE, MANIFEST, MODEL, SCORES};
use sedcoord_proto::{Artifact, JobFiles};

use super::export::model_file::check_name;
use super::files::Files;
use super::read::Source;
use crate::BadInput;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The job's id, such as `demo-baseline-t1-s42`
    job: String,
    /// Which of its files
    #[arg(value_enum, ignore_case = true)]
    file: Kind,
    /// The file to write, a folder to write it in, or `-` for standard output
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// The test set whose scores are wanted [default: the only one]
    #[arg(long, value_name = "SET")]
    test: Option<String>,
    #[command(flatten)]
    from: Source,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// The best epoch's student and teacher
    Model,
    /// Losses and the validation objective of each epoch so far
    Curve,
    /// Frame scores on a test set
    Scores,
    /// The latest training state
    Checkpoint,
    /// The clips and labels that inspection found
    Manifest,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if matches!(args.file, Kind::Model | Kind::Scores | Kind::Checkpoint) {
        check_name(&args.out)?;
    }
    let mut files = Files::open(&args.from).await?;
    let artifact = args.choose(&files.of_job(&args.job).await?).map_err(BadInput::of)?;
    match args.out {
        out if out == Path::new("-") => files.copy_stored(&artifact, &mut std::io::stdout()).await?,
        out if out.is_dir() => files.save(&artifact, &out.join(&artifact.name)).await?,
        out => files.save(&artifact, &out).await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn choose(&self, job: &JobFiles) -> anyhow::Result<Artifact> {
        let (kind, name) = match self.file {
            Kind::Model => ("train", MODEL),
            Kind::Curve => ("train", CURVE),
            Kind::Checkpoint => ("train", CHECKPOINT),
            Kind::Scores => ("evaluate", SCORES),
            Kind::Manifest => ("inspect", MANIFEST),
        };
        let sets: Vec<&String> = job.tasks.iter().flat_map(|task| &task.test_set).collect();
        if kind == "evaluate" && self.test.as_ref().map_or(sets.len() > 1, |set| !sets.contains(&set)) {
            anyhow::bail!("give --test one of the sets on which {} is evaluated: {sets:?}", self.job);
        }
        let is_wanted = |set: &String| self.test.as_ref().is_none_or(|wanted| wanted == set);
        let task =
            job.tasks.iter().find(|task| task.kind == kind && task.test_set.as_ref().is_none_or(is_wanted));
        let stored =
            task.filter(|task| task.succeeded || [CURVE, CHECKPOINT].contains(&name)).and_then(|task| {
                Some(Artifact {
                    task: task.id.clone(),
                    attempt: *task.artifacts.get(name)?,
                    name: name.into(),
                })
            });
        stored.ok_or_else(|| {
            anyhow::anyhow!("{} has no {name}{}", self.job, if job.finished { "" } else { " yet" })
        })
    }
}
