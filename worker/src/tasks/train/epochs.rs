//! Takes an epoch's steps, and keeps the agent told.

use std::time::{Duration, Instant};

use anyhow::ensure;
use sedcoord_model::training::{Examples, Plan, Schedule, Trainer};
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{Phase, Progress};

use super::checkpoint::History;
use super::saving::Checkpoints;
use crate::failure::JobFailed;
use crate::link;
use crate::ranks::Ranks;

/// Steps are queued for about this long at a time, since each report makes the host wait for the device.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_QUEUED_STEPS: usize = 1024;

pub struct Epochs<'a> {
    pub trainer: Trainer<'a>,
    examples: &'a Examples<'a>,
    ranks: &'a Ranks,
    schedule: Schedule,
    progress: Progress,
    queued_steps: usize,
}

impl<'a> Epochs<'a> {
    /// The job has `total` epochs, and has come as far as `history`.
    pub fn new(
        trainer: Trainer<'a>,
        examples: &'a Examples<'a>,
        ranks: &'a Ranks,
        schedule: Schedule,
        history: &History,
        total: u32,
    ) -> Self {
        let (done, total) =
            (history.steps(schedule.epoch_steps()), u64::from(total) * schedule.epoch_steps());
        let progress = Progress { done, total, ..Progress::default() };
        Epochs { trainer, examples, ranks, schedule, progress, queued_steps: 1 }
    }

    /// Steps in an epoch.
    pub fn steps(&self) -> u64 {
        self.schedule.epoch_steps()
    }

    /// Takes the steps that the epoch under way still lacks.
    pub fn train(&mut self, history: &mut History, checkpoints: &mut Checkpoints) -> anyhow::Result<()> {
        let (epoch, mut lap) = (history.epoch(), Instant::now());
        self.progress.epoch = Some(epoch);
        self.progress = report(self.progress, Phase::Train);
        let mut plans = self.schedule.epoch(epoch - 1).skip(history.unfinished.steps as usize);
        loop {
            let queue: Vec<Plan> = plans.by_ref().take(self.queued_steps).collect();
            let Some(last) = queue.last() else { return Ok(()) };
            let (start, read_before) = (Instant::now(), self.examples.reading());
            let losses = self.trainer.run(&queue);
            let (seconds, share) = (start.elapsed().as_secs_f64(), queue.len() as f64 / self.steps() as f64);
            let finite = (losses.strong + losses.weak + losses.consistency_strong + losses.consistency_weak)
                .is_finite();
            let diverged =
                || format!("the loss became NaN by step {} (epoch {epoch}); try a lower train.lr", last.step);
            ensure!(finite, JobFailed(diverged()));

            history.unfinished.steps += queue.len() as u64;
            let line = &mut history.unfinished.line;
            line.strong_loss += share * losses.strong;
            line.weak_loss += share * losses.weak;
            line.strong_consistency += share * losses.consistency_strong;
            line.weak_consistency += share * losses.consistency_weak;
            line.seconds += std::mem::replace(&mut lap, Instant::now()).elapsed().as_secs_f64();
            line.step_seconds += seconds;
            line.data_seconds += (self.examples.reading() - read_before).as_secs_f64();
            let fitting = REPORT_INTERVAL.as_secs_f64() * queue.len() as f64 / seconds;
            // Each queue ends in a sum over the ranks, so all go by the first one's clock.
            self.queued_steps = (self.ranks.poll(fitting as u32)[0] as usize).clamp(1, MAX_QUEUED_STEPS);
            (self.progress.done, self.progress.loss) = (last.step, Some(losses.strong + losses.weak));
            report(self.progress, Phase::Train);
            checkpoints.offer(self.trainer.state(), history)?;
        }
    }

    /// Enters validation, and returns a function that shows the agent that it is still going on.
    pub fn validating(&self) -> impl FnMut() + use<> {
        let (progress, mut reported) = (report(self.progress, Phase::Validate), Instant::now());
        move || {
            if reported.elapsed() >= REPORT_INTERVAL {
                report(progress, Phase::Validate);
                reported = Instant::now();
            }
        }
    }
}

fn report(mut progress: Progress, phase: Phase) -> Progress {
    progress.set_phase(phase);
    link::send(Kind::Progress(progress));
    progress
}
