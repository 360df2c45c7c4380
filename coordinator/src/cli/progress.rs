//! Progress on standard error: bars on a terminal, plain lines elsewhere.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use sedcoord_proto::{Phase, RunningTask, SweepStatus};

use super::note;
use super::status_table::{activity, job_counts, outlook, remaining};
use crate::table::printable;

const MAX_BARS: usize = 16;
const BAR_LENGTH: u64 = 1000;
/// Between two plain lines about one task in one stage.
const LINE_INTERVAL: Duration = Duration::from_secs(15);
/// A shorter wait, such as for a local worker to start, is not worth a line.
const WAIT_WORTH_SAYING: Duration = Duration::from_secs(5);
/// A pace taken over less time would mislead.
const SHORTEST_PACE: Duration = Duration::from_secs(2);

pub(super) fn style(tail: &str) -> ProgressStyle {
    let template = format!("{{prefix:32!}} {{bar:20.cyan/blue}} {tail}");
    ProgressStyle::with_template(&template).expect("the template is valid")
}

/// Shows the clips done and their total in a bar, which goes when this is dropped.
pub(super) fn of_clips(name: &'static str) -> impl FnMut(u64, u64) + Send {
    let bar = ProgressBar::no_length().with_style(style("{pos}/{len} clips, {eta} left")).with_prefix(name);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub(super) struct Display {
    bars: MultiProgress,
    sweep_bar: ProgressBar,
    /// By task and attempt.
    tasks: HashMap<(String, u32), TaskLine>,
    said: HashSet<String>,
    busy_at: Instant,
}

struct TaskLine {
    bar: Option<ProgressBar>,
    stage: String,
    pace: Pace,
    said_at: Option<Instant>,
}

/// Time remaining, from the progress made since it was first seen. A resumed job starts part of the way.
struct Pace {
    since: Instant,
    fraction: f64,
}

impl Pace {
    fn starting_at(fraction: f64) -> Self {
        Self { since: Instant::now(), fraction }
    }

    fn remaining(&self, fraction: f64) -> String {
        let elapsed = self.since.elapsed();
        let seconds = elapsed.as_secs_f64() * (1.0 - fraction) / (fraction - self.fraction);
        let remaining =
            Duration::try_from_secs_f64(seconds).ok().filter(|_| elapsed >= SHORTEST_PACE && fraction < 1.0);
        remaining.map(|remaining| format!(", {} left", HumanDuration(remaining))).unwrap_or_default()
    }
}

impl Display {
    pub fn new() -> Self {
        let bars = MultiProgress::new();
        let sweep_bar = bars.add(new_bar());
        let (tasks, said) = Default::default();
        Self { bars, sweep_bar, tasks, said, busy_at: Instant::now() }
    }

    pub fn show(&mut self, status: &SweepStatus) {
        outlook(status).into_iter().for_each(|text| self.say_once(text));
        for warning in &status.warnings {
            self.say_once(format!("warning: {warning}"));
        }
        for failed in &status.failed {
            self.say_once(format!("error: {}: {}", failed.label, failed.message));
        }
        if !status.running.is_empty() {
            self.busy_at = Instant::now();
        } else if let Some(lane) =
            status.waiting.first().filter(|_| self.busy_at.elapsed() > WAIT_WORTH_SAYING)
        {
            self.say_once(format!("waiting: {}", lane.reason));
        }
        self.show_sweep(status);

        let keys: HashSet<_> = status.running.iter().map(|task| (task.id.clone(), task.attempt)).collect();
        for (_, ended) in self.tasks.extract_if(|key, _| !keys.contains(key)) {
            ended.bar.inspect(|bar| self.bars.remove(bar));
        }
        status.running.iter().for_each(|task| self.show_task(task));
    }

    fn show_sweep(&mut self, status: &SweepStatus) {
        let ended: u64 = ["succeeded", "failed", "cancelled", "pruned"]
            .iter()
            .filter_map(|state| status.jobs.get(*state))
            .sum();
        let training = || status.running.iter().filter(|task| stage(task) == Phase::Train.name());
        // A job that is being tested has all but finished.
        let running = status.jobs.get("running").copied().unwrap_or(0) as usize;
        let testing =
            running.saturating_sub(status.running.iter().filter(|task| task.kind == "train").count());
        let done = (ended as f64) + testing as f64 + training().map(fraction).sum::<f64>();
        let done = done / status.jobs.values().sum::<u64>() as f64;
        let remaining = remaining(status).map(|time| format!(", {time} left")).unwrap_or_default();
        let counts = job_counts(status);
        if !self.bars.is_hidden() {
            update(&self.sweep_bar, &status.name, done, &format!("{counts}{remaining}"));
        } else if ended > 0 && self.said.insert(ended.to_string()) {
            note(&format!("{}: {counts}{remaining}", status.name));
        }
    }

    fn show_task(&mut self, task: &RunningTask) {
        let bars_in_use = self.tasks.values().filter(|line| line.bar.is_some()).take(MAX_BARS).count();
        let fresh = |bar| TaskLine {
            bar,
            stage: stage(task).into(),
            pace: Pace::starting_at(fraction(task)),
            said_at: None,
        };
        let line = self.tasks.entry((task.id.clone(), task.attempt)).or_insert_with(|| fresh(None));
        if line.stage != stage(task) {
            *line = fresh(line.bar.take());
        }
        let attempt = if task.attempt > 1 { format!(" (attempt {})", task.attempt) } else { String::new() };
        let message = format!("{}{}{attempt}", activity(task), line.pace.remaining(fraction(task)));
        if self.bars.is_hidden() {
            if task.phase != Phase::Start.name()
                && line.said_at.is_none_or(|at| at.elapsed() >= LINE_INTERVAL)
            {
                line.said_at = Some(Instant::now());
                note(&format!("{}: {message}", task.label));
            }
        } else if line.bar.is_some() || bars_in_use < MAX_BARS {
            update(
                line.bar.get_or_insert_with(|| self.bars.add(new_bar())),
                &task.label,
                fraction(task),
                &message,
            );
        }
    }

    fn say_once(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            self.bars.suspend(|| note(&text));
        }
    }
}

fn new_bar() -> ProgressBar {
    ProgressBar::with_draw_target(Some(BAR_LENGTH), indicatif::ProgressDrawTarget::hidden())
        .with_style(style("{wide_msg}"))
}

fn update(bar: &ProgressBar, label: &str, fraction: f64, message: &str) {
    bar.set_prefix(printable(label));
    bar.set_message(printable(message));
    bar.set_position((fraction * BAR_LENGTH as f64) as u64);
}

/// Validation counts training's steps, so the two are one stage.
fn stage(task: &RunningTask) -> &str {
    if task.phase == Phase::Validate.name() { Phase::Train.name() } else { &task.phase }
}

fn fraction(task: &RunningTask) -> f64 {
    task.done.min(task.total) as f64 / task.total.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_remaining_comes_from_the_progress_that_was_seen() {
        let pace = Pace { since: Instant::now() - Duration::from_secs(600), fraction: 0.5 };
        assert_eq!(pace.remaining(0.6), ", 40 minutes left");
        assert_eq!([0.5, 0.4, 1.0].map(|fraction| pace.remaining(fraction)), ["", "", ""]);
    }
}
