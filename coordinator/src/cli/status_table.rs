//! What `coord status` prints.

use sedcoord_proto::{RunningTask, StatusReply, SweepStatus};

use super::results_table::{count, energy_by_source};
use crate::status::State;
use crate::table::{printable, table};

pub(super) fn render(status: &StatusReply) -> String {
    let sweep = |sweep: &SweepStatus| {
        vec![sweep.name.clone(), sweep.state.clone(), job_counts(sweep), energy_by_source(&sweep.joules)]
    };
    let mut parts = vec![match status.sweeps.as_slice() {
        [] => "No sweep has been submitted.".into(),
        sweeps => table(["Sweep", "State", "Jobs", "Energy"], 4, sweeps.iter().map(sweep)),
    }];

    let running = status.sweeps.iter().flat_map(|sweep| sweep.running.iter().map(move |task| (sweep, task)));
    let running = running.map(|(sweep, task)| {
        let place = format!("{} {}", task.worker, task.device);
        vec![sweep.name.clone(), task.label.clone(), task.attempt.to_string(), place, activity(task)]
    });
    if running.clone().next().is_some() {
        parts.push(table(["Sweep", "Running", "Attempt", "On", "Progress"], 5, running));
    }

    let mut notes = Vec::new();
    for SweepStatus { name, waiting, failed, warnings, .. } in &status.sweeps {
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
    }
    if !notes.is_empty() {
        parts.push(notes.iter().map(|note| printable(note)).collect::<Vec<_>>().join("\n"));
    }

    if !status.workers.is_empty() {
        let devices = status.workers.iter().flat_map(|worker| {
            worker.devices.iter().map(|(name, model)| vec![worker.name.clone(), name.clone(), model.clone()])
        });
        parts.push(table(["Worker", "Device", "Model"], 3, devices));
    }
    parts.join("\n\n")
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
