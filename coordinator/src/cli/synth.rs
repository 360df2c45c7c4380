//! `coord synth`.

use std::path::PathBuf;
use std::process::ExitCode;

use sedcoord_data::{Error, SynthOptions};

use super::{note, progress};
use crate::BadInput;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A new or empty folder
    dir: PathBuf,
    /// Decides every sound
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().seed)]
    seed: u64,
    /// Training clips with timed events
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().strong)]
    strong: usize,
    /// Training clips with tags
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().weak)]
    weak: usize,
    /// Training clips without labels
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().unlabeled)]
    unlabeled: usize,
    /// Validation clips
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().validation)]
    validation: usize,
    /// Dev-test clips
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().test)]
    test: usize,
    /// The length of every clip, from 1 to 600
    #[arg(long, value_name = "SECONDS", default_value_t = SynthOptions::default().clip_seconds)]
    clip_seconds: f64,
    /// Sound classes, from 1 to 10
    #[arg(long, value_name = "N", default_value_t = SynthOptions::default().classes)]
    classes: usize,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { dir, seed, strong, weak, unlabeled, validation, test, clip_seconds, classes } = args;
    let options = SynthOptions { seed, strong, weak, unlabeled, validation, test, clip_seconds, classes };
    let made = sedcoord_data::synth(&dir, &options, progress::of_clips("synth"));
    made.map_err(|error| match error {
        Error::Input(_) => BadInput(error.to_string()).into(),
        other => anyhow::Error::new(other),
    })?;
    note(&format!("{} clips are in {}", strong + weak + unlabeled + validation + test, dir.display()));
    Ok(ExitCode::SUCCESS)
}
