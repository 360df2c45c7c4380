//! The series of queues, attempts, energy, running tasks and workers. Their cost does not grow with the jobs.

use std::collections::HashSet;

use sedcoord_proto::attempt::End;
use sedcoord_proto::device;

use super::page::Page;
use crate::planner::Plan;
use crate::scheduler::{Millis, Scheduler, WAIT_BOUNDS_SECONDS};
use crate::status::SweepView;

pub(super) const MAX_TASKS: usize = 256;
const OUTCOMES: [(End, &str); 4] = [
    (End::Succeeded, "succeeded"),
    (End::Failed, "failed"),
    (End::WorkerLost, "worker_lost"),
    (End::Preempted, "preempted"),
];
/// As `coord workers` spells them.
const WORKER_STATES: [&str; 6] = [READY, "unhealthy", "draining", "drained", "leaving", AWAY];
const READY: &str = "ready";
const AWAY: &str = "away";

fn seconds(millis: Millis) -> f64 {
    millis as f64 / 1000.0
}

pub(super) fn add_sweep(page: &mut Page, plan: &Plan, scheduler: &Scheduler, now: Millis) {
    let name = plan.record().name.as_str();
    let sweep = ("sweep", name);
    for (state, count) in plan.job_counts() {
        page.gauge("jobs", "Jobs in each state.", &[sweep, ("state", state.name())], count as f64);
    }
    let running = SweepView::new(plan, scheduler).running().count();
    page.gauge("running_tasks", "Tasks that are running.", &[sweep], running as f64);
    let lanes: Vec<_> = scheduler.waiting(name).collect();
    let queued: usize = lanes.iter().map(|lane| lane.tasks).sum();
    page.gauge("queued_tasks", "Tasks that wait for a device.", &[sweep], queued as f64);
    let longest = lanes.iter().map(|lane| now.saturating_sub(lane.since)).max().map(seconds);
    page.gauge("longest_wait_seconds", "How long the first in the queue has waited.", &[sweep], longest);

    let tally = scheduler.tally(name).cloned().unwrap_or_default();
    page.histogram(
        "queue_wait_seconds",
        "From being queued to starting, for each attempt.",
        &[sweep],
        WAIT_BOUNDS_SECONDS.into_iter().map(|bound| bound as f64).zip(tally.waits),
        (tally.started, seconds(tally.waited_millis)),
    );
    page.counter("retries_total", "Attempts after a task's first.", &[sweep], tally.retries as f64);
    for (end, outcome) in OUTCOMES {
        let count = tally.ended.get(&end).copied().unwrap_or(0) as f64;
        page.counter("attempts_total", "Attempts that have ended.", &[sweep, ("outcome", outcome)], count);
    }
    for ((source, phase), joules) in scheduler.stored_joules(name) {
        let labels = [sweep, ("phase", phase.name()), ("source", source.name())];
        page.counter("energy_joules_total", "Energy of all attempts, failed ones included.", &labels, joules);
    }
}

pub(super) fn add_tasks(page: &mut Page, scheduler: &Scheduler, now: Millis) {
    let mut running: Vec<_> = scheduler.running().collect();
    // A choice that held for one scrape only would leave nothing but broken curves. Whole minutes of silence change
    // seldom, and still bring a stalled task in long before its alert is due.
    running.sort_by_key(|(record, live)| {
        let silent_minutes = now.saturating_sub(live.progressed_at) / 60_000;
        (std::cmp::Reverse(silent_minutes), record.attempts.last().map(|attempt| attempt.started_at))
    });
    for (record, live) in running.into_iter().take(MAX_TASKS) {
        let attempt = record.attempts.last().expect("it is running");
        let labels = [("sweep", attempt.sweep.as_str()), ("task", &record.asked().label)];
        let progress = &live.progress;
        let done = (progress.total > 0).then(|| progress.done as f64 / progress.total as f64);
        page.gauge("task_progress_ratio", "How much of its current phase a task has done.", &labels, done);
        page.gauge("task_loss", "The latest loss of a job in training.", &labels, progress.loss);
        page.gauge("task_epoch", "The epoch of a job in training.", &labels, progress.epoch.map(f64::from));
        let objective = record.curve.as_ref().and_then(|curve| curve.best_by(curve.epoch));
        page.gauge("task_objective", "Its best score on validation data so far.", &labels, objective);
        let silence = seconds(now.saturating_sub(live.progressed_at));
        page.gauge("task_silence_seconds", "Since a task's progress last changed.", &labels, silence);
    }
}

pub(super) fn add_workers(page: &mut Page, scheduler: &Scheduler) {
    let workers = scheduler.workers();
    let in_state = |state| workers.iter().filter(move |worker| worker.state == state);
    for state in WORKER_STATES {
        page.gauge("workers", "Workers in each state.", &[("state", state)], in_state(state).count() as f64);
    }
    let all: usize = workers.iter().map(|worker| worker.devices.len()).sum();
    let busy: usize = workers.iter().map(|worker| worker.busy as usize).sum();
    let free: usize = in_state(READY).map(|worker| worker.devices.len() - worker.busy as usize).sum();
    for (state, count) in [("busy", busy), ("free", free), ("unavailable", all - busy - free)] {
        page.gauge("devices", "Compute devices of the connected workers.", &[("state", state)], count as f64);
    }
    let lost = scheduler.lapsed_leases() as f64;
    page.counter("workers_lost_total", "Busy workers whose lease ran out under this leader.", &[], lost);

    // What a worker last reported says nothing of it now.
    let away: HashSet<_> = in_state(AWAY).map(|worker| &worker.name).collect();
    for (record, live) in scheduler.running() {
        let ranks = &record.attempts.last().expect("it is running").ranks;
        for (rank, watts) in ranks.iter().zip(&live.watts) {
            if rank.on().kind() == device::Kind::Host || away.contains(&rank.worker) {
                continue;
            }
            let labels = [
                ("worker", rank.worker.as_str()),
                ("device", &rank.on().name),
                ("source", rank.on().source().name()),
            ];
            page.gauge("power_watts", "Power of a device that runs a task.", &labels, *watts);
            let works = rank.energy.as_ref().map(|energy| f64::from(!energy.incomplete));
            page.gauge(
                "meter_working",
                "0 once a device's meter has failed in its task.",
                &labels[..2],
                works,
            );
        }
    }
}
