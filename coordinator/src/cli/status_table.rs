//! What `coord status` and `coord workers` print.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::HumanDuration;
use sedcoord_proto::{RunningTask, StatusReply, SweepStatus, WorkerStatus};

use super::results_table::{count, energy_by_source};
use crate::status::State;
use crate::table::{printable, table};

/// As many as fit on a screen.
const MAX_RUNNING_ROWS: usize = 32;

pub(super) fn render(status: &StatusReply) -> String {
    let sweep = |sweep: &SweepStatus| {
        vec![
            sweep.name.clone(),
            sweep.owner.clone(),
            sweep.state.clone(),
            job_counts(sweep),
            remaining(sweep).unwrap_or("-".into()),
            energy_by_source(&sweep.joules),
        ]
    };
    let mut parts = vec![match status.sweeps.as_slice() {
        [] => "No sweep has been submitted.".into(),
        sweeps => table(["Sweep", "Owner", "State", "Jobs", "Left", "Energy"], 6, sweeps.iter().map(sweep)),
    }];

    let running = status.sweeps.iter().flat_map(|sweep| sweep.running.iter().map(move |task| (sweep, task)));
    let mut running: Vec<_> = running.collect();
    running.sort_by_key(|(sweep, task)| (&sweep.name, &task.label));
    let rows = running.iter().take(MAX_RUNNING_ROWS).map(|(sweep, task)| {
        let place = format!("{} {}", task.worker, task.device);
        vec![sweep.name.clone(), task.label.clone(), task.attempt.to_string(), place, activity(task)]
    });
    if !running.is_empty() {
        let more = running.len().checked_sub(MAX_RUNNING_ROWS).filter(|more| *more > 0);
        let more =
            more.map(|more| format!("\n{more} more are running; --json lists them all.")).unwrap_or_default();
        parts.push(table(["Sweep", "Running", "Attempt", "On", "Progress"], 5, rows) + &more);
    }

    let waiting = status.sweeps.iter().flat_map(|sweep| &sweep.waiting_jobs);
    if waiting.clone().next().is_some() {
        parts.push(table(
            ["Waiting", "Because"],
            2,
            waiting.map(|job| vec![job.id.clone(), job.reason.clone()]),
        ));
    }
    let notes: Vec<String> = status.sweeps.iter().flat_map(notes).map(|note| printable(&note)).collect();
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.extend((!status.workers.is_empty()).then(|| fleet(&status.workers)));
    parts.join("\n\n")
}

pub(super) fn workers(workers: &[WorkerStatus]) -> String {
    let row = |worker: &WorkerStatus| {
        let models = tally(worker.devices.values(), |count, model| format!("{count} × {model}"));
        let memory = if worker.memory_gb > 0 { format!("{} GB", worker.memory_gb) } else { "-".into() };
        let busy = format!("{}/{}", worker.busy, worker.devices.len());
        vec![worker.name.clone(), worker.state.clone(), models, memory, busy]
    };
    if workers.is_empty() {
        return "No worker is connected.".into();
    }
    let mut lines = vec![table(["Worker", "State", "Devices", "Memory", "Busy"], 3, workers.iter().map(row))];
    for worker in workers {
        lines.extend(worker.faults.iter().map(|fault| {
            let device = fault.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
            printable(&format!("{} takes no tasks{device}: {}", worker.name, fault.reason))
        }));
    }
    lines.dedup();
    lines.join("\n")
}

/// What a sweep runs that has been submitted before, or shares jobs with another. `None` if all of it is new.
pub(super) fn outlook(sweep: &SweepStatus) -> Option<String> {
    let outlook = sweep.outlook.as_ref()?;
    if sweep.revision == 1 && outlook.jobs_done + outlook.jobs_to_test == 0 {
        return None;
    }
    let parts = [
        (outlook.jobs_done, "done already"),
        (outlook.jobs_to_test, "only to test"),
        (outlook.jobs_to_train, "to train"),
    ];
    let parts = parts.iter().filter(|(jobs, _)| *jobs > 0);
    let parts: Vec<String> =
        parts.map(|(jobs, what)| format!("{} {what}", count(*jobs as usize, "job"))).collect();
    let mut text = format!("{}, revision {}: {}.", sweep.name, sweep.revision, parts.join(", "));
    if !outlook.changed_data.is_empty() {
        text += &format!(" Changed: {}.", outlook.changed_data.join(", "));
    }
    if outlook.jobs_left_behind > 0 || !outlook.changed_data.is_empty() {
        text += &format!(" `coord results --revision {}` has the earlier results.", sweep.revision - 1);
    }
    Some(text)
}

/// Such as "3 hours".
pub(super) fn remaining(sweep: &SweepStatus) -> Option<String> {
    Some(HumanDuration(Duration::try_from_secs_f64(sweep.remaining_seconds?).ok()?).to_string())
}

fn notes(sweep: &SweepStatus) -> Vec<String> {
    let SweepStatus { name, waiting, failed, warnings, .. } = sweep;
    let mut notes = Vec::from_iter(outlook(sweep).filter(|_| !sweep.finished));
    notes.extend(waiting.iter().map(|lane| {
        format!(
            "{name}: {} waiting, {} first: {}",
            count(lane.tasks as usize, "task"),
            lane.first,
            lane.reason
        )
    }));
    notes.extend(failed.iter().map(|task| format!("{name}: {} failed: {}", task.label, task.message)));
    notes.extend(warnings.iter().map(|warning| format!("{name}: warning: {warning}")));
    notes
}

fn fleet(workers: &[WorkerStatus]) -> String {
    let states = tally(workers.iter().map(|worker| &worker.state), |count, state| format!("{count} {state}"));
    let devices = count(workers.iter().map(|worker| worker.devices.len()).sum(), "device");
    let busy: u32 = workers.iter().map(|worker| worker.busy).sum();
    printable(&format!("Workers: {states}, with {busy} of {devices} busy. `coord workers` lists them."))
}

/// Each distinct name with how often it comes.
fn tally<'a>(names: impl Iterator<Item = &'a String>, describe: impl Fn(usize, &str) -> String) -> String {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts.into_iter().map(|(name, count)| describe(count, name)).collect::<Vec<_>>().join(", ")
}

/// Such as "3 queued, 1 running".
pub(super) fn job_counts(sweep: &SweepStatus) -> String {
    let counts = State::ALL.iter().filter_map(|state| sweep.jobs.get_key_value(state.name()));
    let counts = counts.filter(|(_, count)| **count > 0).map(|(state, count)| format!("{count} {state}"));
    counts.collect::<Vec<_>>().join(", ")
}

/// Such as "train 120/400, epoch 3, loss 0.412, 212 W".
pub(super) fn activity(task: &RunningTask) -> String {
    let counted = if task.total > 0 { format!(" {}/{}", task.done, task.total) } else { String::new() };
    let parts = [
        Some(format!("{}{counted}", task.phase)),
        task.epoch.map(|epoch| format!("epoch {epoch}")),
        task.loss.map(|loss| format!("loss {loss:.3}")),
        task.watts.map(|watts| format!("{watts:.0} W")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
