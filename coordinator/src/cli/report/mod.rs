//! `coord report`: one page that needs no network and runs no script. Whatever the sweep's size, the page shows a
//! bounded part of it, and says so.

mod charts;
mod energy;
mod gather;
mod page;
mod plot;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use sedcoord_outputs::Draft;

use self::gather::Report;
use super::files::Files;
use super::note;
use super::read::{Revision, Source};
use crate::BadInput;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    sweep: Revision,
    /// The page to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
    /// Show only this test set. Give it once for each [default: the first six with labels]
    #[arg(long = "test", value_name = "SET")]
    tests: Vec<String>,
    #[command(flatten)]
    from: Source,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut files = Files::open(&args.from).await?;
    let results = files.results(&args.sweep.name, args.sweep.revision).await?;
    let mut report = Report::of(&results, &args.tests)?;
    report.fetch(&mut files).await?;
    Draft::write(&args.out, page::render(&report).into_string()).map_err(BadInput::of)?;
    note(&format!("wrote {}", args.out.display()));
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use sedcoord_proto::device::Kind::Cpu;

    use super::*;
    use crate::testing::Lab;

    fn page_of(trials: usize, is_run: bool) -> String {
        let mut lab = Lab::default();
        lab.join("w", Cpu, "<img src=x>");
        lab.submit("a", &format!("space = {{ \"model.gru_hidden\" = {:?} }}", Vec::from_iter(1..=trials)));
        if is_run {
            lab.run();
        }
        let mut lines = lab.result_lines("a", None);
        let results = lines.summary().unwrap();
        let mut report = Report::of(&results, &[]).unwrap();
        lines.for_each(|job| report.add(job.unwrap()));
        page::render(&report).into_string()
    }

    #[test]
    fn a_large_sweep_shows_its_best_and_a_new_one_says_that_nothing_is_known() {
        let (sixty, many) = (page_of(60, true), page_of(240, true));
        assert!(
            many.contains("best 50 of 240 trials")
                && many.contains("&lt;img src=x&gt;")
                && !many.contains("<img")
        );
        assert_eq!(many.matches("<tr").count(), sixty.matches("<tr").count());
        let new = page_of(2, false);
        assert!(new.contains("Nothing to plot") && !new.contains("NaN"), "{new}");
    }
}
