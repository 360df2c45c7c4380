//! A system's folder in the layout of DCASE 2024 Task 4.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use sedcoord_metrics::PostProcess;
use sedcoord_outputs::tables::{clip_file, scores_table};
use sedcoord_outputs::tensors::Reader;
use sedcoord_outputs::{Draft, SetScores, for_metrics, model};
use sedcoord_sweep::Network;
use serde_json::Value;

use super::meta::{self, System};
use super::{Args, stored, stored_model};
use crate::BadInput;
use crate::cli::files::Files;
use crate::cli::{emissions, note};
use crate::results::{JobResults, Results};

/// How many runs the challenge asks for.
const RUNS: usize = 3;

/// The folder appears whole or not at all. Returns what its meta file says.
pub(super) async fn write(
    args: &Args,
    files: &mut Files,
    results: &Results,
    jobs: &[&JobResults],
) -> anyhow::Result<Value> {
    let (label, draft) = begin(&args.out).map_err(BadInput::of)?;
    let first = stored_model(files, jobs[0]).await?;
    let test = test_set(args.test.as_ref(), jobs[0]).map_err(BadInput::of)?;
    let network = args.network.map_or(jobs[0].settings.train.select.network, Network::from);
    let folder = draft.path();
    for (run, job) in (1..).zip(jobs) {
        let model = stored_model(files, job).await?;
        let location = job.tests.get(test).and_then(|test| test.scores.as_ref());
        let scores = stored(files, job, &format!("scores on {test}"), location).await?;
        let scores = SetScores::from_bytes(&format!("the scores of {}", job.id), scores)?;
        let name = format!("{label}_run{run}");
        write_scores(folder, &name, &scores, network, &postprocess(job, &model, network)?)?;
        let energy = emissions::of_job(results, job)?;
        for (part, table) in ["training", "test"].into_iter().zip(energy) {
            Draft::write(&folder.join(format!("codecarbon/emissions_{name}_{part}.csv")), table)?;
        }
    }
    let meta = System { label: &label, jobs, model: &first, network, test }.describe()?;
    Draft::write(&folder.join(format!("{label}.meta.yaml")), meta::yaml(&meta))?;
    fs::rename(folder, &args.out).with_context(|| format!("cannot write {}", args.out.display()))?;

    note(&format!(
        "wrote the scores on {test} to {}; add the authors to {label}.meta.yaml",
        args.out.display()
    ));
    let missing = jobs[0].tests[test].missing_clips;
    let cautions = [
        (missing > 0, format!("{missing} clips of {test} are missing, and have no scores")),
        (
            jobs.len() != RUNS,
            format!("the challenge asks for {RUNS} runs, and the sweep's `seeds` give {}", jobs.len()),
        ),
        (
            label.split('_').count() != 4,
            "the challenge wants the folder named like Author_Institute_task4_1".into(),
        ),
    ];
    cautions.iter().filter(|(applies, _)| *applies).for_each(|(_, text)| note(&format!("warning: {text}")));
    Ok(meta)
}

/// The label that `out` gives, and a folder beside it to fill.
fn begin(out: &Path) -> anyhow::Result<(String, tempfile::TempDir)> {
    let is_free = !out.exists() || out.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists; a submission needs a new or empty folder", out.display());
    let label =
        out.file_name().and_then(|name| name.to_str()).context("--out must end with the system's label")?;
    let create = || {
        let parent = std::path::absolute(out)?.with_file_name("");
        fs::create_dir_all(&parent)?;
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o777)).tempdir_in(parent)
    };
    Ok((label.to_owned(), create().with_context(|| format!("cannot create {}", out.display()))?))
}

fn test_set<'a>(wanted: Option<&String>, job: &'a JobResults) -> anyhow::Result<&'a String> {
    let all = Vec::from_iter(job.tests.keys());
    let unlabelled = job.tests.iter().filter(|(_, test)| !test.labelled).map(|(name, _)| name);
    let chosen = match (wanted, &Vec::from_iter(unlabelled)[..], &all[..]) {
        (Some(wanted), ..) => all.iter().find(|name| **name == wanted).copied(),
        (None, [only], _) | (None, [], [only]) => Some(*only),
        (None, ..) => None,
    };
    match chosen {
        None if all.is_empty() => {
            bail!("the sweep has no test set; name the challenge's audio under `data.tests`")
        }
        chosen => chosen.with_context(|| format!("give --test one of {all:?}")),
    }
}

/// The tuned one if there is one, as in `coord predict`.
fn postprocess(job: &JobResults, model: &Reader, network: Network) -> anyhow::Result<PostProcess> {
    let (classes, tuned): (Vec<String>, [Option<PostProcess>; 2]) =
        (model.note(model::CLASSES)?, model.note(model::TUNED)?);
    let median = || PostProcess::median(&classes, &job.settings.postprocess.median.widths(&classes));
    Ok(tuned[network as usize].clone().unwrap_or_else(median))
}

fn write_scores(
    folder: &Path,
    run: &str,
    SetScores { classes, clips }: &SetScores,
    network: Network,
    postprocess: &PostProcess,
) -> anyhow::Result<()> {
    for clip in clips {
        let unfiltered = for_metrics(&clip.edges, &clip.values[network as usize], classes.len())?;
        for (ending, postprocess) in [("_unprocessed", &PostProcess::None), ("", postprocess)] {
            let path = clip_file(&folder.join(format!("{run}{ending}.output")), &clip.name, "tsv")
                .map_err(BadInput::of)?;
            ensure!(
                !path.exists(),
                BadInput(format!("{:?} and another clip would share one table", clip.name))
            );
            let scores = postprocess.apply(classes, vec![unfiltered.clone()])?;
            Draft::write(&path, scores_table(&scores[0], classes, clip.edges[clip.edges.len() - 1]))?;
        }
    }
    Ok(())
}
