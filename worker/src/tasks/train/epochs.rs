//! Takes an epoch's steps, and keeps the agent told.

use std::time::{Duration, Instant};

use anyhow::ensure;
use sedcoord_model::training::{Plan, Schedule, Trainer};
use sedcoord_proto::rank_event::Kind;
use sedcoord_proto::{Phase, Progress};

use super::checkpoint::Epoch;
use crate::failure::JobFailed;
use crate::link;
use crate::ranks::Ranks;

/// Steps are queued for about this long at a time, since each report makes the host wait for the device.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_QUEUED_STEPS: usize = 1024;

pub struct Epochs<'a> {
    pub trainer: Trainer<'a>,
    ranks: &'a Ranks,
    schedule: Schedule,
    progress: Progress,
    queued_steps: usize,
}

impl<'a> Epochs<'a> {
    /// `done` of the `total` epochs have been trained.
    pub fn new(trainer: Trainer<'a>, ranks: &'a Ranks, schedule: Schedule, done: u32, total: u32) -> Self {
        let [done, total] = [done, total].map(|epochs| u64::from(epochs) * schedule.epoch_steps());
        Epochs {
            trainer,
            ranks,
            schedule,
            progress: Progress { done, total, ..Progress::default() },
            queued_steps: 1,
        }
    }

    /// Steps in an epoch.
    pub fn steps(&self) -> u64 {
        self.schedule.epoch_steps()
    }

    /// Trains epoch number `epoch`, counted from 1.
    pub fn train(&mut self, epoch: u32) -> anyhow::Result<Epoch> {
        self.progress.epoch = Some(epoch);
        self.progress = report(self.progress, Phase::Train);
        let (mut record, mut plans) = (Epoch { epoch, ..Epoch::default() }, self.schedule.epoch(epoch - 1));
        loop {
            let queue: Vec<Plan> = plans.by_ref().take(self.queued_steps).collect();
            let Some(last) = queue.last() else { return Ok(record) };
            let start = Instant::now();
            let losses = self.trainer.run(&queue);
            let (seconds, share) = (start.elapsed().as_secs_f64(), queue.len() as f64 / self.steps() as f64);
            let finite = (losses.strong + losses.weak + losses.consistency_strong + losses.consistency_weak)
                .is_finite();
            let diverged =
                || format!("the loss became NaN by step {} (epoch {epoch}); try a lower train.lr", last.step);
            ensure!(finite, JobFailed(diverged()));

            record.strong_loss += share * losses.strong;
            record.weak_loss += share * losses.weak;
            record.strong_consistency += share * losses.consistency_strong;
            record.weak_consistency += share * losses.consistency_weak;
            record.step_seconds += seconds;
            let fitting = REPORT_INTERVAL.as_secs_f64() * queue.len() as f64 / seconds;
            // Each queue ends in a sum over the ranks, so all go by the first one's clock.
            self.queued_steps = (self.ranks.poll(fitting as u32)[0] as usize).clamp(1, MAX_QUEUED_STEPS);
            (self.progress.done, self.progress.loss) = (last.step, Some(losses.strong + losses.weak));
            report(self.progress, Phase::Train);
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
