//! `coord submit --dry-run`: a sweep's jobs, and what the cluster's earlier jobs say that they will cost.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use sedcoord_proto::{Caller, Estimate, Estimates};
use sedcoord_sweep::Sweep;
use serde::Serialize;
use tokio::time::timeout;

use super::read::{Source, restore};
use super::results_table::{count, planned, with_prefix};
use super::{Format, note, print, print_json};
use crate::artifacts::Artifacts;
use crate::cluster::Cluster;
use crate::results::{Document, Results, SelectedJobs, every_job};
use crate::table::printable;

/// A dry run needs no coordinator, so it does not wait out an election.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
struct WithEstimates<'a> {
    #[serde(flatten)]
    document: Document<'a, SelectedJobs<'a>>,
    estimates: &'a [Estimate],
}

pub(super) async fn run(sweep: Sweep, from: &Source, format: Format) -> anyhow::Result<()> {
    let estimates = ask(&sweep, from).await.map(|estimates| estimates.by_device);
    let (mut cluster, name, seeds) = (Cluster::default(), sweep.name.clone(), sweep.seeds.len());
    cluster.submit(sweep, &Caller::default(), 0)?;
    let (view, artifacts) = (cluster.sweep(&name)?, Artifacts::in_state(Path::new("."))?);
    let results = Results::of(view);
    let known = estimates.as_deref().unwrap_or_default();
    if format.json {
        let document = Document::new(&results, SelectedJobs::new(view, &artifacts, &every_job()));
        print_json(&WithEstimates { document, estimates: known })?;
    } else {
        let jobs = (results.summary.len() + results.trials_to_come) * seeds;
        let lines = known.iter().map(|estimate| format!("\n{}", printable(&describe(estimate, jobs))));
        print(&(planned(view.plan) + &lines.collect::<String>()))?;
    }
    results.warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    match &estimates {
        Err(error) => note(&format!("no estimate of time and energy: {error:#}")),
        Ok(none) if none.is_empty() => {
            note("no estimate: no job with one of these networks and batches has finished")
        }
        Ok(_) => {}
    }
    Ok(())
}

async fn ask(sweep: &Sweep, from: &Source) -> anyhow::Result<Estimates> {
    match timeout(PATIENCE, from.connect()).await.context("no coordinator answered in time")?? {
        Some(mut connection) => connection.forecast(sweep).await,
        None => Ok(restore(from.state.as_deref().expect("only a folder has no connection"))?.forecast(sweep)),
    }
}

fn describe(estimate: &Estimate, all_jobs: usize) -> String {
    let Estimate { device, source, jobs, device_seconds, kwh } = estimate;
    let time = match *device_seconds {
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    };
    let energy =
        kwh.map(|kwh| format!(" and {} ({source})", with_prefix(kwh * 1e3, "Wh"))).unwrap_or_default();
    let jobs = match *jobs as usize {
        jobs if jobs < all_jobs => {
            format!("the {jobs} of {all_jobs} jobs whose network and batch it has trained")
        }
        jobs => count(jobs, "job"),
    };
    format!("Estimate for {device}: {time} of one device{energy} for {jobs}, if each trains in full.")
}
