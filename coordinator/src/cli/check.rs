//! `coord check`.

mod text;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sedcoord_data::{Checker, Depth, Report};
use sedcoord_sweep::{Settings, Sweep, TaskKind, Trial};
use serde::Serialize;

use super::{BAD_INPUT, Format, note, progress};

const SCHEMA_VERSION: u32 = 1;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The sweep file
    #[arg(value_name = "SWEEP.toml")]
    file: PathBuf,
    /// Decode all of every audio file, as a run does, and not just its two ends
    #[arg(long)]
    decode: bool,
    #[command(flatten)]
    format: Format,
}

/// All that a check finds.
#[derive(Default, Serialize)]
pub(super) struct Outcome {
    schema_version: u32,
    /// Whether nothing would stop the sweep.
    pub ok: bool,
    errors: Vec<Problem>,
    /// One for each way in which the sweep's trials use data.
    data: Vec<Use>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Problem {
    path: String,
    line: Option<usize>,
    message: String,
}

#[derive(Serialize)]
struct Use {
    variants: BTreeSet<String>,
    /// Those of its trials.
    steps_per_epoch: BTreeSet<u32>,
    #[serde(flatten)]
    report: Report,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut checker = Checker::new(if args.decode { Depth::Decode } else { Depth::Skim });
    let outcome = Outcome::of(&args.file, &mut checker);
    args.format.print(&outcome, Outcome::text)?;
    Ok(outcome.exit_status())
}

impl Outcome {
    /// Of the sweep file at `path`.
    pub fn of(path: &Path, checker: &mut Checker) -> Self {
        let mut outcome = Self { schema_version: SCHEMA_VERSION, ..Self::default() };
        match Sweep::load(path) {
            Ok(sweep) => by_data(sweep.trials()).iter().for_each(|trials| outcome.add(trials, checker)),
            Err(error) => outcome.refuse(&error.path, error.line, &error.message),
        }
        let mut seen = HashSet::new();
        outcome.errors.retain(|problem| seen.insert(problem.clone()));
        Self { ok: outcome.errors.is_empty(), ..outcome }
    }

    /// As tables and lines.
    pub fn text(&self) -> String {
        text::render(self)
    }

    /// With a last word on standard error if the check failed.
    pub fn exit_status(&self) -> ExitCode {
        let Some(first) = self.errors.first() else { return ExitCode::SUCCESS };
        note(&format!("error: the sweep cannot run; its first fault is {first}"));
        BAD_INPUT.into()
    }

    /// Checks `trials`, which use data in one way.
    fn add(&mut self, trials: &[&Trial], checker: &mut Checker) {
        let mut report = checker.check(&trials[0].settings, progress::of_clips("check"));
        if trials.iter().any(|trial| trial.has_default_validation_share) {
            report.warnings.splice(..0, report.validation_split.clone());
        }
        let of_settings = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.settings.warnings()));
        report.warnings.extend(of_settings);
        report.errors.iter().for_each(|error| self.refuse(&error.path, error.line, &error.cause));
        let extractors = trials.iter().flat_map(|trial| trial.settings.extractors.values());
        let on_disk = extractors.filter(|extractor| extractor.hub_reference().is_none());
        let starts = trials.iter().flat_map(|trial| &trial.settings.start).map(|start| &start.weights);
        for weights in on_disk.map(|extractor| &extractor.weights).chain(starts) {
            if let Err(cause) = weights.metadata() {
                self.refuse(weights, None, &format!("cannot read the weights: {cause}"));
            }
        }
        self.data.push(Use {
            variants: trials.iter().map(|trial| trial.variant.clone()).collect(),
            steps_per_epoch: trials.iter().map(|trial| report.epoch_steps(&trial.settings.train)).collect(),
            report,
        });
    }

    fn refuse(&mut self, path: &Path, line: Option<usize>, message: &str) {
        self.errors.push(Problem { path: path.display().to_string(), line, message: message.to_owned() });
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(formatter, "{}{line}: {}", self.path, self.message)
    }
}

/// The trials that use data in each way, in the order of the file.
fn by_data(trials: &[Trial]) -> Vec<Vec<&Trial>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for trial in trials {
        let reads =
            Settings { embedding: None, start: None, ..trial.settings.clone() }.reads(TaskKind::Inspect);
        let place = *places.entry(reads).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(trial);
    }
    groups
}
