//! `coord init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use sedcoord_data::{Checker, Depth};
use sedcoord_sweep::Sweep;
use sedcoord_tables::Options;
use serde::Serialize;

use super::check::Outcome;
use super::{Format, note};
use crate::table::printable;
use crate::{BadInput, init};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A folder in DESED's layout, or of recordings with tables, Audacity labels or Raven selection tables
    #[arg(value_name = "DATA_DIR", required_unless_present = "from_recipe")]
    folder: Option<PathBuf>,
    /// Convert this configuration of the DESED_task recipe. DATA_DIR, if given, replaces its paths
    #[arg(long, value_name = "YAML")]
    from_recipe: Option<PathBuf>,
    /// The file to write, which must not exist
    #[arg(long, value_name = "FILE", default_value = "sweep.toml")]
    out: PathBuf,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    columns: init::ColumnArgs,
}

#[derive(Serialize)]
struct Written {
    file: String,
    not_carried_over: Vec<String>,
    /// Absent without DATA_DIR, since a recipe's data may be on another machine.
    check: Option<Outcome>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args.out.display().to_string();
    let exists = || BadInput(format!("{file} exists already, and is left as it is; name another with --out"));
    if args.out.symlink_metadata().is_ok() {
        return Err(exists().into());
    }
    let out = absolute(&args.out)?;
    let folder = args.folder.as_deref().map(absolute).transpose()?;
    let mut checker = Checker::new(Depth::Skim);
    let options = args.columns.options();
    let (draft, not_carried_over) = match (&args.from_recipe, &folder) {
        (Some(_), _) if options != Options::default() => {
            return Err(BadInput(
                "a recipe's tables have DESED's columns, so --from-recipe takes no options for them".into(),
            )
            .into());
        }
        (Some(recipe), _) => init::from_recipe(&absolute(recipe)?, folder.as_deref(), &out)?,
        (None, Some(folder)) => {
            (init::from_folder(folder, &out, &options, &mut checker).map_err(BadInput::of)?, Vec::new())
        }
        (None, None) => unreachable!("clap requires one of the two"),
    };
    let mut new = File::create_new(&out).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => exists(),
        _ => BadInput(format!("cannot make {file}: {cause}")),
    })?;
    new.write_all(draft.to_string().as_bytes()).with_context(|| format!("cannot write {file}"))?;

    let check = folder.map(|_| Outcome::of(&args.out, &mut checker));
    let written = Written { file, not_carried_over, check };
    args.format.print(&written, render)?;
    let next = match &written.check {
        Some(outcome) if outcome.ok => "Read it, then train with `coord run`.",
        Some(_) => "Mend the errors above, in it or in the data, then try it with `coord check`.",
        None => "Try it with `coord check`.",
    };
    note(&format!("Wrote {}. {next}", written.file));
    match written.check {
        Some(outcome) => Ok(outcome.exit_status()),
        None => Ok(Sweep::load(&args.out).map(|_| ExitCode::SUCCESS).map_err(BadInput::of)?),
    }
}

/// A path that ends in `..` has no name to call a sweep by, and one that holds it is within no folder.
fn absolute(path: &Path) -> Result<PathBuf, BadInput> {
    let resolved = std::path::absolute(path).and_then(|path| {
        match path.ancestors().find(|above| above.ends_with("..")) {
            Some(above) => Ok(above.canonicalize()?.join(path.strip_prefix(above).unwrap_or(&path))),
            None => Ok(path),
        }
    });
    Ok(resolved.map_err(|cause| BadInput(format!("{}: {cause}", path.display())))?.components().collect())
}

fn render(written: &Written) -> String {
    let lost = written.not_carried_over.iter().map(|line| printable(&format!("Not carried over: {line}")));
    let lines = Vec::from_iter(lost.chain(written.check.as_ref().map(Outcome::text)));
    if lines.is_empty() { "Every key was carried over.".into() } else { lines.join("\n") }
}
